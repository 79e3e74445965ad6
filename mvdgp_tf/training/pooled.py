"""The pooled model: each view's GP predicts the target, and the shared layer weighs what they say out of sample.

Its values, once solved for, here become SVGPs, are copied into GP layers, and the shared layer is
fine-tuned on the views' out-of-sample outputs. N counts rows, V views and Q outputs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from gpflow.kernels import Kernel
from gpflow.mean_functions import Linear, MeanFunction
from gpflow.models import SVGP
from gpflux.layers import GPLayer
from scipy import linalg
from scipy.special import logit

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.engine.prediction import join_rows
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.heads import ClassHead, Head, LabelsHead, Latent
from mvdgp_tf.inference.collapsed import Statistics, assign_best_q
from mvdgp_tf.inference.variational import Variational
from mvdgp_tf.layers.gp_layer import FusedGPLayer, LayerCall
from mvdgp_tf.layers.kernels import LinearPlusMatern
from mvdgp_tf.layers.parameters import hold_fixed, on_log_scale
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.models import start
from mvdgp_tf.models.forward import MomentPass
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.training import evidence
from mvdgp_tf.training.evidence.holdout import row_noises
from mvdgp_tf.training.solving import Solved
from mvdgp_tf.training.twins import copy_into, twin_of

_JITTER = 1e-9  # of the kernel's mean variance: collinear views need their directions of small variance
_RESIDUAL_POINTS = 64
_OFFSET_STEPS = 15
_DOUBT, _DOUBT_ROWS, _PRICE_OF_DOUBT = 0.1, 2000, 0.002  # nats per row
_RESIDUAL_VARIANCE = 0.05  # of the noise's, or in squared logits: fine-tuning raises it if there is more to learn


@dataclass(frozen=True)
class Pooled:
    model: MvDGP
    svgps: dict[str, SVGP]
    out_of_sample: Rows
    """The rows in the form that `SharedLayerOnly` trains on."""

    @classmethod
    def built(cls, solved: Solved, guided: MvDGP, **options: Any) -> "Pooled":
        """Fit an SVGP to each view and copy it in. It takes the likelihood and the targets' scaling from `guided`."""
        solution, rows, strategy = solved.solution, solved.rows, guided.distribute_strategy
        batch, scalers, layers, svgps = rows.dense(), [], {}, {}
        for place, (schema, raw, view) in enumerate(zip(rows.schemas, batch.views, solution.views, strict=True)):
            with strategy.scope(), precision("float64"):
                scalers.append(ViewScaler.of(schema, view.scaling))
                mean = (
                    solved.neighbours[place].mean_function(view.A, view.b, view.rival_weight)
                    if view.rival_weight
                    else Linear(view.A, view.b)
                )
            x = scalers[-1].call(raw).numpy()
            layers[schema.name], svgps[f"{schema.name}/layer_0"] = _view_layer(view, mean, x, batch.weights, strategy)
        means = np.nan_to_num(np.stack([view.means for view in solution.views], 1))
        with strategy.scope(), precision("float64"):
            stacks = {name: [layer] for name, layer in layers.items()}
            top = _shared_layer(solution, means.reshape(len(means), -1), guided)
            settings = {"scalers": scalers, "seed": guided.seed, "propagation": "moments", **options}
            for name, part in list(vars(guided.likelihood).items()):
                if isinstance(part, gpflow.Parameter):  # there is at most one
                    setattr(guided.likelihood, name, on_log_scale(solution.noise.reshape(part.shape)))
            hold_fixed(guided.likelihood)
            model = MvDGP(stacks, [top], guided.likelihood, **settings)
        variances = np.stack([view.variances for view in solution.views], 1)
        examples = np.random.default_rng(guided.seed).permutation(np.dstack([means, variances]))
        model.gaps.assign(solution.gaps.covariance, solution.says, solution.b, examples)
        if isinstance(model.head, ClassHead | LabelsHead):
            model.gaps.offset.assign(_offset_to_frequencies(model, solution, rows))
        model.target_scaler.set_weights(guided.target_scaler.get_weights())
        return cls(model, svgps, rows)._with_doubt(means, np.nan_to_num(variances), ~np.isnan(variances))

    def _with_doubt(self, means: np.ndarray, variances: np.ndarray, present: np.ndarray) -> "Pooled":
        """With suspicion of swapped views, if that costs next to nothing on the training rows, which are sound."""
        model, rows = self.model, self.out_of_sample

        def loss_at(doubt: float) -> float:
            model.gaps.doubt.assign(doubt)
            return self.scorer(_as_rows(model, rows, means, variances, present).sample(_DOUBT_ROWS, model.seed))()

        # Where it costs, a view that differs knows something that the others do not, and any doubt would lose that.
        model.gaps.doubt.assign(_DOUBT if loss_at(_DOUBT) < loss_at(0.0) + _PRICE_OF_DOUBT else 0.0)
        return replace(self, out_of_sample=_as_rows(model, rows, means, variances, present))

    def unseen(self, rows: Rows) -> Rows:
        """Other rows in that form."""
        shard, forward = Shard.whole(rows.dense().views, has_gaps=True), self.model.posterior()
        assert isinstance(forward, MomentPass)
        return _as_rows(self.model, rows, *forward.view_moments(shard), shard.present)

    def scorer(self, rows: Rows) -> Callable[[], float]:
        """Gives the current mean negative log density of rows in that form, without running the views' layers."""
        head = self.model.head
        return lambda: -float(np.average(self._map(head.mixture_log_density, rows), weights=rows.weights))

    def outputs(self, rows: np.ndarray, leak: np.ndarray) -> dict[str, np.ndarray]:
        """The model's outputs for these training rows, out of sample: without the solution's `leak`."""
        part = replace(self.out_of_sample, y=leak).take(rows)  # in the targets' place, to be batched with the rows
        return self._map(lambda f, leak: self.model.head.outputs(f._replace(mean=f.mean - leak)), part)

    def _map(self, read: Callable[[Latent, tf.Tensor], Any], rows: Rows) -> Any:
        model, key = self.model, self.model.layout.shared_keys[0]
        forward = MomentPass(model.layout, {key: LayerCall(model.layout.layers[key])}, model.fixed_draws())
        shards = (Shard.whole(batch.views, batch.y, has_gaps=False) for batch in rows.batches(model.prediction_rows))
        return join_rows([read(_shared(forward, shard), shard.y) for shard in shards])


class SharedLayerOnly(Variational):
    """Trains the shared layer on rows whose one view holds the real views' pooled outputs, then their variance.

    On the views' outputs for their own training rows it would learn to be sure of noise.
    """

    def latent(self, forward: MomentPass, shard: Shard) -> tuple[Latent, list[tf.Tensor]]:
        return _shared(forward, shard), [shard.views[0][None]]

    def penalty(self, layer: GPLayer) -> tf.Tensor:
        return super().penalty(layer) if layer.q_mu.trainable else tf.zeros([], layer.dtype)

    def data_term(self, head: Head, f: Latent, y: tf.Tensor) -> tf.Tensor:
        # The views' variance is calibrated for the predictive density. The bound's expectation would shrink f instead.
        return head.mixture_log_density(f, y)[None]


def _shared(forward: MomentPass, shard: Shard) -> Latent:
    (outputs,), widths = shard.views, forward.layout.view_widths
    return forward.shared(tf.reshape(outputs[:, :-1], [-1, len(widths), widths[0]]), outputs[:, -1:])


def _as_rows(model: MvDGP, rows: Rows, means: np.ndarray, variances: np.ndarray, present: tf.Tensor) -> Rows:
    gaps = None if np.all(present) else tf.convert_to_tensor(present)
    filled, variance = model.gaps.call(tf.convert_to_tensor(means), tf.convert_to_tensor(variances), gaps)
    outputs = np.hstack([filled.numpy().reshape(len(means), -1), variance])
    return replace(rows, schemas=(ViewSchema("outputs", outputs.shape[1]),), views=(outputs,))


def _offset_to_frequencies(model: MvDGP, solution: evidence.Solution, rows: Rows) -> np.ndarray:
    """The views' means [V, Q] at which a row with no view gets the class frequencies. Variance alone evens them out."""
    head, weights = model.head, rows.weights / rows.weights.mean()
    y = np.eye(head.num_classes)[rows.y[:, 0].astype(int)] if isinstance(head, ClassHead) else rows.y
    shares = (weights @ np.nan_to_num(y) + 0.5) / (weights @ ~np.isnan(y) + 0.5 * getattr(head, "num_classes", 2))
    # Each output of a softmax is a log probability, and one under the logistic link is log odds.
    link = np.log if isinstance(head, ClassHead) and head.width > 1 else logit
    variance, draws = solution.says @ solution.gaps.covariance @ solution.says, model.fixed_draws()["head"]
    logits = solution.b
    for _ in range(_OFFSET_STEPS):
        f = Latent(tf.constant(logits[None, None]), tf.constant([[[variance + _RESIDUAL_VARIANCE]]], tf.float64), draws)
        gap = link(shares) - link(np.clip(getattr(head, "unweighted", head.predict)(f).numpy()[0], 1e-12, 1 - 1e-12))
        logits = logits + gap[-head.width :] * np.sqrt(1 + variance / 4)
    return np.linalg.lstsq(solution.A.T, logits - solution.b, rcond=1e-6)[0].reshape(len(solution.views), -1)


def _layer(kernel: Kernel, Z: np.ndarray, mean: MeanFunction, outputs: int, rows: int, jitter: float) -> FusedGPLayer:
    kernel = gpflow.kernels.SharedIndependent(kernel, outputs)
    points = SharedIndependentInducingVariables(InducingPoints(Z))
    return FusedGPLayer(kernel, points, rows, mean, covariance="shared", jitter=jitter)


def _view_layer(
    view: evidence.ViewSolution,
    mean: MeanFunction,
    x: np.ndarray,
    weights: np.ndarray,
    strategy: tf.distribute.Strategy,
) -> tuple[FusedGPLayer, SVGP]:
    """A view's layer, which is fixed, and the SVGP that it copies."""
    Z, kernel, seen = x[view.inducing], view.kernel, ~np.isnan(view.variances)
    cross = kernel(x[seen], Z)
    gram = cross[np.cumsum(seen)[view.inducing] - 1]
    jitter = _JITTER * gram.diagonal().mean()
    factor = linalg.cholesky(gram + jitter * np.eye(len(Z)), lower=True)
    A = linalg.solve_triangular(factor, cross.T, lower=True).T
    A *= np.sqrt(view.noise / row_noises(A, kernel.diagonal(x[seen]), view.noise, weights[seen]))[:, None]
    with strategy.scope(), precision("float64"):
        own = LinearPlusMatern(kernel.constant, kernel.linear_variance, kernel.variance, kernel.lengthscales)
        layer = _layer(own, Z, mean, len(view.b), len(x), jitter)
        svgp = twin_of(layer)
    svgp.likelihood.variance = on_log_scale(view.noise)
    # The targets are those whose best mean is the solution's: the labels, less what the other views explain.
    q_mu, squares = factor.T @ view.alpha, A.T @ A
    assign_best_q(svgp, Statistics(squares, view.noise * q_mu + squares @ q_mu, 0.0, len(A)), view.noise)
    copy_into(layer, svgp)
    hold_fixed(layer)
    return layer, svgp


def _shared_layer(solution: evidence.Solution, joined: np.ndarray, guided: MvDGP) -> FusedGPLayer:
    """The views' weighted sum, which is fixed, plus a GP that starts at its prior."""
    outputs, kernel = len(solution.b), gpflow.kernels.Matern32()
    kernel.variance = on_log_scale(_RESIDUAL_VARIANCE * (solution.noise.min() if guided.head.scales_targets else 1.0))
    kernel.lengthscales = on_log_scale(max(start.spread(joined), 1e-3))
    mean = Linear(solution.A, solution.b)
    hold_fixed(mean)
    Z = start.inducing_points(joined, min(_RESIDUAL_POINTS, len(joined)), guided.seed)
    # A power of ten: it is a constant of the fine-tuning graph, which the folds of a cross-validation then share.
    jitter = 10.0 ** round(np.log10(1e3 * _JITTER * float(kernel.variance.numpy())))
    return _layer(kernel, Z, mean, outputs, len(joined), jitter)
