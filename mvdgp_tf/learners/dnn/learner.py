"""An ensemble of DNNs on all views at once, which can learn what the views say only together.

Source: cross-fitting (Chernozhukov et al., 2018) of a deep ensemble (Lakshminarayanan et al., 2017). As in the paper's
pre-training, an SVGP is fitted from the hidden activations to the network's output, and its layer takes the place of
the readout. N counts the task's rows, V views, K members, H their hidden units and Q the outputs.
"""

import math

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS, anonymous_points
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.layers.fusion.joint_term import GapCosts
from mvdgp_tf.layers.kernels import ViewKernel
from mvdgp_tf.layers.network import Network
from mvdgp_tf.layers.precision import exact_products
from mvdgp_tf.learners.base import JointFit, Learner
from mvdgp_tf.learners.dnn.features import MOST_COLUMNS, choose_features, features_of_all_rows
from mvdgp_tf.learners.dnn.training import CrossFittedDNN, DNNSchedule, Inputs
from mvdgp_tf.learners.gp.prior import LayerPrior
from mvdgp_tf.learners.task import LearningTask
from mvdgp_tf.models.initial_values import spread

FEWEST_ROWS = 300
"""Below this the DNN would take most of a fit's time for under 1% of the loss. `dnn_epochs` overrides it."""

_MOST_INDUCING = 64
_NOISE = 0.1  # of the SVGP, beside a kernel of about unit variance
_GAP_TEST_ROWS = 1000


class DNN(Learner, name="dnn"):
    """It trains on all the problem's rows, under the user's strategy."""

    expected_weight = 0.3

    def fit(self, task: LearningTask) -> JointFit | None:
        options = task.options
        if options.dnn_epochs == 0 or (options.dnn_epochs is None and task.all_rows.num_rows < FEWEST_ROWS):
            return None
        views = range(len(task.views))
        chosen, is_continuous = zip(*(choose_features(task, place) for place in views), strict=True)
        features, present = zip(*(features_of_all_rows(task, place, chosen[place]) for place in views), strict=True)
        embedded = np.flatnonzero(np.concatenate(is_continuous)).tolist()
        inputs = Inputs(tuple(part.width for part in chosen), tuple(embedded) if len(embedded) <= MOST_COLUMNS else ())
        folds = task.folds_of_all_rows()
        rows = inputs.as_rows(task.all_rows, np.hstack(features), np.column_stack(present), folds)
        sample = rows.take(task.places)

        dnn = _trained(task, inputs, rows, sample, members=folds.max() + 1)
        *matrices, readouts = (np.asarray(matrix, float) for matrix in dnn.plain_matrices())
        *biases, readout_biases = (bias.numpy().astype(float) for bias in dnn.biases)
        network = Network(chosen, inputs.embedded, matrices, biases)
        sample_features = [part[task.places].astype(float) for part in features]
        activations = network(sample_features, tf.constant(task.present, tf.float64)).numpy()  # [N, K H]
        return JointFit(
            outputs=_out_of_fold(dnn, sample).astype(float),
            network=network,
            features=sample_features,
            prior=_prior_over(activations, task),
            A=readouts.reshape(-1, readouts.shape[2]) / dnn.members,
            b=readout_biases.mean((0, 1)),
            gap_costs=_gap_costs(dnn, sample.take(slice(_GAP_TEST_ROWS))),
            model=dnn,
        )


def _trained(task: LearningTask, inputs: Inputs, rows: Rows, sample: Rows, members: int) -> CrossFittedDNN:
    """All members stop at one epoch. An epoch for each would flatter its out-of-fold outputs."""
    options = task.options
    schedule = DNNSchedule.for_rows(rows.num_rows)
    batches = math.ceil(rows.num_rows / (options.batch_size or schedule.batch_size))

    def out_of_fold_loss() -> float:
        fits = dnn.log_likelihood(_out_of_fold(dnn, sample), tf.constant(sample.y, tf.float64))
        return -float(np.average(fits, weights=sample.weights))

    with task.runner.strategy.scope():
        dtype = tf.as_dtype(options.dtype or "float32").name
        dnn = CrossFittedDNN(inputs, task.head, task.working.intercept, members, schedule, task.seed, dtype)
    task.runner.fit(
        "dnn",
        dnn,
        rows,
        math.ceil(rows.num_rows / batches),
        options.dnn_epochs or math.ceil(schedule.steps / batches),
        schedule.learning_rate,
        validation=out_of_fold_loss,
        stop_early=bool(options.early_stopping),
    )
    return dnn


def _out_of_fold(dnn: CrossFittedDNN, sample: Rows) -> np.ndarray:
    """[N, Q]: each row's output from the member that has not seen it."""
    features, present, folds = sample.views
    outputs = np.zeros((sample.num_rows, dnn.intercept.shape[0]), dnn.dtype)
    for member in range(dnn.members):
        rows = folds[:, 0] == member
        with exact_products():
            outputs[rows] = dnn.member_outputs(features[rows], present[rows], only=slice(member, member + 1))[0]
    return outputs


def _prior_over(activations: np.ndarray, task: LearningTask) -> LayerPrior:
    """The readout is the layer's mean function, so the GP's part is the variance, away from the training rows."""
    kernel = ViewKernel(1.0, 0.5, 0.5, np.full(activations.shape[1], spread(activations)))
    count = max(min(_MOST_INDUCING, len(activations) // CLUSTER_ROWS), 1)
    Z = anonymous_points(activations, task.targets.groups, count, task.seed)
    return LayerPrior(activations, task.targets, kernel, _NOISE, Z, keeps_rows=False)


def _gap_costs(dnn: CrossFittedDNN, sample: Rows) -> GapCosts:
    features, present, _ = sample.views

    def output(kept: np.ndarray) -> np.ndarray:
        with exact_products():
            return dnn.member_outputs(features, present * kept).numpy().mean(0).astype(float)

    each = np.eye(present.shape[1])
    whole = output(each.sum(0))
    total = whole.var(0).mean()

    def cost(view: int, kept: np.ndarray) -> float:
        squares = np.square(output(kept) - whole).mean(1)
        return min(np.average(squares, weights=present[:, view]), total) if present[:, view].any() else 0.0

    without = [cost(view, 1 - only) for view, only in enumerate(each)]
    alone = [cost(view, only) for view, only in enumerate(each)]
    return GapCosts(np.array(without), np.array(alone), np.array(total))
