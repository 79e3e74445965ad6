"""A linear model under a spike-and-slab prior, for a signal that sits in a few of many columns.

Source: the prior of Mitchell and Beauchamp (1988), fitted in the manner of expectation propagation (Hernández-Lobato
et al., 2015) on columns that are screened in rounds (Fan and Lv, 2008). N counts rows, D columns and Q outputs.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import expit

from mvdgp_tf.learners.base import Learner, ViewFit, fit_known_outputs
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.learners.task import LearningTask

_FOLDS = 10
_CANDIDATES = 100
_SCREENINGS = 3
_SWEEPS = 4
_SLAB = 0.05  # the variance of a standardised column's coefficient, if it has one
_SPIKE = 1e-10  # and if it has none
_LEAST_SQUARES = 1e-20  # of a column that is all zeros


class SparseLinear(Learner, name="sparse_linear"):
    """One model of all the views' columns side by side. A missing view stands at its mean."""

    def fit(self, task: LearningTask) -> list[ViewFit]:
        return fit_sparse(task, [view.x for view in task.views])


def fit_sparse(task: LearningTask, inputs: Sequence[np.ndarray]) -> list[ViewFit]:
    """Fit one model to some centred columns of each view.

    :param task: has the targets.
    :param inputs: for each view, [the rows that have it, any columns].
    :return: each view's term, whose `A` is for those columns.
    """
    edges = np.cumsum([0, *(part.shape[1] for part in inputs)])
    spans = [slice(start, stop) for start, stop in pairwise(edges)]
    x = np.zeros((len(task.targets), edges[-1]), np.float32)
    for view, span, part in zip(task.views, spans, inputs, strict=True):
        x[view.rows, span] = part
    scale = np.sqrt(len(x) / (np.einsum("nd,nd->d", x, x) + _LEAST_SQUARES))
    varies = x.any(0)
    x *= scale
    candidates = x if varies.all() else x[:, varies]
    share = task.targets.effective_share(candidates)

    def coefficients_for(targets: TargetRows, weights: np.ndarray) -> np.ndarray:
        coefficients = np.zeros((x.shape[1], targets.y.shape[1]))
        coefficients[varies] = spike_and_slab(candidates, targets.y, share * weights)
        return coefficients

    def fit(targets: TargetRows) -> list[ViewFit]:
        # The columns are chosen by the targets, which leave-one-out would not undo, so every fold chooses anew.
        outputs = np.zeros((len(spans), *targets.y.shape))
        for held in targets.folds(_FOLDS):
            coefficients = coefficients_for(targets, targets.weights * ~held)
            outputs[:, held] = [x[held, span] @ coefficients[span] for span in spans]
        A = scale[:, None] * coefficients_for(targets, targets.weights)
        return [
            ViewFit.of(view, term[view.rows], A=A[span])
            for view, span, term in zip(task.views, spans, outputs, strict=True)
        ]

    return fit_known_outputs(fit, task.targets)


def spike_and_slab(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Approximate the posterior mean of the coefficients.

    :param x: standardised columns, [N, D].
    :param y: [N, Q].
    :param weights: [N].
    :return: [D, Q].
    """
    D = x.shape[1]
    coefficients = np.zeros((D, y.shape[1]))
    total_weight = weights.sum()
    if total_weight == 0 or D == 0:
        return coefficients
    y = y - weights @ y / total_weight
    residual = y
    noise = 1.0
    prior_odds = 1 / D
    chosen = np.zeros(0, int)
    variances = np.zeros(0)  # of the normal priors that stand in for the chosen columns' spike and slab
    for _ in range(_SCREENINGS):
        # The columns that best explain what is left take the place of the weaker half.
        scores = ((weights * residual.T / noise).astype(x.dtype) @ x).T  # [D, Q]
        kept = np.argsort(-variances)[: _CANDIDATES // 2]
        ranked = np.argsort(-np.square(scores).sum(1))
        new = ranked[~np.isin(ranked, chosen[kept])][: _CANDIDATES - len(kept)]
        new_variances, _ = _matching_prior(scores[new], np.full(len(new), total_weight / noise), prior_odds)
        chosen = np.r_[chosen[kept], new]
        variances = np.r_[variances[kept], new_variances]

        columns = x[:, chosen] - weights @ x[:, chosen] / total_weight
        gram = (weights * columns.T) @ columns
        moments = (weights * columns.T) @ y
        for _ in range(_SWEEPS):
            covariance = np.linalg.inv(gram / noise + np.diag(1 / variances))
            mean = covariance @ moments / noise
            marginal = covariance.diagonal()
            # Each column is judged by its cavity: the posterior with that column's own prior divided out.
            matching, inclusion = _matching_prior(mean / marginal[:, None], 1 / marginal - 1 / variances, prior_odds)
            residual = y - columns @ mean
            freedom = total_weight - np.sum(1 - marginal / variances)
            noise = (np.mean(weights @ residual**2) + 1) / max(freedom, 1.0)
            variances = np.sqrt(variances * matching)  # half a step, on the log scale
            prior_odds = (1 + inclusion.sum()) / D
    coefficients[chosen] = mean
    return coefficients


def _matching_prior(shift: np.ndarray, precision: np.ndarray, prior_odds: float) -> tuple[np.ndarray, np.ndarray]:
    """The variances [D] of normal priors that give the same posterior means, and the inclusion probabilities [D].

    A coefficient b has the likelihood exp(shift b - precision b^2 / 2), with shift [D, Q] and precision [D].
    """
    gain = _SLAB * np.maximum(precision, 0.0)
    log_bayes_factors = 0.5 * ((_SLAB / (1 + gain))[:, None] * shift**2 - np.log1p(gain)[:, None])
    share = (1 + shift.shape[1]) ** -0.5  # of the outputs on which a column acts, if on any
    by_output = np.logaddexp(np.log(share) + log_bayes_factors, np.log1p(-share))
    inclusion = expit(np.log(prior_odds) + by_output.sum(1))
    return _SLAB * inclusion / (1 + gain * (1 - inclusion)) + _SPIKE, inclusion
