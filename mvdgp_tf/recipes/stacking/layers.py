"""Builds the pooled model's layers from the learners' stacked fits. N counts rows, V views and Q outputs."""

from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from gpflow.kernels import Kernel
from gpflow.mean_functions import Linear, MeanFunction
from gpflow.models import SVGP
from scipy import linalg

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.engine.strategies import as_strategy
from mvdgp_tf.inference.collapsed import Statistics, assign_best_q
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.layers.kernels import LinearPlusMatern
from mvdgp_tf.layers.parameters import hold_fixed, on_log_scale
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.layers.stacked_mean import StackedMean
from mvdgp_tf.layers.svgp_twin import copy_into, twin_of
from mvdgp_tf.learners import LearningTask
from mvdgp_tf.learners.gp.leave_one_out import fitc_noises
from mvdgp_tf.models import initial_values
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.outcomes.likelihoods import make_likelihood
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.options import FitOptions
from mvdgp_tf.recipes.stacking.stack import Stack

SHARED_VARIANCE = 0.05
"""Of the shared layer's GP, as a share of the noise or in squared logits. Fine-tuning may raise it."""

_SHARED_INDUCING = 64
_LEAST_LENGTHSCALE = 1e-3
# Both are shares of the kernel's variance. Collinear views need their directions of small variance.
_VIEW_JITTER = 1e-9
_SHARED_JITTER = 1e-6
_SAMPLES: dict[str, Any] = {"num_samples": 4, "prediction_samples": 128}  # only a softmax draws any


class PooledModel(NamedTuple):
    """The model before fine-tuning."""

    model: MvDGP
    svgps: dict[str, SVGP]
    """What its views' layers were copied from, by their keys."""


def build_model(
    problem: Problem, task: LearningTask, stack: Stack, targets: TargetSummary, means: np.ndarray, options: FitOptions
) -> PooledModel:
    """Build the model under the user's strategy. Only the GP of its shared layer is trainable.

    :param problem: has the views' schemas and the likelihood.
    :param task: has the views' scalings and kernels.
    :param stack: has the learners' fits and all weights.
    :param targets: a summary of the training targets.
    :param means: the views' out-of-sample outputs, [N, V, Q], among which the shared layer's inducing points go.
    :param options: the user's.
    :return: the model and its SVGPs.
    """
    strategy = as_strategy(options.strategy)
    schemas = problem.source.schemas
    view_layers = {}
    svgps = {}
    for place, schema in enumerate(schemas):
        layer, svgps[f"{schema.name}/layer_0"] = _view_layer(task, stack, place, strategy)
        view_layers[schema.name] = [layer]

    with strategy.scope(), precision("float64"):
        likelihood = make_likelihood(problem.likelihood, targets)
        problem.head_class.set_noise(likelihood, stack.noise)
        hold_fixed(likelihood)
        unit = stack.noise.min() if problem.head_class.scales_targets else 1.0
        model = MvDGP(
            view_layers,
            [_shared_layer(stack, means.reshape(len(means), -1), unit, options.seed)],
            likelihood,
            scalers=[ViewScaler.of(schema, view.scaling) for schema, view in zip(schemas, task.views, strict=True)],
            propagation="moments",
            class_weight=problem.class_weight,
            seed=options.seed,
            **_SAMPLES | options.given(*_SAMPLES, "kl_weight", "num_data"),
        )
    if model.head.scales_targets:
        model.target_scaler.adapt(targets)
    return PooledModel(model, svgps)


def _view_layer(
    task: LearningTask, stack: Stack, place: int, strategy: tf.distribute.Strategy
) -> tuple[FusedGPLayer, SVGP]:
    """A view's layer, which is fixed, and the SVGP that it copies."""
    view = task.views[place]
    factor = stack.variance_factors[place]
    kernel = view.kernel.times(factor)
    noise = factor * view.noise
    Kuu = factor * view.Kuu
    jitter = _VIEW_JITTER * Kuu.diagonal().mean()
    with strategy.scope(), precision("float64"):
        own_kernel = LinearPlusMatern(kernel.constant, kernel.linear_variance, kernel.variance, kernel.lengthscales)
        layer = _layer(own_kernel, view.Z, _mean_function(stack, place), len(stack.b), len(task.targets), jitter)
        svgp = twin_of(layer)
    svgp.likelihood.variance = on_log_scale(noise)

    # The whitened features, weighted so that all rows have the same noise.
    L = linalg.cholesky(Kuu + jitter * np.eye(len(Kuu)), lower=True)
    A = linalg.solve_triangular(L, factor * view.Kfu().T, lower=True).T  # [n, M]
    A *= np.sqrt(noise / fitc_noises(A, kernel.diagonal(view.x), noise, view.targets.weights))[:, None]
    # The SVGP's targets are those for which the stacked learners' mean is the best: y, less what other views explain.
    alpha = np.tensordot(stack.learner_weights[:, place], [terms[place].alpha for terms in stack.fits], 1)
    q_mu = L.T @ alpha / factor
    gram = A.T @ A
    assign_best_q(svgp, Statistics(gram, noise * q_mu + gram @ q_mu, 0.0, len(A)), noise)
    copy_into(layer, svgp)
    hold_fixed(layer)
    return layer, svgp


def _mean_function(stack: Stack, place: int) -> MeanFunction:
    """The part of a view's stacked terms that lies outside its kernel."""
    terms = [terms[place] for terms in stack.fits]
    weights = stack.learner_weights[:, place]
    A = np.tensordot(weights, [term.A for term in terms], 1)
    b = -weights @ np.array([term.outputs.mean(0) for term in terms])  # it centres the outputs
    functions = [term.make_function() for term in terms if term.make_function is not None]
    if not functions:
        return Linear(A, b)
    return StackedMean(A, b, functions, weights[[term.make_function is not None for term in terms]])


def _shared_layer(stack: Stack, joined: np.ndarray, unit: float, seed: int) -> FusedGPLayer:
    """The views' weighted sum, which is fixed, plus a GP that starts at its prior."""
    variance = SHARED_VARIANCE * unit
    kernel = gpflow.kernels.Matern32()
    kernel.variance = on_log_scale(variance)
    kernel.lengthscales = on_log_scale(max(initial_values.spread(joined), _LEAST_LENGTHSCALE))
    mean = Linear(stack.A, stack.b)
    hold_fixed(mean)
    Z = initial_values.inducing_points(joined, min(_SHARED_INDUCING, len(joined)), seed)
    # A power of ten: it is a constant of the fine-tuning graph, which the folds of a cross-validation then share.
    jitter = 10.0 ** round(np.log10(_SHARED_JITTER * variance))
    return _layer(kernel, Z, mean, len(stack.b), len(joined), jitter)


def _layer(kernel: Kernel, Z: np.ndarray, mean: MeanFunction, outputs: int, rows: int, jitter: float) -> FusedGPLayer:
    points = SharedIndependentInducingVariables(InducingPoints(Z))
    shared_kernel = gpflow.kernels.SharedIndependent(kernel, outputs)
    return FusedGPLayer(shared_kernel, points, rows, mean, covariance="shared", jitter=jitter)
