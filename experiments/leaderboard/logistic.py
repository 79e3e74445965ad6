"""Multinomial logistic regression with an L2 or L1 penalty, and the late fusion of one such model per view.

scikit-learn's only multinomial L1 solver takes minutes a set, so both penalties share the solver here.
The tests hold it to scikit-learn's answers.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from scipy.special import log_softmax, softmax

from experiments.leaderboard.features import Matrix, principal_axes, scaled
from experiments.leaderboard.sets import Data, Fold, Views
from experiments.leaderboard.tuning import CALIBRATION_FOLDS, calibrate, cross_entropy, held_out, out_of_fold


class Softmax:
    """Minimises mean log loss + strength * (|W|_1 or |W|² / 2), each time from the last answer."""

    def __init__(self, x: Matrix, y: np.ndarray, classes: int, l1: bool) -> None:
        self.mean = x.mean(0)
        # Sparse rows are centred through the intercept, which keeps them sparse.
        self.offset = np.zeros_like(self.mean) if isinstance(x, np.ndarray) else self.mean
        self.x = (x - self.mean if isinstance(x, np.ndarray) else x).astype(np.float32)
        self.offset = self.offset.astype(np.float32)
        self.l1 = l1
        self.one_hot = np.eye(classes, dtype=np.float32)[y]
        variance = (self.x * self.x).mean(0) - self.offset**2
        self.metric = np.append(variance.clip(1e-4 / x.shape[1]), 1).astype(np.float32)[:, None]
        self.weights = np.zeros((x.shape[1] + 1, classes), np.float32)  # the last row is the intercept
        self.weights[-1] = np.log(self.one_hot.mean(0).clip(1e-6))
        self.step = 1.0

    def logits(self, new: Matrix) -> np.ndarray:
        return new @ self.weights[:-1] + (self.weights[-1] - self.mean @ self.weights[:-1])

    def fit(self, strength: float, tolerance: float = 2e-3, iterations: int = 400) -> "Softmax":
        """Accelerated proximal gradient (FISTA), with a step per column, backtracking and restarts."""
        weights = self.weights
        logits = self._training_logits(weights)
        ahead = weights
        logits_ahead = logits
        history = [np.inf]
        run = 0
        for _ in range(iterations):
            loss_ahead, probabilities = self._loss(logits_ahead)
            errors = (probabilities - self.one_hot) / len(probabilities)
            gradient = np.vstack([self.x.T @ errors - np.outer(self.offset, errors.sum(0)), errors.sum(0)])
            self.step *= 1.15
            while True:
                steps = self.step / self.metric
                moved = self._shrink(ahead - steps * gradient, steps[:-1] * strength)
                moved_logits = self._training_logits(moved)
                change = moved - ahead
                loss = self._loss(moved_logits)[0]
                if loss <= loss_ahead + np.vdot(change, gradient + change / (2 * steps)) + 1e-6:
                    break
                self.step /= 2
            history.append(loss + strength * (np.abs(moved[:-1]).sum() if self.l1 else (moved[:-1] ** 2).sum() / 2))
            run = 0 if history[-1] > history[-2] else run + 1
            momentum = run / (run + 3)
            ahead = moved + momentum * (moved - weights)
            logits_ahead = moved_logits + momentum * (moved_logits - logits)
            weights = moved
            logits = moved_logits
            if len(history) > 6 and abs(history[-6] - history[-1]) < tolerance * (history[-1] + 0.2):
                break
        self.weights = weights
        return self

    def _training_logits(self, weights: np.ndarray) -> np.ndarray:
        return self.x @ weights[:-1] + (weights[-1] - self.offset @ weights[:-1])

    def _loss(self, logits: np.ndarray) -> tuple[float, np.ndarray]:
        shifted = (logits - logits.max(1, keepdims=True)).clip(-50)  # denormal numbers are slow
        odds = np.exp(shifted)
        totals = odds.sum(1, keepdims=True)
        return float(np.log(totals).mean() - np.vdot(shifted, self.one_hot) / len(logits)), odds / totals

    def _shrink(self, weights: np.ndarray, amount: np.ndarray) -> np.ndarray:
        slopes = weights[:-1]
        weights[:-1] = slopes - slopes.clip(-amount, amount) if self.l1 else slopes / (1 + amount)
        return weights


def tuned_logits(
    train: Data, inputs: Iterable[tuple[Matrix, Matrix]], l1: bool, finer: Sequence[Fold] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Logits out of the inner, or the `finer`, folds and for the new rows, at the settings of least inner log loss."""
    folds = train.inner_folds()
    y = train.y
    pairs = [principal_axes(x, new) if isinstance(x, np.ndarray) and not l1 else (x, new) for x, new in inputs]

    def path(x: Matrix, folds: list[Fold]) -> tuple[float, int, np.ndarray]:
        """The least loss along the penalties, its place among them, and the logits there."""
        models = [(Softmax(x[rows], y[rows], train.classes, l1), x[others]) for rows, others in folds]
        best = (np.inf, 0, np.empty(0))
        for place, strength in enumerate(_strengths(x, y, l1)):
            crossed = out_of_fold([model.fit(strength).logits(others) for model, others in models], folds)
            loss = cross_entropy(crossed, y[held_out(folds)])
            if loss < best[0]:
                best = (loss, place, crossed)
            elif loss > 1.01 * best[0]:  # past the minimum, where fits are also slowest
                break
        return best

    if len(pairs) > 1 and train.is_costly:
        pairs = [min(pairs, key=lambda pair: path(pair[0], folds[:1])[0])]
    _, place, crossed, x, new = min(((*path(x, folds), x, new) for x, new in pairs), key=lambda trial: trial[0])

    def refit(rows: np.ndarray) -> Softmax:
        # The penalty is a prior, so beside the mean loss it weighs less as rows are added.
        model = Softmax(x[rows], y[rows], train.classes, l1)
        share = len(folds[0][0]) / len(rows)
        for strength in islice(_strengths(x, y, l1), place + 1):
            model.fit(strength * (share**0.5 if l1 else share))
        return model

    if finer:
        crossed = out_of_fold([refit(rows).logits(x[others]) for rows, others in finer], finer)
    return crossed, refit(np.arange(len(y))).logits(new)


def crossed_and_new(train: Data, new: Views) -> list[np.ndarray]:
    """The L2 model's probabilities out of fold, to calibrate on, and for the new rows."""
    folds = train.folds(min(CALIBRATION_FOLDS, np.bincount(train.y).max()))
    return [softmax(logits, axis=1) for logits in tuned_logits(train, scaled(train.views, new), False, folds)]


def logistic(train: Data, new: Views, l1: bool = False) -> np.ndarray:
    return softmax(tuned_logits(train, scaled(train.views, new), l1)[1], axis=1)


def late_fusion(train: Data, new: Views) -> np.ndarray:
    """An L2 model per view, fitted to the rows that have it. Their log probabilities are summed with fitted weights."""
    log_prior = np.log(np.bincount(train.y).clip(1e-6) / len(train.y))
    crossed = []
    answers = []
    for name, view in train.views.items():
        has, new_has = (~np.isnan(rows).any(1) for rows in (view, new[name]))
        evidence = np.zeros((len(has), train.classes)), np.zeros((len(new_has), train.classes))
        part = train.take(np.flatnonzero(has))
        if np.bincount(part.y, minlength=train.classes).min() >= 2 and has.sum() >= 5 * train.classes:
            inputs = scaled({name: part.views[name]}, new, ("balanced", "whole"))
            inner, outer = (log_softmax(logits, axis=1) - log_prior for logits in tuned_logits(part, inputs, l1=False))
            evidence[0][has] = inner
            evidence[1][new_has] = outer[new_has]
        crossed.append(evidence[0])
        answers.append(evidence[1])
    return calibrate(crossed, train.y)[1](answers)


def _strengths(x: Matrix, y: np.ndarray, l1: bool) -> Iterator[float]:
    """From a penalty that leaves only the intercept, down to next to none."""
    if not l1:
        return iter((10.0 ** np.append([0.5, -0.5], np.arange(-1.5, -7.1, -0.5))).tolist())
    one_hot = np.eye(y.max() + 1)[y]
    largest = np.abs(x.T @ (one_hot - one_hot.mean(0))).max() / len(y)
    return iter((largest * np.append(0.7 ** np.arange(6), 0.7**5 * 0.5 ** np.arange(1, 9)) * 1.3).tolist())
