"""Makes each view's `Screen`. Its p-values are calibrated on rows that were left out, as in conformal anomaly detection
(Bates et al., 2023), with a Pareto tail beyond them (Hill, 1975).

N counts rows, R raw columns, D the columns of `one_hot` and K components.
"""

import numpy as np

from mvdgp_tf.data.one_hot import one_hot, source_columns
from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS, Clusters
from mvdgp_tf.data.scaling import varies
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.screening.fences import find_fences
from mvdgp_tf.data.screening.screen import Screen
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.views import as_dense, missing_rows

_MOST_ROWS = 10_000
_FEWEST_ROWS = 200  # however wide the view is
_CELLS_FOR_FENCES = 4e6
_CELLS_FOR_MODEL = 1e6
_ROWS_FOR_MODEL = 2000
_LINEAR_RANGE = 2.5  # in mean absolute deviations, within which w is about linear
_USUAL_SPREAD = 0.45  # of w in a normal column, which a column on a log scale is given too
_LINEAR_BELOW = 0.2  # of its median, such a column is about linear
_LEAST_DIFFERING = 0.9  # the share of its cells that are not the median
_LEAST_RELATIVE_SCALE = 0.1  # with less, a logarithm would change nothing but the rounding errors
_MOST_COMPONENTS = 64
_MOST_BASIS_CELLS = 250_000
_LEAST_RIDGE = 3e-4  # of the mean variance
_FOLDS = 5
_FEWEST_CALIBRATION_ROWS = 10
_KNOTS = 16
_TAIL_SHARE = 0.05
_LEAST_TAIL_SCALE = 0.02
_TIE = 1e-6  # scores that differ by less are equal
_LIMIT_P = 0.01


def fit_screens(rows: Rows, seed: int) -> list[Screen]:
    """Summarise what is usual in each view.

    :param rows: the training rows.
    :param seed: of the sample that is read, and of its folds.
    :return: a screen for each view.
    """
    generator = np.random.default_rng(seed)
    order = generator.permutation(rows.num_rows)
    groups = rows.group_numbers()
    groups = generator.permutation(groups.max() + 1)[groups]
    screens = []
    for schema, view in zip(rows.schemas, rows.views, strict=True):
        count = int(np.clip(_CELLS_FOR_FENCES / schema.width, _FEWEST_ROWS, _MOST_ROWS))
        chosen = order[~missing_rows(view)[order]][:count]
        raw = as_dense(view[chosen])
        screens.append(_fit_screen(schema, raw, groups[chosen], seed))
    return screens


def _fit_screen(schema: ViewSchema, raw: np.ndarray, groups: np.ndarray, seed: int) -> Screen:
    if not len(raw):
        raw = np.zeros((1, schema.width))
        groups = np.zeros(1, int)
    fences = find_fences(raw)
    fences[:, list(schema.categories)] = 0.0
    count = int(np.clip(_CELLS_FOR_MODEL / schema.width, _FEWEST_ROWS, _ROWS_FOR_MODEL))
    raw = raw[:count]
    groups = np.unique(groups[:count], return_inverse=True)[1]
    screen = _normal_model(schema, raw, groups, fences, seed)

    # Even the columns' means and scales make a training row look nearer than a new one, so each fold refits them all.
    log_scores = []
    for fold in range(_FOLDS if len(raw) >= _FEWEST_CALIBRATION_ROWS else 0):
        is_held = groups % _FOLDS == fold
        if is_held.any() and not is_held.all():
            without = _normal_model(schema, raw[~is_held], groups[~is_held], fences, seed)
            log_scores.append(without.read(schema, raw[is_held]).log_score[:, 0])
    return _calibrated(screen, np.concatenate(log_scores)) if log_scores else screen


def _normal_model(schema: ViewSchema, raw: np.ndarray, groups: np.ndarray, fences: np.ndarray, seed: int) -> Screen:
    """A screen that is yet to be calibrated: it finds every row familiar."""
    width = len(source_columns(schema))
    zeros = np.zeros(width)
    screen = Screen(
        fences=fences,
        centre=zeros,
        multiplier=zeros,
        mean=zeros,
        gain=np.ones(width),
        spread=zeros,
        basis=np.zeros((width, 1)),
        typical_share=np.zeros(schema.width),
        knots=np.zeros((2, _KNOTS)),
        log_limit=np.array(np.log(np.finfo(float).max)),
        rows=np.array([len(raw), len(np.unique(groups))], float),
    )
    x = one_hot(schema, np.where(screen.wild_cells(raw), np.nan, raw))
    is_known = ~np.isnan(x)
    known = np.maximum(is_known.sum(0), 1)
    centre, multiplier, is_logarithmic = _centre_and_multiplier(x, known)
    squashed = np.arcsinh(np.where(is_known, x - centre, 0.0) * multiplier)
    mean = squashed.sum(0) / known
    w = is_known * (squashed - mean)
    spread = np.sqrt(np.einsum("nd,nd->d", w, w) / known)
    gain = np.divide(_USUAL_SPREAD, spread, out=np.ones(width), where=is_logarithmic)
    w *= gain
    screen = screen._replace(centre=centre, multiplier=multiplier, mean=mean, gain=gain, spread=spread * gain)

    screen = screen._replace(basis=_basis(w, groups, seed))
    if (~is_known & (multiplier > 0)).any():  # gaps at the mean weaken the correlations, so they are inferred once
        w = screen.read(schema, raw).w
        screen = screen._replace(basis=_basis(w, groups, seed))
    distances = np.einsum("nd,nd->n", w, w) - np.square(w @ screen.basis).sum(1)
    is_read = np.bincount(source_columns(schema), multiplier > 0) > 0
    known_share = np.mean(~np.isnan(raw[:, is_read])) if is_read.any() else 1.0
    return screen._replace(typical_share=is_read * np.median(distances) / known_share / max(is_read.sum(), 1))


def _centre_and_multiplier(x: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[D] each, and which columns they put on a log scale.

    Those are the positive ones with a longer upper tail, such as sizes, between which laws are products. In the others
    the scale comes from the cells that differ from the median, so a rare word or category is not blown up.
    """
    ordered = np.sort(x, 0)
    ranks = np.array([np.zeros_like(known), (known - 1) // 2, known // 2, known - 1])
    low, below, above, high = np.nan_to_num(np.take_along_axis(ordered, ranks, 0))
    median = (below + above) / 2
    deviations = np.nan_to_num(x - median)
    differing = np.count_nonzero(deviations, 0)
    scale = _LINEAR_RANGE * np.abs(deviations).sum(0) / np.maximum(differing, 1)
    is_varied = varies(low, high)
    is_size = (low > 0) & (differing > _LEAST_DIFFERING * known) & (scale > _LEAST_RELATIVE_SCALE * median)
    is_logarithmic = is_varied & is_size & (deviations.sum(0) > 0)
    scale = np.where(is_logarithmic, _LINEAR_BELOW * median, scale)
    return median * ~is_logarithmic, np.divide(1.0, scale, out=np.zeros_like(scale), where=is_varied), is_logarithmic


def _basis(w: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """[D, K]. Directions that span the rows of a wide view would show them, so there they come from averages."""
    N, D = w.shape
    read = max(np.count_nonzero(w.any(0)), 1)
    count = min(D, _MOST_COMPONENTS, max(_MOST_BASIS_CELLS // D, 1))
    points = w
    if len(np.unique(groups)) < CLUSTER_ROWS * read:
        points = Clusters.of(w, groups, max(min(N // CLUSTER_ROWS, 2 * _MOST_COMPONENTS), 1), seed).centres(w)
        count = min(count, len(points) // 2)
    if not count or not w.any():
        return np.zeros((D, 1))
    directions = _leading_directions(points, count)
    variances = np.square(w @ directions).mean(0)
    total = np.einsum("nd,nd->", w, w) / N
    left_over = (total - variances.sum()) / (read - count) if read > count else 0.0
    ridge = max(left_over, _LEAST_RIDGE * total / read)
    return directions * np.sqrt(variances / (variances + ridge))


def _leading_directions(points: np.ndarray, count: int) -> np.ndarray:
    """[D, count], from the smaller of the two Gram matrices. Those beyond the points' rank are 0."""
    has_fewer_rows = len(points) < points.shape[1]
    values, vectors = np.linalg.eigh(points @ points.T if has_fewer_rows else points.T @ points)
    values = values[::-1][:count]
    vectors = vectors[:, ::-1][:, :count]
    is_spanned = values > _TIE * values[0]
    if has_fewer_rows:
        vectors = points.T @ vectors / np.sqrt(np.where(is_spanned, values, 1.0))
    return vectors * is_spanned


def _calibrated(screen: Screen, log_scores: np.ndarray) -> Screen:
    """Fit the log p-value as a broken line in the log score. Each knot is a quantile, with five rows or more beyond."""
    count = len(log_scores)
    last_p = max(CLUSTER_ROWS / count, _LIMIT_P)
    p_values = np.linspace(1.0, np.sqrt(last_p), _KNOTS) ** 2
    starts = np.quantile(log_scores, 1 - p_values) + _TIE * np.arange(1, _KNOTS + 1)
    tail = np.sort(log_scores)[-max(round(_TAIL_SHARE * count), CLUSTER_ROWS) - 1 :]
    tail_scale = max(np.mean(tail[1:] - tail[0]), _LEAST_TAIL_SCALE)
    rates = np.r_[-np.diff(np.log(p_values)) / np.diff(starts), 1 / tail_scale]
    log_limit = starts[-1] + tail_scale * np.log(last_p / _LIMIT_P)
    return screen._replace(knots=np.array([starts, rates]), log_limit=np.array(log_limit))
