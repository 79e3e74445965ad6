"""The choice of each view's scaling, kernel and noise, and of the views' shares in a sum of their kernels."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit

from mvdgp_tf.data.scaling import Scaling, propose
from mvdgp_tf.training.evidence.descent import Loss, descend
from mvdgp_tf.training.evidence.holdout import Exact, Rows
from mvdgp_tf.training.evidence.kernel import Kernel, distances

# Without a large constant term, centring would leak each left-out row's target when columns outnumber rows.
_CONSTANT = 10.0
_NOISE_RANGE = np.log([1e-8, 1e2])
_FIRST_LOG_NOISES = (1.0, -3.0)  # "mostly noise" and "mostly signal" are often separate optima
# Log noise, the linear part's log odds against the Matern part, and log lengthscale: their priors' means and widths.
_MEANS, _WIDTHS = np.array([-1.0, 0.0, 0.0]), np.array([3.0, 2.0, 1.0])
_SHARE_WIDTH = 1.5
_MOST_SETS = 8  # of outputs that are known in different rows
_COLUMN_WIDTH, _ROWS_PER_COLUMN = 2.0, 20


def misfit(gp: Exact) -> float:
    """Minus the mean of two log likelihoods, each at its best overall scale: the evidence, and leave-one-out's.

    The evidence is the harder to fit by chance, and the errors left out are the safer when the model is wrong.
    """
    (count, outputs), share = gp.alpha.shape, _evidence_share(gp.rows)
    fitted, missed = _sums_of_squares(gp)
    by_evidence, by_errors = count * np.log(fitted) + gp.log_determinant, count * np.log(missed)
    return 0.5 * outputs * (share * by_evidence + (1 - share) * by_errors)


def misfit_gradient(gp: Exact) -> np.ndarray:
    """[N, N]: the derivative of `misfit` by the covariance."""
    (count, outputs), share = gp.alpha.shape, _evidence_share(gp.rows)
    fitted, missed = _sums_of_squares(gp)
    gradient = gp.by_covariance((1 - share) * count * outputs / missed * gp.rows.weights[:, None] * gp.errors)
    gradient += 0.5 * share * outputs * gp.precision
    gradient -= (0.5 * share * outputs * count / fitted * gp.alpha) @ gp.alpha.T
    return gradient


def tune_view(raw: np.ndarray, rows: Rows) -> tuple[Scaling, Kernel, float]:
    """The scaling of raw [N, D], and the kernel and noise that suit its first rows, for which there are `rows`."""
    sample, trials, sets = raw[: len(rows)], [], _known_sets(rows)
    for scaling in propose(raw):
        gram = view_kernel(_MEANS, raw.shape[1])(scaling.normalised(sample).apply(sample))
        for log in _FIRST_LOG_NOISES:
            total = sum(misfit(Exact(gram[np.ix_(known, known)], np.exp(log), part)) for known, part in sets)
            trials.append((total, scaling, log))
    _, scaling, log_noise = min(trials, key=lambda trial: trial[0])
    scaling = scaling.normalised(raw)
    # A lengthscale per column would fit the labels of wide data, unseen by leave-one-out, so its prior narrows.
    width = _COLUMN_WIDTH * np.exp(-_ROWS_PER_COLUMN * raw.shape[1] / len(rows))
    columns = raw.shape[1] if width > 0.1 else 0
    means, widths = np.r_[_MEANS, np.zeros(columns)], np.r_[_WIDTHS, np.full(columns, width)]
    loss = _over_sets(lambda known, part: view_loss(scaling.apply(sample[known]), part), rows)
    logs = _most_probable(loss, means, widths, log_noise, evaluations=10 + round(12 * width))
    return scaling, view_kernel(logs, raw.shape[1]), np.exp(logs[0])


def view_loss(x: np.ndarray, rows: Rows) -> Loss:
    """The misfit as a function of the three logarithms, which one per column of x [N, D] may follow."""
    plain = x @ x.T
    plain_r = distances(plain, plain.diagonal(), plain.diagonal())

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        noise, share, length, by_column = np.exp(logs[0]), expit(logs[1]), np.exp(logs[2]), len(logs) > 3
        products, r = plain, plain_r
        if by_column:
            u = x * np.exp(-logs[3:])
            products = u @ u.T
            r = distances(products, products.diagonal(), products.diagonal())
        r = r / length
        decay = np.exp(-r)
        matern = (1 + r) * decay
        gp = Exact(_CONSTANT + share * products + (1 - share) * matern, noise, rows)
        by_gram = misfit_gradient(gp)
        slope = (1 - share) * by_gram * decay  # the derivative by -r^2 / 2
        gradient = np.array(
            [
                noise * by_gram.diagonal() @ (1 / rows.weights),
                share * (1 - share) * np.einsum("ij,ij->", by_gram, products - matern),
                np.einsum("ij,ij,ij->", slope, r, r),
            ]
        )
        if by_column:
            slope *= 3 / length**2
            by_columns = (slope.sum(0) + slope.sum(1)) @ u**2 - 2 * np.sum(u * ((slope + share * by_gram) @ u), 0)
            gradient = np.r_[gradient, by_columns]
        return misfit(gp), gradient

    return loss


def tune_sum(grams: Sequence[np.ndarray], noises: Sequence[float], rows: Rows) -> tuple[np.ndarray, float]:
    """The shares [V] and the noise for a sum of the views' kernel matrices, each [N, N]."""
    means = np.r_[np.log(noises).mean(), np.full(len(grams), -np.log(len(grams)))]
    widths = np.r_[_WIDTHS[0], np.full(len(grams), _SHARE_WIDTH)]
    loss = _over_sets(lambda known, part: sum_loss([gram[np.ix_(known, known)] for gram in grams], part), rows)
    values = np.exp(_most_probable(loss, means, widths, means[0], evaluations=12))
    return values[1:], values[0]


def sum_loss(grams: Sequence[np.ndarray], rows: Rows) -> Loss:
    """The misfit as a function of the log noise and the log shares."""
    stacked = np.array(grams)

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        values = np.exp(logs)
        gp = Exact(np.tensordot(values[1:], stacked, 1), values[0], rows)
        by_gram = misfit_gradient(gp)
        return misfit(gp), values * np.r_[by_gram.diagonal() @ (1 / rows.weights), np.tensordot(stacked, by_gram, 2)]

    return loss


def view_kernel(logs: np.ndarray, columns: int) -> Kernel:
    """The kernel that the logarithms of `view_loss` stand for."""
    share, length = expit(logs[1]), np.exp(logs[2])
    relative = np.exp(logs[3:]) if len(logs) > 3 else np.ones(columns)
    return Kernel(_CONSTANT, share * length**2, 1 - share, length * relative)


def _known_sets(rows: Rows) -> list[tuple[np.ndarray, Rows]]:
    """For the best known sets of outputs, the numbers of the rows that have them, and those rows."""
    sets = [(np.flatnonzero(~np.isnan(rows.codes[:, outputs[0]])), part) for outputs, part in rows.by_outputs()]
    return [(known, part[known]) for known, part in sets[:_MOST_SETS] if len(known)]


def _over_sets(loss_of: Callable[[np.ndarray, Rows], Loss], rows: Rows) -> Loss:
    losses = [loss_of(*pair) for pair in _known_sets(rows)]

    def total(logs: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = zip(*(loss(logs) for loss in losses), strict=True)
        return sum(values), np.sum(gradients, 0)

    return total


def _evidence_share(rows: Rows) -> float:
    """The evidence takes the rows' noise to be independent, which it is not within a group."""
    return 0.5 if len(np.unique(rows.groups)) == len(rows) else 0.0


def _sums_of_squares(gp: Exact) -> tuple[float, float]:
    """y^T C^-1 y, and the weighted sum of the squared errors out of sample."""
    return np.sum(gp.alpha * gp.rows.codes) + 1e-12, np.sum(gp.rows.weights @ gp.errors**2) + 1e-12


def _most_probable(loss: Loss, means: np.ndarray, widths: np.ndarray, log_noise: float, evaluations: int) -> np.ndarray:
    """The logarithms with the least loss under independent normal priors. The first starts at `log_noise`."""

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(means + widths * z)
        return value + 0.5 * z @ z, widths * gradient + z

    start = np.r_[(log_noise - means[0]) / widths[0], np.zeros(len(means) - 1)]
    limits = (_NOISE_RANGE - means[0]) / widths[0]
    return means + widths * descend(objective, start, evaluations=evaluations, tolerance=0.3, first=limits)[0]
