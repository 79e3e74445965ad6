"""How far to trust each learner and each view, judged by their out-of-sample outputs.

N counts the task's rows, K learners, V views, Q outputs and P noise parameters.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import expit

from mvdgp_tf.layers.fusion.joint_term import GapCosts
from mvdgp_tf.learners import JointFit, Learner, LearningTask, ViewFit
from mvdgp_tf.recipes.stacking.covariance import conditional_gains, view_covariance
from mvdgp_tf.recipes.stacking.loss import StackingLoss
from mvdgp_tf.recipes.stacking.mixing import fit_mixing
from mvdgp_tf.recipes.stacking.weights import StackingWeights, fit_weights

_LOG_ODDS_AGAINST_A_SIGNAL = 3.0  # they also pay for the tuning that came before
_JOINT_VARIANCE = 0.02  # what the joint layer's variance is expected to be, as a share of that of its output
_LEAST_SQUARES = 1e-12  # of a term that says nothing


class StackedJoint(NamedTuple):
    """The joint term's layer gives `scale` times (the learner's function - `centre`)."""

    fit: JointFit
    scale: float
    centre: np.ndarray  # [Q]
    variance_factor: float
    """On its kernel and noise alike."""
    mean: np.ndarray  # [N, Q], the layer's output out of sample
    variance: np.ndarray  # [N], likewise
    weight: float
    """Of that output in f."""
    slope: float
    """Of that output on the views' weighted sum."""
    gap_costs: GapCosts


class Stack(NamedTuple):
    """A view's output is a weighted sum of the learners' centred terms, and f = (all views' outputs) A + b.

    If there is a joint term, f has that too.
    """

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
    joint: StackedJoint | None


class _LearnerWeights(NamedTuple):
    within_views: np.ndarray  # [K, V]
    of_views: np.ndarray  # [V]
    of_joint: np.ndarray  # [1], or [0] if there is no joint term
    fit: StackingWeights


def stack_learners(task: LearningTask, fits: Mapping[Learner, Sequence[ViewFit] | JointFit]) -> Stack:
    """Weigh the learners, then the views, and then the whole against there being no signal at all.

    :param task: that the learners were given.
    :param fits: each learner's term for each view; and at most one learner's joint term.
    :return: all the weights. A joint term is left out if the evidence is higher without it.
    """
    by_view = {learner: terms for learner, terms in fits.items() if not isinstance(terms, JointFit)}
    outputs = np.array([_centred_outputs(task, terms) for terms in by_view.values()])  # [K, N, V, Q]
    _, N, V, Q = outputs.shape
    row_weights = task.targets.weights * task.targets.effective_share(outputs.sum((0, 2)))
    loss = StackingLoss(task.head, task.working, task.y, row_weights)
    present = task.present
    variance_scales = np.array([view.variance_scale for view in task.views])
    variances = np.zeros((N, V))
    for place, view in enumerate(task.views):
        variances[view.rows, place] = variance_scales[place] * view.variance

    # The learners, within each view; and the joint term, if it earns its place. `joint` is [1 or 0, N, Q].
    joint = np.zeros((0, N, Q))
    joint_fit = None
    weights = _weigh_learners(loss, list(by_view), outputs, joint)
    for learner, fit in fits.items():
        if isinstance(fit, JointFit):
            scale = learner.expected_weight * _slope_on_targets(task, fit)
            candidate = scale * _centred_joint(task, fit)[None]
            with_joint = _weigh_learners(loss, list(by_view), outputs, candidate)
            if scale > 0 and with_joint.fit.log_evidence > weights.fit.log_evidence:
                joint, joint_fit, joint_scale, weights = candidate, fit, scale, with_joint
    view_outputs = np.einsum("kv,knvq->nvq", weights.within_views, outputs)

    # The views, with each missing one at its expected value.
    covariance = view_covariance(view_outputs, present)
    gains = conditional_gains(covariance, present)
    filled = gains @ view_outputs
    plain = fit_weights(loss, np.r_[(weights.of_views @ filled)[None], weights.of_joint[:, None, None] * joint])
    view_weights = weights.of_views * plain.weights[0]
    joint_weight = weights.of_joint * plain.weights[1:]  # [1 or 0]
    terms = (view_weights[:, None] * filled).reshape(N, V * Q)
    plain_mean = view_weights @ filled + np.tensordot(joint_weight, joint, 1) + plain.intercept
    mixing, corrections = fit_mixing(loss, terms, plain_mean, plain.noise, task.targets)

    # The variance has these sources, each with a factor to fit: present views, missing views and the joint layer.
    effective_weights = view_weights @ gains  # [N, V]
    from_present = (effective_weights**2 * variances).sum(1)
    from_missing = np.abs((view_weights - effective_weights) @ covariance @ view_weights)
    variance_terms = [from_present, from_missing]
    if joint_fit is not None:
        costs = joint_fit.gap_costs.times(joint_scale**2)
        joint_missing = costs.variance(tf.constant(present, tf.float64)).numpy()[:, 0]
        variance_terms[1] = np.square(np.sqrt(from_missing) + joint_weight * np.sqrt(joint_missing))
        joint_variance_scale = _JOINT_VARIANCE * joint.var() / joint_fit.prior.variance.mean()
        variance_terms.append(joint_weight**2 * joint_variance_scale * joint_fit.prior.variance)
    mean_terms = np.r_[[view_weights @ filled, corrections], joint_weight[:, None, None] * joint]
    final = fit_weights(loss, mean_terms, np.array(variance_terms))
    sum_weight, mixing_weight = final.weights[:2]
    present_factor, missing_factor = final.factors[:2]
    matrix = sum_weight * np.tile(np.eye(Q), (V, 1)) + mixing_weight * mixing

    # Some weights fit any labels a little, so the means count as far as the evidence says that there is a signal.
    null = fit_weights(loss, mean_terms[:0])
    signal = expit(weights.fit.log_evidence - null.log_evidence - _LOG_ODDS_AGAINST_A_SIGNAL)
    intercept = signal * final.intercept + (1 - signal) * null.intercept
    noise = signal * final.noise + (1 - signal) * null.noise
    optimism = signal * weights.fit.optimism + (1 - signal) * null.optimism
    f_mean = signal * np.tensordot(final.weights, mean_terms, 1) + intercept
    f_variance = sum_weight**2 * final.factors @ variance_terms

    stacked_joint = None
    if joint_fit is not None:
        # The search scaled every variance by the square of the sum's weight, and the layer's is scaled by its own.
        own_factor = (sum_weight / final.weights[2]) ** 2
        variance_factor = own_factor * final.factors[2] * joint_variance_scale
        weighted_sum = sum_weight * mean_terms[0]
        stacked_joint = StackedJoint(
            fit=joint_fit,
            scale=signal * joint_scale,
            centre=joint_fit.outputs[present.any(1)].mean(0),
            variance_factor=variance_factor,
            mean=signal * joint[0],
            variance=variance_factor * joint_fit.prior.variance,
            weight=final.weights[2] * joint_weight[0],
            slope=np.sum(joint * weighted_sum) / (np.sum(weighted_sum**2) + _LEAST_SQUARES),
            gap_costs=costs.times(own_factor * missing_factor),
        )
    return Stack(
        fits=list(by_view.values()),
        learner_weights=signal * weights.within_views,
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
        joint=stacked_joint,
    )


def _centred_outputs(task: LearningTask, terms: Sequence[ViewFit]) -> np.ndarray:
    """[N, V, Q]. Centring lets 0 stand for a view that says nothing, or is missing."""
    N, Q = task.targets.y.shape
    outputs = np.zeros((N, len(terms), Q))
    for place, (view, term) in enumerate(zip(task.views, terms, strict=True)):
        outputs[view.rows, place] = term.outputs - term.outputs.mean(0)
    return outputs


def _centred_joint(task: LearningTask, fit: JointFit) -> np.ndarray:
    """[N, Q]; 0 for a row with no view."""
    has_a_view = task.present.any(1)
    return has_a_view[:, None] * (fit.outputs - fit.outputs[has_a_view].mean(0))


def _slope_on_targets(task: LearningTask, fit: JointFit) -> float:
    """The factor that brings a joint term into the units of the working targets, which the views' terms have."""
    outputs = _centred_joint(task, fit) * ~np.isnan(task.targets.y)
    return np.sum(outputs * np.nan_to_num(task.targets.y)) / (np.sum(outputs**2) + _LEAST_SQUARES)


def _weigh_learners(
    loss: StackingLoss, learners: Sequence[Learner], outputs: np.ndarray, joint: np.ndarray
) -> _LearnerWeights:
    """From the views' terms [K, N, V, Q], and the joint term at its expected weight, [1 or 0, N, Q]."""
    K, _, V, _ = outputs.shape
    # Each free weight acts on one view's term of a learner, or on all its terms.
    expected = []
    for place, learner in enumerate(learners):
        for views in np.eye(V) / V if learner.views_are_independent else np.ones((1, V)):
            expected.append(np.outer(np.eye(K)[place], learner.expected_weight * views))
    fit = fit_weights(loss, np.r_[np.einsum("jkv,knvq->jnq", expected, outputs, optimize=True), joint])
    factors, of_joint = np.split(fit.weights, [len(expected)])
    weights = np.tensordot(factors, expected, 1)  # [K, V]

    # Dividing these out puts all views' outputs on a like scale, since V terms of a joint fit make one prediction.
    shares = np.array([1.0 if learner.views_are_independent else 1 / V for learner in learners])
    view_weights = shares @ weights
    return _LearnerWeights(weights / view_weights, view_weights, of_joint, fit)
