"""Builds the default model's layers from the learners' stacked fits. N counts rows, V views and Q outputs."""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.mean_functions import Linear, MeanFunction
from gpflow.models import SVGP

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.layers.fusion.joint_term import JointTerm
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.layers.kernel_expansion import MaternExpansion
from mvdgp_tf.layers.parameters import hold_fixed, on_log_scale
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.layers.screen import ViewScreen
from mvdgp_tf.layers.stacked_mean import StackedMean
from mvdgp_tf.learners import LearningTask
from mvdgp_tf.learners.gp.prior import Coefficients
from mvdgp_tf.learners.tuned_view import TunedView
from mvdgp_tf.models import initial_values
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.models.stacks import JointBranch
from mvdgp_tf.outcomes.likelihoods import make_likelihood
from mvdgp_tf.persistence.codec import copy_of
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.options import FitOptions
from mvdgp_tf.recipes.stacking.examples import Examples
from mvdgp_tf.recipes.stacking.gap_costs import measure_gap_costs
from mvdgp_tf.recipes.stacking.joint import StackedJoint
from mvdgp_tf.recipes.stacking.stack import Stack
from mvdgp_tf.recipes.stacking.svgps import fitted_layer, shared_kernel_layer

SHARED_VARIANCE = 0.05
"""Of the shared layer's GP, as a share of the noise or in squared logits. Fine-tuning may raise it."""

_USUAL_UNEXPLAINED = 0.25  # share of the targets' variance, down to which distrust costs under 1% of the loss
_LEAST_UNEXPLAINED = 1e-6
_SHARED_INDUCING = 64
_LEAST_LENGTHSCALE = 1e-3
_SHARED_JITTER = 1e-6  # of the kernel's variance
_SAMPLES: dict[str, Any] = {"num_samples": 4, "prediction_samples": 128}  # only a softmax draws any


def build_model(
    problem: Problem, task: LearningTask, stack: Stack, targets: TargetSummary, options: FitOptions
) -> tuple[MvDGP, dict[str, SVGP]]:
    """Build the model under the user's strategy. Only the GP of its shared layer is trainable.

    :param problem: has the views' schemas and the likelihood.
    :param task: has the views' scalings and kernels.
    :param stack: has the learners' fits and all weights.
    :param targets: a summary of the training targets.
    :param options: the user's.
    :return: the model; and the SVGPs that its layers were copied from, by the layers' keys.
    """
    strategy = task.runner.strategy
    schemas = problem.source.schemas
    view_layers = {}
    distrust = _affordable_distrust(task, stack)
    screens = []
    svgps = []
    for place, (schema, view) in enumerate(zip(schemas, task.views, strict=True)):
        function = _stacked_function(stack, place)
        with strategy.scope(), precision("float64"):
            mean = _mean_function(stack, place, view, function)
        own_alpha = function.alpha[: len(view.variance_points)]
        layer, svgp = fitted_layer(view, stack.variance_factors[place], own_alpha, mean, strategy)
        view_layers[schema.name] = [layer]
        costs = measure_gap_costs(task, place, function)
        with strategy.scope():
            screens.append(
                ViewScreen(
                    task.screening.screens[place].with_rarer_distrust(distrust), *_gap_effects(stack, place), *costs
                )
            )
        svgps.append(svgp)

    examples = Examples.of(task, stack)
    joint = None
    if stack.joint is not None:
        joint, svgp = _joint_branch(stack.joint, examples, strategy)
        svgps.append(svgp)

    with strategy.scope(), precision("float64"):
        likelihood = make_likelihood(problem.likelihood, targets)
        task.head.hand_choices_to(likelihood)
        problem.head_class.set_noise(likelihood, stack.noise)
        hold_fixed(likelihood)
        unit = stack.noise.min() if problem.head_class.scales_targets else 1.0
        model = MvDGP(
            view_layers,
            [_shared_layer(task, stack, unit)],
            likelihood,
            joint=joint,
            scalers=[ViewScaler.of(schema, view.scaling) for schema, view in zip(schemas, task.views, strict=True)],
            screens=screens,
            column_spreads=[view.x.std(0) for view in task.views],
            propagation="moments",
            class_weight=problem.class_weight,
            keep_rows=options.keep_rows,
            seed=options.seed,
            **_SAMPLES | options.given(*_SAMPLES, "kl_weight", "num_data"),
        )
    model.concatenate.assign(stack.covariance, stack.view_weights, stack.b)
    model.concatenate.keep_examples(examples.moments)
    if model.head.scales_targets:
        model.target_scaler.adapt(targets)
    return model, dict(zip(model.stacks.layers, svgps, strict=False))


def _stacked_function(stack: Stack, place: int) -> Coefficients:
    """The weighted sum of a view's terms, without any functions of their own."""
    terms = [terms[place] for terms in stack.fits]
    weights = stack.learner_weights[:, place]
    return Coefficients(
        alpha=np.tensordot(weights, [term.alpha for term in terms], 1),
        A=np.tensordot(weights, [term.A for term in terms], 1),
        b=weights @ np.array([term.b - term.outputs.mean(0) for term in terms]),  # it centres the outputs
    )


def _mean_function(stack: Stack, place: int, view: TunedView, function: Coefficients) -> MeanFunction:
    """The part of a view's stacked terms that lies outside its layer's own inducing points."""
    by_learner = zip(stack.learner_weights[:, place], (terms[place] for terms in stack.fits), strict=True)
    weighted = [(weight, term.make_function()) for weight, term in by_learner if term.make_function is not None]

    kernel = view.kernel
    further = slice(len(view.variance_points), None)
    points = view.Z[further] / kernel.lengthscales
    alpha = function.alpha[further]
    A = function.A + kernel.linear_variance * (points.T @ alpha) / kernel.lengthscales[:, None]
    b = function.b + kernel.constant * alpha.sum(0)
    if len(points):
        weighted.append((kernel.variance, MaternExpansion.on(points, kernel.lengthscales, alpha)))
    if not weighted:
        return Linear(A, b)
    weights, functions = zip(*weighted, strict=True)
    return StackedMean(A, b, functions, np.array(weights))


def _affordable_distrust(task: LearningTask, stack: Stack) -> float:
    """A factor on the share of ordinary rows that are distrusted. The smaller the errors, the more each would cost."""
    f = np.nan_to_num(stack.means).reshape(len(stack.means), -1) @ stack.A
    if stack.joint is not None:
        f += stack.joint.weight * stack.joint.mean
    y = np.nan_to_num(task.targets.y)
    weights = task.targets.weights[:, None]
    explained = np.sum(weights * f * y) ** 2 / (np.sum(weights * f**2) * np.sum(weights * y**2) + _LEAST_UNEXPLAINED)
    return float(np.clip((1 - explained) / _USUAL_UNEXPLAINED, _LEAST_UNEXPLAINED, 1.0))


def _gap_effects(stack: Stack, place: int) -> tuple[list[int], np.ndarray | None]:
    """The columns of a view whose gaps say something, and what each adds to its output."""
    effects: dict[int, np.ndarray] = {}
    for weight, terms in zip(stack.learner_weights[:, place], stack.fits, strict=True):
        for column, effect in terms[place].gap_effects.items():
            effects[int(column)] = effects.get(column, 0.0) + weight * effect
    return list(effects), np.array(list(effects.values())) if effects else None


def _joint_branch(
    joint: StackedJoint, examples: Examples, strategy: tf.distribute.Strategy
) -> tuple[JointBranch, SVGP]:
    """The DNN's hidden layers, and on them a GP layer that gives the members' mean output."""
    fit = joint.fit
    with strategy.scope(), precision("float64"):
        readout = Linear(joint.scale * fit.A, joint.scale * (fit.b - joint.centre))
        network = copy_of(fit.network)
        term = JointTerm(joint.weight, joint.slope, *joint.gap_costs, examples.features)
    alpha = np.zeros((len(fit.prior.Z), len(fit.b)))
    layer, svgp = fitted_layer(fit.prior, joint.variance_factor, alpha, readout, strategy)
    return JointBranch(network, layer, term), svgp


def _shared_layer(task: LearningTask, stack: Stack, unit: float) -> FusedGPLayer:
    """The weighted sum of the views and the joint term, which is fixed, plus a GP that starts at its prior."""
    joined = np.nan_to_num(stack.means).reshape(len(stack.means), -1)  # [N, V Q]
    A = stack.A
    if stack.joint is not None:
        joined = np.c_[joined, stack.joint.mean]
        A = np.r_[A, stack.joint.weight * np.eye(len(stack.b))]
    variance = SHARED_VARIANCE * unit
    kernel = gpflow.kernels.Matern32()
    kernel.variance = on_log_scale(variance)
    kernel.lengthscales = on_log_scale(max(initial_values.spread(joined), _LEAST_LENGTHSCALE))
    mean = Linear(A, stack.b)
    hold_fixed(mean)
    placement = initial_values.Placement(task.seed, task.options.keep_rows, task.targets.groups)
    Z = placement.inducing_points(joined, min(_SHARED_INDUCING, len(joined)))
    # A power of ten: it is a constant of the fine-tuning graph, which the folds of a cross-validation then share.
    jitter = 10.0 ** round(np.log10(_SHARED_JITTER * variance))
    return shared_kernel_layer(kernel, Z, mean, len(stack.b), len(joined), jitter)
