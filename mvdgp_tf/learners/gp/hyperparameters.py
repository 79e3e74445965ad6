"""The choice of each view's scaling, kernel and noise, and of the views' weights in a sum of their kernels.

Each is the most probable under `objective.selection_loss` and a normal prior on its logarithm.
"""

from collections.abc import Callable, Sequence

import numpy as np

from mvdgp_tf.data.scaling import Scaling, propose
from mvdgp_tf.layers.kernels import ViewKernel
from mvdgp_tf.learners.gp.leave_one_out import ExactGP
from mvdgp_tf.learners.gp.objective import selection_loss, sum_loss, view_kernel, view_loss
from mvdgp_tf.learners.optimise import Loss, minimise
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.metrics.significance import is_clear_gain

_LOG_NOISE_RANGE = np.log([1e-8, 1e2])  # collinear spectra need the lower end
# A target without noise drives the lengthscale of a flag towards 0. Distances come from inner products, whose rounding
# errors would then pass for signal. This bounds the common lengthscale, and each column's factor on it.
_LEAST_LOG_LENGTHSCALE = -3.5
_FIRST_LOG_NOISES = (1.0, -3.0)  # "mostly noise" and "mostly signal" are often separate optima
# Of the log noise, the linear part's log odds against the Matern part, and the log lengthscale.
_PRIOR_MEANS = np.array([-1.0, 0.0, 0.0])
_PRIOR_STDS = np.array([3.0, 2.0, 1.0])
_KERNEL_WEIGHT_STD = 1.5
# A lengthscale per column would fit the labels of wide data, unseen by leave-one-out, so its prior narrows as the rows
# per column fall below this many.
_ROWS_PER_COLUMN = 20
_COLUMN_STD = 2.0
_LEAST_COLUMN_STD = 0.1
_MOST_OUTPUT_SETS = 8  # of outputs that are known in different rows, each of which costs a factorisation
_WELL_PREDICTED = 0.3  # the share of an output's variance, out of sample
_SEARCH_ROWS = 650  # for one search on 1,000 rows
_GRADIENT_TOLERANCE = 0.3


def search_rows(rows: int, searches: int) -> int:
    """Limit the rows of a search, so that all the searches' cubic costs add up to one that is linear in the rows.

    :param rows: of the whole task.
    :param searches: how many there are.
    :return: the most rows that each may use.
    """
    return round(_SEARCH_ROWS * (max(rows / 1000, 1) / searches) ** (1 / 3))


def tune_view(raw: np.ndarray, targets: TargetRows) -> tuple[Scaling, ViewKernel, float]:
    """Choose the settings of one view's GP.

    :param raw: the view, [N, D], in random order.
    :param targets: of its first rows, on which the search runs.
    :return: the scaling, the kernel and the noise variance.
    """
    columns = raw.shape[1]
    sample = raw[: len(targets)]
    scaling, log_noise = _best_start(sample, propose(raw), targets)
    scaling = scaling.normalised(raw)

    share = targets.effective_share(scaling.apply(sample))
    independent_rows = share * len(targets)
    column_std = _COLUMN_STD * np.exp(-_ROWS_PER_COLUMN * np.count_nonzero(scaling.multiplier) / independent_rows)
    own_lengthscales = columns if column_std > _LEAST_COLUMN_STD else 0
    means = np.r_[_PRIOR_MEANS, np.zeros(own_lengthscales)]
    stds = np.r_[_PRIOR_STDS, np.full(own_lengthscales, column_std)]
    loss = _summed_over_outputs(lambda rows, known: view_loss(scaling.apply(sample[rows]), known), targets, share)
    logs = _most_probable(
        loss, means, stds, log_noise, evaluations=10 + round(12 * column_std), lengthscales=slice(2, None)
    )
    kernel = view_kernel(logs, columns)
    noise = np.exp(logs[0])
    with_signal = _without_pure_noise(lambda: kernel(scaling.apply(sample)), noise, targets)
    return (scaling, kernel, noise) if with_signal is None else tune_view(raw, with_signal)


def tune_sum(
    kernels: Sequence[np.ndarray], noises: Sequence[float], targets: TargetRows, share: float = 1.0
) -> tuple[np.ndarray, float]:
    """Choose the settings of a GP with a weighted sum of the V views' kernels.

    :param kernels: their matrices, [N, N] each.
    :param noises: those that were chosen for the views alone.
    :param targets: of the N rows.
    :param share: how many independent rows each is worth.
    :return: the kernels' weights [V], and the noise variance.
    """
    V = len(kernels)
    means = np.r_[np.log(noises).mean(), np.full(V, -np.log(V))]
    stds = np.r_[_PRIOR_STDS[0], np.full(V, _KERNEL_WEIGHT_STD)]
    loss = _summed_over_outputs(
        lambda rows, known: sum_loss([K[np.ix_(rows, rows)] for K in kernels], known), targets, share
    )
    values = np.exp(_most_probable(loss, means, stds, means[0], evaluations=12))
    with_signal = _without_pure_noise(lambda: np.tensordot(values[1:], kernels, 1), values[0], targets)
    return (values[1:], values[0]) if with_signal is None else tune_sum(kernels, noises, with_signal, share)


def _without_pure_noise(kernel: Callable[[], np.ndarray], noise: float, targets: TargetRows) -> TargetRows | None:
    """The outputs to tune again on, if some are well predicted and others not at all: those would blunt the kernel."""
    if not targets.are_separate or targets.y.shape[1] == 1 or not len(targets):
        return None
    K = kernel()
    has_signal = np.zeros(targets.y.shape[1], bool)
    explained = np.zeros(targets.y.shape[1])
    for outputs, known in targets.by_known_rows()[:_MOST_OUTPUT_SETS]:
        squares = known.weights[:, None] * known.y**2
        gains = squares - known.weights[:, None] * ExactGP(K, noise, known).residuals ** 2
        has_signal[outputs] = [is_clear_gain(column, known.groups) for column in gains.T]
        explained[outputs] = gains.sum(0) / np.maximum(squares.sum(0), 1.0)
    if has_signal.all() or not np.any(has_signal & (explained > _WELL_PREDICTED)):
        return None
    return TargetRows(targets.y[:, has_signal], targets.weights, targets.groups)


def _best_start(sample: np.ndarray, scalings: Sequence[Scaling], targets: TargetRows) -> tuple[Scaling, float]:
    """The scaling and the log noise with the least loss, under the kernel at its prior's mean."""
    kernel = view_kernel(_PRIOR_MEANS, sample.shape[1])
    output_sets = _output_sets(targets)
    trials = []
    for scaling in scalings:
        K = kernel(scaling.normalised(sample).apply(sample))
        for log_noise in _FIRST_LOG_NOISES:
            fits = (ExactGP(K[np.ix_(rows, rows)], np.exp(log_noise), known) for rows, known in output_sets)
            trials.append((sum(map(selection_loss, fits)), scaling, log_noise))
    _, scaling, log_noise = min(trials, key=lambda trial: trial[0])
    return scaling, log_noise


def _output_sets(targets: TargetRows) -> list[tuple[np.ndarray, TargetRows]]:
    """For the best known sets of outputs, the numbers of the rows that have them, and those rows."""
    sets = []
    for outputs, part in targets.by_known_rows()[:_MOST_OUTPUT_SETS]:
        rows = np.flatnonzero(~np.isnan(targets.y[:, outputs[0]]))
        if len(rows):
            sets.append((rows, part[rows]))
    return sets


def _summed_over_outputs(loss_of: Callable[[np.ndarray, TargetRows], Loss], targets: TargetRows, share: float) -> Loss:
    """Each row counts as `share` independent ones."""
    losses = [loss_of(rows, known) for rows, known in _output_sets(targets)]

    def total(logs: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = zip(*(loss(logs) for loss in losses), strict=True)
        return share * sum(values), share * np.sum(gradients, 0)

    return total


def _most_probable(
    loss: Loss, means: np.ndarray, stds: np.ndarray, log_noise: float, evaluations: int, lengthscales: slice = slice(0)
) -> np.ndarray:
    """The logarithms with the least loss under independent normal priors. The first starts at `log_noise`."""

    def negative_log_posterior(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(means + stds * z)
        return value + 0.5 * z @ z, stds * gradient + z

    start = np.zeros(len(means))
    start[0] = (log_noise - means[0]) / stds[0]
    bounds = np.tile([[-np.inf], [np.inf]], len(means))
    bounds[:, 0] = _LOG_NOISE_RANGE
    bounds[0, lengthscales] = _LEAST_LOG_LENGTHSCALE
    best, _ = minimise(
        negative_log_posterior,
        start,
        evaluations=evaluations,
        tolerance=_GRADIENT_TOLERANCE,
        bounds=(bounds - means) / stds,
    )
    return means + stds * best
