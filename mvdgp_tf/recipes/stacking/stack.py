"""How far to trust each learner and each view, judged by their out-of-sample outputs.

N counts the task's rows, K learners, V views, Q outputs and P noise parameters.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from mvdgp_tf.learners import JointFit, Learner, LearningTask, ViewFit
from mvdgp_tf.recipes.stacking.covariance import conditional_gains, view_covariance
from mvdgp_tf.recipes.stacking.joint import JointCandidate, StackedJoint
from mvdgp_tf.recipes.stacking.loss import StackingLoss
from mvdgp_tf.recipes.stacking.mixing import fit_mixing
from mvdgp_tf.recipes.stacking.weights import StackingWeights, fit_weights

_LOG_ODDS_AGAINST_A_SIGNAL = 3.0  # they also pay for the tuning that came before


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
    joint: JointCandidate | None
    of_joint: float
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

    # 1. The learners, within each view; and the joint term, if it earns its place.
    weights = _weigh_learners(loss, list(by_view), outputs, None)
    for learner, fit in fits.items():
        candidate = JointCandidate(task, fit, learner.expected_weight) if isinstance(fit, JointFit) else None
        if candidate is not None and candidate.scale > 0:
            with_joint = _weigh_learners(loss, list(by_view), outputs, candidate)
            weights = max(weights, with_joint, key=lambda trial: trial.fit.log_evidence)
    joint = weights.joint
    view_outputs = np.einsum("kv,knvq->nvq", weights.within_views, outputs)

    # 2. The views, with each missing one at its expected value.
    covariance = view_covariance(view_outputs, present)
    gains = conditional_gains(covariance, present)
    filled = gains @ view_outputs
    plain_terms = np.array([weights.of_views @ filled, *([weights.of_joint * joint.mean] if joint else [])])
    plain = fit_weights(loss, plain_terms)
    view_weights = weights.of_views * plain.weights[0]
    terms = (view_weights[:, None] * filled).reshape(N, V * Q)
    plain_mean = np.tensordot(plain.weights, plain_terms, 1) + plain.intercept
    mixing, corrections = fit_mixing(loss, terms, plain_mean, plain.noise, task.targets)

    # 3. All terms of the mean and of the variance together. The joint term's come last.
    effective_weights = view_weights @ gains  # [N, V]
    from_present = (effective_weights**2 * variances).sum(1)
    from_missing = np.abs((view_weights - effective_weights) @ covariance @ view_weights)
    views_sum = view_weights @ filled
    mean_terms = np.array([views_sum, corrections])
    variance_terms = np.array([from_present, from_missing])
    if joint:
        joint_weight = weights.of_joint * plain.weights[-1]
        from_missing = np.square(np.sqrt(from_missing) + joint_weight * np.sqrt(joint.variance_from_gaps))
        mean_terms = np.array([views_sum, corrections, joint_weight * joint.mean])
        variance_terms = np.array([from_present, from_missing, joint_weight**2 * joint.variance_of_layer])
    final = fit_weights(loss, mean_terms, variance_terms)
    sum_weight, mixing_weight = final.weights[:2]
    present_factor, missing_factor = final.factors[:2]
    matrix = sum_weight * np.tile(np.eye(Q), (V, 1)) + mixing_weight * mixing

    # 4. Some weights fit any labels a little, so the means count as far as the evidence says that there is a signal.
    null = fit_weights(loss, mean_terms[:0])
    signal = expit(weights.fit.log_evidence - null.log_evidence - _LOG_ODDS_AGAINST_A_SIGNAL)
    intercept = signal * final.intercept + (1 - signal) * null.intercept
    noise = signal * final.noise + (1 - signal) * null.noise
    optimism = signal * weights.fit.optimism + (1 - signal) * null.optimism
    f_mean = signal * np.tensordot(final.weights, mean_terms, 1) + intercept
    f_variance = sum_weight**2 * final.factors @ variance_terms

    stacked_joint = None
    if joint:
        # The search scaled every variance by the square of the sum's weight, but the model scales these by their own.
        rescaled = (sum_weight / final.weights[-1]) ** 2
        stacked_joint = joint.stacked(
            weight=final.weights[-1] * joint_weight,
            signal=signal,
            layer_factor=rescaled * final.factors[-1],
            gap_factor=rescaled * missing_factor,
            views_sum=sum_weight * views_sum,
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


def _weigh_learners(
    loss: StackingLoss, learners: Sequence[Learner], outputs: np.ndarray, joint: JointCandidate | None
) -> _LearnerWeights:
    """From the views' terms [K, N, V, Q], and perhaps a joint term."""
    K, _, V, _ = outputs.shape
    # Each free weight acts on one view's term of a learner, or on all its terms.
    expected = []
    for place, learner in enumerate(learners):
        for views in np.eye(V) / V if learner.views_are_independent else np.ones((1, V)):
            expected.append(np.outer(np.eye(K)[place], learner.expected_weight * views))
    terms = np.einsum("jkv,knvq->jnq", expected, outputs, optimize=True)
    fit = fit_weights(loss, np.array([*terms, joint.mean]) if joint else terms)
    weights = np.tensordot(fit.weights[: len(expected)], expected, 1)  # [K, V]

    # Dividing these out puts all views' outputs on a like scale, since V terms of a joint fit make one prediction.
    shares = np.array([1.0 if learner.views_are_independent else 1 / V for learner in learners])
    view_weights = shares @ weights
    return _LearnerWeights(weights / view_weights, view_weights, joint, fit.weights[-1] if joint else 0.0, fit)
