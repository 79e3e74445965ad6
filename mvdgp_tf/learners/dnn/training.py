"""The Keras model that trains the DNN's members together, each without the rows of its own fold.

Its regularisation follows RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024): dropout, decoupled weight decay, and
a learned scale for each feature, which here is pulled to zero as in the lasso.
N counts rows, V views, K members, H their hidden units and Q the outputs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.objective import Terms
from mvdgp_tf.engine.replicas import Shard, row_noise
from mvdgp_tf.engine.reuse import GraphKey
from mvdgp_tf.layers.network import RAMPS, hidden_activations, network_inputs
from mvdgp_tf.models.graph_key import describe_likelihood
from mvdgp_tf.outcomes.head import Head

_LAYERS = 3
_SHARE_WITH_VIEWS_DROPPED = 0.15  # of the rows in a step, so that the DNN learns to do with any choice of views
_SCALE_RATE = 20.0  # the features' scales learn this much faster than the weights
# For the shortest schedule. Per pass over the rows they stay the same in a longer one.
_DROPOUT = 0.3
_WEIGHT_DECAY = 3.0
_SCALE_DECAY = 0.25
# With few rows that decay rises as training goes on: a lasso path, on which early stopping picks a point.
_MOST_SCALE_DECAY = 0.9
_ROWS_FOR_MOST_DECAY = 400
_LEAST_STEPS = 500
_PASSES = 30
_MOST_ROWS_SEEN = 2e7


@dataclass(frozen=True)
class DNNSchedule:
    """How large the members are, and how they are trained."""

    units: int
    batch_size: int
    steps: int
    last_scale_decay: float
    learning_rate: float = 5e-3

    @classmethod
    def for_rows(cls, rows: int) -> "DNNSchedule":
        """Let the members and their training grow with the data.

        :param rows: of the whole problem.
        :return: the schedule.
        """
        units = 32 * round(np.clip(3 * (rows / 5000) ** 0.25, 3, 8))
        batch_size = int(np.clip(rows // 100, 256, 1024))
        rows_seen = min(_PASSES * rows, _MOST_ROWS_SEEN)
        steps = max(_LEAST_STEPS, math.ceil(rows_seen / batch_size))
        # Rounded, so that the folds of a cross-validation share a graph.
        decay = round(_MOST_SCALE_DECAY * math.sqrt(_ROWS_FOR_MOST_DECAY / rows), 1)
        return cls(units, batch_size, steps, float(np.clip(decay, _SCALE_DECAY, _MOST_SCALE_DECAY)))

    @property
    def regularisation(self) -> float:
        """The factor on every rate of dropout and decay."""
        return _LEAST_STEPS / self.steps


class Inputs(NamedTuple):
    """What the members read."""

    widths: tuple[int, ...]
    """The number of each view's features."""
    embedded: tuple[int, ...]
    """The places of the features that get ramps."""

    def as_rows(self, rows: Rows, features: np.ndarray, present: np.ndarray, folds: np.ndarray) -> Rows:
        """Make the rows that a `CrossFittedDNN` trains on.

        :param rows: whose targets and weights are kept.
        :param features: all views' side by side, [N, sum of `widths`].
        :param present: which views each row has, [N, V].
        :param folds: the member that leaves each row out, if any; [N].
        :return: the rows, with those three in the views' places.
        """
        views = (features, present.astype(np.float32), folds[:, None].astype(np.float32))
        return Rows(self.schemas, views, rows.y, rows.weights / rows.weights.mean())

    @property
    def schemas(self) -> tuple[ViewSchema, ...]:
        """Of `as_rows`."""
        widths = {"features": sum(self.widths), "present": len(self.widths), "fold": 1}
        return tuple(ViewSchema(name, width) for name, width in widths.items())


class CrossFittedDNN(ViewModel):
    """Its noise is keyed by each row's place in the batch, so the number of replicas changes nothing.

    :param inputs: what it reads.
    :param head: gives the loss. Its likelihood is not trained.
    :param intercept: is added to the members' outputs, [Q].
    :param members: K.
    :param schedule: has their width and regularisation.
    :param seed: of the starting weights and the noise.
    :param dtype: of the weights.
    """

    suits_xla = True

    def __init__(
        self,
        inputs: Inputs,
        head: Head,
        intercept: np.ndarray,
        members: int,
        schedule: DNNSchedule,
        seed: int,
        dtype: str,
    ) -> None:
        super().__init__(inputs.schemas, seed, None, dtype=dtype, name="dnn")
        self._fixed_parts = lambda: (inputs, head)  # hidden from Keras, which would train the likelihood
        self.members = members
        self.schedule = schedule
        self.intercept = tf.Variable(intercept, dtype=dtype, trainable=False, name="intercept")
        features = sum(inputs.widths)
        views = len(inputs.widths)
        self._feature_of_input = np.r_[
            np.arange(features), np.repeat(inputs.embedded, RAMPS), features + np.arange(views)
        ].astype(int)
        self.scales = tf.Variable(np.full((members, features + views), 1 / _SCALE_RATE), dtype=dtype, name="scales")

        generator = np.random.default_rng(seed)
        self.matrices = []
        self.biases = []
        for fan_in, fan_out in pairwise([len(self._feature_of_input), *[schedule.units] * _LAYERS, len(intercept)]):
            matrix = generator.uniform(-1, 1, (members, fan_in, fan_out)) / np.sqrt(fan_in)
            bias = generator.uniform(-1, 1, (members, 1, fan_out)) / np.sqrt(fan_in)
            self.matrices.append(tf.Variable(matrix, dtype=dtype, name="matrix"))
            self.biases.append(tf.Variable(bias, dtype=dtype, name="bias"))

    def plain_matrices(self) -> list[tf.Tensor]:
        """Fold the features' scales into the first layer.

        :return: each layer's matrices, [K, inputs, outputs], the readouts' last.
        """
        first, *rest = map(tf.convert_to_tensor, self.matrices)
        scales = _SCALE_RATE * tf.gather(tf.identity(self.scales), self._feature_of_input, axis=1)
        return [scales[..., None] * first, *rest]

    def member_outputs(
        self, features: tf.Tensor, present: tf.Tensor, masks: Sequence[tf.Tensor] = (), only: slice | None = None
    ) -> tf.Tensor:
        """Run the members.

        :param features: all views' side by side, [N, features].
        :param present: 1 for a view that a row has and otherwise 0, [N, V].
        :param masks: for dropout, a factor on each hidden layer's units, [N, H].
        :param only: those to run; by default all.
        :return: f less the intercept, [K, N, Q].
        """
        inputs, _ = self._fixed_parts()
        x = network_inputs(tf.cast(features, self.dtype), tf.cast(present, self.dtype), *inputs)
        *matrices, readout = (part if only is None else part[only] for part in self.plain_matrices())
        *biases, readout_bias = (part if only is None else part[only] for part in self.biases)
        return tf.matmul(hidden_activations(x, matrices, biases, masks), readout) + readout_bias

    def log_likelihood(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """Score outputs.

        :param outputs: as `member_outputs` gives them, [N, Q].
        :param y: as the likelihood sees them, [N, T].
        :return: [N].
        """
        _, head = self._fixed_parts()
        return tf.cast(head.point_log_density(tf.cast(outputs + self.intercept, tf.float64), y), self.dtype)

    def draw_noise(self, shard: Shard) -> tuple[tf.Tensor, ...]:
        """Which views each row keeps, and then each layer's dropout mask. The members share them."""
        views = shard.views[1].shape[1]
        sizes = [1, views, *[self.schedule.units] * _LAYERS]
        uniform = row_noise(tf.random.stateless_uniform, self.noise_key(), shard, [sum(sizes)], "float32")
        by_row, by_view, *by_unit = tf.split(uniform, sizes, 1)
        # In the rows that lose views, any share of them is as likely to be kept as any other.
        is_kept = by_view < by_row / _SHARE_WITH_VIEWS_DROPPED if views > 1 else by_view >= 0
        rate = _DROPOUT * self.schedule.regularisation
        masks = [tf.cast(part >= rate, self.dtype) / (1 - rate) for part in by_unit]
        return (tf.cast(is_kept, tf.float64), *masks)

    def training_terms(self, shard: Shard, noise: Sequence[tf.Tensor]) -> Terms:
        features, present, folds = shard.views
        is_kept, *masks = noise
        outputs = self.member_outputs(features, present * is_kept, masks)
        flat = tf.reshape(outputs, [-1, outputs.shape[2]])
        fits = tf.reshape(self.log_likelihood(flat, tf.tile(shard.y, [self.members, 1])), [self.members, -1])
        is_trained_on = tf.not_equal(folds[:, 0], np.arange(self.members, dtype=float)[:, None])  # [K, N]
        fit = tf.reduce_mean(tf.where(is_trained_on, fits, tf.zeros_like(fits)), 0)
        return Terms(fit, tf.zeros([], self.dtype))

    def after_step(self, rows: object) -> None:
        """The decay is kept apart from the gradient, as in AdamW (Loshchilov and Hutter, 2019)."""
        rate = tf.cast(self.optimizer.learning_rate, self.dtype) * self.schedule.regularisation
        for matrix in self.matrices:
            matrix.assign(matrix * (1 - _WEIGHT_DECAY * rate))
        progress = tf.minimum(tf.cast(self.step, self.dtype) / self.schedule.steps, 1.0)
        threshold = (_SCALE_DECAY + (self.schedule.last_scale_decay - _SCALE_DECAY) * progress) * rate
        self.scales.assign(tf.sign(self.scales) * tf.nn.relu(tf.abs(self.scales) - threshold))

    def graph_key(self, training: bool) -> GraphKey | None:
        inputs, head = self._fixed_parts()
        likelihood = describe_likelihood(head.likelihood)
        if likelihood is None:
            return None
        variables = [*self.all_variables(), *head.likelihood.variables]
        settings = (type(self), type(head), likelihood, inputs, self.schedule, self.seed)
        return GraphKey(settings, {f"dnn {index}": variable for index, variable in enumerate(variables)}, {})
