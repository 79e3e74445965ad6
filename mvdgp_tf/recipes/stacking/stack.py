"""How far to trust each learner and each view, judged by their out-of-sample outputs.

N counts the task's rows, K learners, V views, Q outputs and P noise parameters.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from mvdgp_tf.learners import Learner, LearningTask, ViewFit
from mvdgp_tf.outcomes.head import Head
from mvdgp_tf.recipes.stacking.covariance import conditional_gains, view_covariance
from mvdgp_tf.recipes.stacking.loss import StackingLoss
from mvdgp_tf.recipes.stacking.mixing import fit_mixing
from mvdgp_tf.recipes.stacking.weights import StackingWeights, fit_weights

_LOG_ODDS_AGAINST_A_SIGNAL = 3.0  # they also pay for the tuning that came before


class Stack(NamedTuple):
    """A view's output is a weighted sum of the learners' centred terms, and f = (all views' outputs) A + b."""

    fits: Sequence[Sequence[ViewFit]]
    """By learner, then by view."""
    learner_weights: np.ndarray  # [K, V]
    variance_factors: np.ndarray
    """[V]: on each view's kernel and noise alike, which changes only its variance."""
    means: np.ndarray  # [N, V, Q], the views' outputs out of sample; NaN where a view is missing
    variances: np.ndarray  # [N, V], likewise
    covariance: np.ndarray  # [V, V], between the views' outputs
    view_weights: np.ndarray  # [V], by which the views' variances reach f
    A: np.ndarray  # [V Q, Q]
    b: np.ndarray  # [Q]
    noise: np.ndarray  # [P]
    log_density: np.ndarray  # [N], out of sample
    in_sample_shift: np.ndarray
    """[N, Q]: how far a training row's f is moved by the row's own part in fitting A."""


def stack_learners(task: LearningTask, head: Head, fits: Mapping[Learner, Sequence[ViewFit]]) -> Stack:
    """Weigh the learners, then the views, and then the whole against there being no signal at all.

    :param task: that the learners were given.
    :param head: gives the loss.
    :param fits: each learner's term for each view.
    :return: all the weights.
    """
    loss = StackingLoss(head, task.working, task.y, task.targets.weights)
    present = task.present
    outputs = np.array([_centred_outputs(task, terms) for terms in fits.values()])  # [K, N, V, Q]
    _, N, V, Q = outputs.shape
    variance_scales = np.array([view.variance_scale for view in task.views])
    variances = np.zeros((N, V))
    for place, view in enumerate(task.views):
        variances[view.rows, place] = variance_scales[place] * view.regression.variance

    # The learners, within each view.
    learner_weights, view_weights, learner_fit = _weigh_learners(loss, list(fits), outputs)
    view_outputs = np.einsum("kv,knvq->nvq", learner_weights, outputs)

    # The views, with each missing one at its expected value.
    covariance = view_covariance(view_outputs, present)
    gains = conditional_gains(covariance, present)
    filled = gains @ view_outputs
    plain_sum = fit_weights(loss, (view_weights @ filled)[None])
    view_weights = view_weights * plain_sum.weights
    terms = (view_weights[:, None] * filled).reshape(N, V * Q)
    mixing, corrections = fit_mixing(loss, terms, plain_sum, task.targets)

    # The sum's variance has two sources, each with a factor to fit: the views that are present, and those that are not.
    effective_weights = view_weights @ gains  # [N, V]
    from_present = (effective_weights**2 * variances).sum(1)
    from_missing = np.abs((view_weights - effective_weights) @ covariance @ view_weights)
    variance_terms = np.array([from_present, from_missing])
    mean_terms = np.array([view_weights @ filled, corrections])
    final = fit_weights(loss, mean_terms, variance_terms)
    sum_weight, mixing_weight = final.weights
    present_factor, missing_factor = final.factors
    matrix = sum_weight * np.tile(np.eye(Q), (V, 1)) + mixing_weight * mixing

    # Some weights fit any labels a little, so the means count as far as the evidence says that there is a signal.
    null = fit_weights(loss, mean_terms[:0])
    signal = expit(learner_fit.log_evidence - null.log_evidence - _LOG_ODDS_AGAINST_A_SIGNAL)
    intercept = signal * final.intercept + (1 - signal) * null.intercept
    noise = signal * final.noise + (1 - signal) * null.noise
    optimism = signal * learner_fit.optimism + (1 - signal) * null.optimism
    f_mean = signal * np.tensordot(final.weights, mean_terms, 1) + intercept
    f_variance = sum_weight**2 * final.factors @ variance_terms

    return Stack(
        fits=list(fits.values()),
        learner_weights=signal * learner_weights,
        variance_factors=present_factor * variance_scales,
        means=np.where(present[..., None], signal * view_outputs, np.nan),
        variances=np.where(present, present_factor * variances, np.nan),
        covariance=missing_factor * covariance,
        view_weights=sum_weight * view_weights,
        A=np.repeat(view_weights, Q)[:, None] * matrix,
        b=intercept,
        noise=noise,
        log_density=loss.log_density(f_mean, f_variance, noise) - optimism,
        in_sample_shift=signal * mixing_weight * (terms @ mixing - corrections),
    )


def _centred_outputs(task: LearningTask, terms: Sequence[ViewFit]) -> np.ndarray:
    """[N, V, Q]. Centring lets 0 stand for a view that says nothing, or is missing."""
    N, Q = task.targets.y.shape
    outputs = np.zeros((N, len(terms), Q))
    for place, (view, term) in enumerate(zip(task.views, terms, strict=True)):
        outputs[view.rows, place] = term.outputs - term.outputs.mean(0)
    return outputs


def _weigh_learners(
    loss: StackingLoss, learners: Sequence[Learner], outputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, StackingWeights]:
    """The learners' weights within each view [K, V], the views' own weights [V], and the fit that they come from."""
    K, _, V, _ = outputs.shape
    # Each free weight acts on one view's term of a learner, or on all its terms.
    expected = []
    for place, learner in enumerate(learners):
        for views in np.eye(V) / V if learner.views_are_independent else np.ones((1, V)):
            expected.append(np.outer(np.eye(K)[place], learner.expected_weight * views))
    fit = fit_weights(loss, np.einsum("jkv,knvq->jnq", expected, outputs, optimize=True))
    weights = np.tensordot(fit.weights, expected, 1)  # [K, V]

    # Dividing these out puts all views' outputs on a like scale, since V terms of a joint fit make one prediction.
    shares = np.array([1.0 if learner.views_are_independent else 1 / V for learner in learners])
    view_weights = shares @ weights
    return weights / view_weights, view_weights, fit
