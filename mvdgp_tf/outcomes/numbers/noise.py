"""Fits one target's noise to its residuals out of sample. N counts rows and F the features that it may depend on.

Its log variance may be linear in a few features (Harvey, 1976), and it may be a contaminated normal (Tukey, 1960).
Each is kept only if it wins on rows that it was not fitted to.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.special import expit, logit

from mvdgp_tf.outcomes.numbers.warp import RESOLUTION

_FOLDS = 5
_FEWEST_ROWS = 30
_MOST_FEATURES = 4
_LEAST_GAIN = 3.0  # nats over all rows, out of fold: odds of twenty to one
_LEAST_SCORE = 2.5  # a feature's z-score, to be tried at all
_FIRST_TAIL_SHARE = 0.05
_TAIL_SHARES = (1e-3, 0.3)
_FIRST_TAIL_RATIO = 10.0
_LEAST_VARIANCE = RESOLUTION**2
_SLOPE_STD = 1.5  # the prior's, per standard deviation of a feature


class Noise(NamedTuple):
    """The variance is `variance` exp(h), or that times `tail_ratio` in a share of the rows; h = features slopes."""

    variance: float
    slopes: np.ndarray  # [F]
    tail_share: float = 0.0
    tail_ratio: float = 1.0


class Residuals(NamedTuple):
    """What a noise is fitted to."""

    errors: np.ndarray  # [N]
    variances: np.ndarray  # [N], that f accounts for
    features: np.ndarray  # [N, F]
    weights: np.ndarray  # [N], how many independent rows each is worth
    groups: np.ndarray  # [N], whole numbers

    def take(self, rows: np.ndarray) -> "Residuals":
        """Choose rows.

        :param rows: a mask.
        :return: those rows.
        """
        return Residuals(*(part[rows] for part in self))


def choose_noise(residuals: Residuals) -> Noise:
    """Choose the form of the noise by cross-validation, and fit it.

    :param residuals: of one target.
    :return: the noise.
    """
    forms = [(False, False), (True, False), (False, True), (True, True)]  # heavy tails, and dependence on the features
    chosen = forms[0]
    folds = residuals.groups % _FOLDS
    if len(residuals.errors) >= _FEWEST_ROWS and len(np.unique(folds)) > 1:
        scores = np.zeros(len(forms))
        for fold in np.unique(folds):
            train = residuals.take(folds != fold)
            held = residuals.take(folds == fold)
            scores += [held.weights @ _log_densities(held, _fit(train, *form))[0] for form in forms]
        chosen = forms[np.argmax(scores - _LEAST_GAIN * np.sum(forms, 1))]
    return _fit(residuals, *chosen)


def _fit(residuals: Residuals, has_tails: bool, depends: bool) -> Noise:
    """Features come in one at a time, each by the score test of Breusch and Pagan (1979)."""
    features = residuals.features
    excess = np.average(residuals.errors**2 - residuals.variances, weights=residuals.weights)
    start = max(excess, 0.5 * np.median(residuals.errors**2), _LEAST_VARIANCE)
    noise = Noise(start, np.zeros(features.shape[1]))
    if has_tails:
        noise = noise._replace(tail_share=_FIRST_TAIL_SHARE, tail_ratio=_FIRST_TAIL_RATIO)
    chosen: list[int] = []
    noise = _most_probable(residuals, noise, chosen)
    centred = features - features.mean(0)
    for _ in range(_MOST_FEATURES if depends else 0):
        by_log_variance = residuals.weights * _log_densities(residuals, noise)[1]
        by_group = pd.DataFrame(by_log_variance[:, None] * centred).groupby(residuals.groups).sum().to_numpy()
        size = np.sqrt(np.sum(by_group**2, 0))
        scores = np.abs(by_group.sum(0)) / np.where(size > _LEAST_VARIANCE, size, np.inf)
        scores[chosen] = 0.0
        if scores.max() < _LEAST_SCORE:
            break
        chosen.append(int(scores.argmax()))
        noise = _most_probable(residuals, noise, chosen)
    return noise


def _most_probable(residuals: Residuals, start: Noise, chosen: list[int]) -> Noise:
    stds = residuals.features[:, chosen].std(0)
    features = residuals.features[:, chosen] / stds
    narrow = residuals._replace(features=features)
    has_tails = start.tail_share > 0

    def noise_at(point: np.ndarray) -> Noise:
        log_variance, log_odds, log_ratio, *slopes = point
        return Noise(np.exp(log_variance), np.array(slopes), has_tails * expit(log_odds), np.exp(log_ratio))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        noise = noise_at(point)
        values, *gradients = (residuals.weights * part for part in _log_densities(narrow, noise))
        gradient = np.r_[np.sum(gradients, 1), gradients[0] @ features - noise.slopes / _SLOPE_STD**2]
        return 0.5 * np.sum(noise.slopes**2) / _SLOPE_STD**2 - values.sum(), -gradient

    log_odds = logit(start.tail_share if has_tails else _FIRST_TAIL_SHARE)
    point = np.r_[np.log(start.variance), log_odds, np.log(start.tail_ratio), start.slopes[chosen] * stds]
    least = np.log(_LEAST_VARIANCE)
    bounds = [(least, -least), logit(_TAIL_SHARES), (0.0, -least), *[(-5 * _SLOPE_STD, 5 * _SLOPE_STD)] * len(chosen)]
    best = noise_at(optimize.minimize(loss, point, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x)
    slopes = np.zeros_like(start.slopes)
    slopes[chosen] = best.slopes / stds
    return best._replace(slopes=slopes)


def _log_densities(residuals: Residuals, noise: Noise) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """[N] each: the log densities; and their derivatives by the log variance, the tail's log odds and its log ratio."""
    own = noise.variance * np.exp(residuals.features @ noise.slopes) * np.array([[1.0], [noise.tail_ratio]])  # [2, N]
    total = own + residuals.variances
    squares = residuals.errors**2 / total
    with np.errstate(divide="ignore"):
        joint = np.log([[1 - noise.tail_share], [noise.tail_share]]) - 0.5 * (np.log(2 * np.pi * total) + squares)
    log_densities = np.logaddexp(*joint)
    responsibilities = np.exp(joint - log_densities)
    by_log_variances = responsibilities * 0.5 * (squares - 1) * own / total
    return log_densities, by_log_variances.sum(0), responsibilities[1] - noise.tail_share, by_log_variances[1]
