"""Scores of predictions and of their uncertainty. Classes are given as codes: columns of the probabilities."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

_FLOAT32_ROUNDING = 1e-4  # of a row's total probability


class Reliability(NamedTuple):
    """For each bin of confidence that has rows: their mean confidence, their accuracy and their number."""

    confidence: np.ndarray
    accuracy: np.ndarray
    rows: np.ndarray


def classification_scores(codes: ArrayLike, probabilities: ArrayLike) -> dict[str, float]:
    """Score the probabilities of classes.

    :param codes: each row's class, as a column of the probabilities, [N].
    :param probabilities: [N, C].
    :return: `accuracy`, `log_loss` and `calibration_error`.
    """
    from sklearn import metrics

    codes, probabilities = _checked_classes(codes, probabilities)
    totals = probabilities.sum(1, keepdims=True)
    if np.allclose(totals, 1, atol=_FLOAT32_ROUNDING):
        probabilities = probabilities / totals  # scikit-learn would warn of a float32 model's rounding
    return {
        "accuracy": float(metrics.accuracy_score(codes, probabilities.argmax(1))),
        "log_loss": float(metrics.log_loss(codes, probabilities, labels=np.arange(probabilities.shape[1]))),
        "calibration_error": calibration_error(codes, probabilities),
    }


def ranking_scores(truth: np.ndarray, ranking: np.ndarray) -> dict[str, float]:
    """Score how well rows are ranked.

    :param truth: [N, L] of 0, 1 or NaN for unknown.
    :param ranking: [N, L], higher where a 1 is likelier.
    :return: `auc` and `average_precision`, averaged over the columns that hold both 0 and 1.
    """
    from sklearn import metrics

    pairs = [(y[~np.isnan(y)], by[~np.isnan(y)]) for y, by in zip(truth.T.astype(float), ranking.T, strict=True)]
    pairs = [(y, by) for y, by in pairs if 0 < y.sum() < len(y)]
    scorers = {"auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}
    return {name: float(np.mean([score(*pair) for pair in pairs] or np.nan)) for name, score in scorers.items()}


def regression_scores(y: ArrayLike, mean: ArrayLike, std: ArrayLike) -> dict[str, float]:
    """Score the predictions of one target.

    :param y: the true values, [N].
    :param mean: of the predictions, [N].
    :param std: their standard deviations, [N].
    :return: `rmse`, `mae`, `r2` and the `coverage` of 95% intervals. `r2` is NaN if y does not vary.
    """
    from sklearn import metrics

    y, mean, std = _same_shape(y=y, mean=mean, std=std)
    if y.size != len(y):
        raise ValueError(f"Score one target at a time, since their units differ. y has shape {y.shape}.")
    return {
        "rmse": float(metrics.root_mean_squared_error(y, mean)),
        "mae": float(metrics.mean_absolute_error(y, mean)),
        "r2": float(metrics.r2_score(y, mean)) if np.ptp(y) else np.nan,
        "coverage": coverage(y, mean, std),
    }


def reliability(codes: ArrayLike, probabilities: ArrayLike, bins: int = 10) -> Reliability:
    """Group the rows by their largest probability.

    :param codes: each row's class, as a column of the probabilities, [N].
    :param probabilities: [N, C].
    :param bins: how many, of equal width.
    :return: the confidence and the accuracy in each bin that has rows.
    """
    codes, probabilities = _checked_classes(codes, probabilities)
    confidence = probabilities.max(1)
    correct = probabilities.argmax(1) == codes
    index = np.digitize(confidence, np.linspace(0, 1, bins + 1)[1:-1], right=True)
    _, index, rows = np.unique(index, return_inverse=True, return_counts=True)
    return Reliability(np.bincount(index, confidence) / rows, np.bincount(index, correct) / rows, rows)


def calibration_error(codes: ArrayLike, probabilities: ArrayLike, bins: int = 10) -> float:
    """Compute the expected calibration error.

    :param codes: each row's class, as a column of the probabilities, [N].
    :param probabilities: [N, C].
    :param bins: of confidence, of equal width.
    :return: the mean, over rows, of the gap between accuracy and confidence in the row's bin.
    """
    curve = reliability(codes, probabilities, bins)
    return float(np.average(np.abs(curve.accuracy - curve.confidence), weights=curve.rows))


def coverage(y: ArrayLike, mean: ArrayLike, std: ArrayLike, level: float = 0.95) -> float:
    """Check the predictive intervals.

    :param y: the true values, [N].
    :param mean: of the predictions, [N].
    :param std: their standard deviations, [N].
    :param level: the probability of the central interval of N(mean, std²).
    :return: the share of y inside it.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level!r}.")
    y, mean, std = _same_shape(y=y, mean=mean, std=std)
    return float(np.mean(np.abs(y - mean) <= ndtri(0.5 + level / 2) * std))


def rejection_curve(errors: ArrayLike, uncertainty: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Set the least certain rows aside, one by one.

    :param errors: each row's, [N].
    :param uncertainty: [N].
    :return: the shares 0, 1/N, ... that are set aside, and the mean error of the rest at each; both [N].
    """
    errors, uncertainty = _same_shape(errors=errors, uncertainty=uncertainty)
    if errors.ndim != 1:
        raise ValueError(f"errors must have one value per row, but has shape {errors.shape}.")
    # Rows that tie share their errors, so that their order can't flatter the curve.
    _, group, sizes = np.unique(uncertainty, return_inverse=True, return_counts=True)
    surest_first = np.repeat(np.bincount(group, errors) / sizes, sizes)
    kept = np.arange(1, len(errors) + 1)
    return (kept - 1) / len(errors), (np.cumsum(surest_first) / kept)[::-1]


def _checked_classes(codes: ArrayLike, probabilities: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    codes = np.asarray(codes)
    probabilities = np.asarray(probabilities, float)
    if probabilities.ndim != 2 or codes.shape != probabilities.shape[:1] or not codes.size:
        raise ValueError(f"Expected codes [N] and probabilities [N, C], not {codes.shape} and {probabilities.shape}.")
    if codes.dtype.kind not in "biuf" or not np.isin(codes, np.arange(probabilities.shape[1])).all():
        raise ValueError(
            f"codes must be 0 to {probabilities.shape[1] - 1}. For labels y, use np.searchsorted(classes_, y)."
        )
    return codes.astype(int), probabilities


def _same_shape(**named: ArrayLike) -> list[np.ndarray]:
    # Broadcasting [N] against [N, 1] would give a plausible, wrong score.
    arrays = [np.atleast_1d(np.asarray(values, float)) for values in named.values()]
    if len({array.shape for array in arrays}) > 1 or not arrays[0].size:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in zip(named, arrays, strict=True))
        raise ValueError(f"Expected arrays of one shape, with at least one row, but got {shapes}.")
    return arrays
