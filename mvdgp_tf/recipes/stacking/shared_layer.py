"""The top of the default model: setting up its fusion of the views, and fine-tuning its shared layer.

N counts the task's rows, V views and Q outputs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.screening.training_rows import ScreenedRows
from mvdgp_tf.data.sources import Rows, Source
from mvdgp_tf.engine.prediction import join_rows
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.engine.strategies import synchronise
from mvdgp_tf.inference.stacking import rows_of_outputs
from mvdgp_tf.layers.fusion.view_pool import ViewPool
from mvdgp_tf.layers.gp_layer import LayerCall
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.learners.task import LearningTask, sample_size
from mvdgp_tf.models.moment_pass import MomentPass
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.outcomes.head import Latent
from mvdgp_tf.recipes.base import Calibration, Callbacks
from mvdgp_tf.recipes.holdout import MOST_HELD, Holdout, split
from mvdgp_tf.recipes.options import FitOptions
from mvdgp_tf.recipes.running.runner import StageRunner, epochs_for, even_batch_size
from mvdgp_tf.recipes.stacking.layers import SHARED_VARIANCE
from mvdgp_tf.recipes.stacking.stack import Stack

_SWAP_ODDS = 0.1
# If allowing for swaps costs more nats per training row than this, a view that differs knows something that the others
# do not, and setting it aside would lose that.
_PRICE_OF_SWAPS = 0.002
_SWAP_TEST_ROWS = 2000
_RANK_TOLERANCE = 1e-6
_BATCH_SIZE = 256
_LEARNING_RATE = 0.05


class OutOfSample(NamedTuple):
    """The task's rows in the problem's order, with what the views' layers would say of them had they not seen them."""

    rows: Rows
    """As `rows_of_outputs` gives them."""
    is_held: np.ndarray  # [N]
    in_sample_shift: np.ndarray  # [N, Q]
    places: np.ndarray  # [N], among the problem's rows

    @classmethod
    def of(cls, all_rows: Rows, task: LearningTask, stack: Stack, holdout: Holdout) -> "OutOfSample":
        """Gather the rows.

        :param all_rows: the problem's.
        :param task: says which of them the learners had.
        :param stack: has their outputs.
        :param holdout: says which of them fine-tuning may stop early on.
        :return: the rows.
        """
        order = np.argsort(task.places)
        places = task.places[order]
        moments = np.dstack([stack.means, stack.variances])[order]  # [N, V, Q + 1]
        outputs = list(moments.swapaxes(0, 1))
        if stack.joint is not None:
            outputs.append(np.c_[stack.joint.mean, stack.joint.variance][order])
        rows = rows_of_outputs(all_rows.take(places), outputs)
        return cls(rows, holdout.is_held[places], stack.in_sample_shift[order], places)


def start_fusion(model: MvDGP, stack: Stack, sample: OutOfSample) -> None:
    """Tell the model's `ViewPool` what a row with no view gets, and whether to doubt one that contradicts the rest.

    :param model: as `build_model` gives it.
    :param stack: has the views' covariance and weights.
    :param sample: the training rows, which are taken to have no swapped view.
    """
    pool = cast(ViewPool, model.concatenate)
    pool.prior_means.assign(_means_for_no_view(model, stack, model.check_rows(sample.rows)))

    rows = sample.rows.sample(_SWAP_TEST_ROWS, model.seed)
    loss_without = _loss(model, rows)
    pool.swap_odds.assign(_SWAP_ODDS)
    if not _loss(model, rows) < loss_without + _PRICE_OF_SWAPS:
        pool.swap_odds.assign(0.0)
    synchronise(model)


def fine_tune(
    model: MvDGP,
    sample: OutOfSample,
    validation: Source | None,
    holdout: Holdout,
    options: FitOptions,
    runner: StageRunner,
    callbacks: Callbacks,
) -> None:
    """Train the GP of the shared layer. With early stopping, it stays at its start unless it helps.

    :param model: after `start_fusion`.
    :param sample: the training rows.
    :param validation: the user's own rows to stop early on, if any.
    :param holdout: says whether to stop early.
    :param options: the user's.
    :param runner: of this fit's stages.
    :param callbacks: the user's.
    """
    train, held = split(sample.rows, sample.is_held & (holdout.stops_fine_tuning and validation is None))
    if validation is not None:
        held = _outputs_for_new_rows(model, validation.sample(sample_size(validation) // 2, model.seed))
    batch_size = options.batch_size or even_batch_size(train.num_rows, _BATCH_SIZE)
    steps = 50 + train.num_rows / 10
    runner.fit(
        "fine_tuning",
        model,
        train,
        batch_size,
        epochs_for(steps, train.num_rows, batch_size) if options.epochs is None else options.epochs,
        options.learning_rate or _LEARNING_RATE,
        validation=None if held is None else lambda: _loss(model, held),
        stop_early=holdout.stops_fine_tuning,
        callbacks=callbacks,
    )


def calibrate(model: MvDGP, sample: OutOfSample, given: ScreenedRows, is_wild: np.ndarray) -> Calibration:
    """Predict some training rows out of sample, let the head choose its noise by them, and keep them for the limits.

    :param model: fine-tuned.
    :param sample: the training rows.
    :param given: all the problem's rows, with the user's own weights.
    :param is_wild: marks those of their targets that must be errors, which say nothing of the noise.
    :return: the rows' targets and the model's outputs for them, for conformal sets and intervals.
    """
    chosen = np.random.default_rng(model.seed).permutation(sample.rows.num_rows)[:MOST_HELD]
    rows = sample.rows.take(chosen)
    places = sample.places[chosen]
    shift = sample.in_sample_shift[chosen]
    descriptors = given.descriptors(places)[None] if model.head.reads_descriptors else None

    def unseen(f: Latent, span: slice) -> Latent:
        own = None if descriptors is None else tf.constant(descriptors[:, span])
        return f._replace(mean=f.mean - shift[span], descriptors=own)

    y = model.check_rows(rows).y
    if descriptors is not None:
        mean, variance = _map_batches(model, rows, lambda f, span: (unseen(f, span).mean[0], f.variance[0]))
        weights = given.rows.weights[places]
        residuals = TargetRows(model.head.standardise(y).numpy() - mean, weights / weights.mean(), rows.group_numbers())
        weights = residuals.weights * residuals.effective_share(mean)
        f = Latent(mean[None], variance[None], np.zeros((1, 1, 0)), descriptors)
        model.head.choose_noise(f, np.where(is_wild[places], np.nan, y), weights, residuals.groups)
        synchronise(model)
    outputs = _map_batches(model, rows, lambda f, span: model.head.outputs(unseen(f, span)))
    return Calibration(y, outputs, tuned_on=sample.rows.group_numbers().max() + 1)


def _means_for_no_view(model: MvDGP, stack: Stack, rows: Rows) -> np.ndarray:
    """The views' means [V, Q] at which a row with no view is predicted like the training rows as a whole."""
    variance = stack.view_weights @ stack.covariance @ stack.view_weights
    if stack.joint is not None:
        variance = np.square(np.sqrt(variance) + stack.joint.weight * np.sqrt(stack.joint.gap_costs.total))
    f = Latent(
        mean=tf.constant(stack.b[None, None]),
        variance=tf.constant([[[variance + SHARED_VARIANCE]]], tf.float64),
        draws=model.fixed_draws()["head"],
    )
    flattening = np.sqrt(1 + variance / 4)  # about how much the variance flattens a link (MacKay, 1992)
    wanted = model.head.output_for_no_view(f, rows.y, rows.weights / rows.weights.mean(), flattening)
    means, *_ = np.linalg.lstsq(stack.A.T, wanted - stack.b, rcond=_RANK_TOLERANCE)
    return means.reshape(len(stack.view_weights), -1)


def _outputs_for_new_rows(model: MvDGP, rows: Rows) -> Rows:
    shard = Shard.whole(rows.dense().views, has_gaps=True)
    forward = cast(MomentPass, model.posterior())
    moments = forward.moments(forward.by_view(shard), shard.present)
    present = [*np.asarray(shard.present).T, np.ones(rows.num_rows, bool)]  # the joint term is never missing
    by_layer = zip(moments, present, strict=False)
    return rows_of_outputs(rows, [np.where(is_present[:, None], part, np.nan) for part, is_present in by_layer])


def _loss(model: MvDGP, rows: Rows) -> float:
    """The mean negative log density of `rows_of_outputs`, under the shared layer as it is now."""
    y = model.check_rows(rows).y
    densities = _map_batches(model, rows, lambda f, span: model.head.mixture_log_density(f, y[span]))
    return -float(np.average(densities, weights=rows.weights))


def _map_batches(model: MvDGP, rows: Rows, read: Callable[[Latent, slice], Any]) -> Any:
    """Join what `read` makes of each batch's f and its span of `rows_of_outputs`. The views' layers are not run."""
    (key,) = model.stacks.shared_keys
    forward = MomentPass(model.stacks, {key: LayerCall(model.stacks.layers[key])}, model.fixed_draws())
    results = []
    for start in range(0, rows.num_rows, model.prediction_rows):
        span = slice(start, start + model.prediction_rows)
        batch = rows.take(span).dense()
        f, _ = model.inference.latent(forward, Shard.whole(batch.views, has_gaps=not batch.complete))
        results.append(read(f, span))
    return join_rows(results)
