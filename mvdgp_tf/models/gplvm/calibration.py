"""Learns from held-out cells how to fill a view's gaps, and how wide its intervals must be.

The decoder and the regression of `completion` are mixed, by stacking (Wolpert, 1992). The variance grows with a power
of the row's own noise, and is scaled so that the 95% intervals cover 95% of a typical group's cells.

N counts rows and D a view's columns.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np
from scipy import stats

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.engine.prediction import current_posterior
from mvdgp_tf.models.gplvm import queries
from mvdgp_tf.models.gplvm.completion import complete, smooth
from mvdgp_tf.models.gplvm.likelihoods import Cells
from mvdgp_tf.models.gplvm.model import LatentModel
from mvdgp_tf.models.gplvm.queries import Inferred, Moments

_PATTERNS = 24
_ROWS_PER_PATTERN = 24
_MOST_CELLS = 1_000_000  # wide rows are slow to place, and few of them have cells enough
_HIDDEN_SHARE = 0.15
_PENALTIES = (0.01, 0.1, 0.3)
_WEIGHTS = np.linspace(0.1, 1.0, 10)  # at 0, the regression would have no say in novel rows either
_POWERS = (0.75, 1.0)  # lower ones suit familiar held-out rows, but leave the intervals of novel rows too narrow
_HALF_NOVEL = 4.0  # a row's excess noise, in units of the learned one, at which it counts as half novel
_SMOOTHER_SHARE = 0.5  # of the regression's answer in a wholly novel row; held-out rows are seldom novel enough to tell
_COVERAGE = 0.95
_LEAST_FACTOR = 0.01  # held-out cells that are all constant must not leave intervals of no width
_FEWEST_CELLS = 20  # with fewer, none would lie outside a 95% interval


class ViewCalibration(TypedDict):
    """How one view's cells are filled, in a form that a file can hold."""

    weight: float  # of the regression in a familiar row; the decoder has the rest
    penalty: float  # the regression's
    power: float  # of a row's own noise over the learned one
    factor: float  # on the variance
    noise: float  # the decoder's, when all this was learned


class GapTrial(NamedTuple):
    """What a model made of held-out cells."""

    calibrations: list[ViewCalibration | None]  # by view; None if it had too few such cells
    errors: np.ndarray  # [N], each row's sum of squared errors, in standardised units
    cells: int  # how many were hidden
    groups: np.ndarray  # [N]


def try_out(model: LatentModel, rows: Rows) -> GapTrial:
    """Hide some cells of rows that the model has not seen, fill them, and learn from the errors.

    :param model: A trained model.
    :param rows: The held-out rows. Every model of one seed gets the same cells of them.
    :return: The calibrations, and the errors that are left with them.
    """
    truth, gappy = _hide_cells(rows, np.random.default_rng(model.seed))
    inferred = queries.infer(model, gappy, robust=True)
    regressions = {penalty: regress_gaps(model, gappy, inferred, penalty) for penalty in _PENALTIES}
    calibrations: list[ViewCalibration | None] = []
    groups = truth.group_numbers()
    errors = np.zeros(truth.num_rows)
    cells = 0
    for view, decoder in enumerate(model.decoders):
        gaps = np.isnan(gappy.views[view])
        # A view that is missing altogether is left to the bridges.
        is_hidden = gaps & ~gaps.all(1, keepdims=True) & ~np.isnan(truth.views[view])
        hidden = np.where(is_hidden, truth.views[view], np.nan)
        scale = decoder.likelihood.unit(decoder.cells()).numpy()
        mean = inferred.views[view][0]
        calibration = None
        if decoder.likelihood.has_intervals and is_hidden.sum() >= _FEWEST_CELLS:
            own = {penalty: views[view] for penalty, views in regressions.items()}
            calibration = _calibrate(inferred, view, own, hidden, scale, float(decoder.noise()), groups)
            mean = mixed(inferred, view, own[calibration["penalty"]], calibration)[0]
        calibrations.append(calibration)
        errors += np.nansum(((mean - hidden) / scale) ** 2, 1)
        cells += int(is_hidden.sum())
    return GapTrial(calibrations, errors, cells, groups)


def regress_gaps(model: LatentModel, rows: Rows, inferred: Inferred, penalty: float) -> list[Moments]:
    """Predict by `complete`, in the data's units.

    The more novel a row is, the more its cells are held to the decoded rows' range, and the more `smooth` has a say.

    :param model: A trained model.
    :param rows: With gaps.
    :param inferred: The decoders' answers for them.
    :param penalty: As for `complete`.
    :return: Each view's mean and variance, which mean nothing in the observed cells.
    """
    cells = model.cells(rows.dense().views, rows.y)
    decoded = np.hstack(current_posterior(model).decoded)
    widths = [schema.width for schema in model.schemas]
    excess = np.repeat(np.hstack(inferred.noise_ratios) - 1.0, widths, 1)
    novelty = excess / (excess + _HALF_NOVEL)  # [N, all columns], from 0 to 1
    y = _tempered(model, cells, inferred)
    y += novelty * (np.clip(y, decoded.min(0), decoded.max(0)) - y)

    share = _SMOOTHER_SHARE * novelty
    answers = zip(complete(decoded, y, penalty), smooth(decoded, y), strict=True)
    mean, variance = ((1.0 - share) * regressed + share * smoothed for regressed, smoothed in answers)
    ends = np.cumsum(widths)[:-1]
    views = zip(model.decoders, cells, np.split(mean, ends, 1), np.split(variance, ends, 1), strict=True)
    # The decoded rows have no noise, and the cells to be filled do.
    restored = (part.restore(view, centre, spread + part.noise()) for part, view, centre, spread in views)
    return [(np.asarray(centre), np.asarray(spread)) for centre, spread in restored]


def mixed(inferred: Inferred, view: int, regression: Moments, calibration: ViewCalibration) -> Moments:
    """Apply a view's calibration.

    :param inferred: The decoders' answers for some rows.
    :param view: Its position.
    :param regression: What `regress_gaps` gave for that view of those rows.
    :param calibration: The view's.
    :return: Its mean and variance, [N, D] each.
    """
    ratio = inferred.noise_ratios[view]
    # The decoder's errors grow with a row's own noise far more than the regression's, so its say shrinks.
    weight = calibration["weight"] * ratio / (calibration["weight"] * ratio + 1.0 - calibration["weight"])
    mean, variance = ((1 - weight) * a + weight * b for a, b in zip(inferred.views[view], regression, strict=True))
    return mean, calibration["factor"] * ratio ** calibration["power"] * variance


def carried_over(calibration: ViewCalibration, noise: float) -> ViewCalibration:
    """Adapt a calibration to a model that has been trained on. No held-out cell has shown that it errs less.

    :param calibration: A view's.
    :param noise: Its decoder's noise now.
    :return: One whose intervals have not shrunk with the noise.
    """
    return {**calibration, "factor": calibration["factor"] * max(calibration["noise"] / noise, 1.0), "noise": noise}


def quantile_by_group(values: np.ndarray, groups: np.ndarray, level: float) -> float:
    """Find a quantile in which every group has the same say, so that one of many near copies does not decide it.

    :param values: [any].
    :param groups: Each value's, as whole numbers from 0.
    :param level: Between 0 and 1.
    :return: The least value that is above that share of a group's values, on average over the groups.
    """
    order = np.argsort(values)
    shares = np.cumsum(1.0 / np.bincount(groups)[groups[order]])
    return float(values[order[np.searchsorted(shares, level * shares[-1], "right")]])


def _tempered(model: LatentModel, cells: Sequence[Cells], inferred: Inferred) -> np.ndarray:
    """The standardised views side by side. One that is wilder than a row's others moves towards what they suggest."""
    ys = [view.y.numpy() for view in cells]
    has_own_noise = np.column_stack([~np.isnan(y).all(1) for y in ys])
    has_own_noise &= [decoder.likelihood.is_gaussian for decoder in model.decoders]
    ratios = np.hstack(inferred.noise_ratios)
    calmest = np.min(ratios, 1, keepdims=True, where=has_own_noise, initial=np.inf)
    trust = np.minimum(calmest / ratios, 1.0)  # [N, views]
    for view, (decoder, own) in enumerate(zip(model.decoders, cells, strict=True)):
        expected = (decoder.likelihood.working(inferred.views[view][0]) - own.baseline) / own.scale
        ys[view] += (1.0 - trust[:, [view]]) * (expected.numpy() - ys[view])
    return np.hstack(ys)


def _hide_cells(rows: Rows, generator: np.random.Generator) -> tuple[Rows, Rows]:
    """Some of the rows, and the same with more gaps: scattered ones, or a run of columns, as when a sensor fails."""
    columns = sum(schema.width for schema in rows.schemas)
    per_pattern = min(rows.num_rows, _ROWS_PER_PATTERN, max(_MOST_CELLS // (_PATTERNS * columns), 1))
    truth = rows.take(np.resize(generator.permutation(rows.num_rows), _PATTERNS * per_pattern))
    truth = replace(truth, views=truth.dense().views)
    views = []
    for view in truth.views:
        width = view.shape[1]
        run = np.arange(width) < min(np.ceil(_HIDDEN_SHARE * width), width - 1)
        runs = [np.roll(run, start) for start in np.linspace(0, width, _PATTERNS // 2, endpoint=False).astype(int)]
        masks = generator.permutation([*runs, *(generator.permutation(run) for _ in runs)])
        gappy = np.where(np.repeat(masks, per_pattern, 0), np.nan, view)
        views.append(np.where(np.isnan(gappy).all(1, keepdims=True), view, gappy))
    return truth, replace(truth, views=tuple(views))


def _calibrate(
    inferred: Inferred,
    view: int,
    regressions: dict[float, Moments],
    hidden: np.ndarray,
    scale: np.ndarray,
    noise: float,
    groups: np.ndarray,
) -> ViewCalibration:
    """Choose the mixture by its squared error, the power by the log density, and the factor by the coverage."""
    is_hidden = ~np.isnan(hidden)

    def answers(calibration: ViewCalibration) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = mixed(inferred, view, regressions[calibration["penalty"]], calibration)
        return (((mean - hidden) / scale) ** 2)[is_hidden], (variance / scale**2)[is_hidden]

    def log_loss(calibration: ViewCalibration) -> float:
        """Of a Gaussian, at its best factor and up to a constant."""
        errors, variances = answers(calibration)
        return float(np.log(np.mean(errors / variances) + _LEAST_FACTOR) + np.mean(np.log(variances)))

    mixtures = [
        ViewCalibration(weight=float(weight), penalty=penalty, power=1.0, factor=1.0, noise=noise)
        for weight in _WEIGHTS
        for penalty in regressions
    ]
    best = min(mixtures, key=lambda calibration: answers(calibration)[0].sum())
    powers: list[ViewCalibration] = [{**best, "power": power} for power in _POWERS]
    best = min(powers, key=log_loss)
    errors, variances = answers(best)
    limit = quantile_by_group(errors / variances, groups[np.nonzero(is_hidden)[0]], _COVERAGE)
    best["factor"] = max(float(limit / stats.chi2.ppf(_COVERAGE, 1)), _LEAST_FACTOR)
    return best
