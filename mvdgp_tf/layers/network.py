"""The default model's DNN, from the scaled views to its hidden activations, which a GP layer then reads.

It is an ensemble of K multilayer perceptrons that run as one (Gorishniy, Kotelnikov and Babenko, 2025), on
piecewise-linear embeddings of their inputs (Gorishniy, Rubachev and Babenko, 2022).
N counts rows, V views, D a view's scaled columns, F its features, B knots and H a member's hidden units.
"""

from collections.abc import Sequence

import gpflow
import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.parameters import value

RAMPS = 8
"""Of each embedded feature. They span two standard deviations either way."""

_RAMP_STARTS = np.linspace(-2.0, 2.0, RAMPS + 1)[:-1]
_RAMP_WIDTH = 4.0 / RAMPS
_RAMP_HEIGHT = 0.5  # beside the feature itself, which has unit variance


def fixed(values: np.ndarray | float) -> gpflow.Parameter:
    """Make a parameter that no later stage trains.

    :param values: its values.
    :return: the parameter, in float64.
    """
    return gpflow.Parameter(values, trainable=False, dtype=tf.float64)


class NormalScores(tf.Module):
    """A narrow view's features: each column's rank as a normal score, by interpolation, and a flag for its gaps.

    :param knots: ascending values of each column, [D, B].
    :param slopes: between them, [D, B - 1].
    :param lowest: the scores at the first knot, [D].
    :param flagged: the places of the columns that get a flag.
    """

    def __init__(self, knots: np.ndarray, slopes: np.ndarray, lowest: np.ndarray, flagged: Sequence[int]) -> None:
        super().__init__()
        self.knots = fixed(knots)
        self.slopes = fixed(slopes)
        self.lowest = fixed(lowest)
        self.flagged = tuple(flagged)
        self.width = self.knots.shape[0] + len(self.flagged)

    def __call__(self, x: tf.Tensor, gaps: tf.Tensor) -> tf.Tensor:
        """Compute the features.

        :param x: the scaled view, [N, D].
        :param gaps: 1 where a cell was missing and otherwise 0, [N, D].
        :return: [N, F].
        """
        knots = value(self.knots)
        passed = tf.minimum(tf.maximum(x[..., None], knots[:, :-1]), knots[:, 1:]) - knots[:, :-1]  # [N, D, B - 1]
        scores = value(self.lowest) + tf.reduce_sum(passed * value(self.slopes), 2)
        return tf.concat([scores, tf.gather(gaps, self.flagged, axis=1)], 1) if self.flagged else scores


class Components(tf.Module):
    """A wide view's features: its leading components.

    :param directions: [D, F].
    """

    def __init__(self, directions: np.ndarray) -> None:
        super().__init__()
        self.directions = fixed(directions)
        self.width = self.directions.shape[1]

    def __call__(self, x: tf.Tensor, gaps: tf.Tensor) -> tf.Tensor:
        """Compute the features.

        :param x: the scaled view, [N, D].
        :param gaps: not used.
        :return: [N, F].
        """
        return tf.matmul(x, value(self.directions))


ViewFeatures = NormalScores | Components


class Network(tf.Module):
    """The trained ensemble without its readouts.

    :param features: what it takes from each view.
    :param embedded: the places, among all views' features, of those that get ramps.
    :param matrices: each hidden layer's, [K, inputs, H].
    :param biases: each hidden layer's, [K, 1, H].
    """

    def __init__(
        self,
        features: Sequence[ViewFeatures],
        embedded: Sequence[int],
        matrices: Sequence[np.ndarray],
        biases: Sequence[np.ndarray],
    ) -> None:
        super().__init__()
        self.features = list(features)
        self.embedded = tuple(embedded)
        self.matrices = list(map(fixed, matrices))
        self.biases = list(map(fixed, biases))

    @property
    def cells_per_row(self) -> int:
        """The size of its largest intermediate result for one row."""
        members, inputs, units = self.matrices[0].shape
        knots = [part.knots.shape.num_elements() for part in self.features if isinstance(part, NormalScores)]
        return max(inputs, members * units, *knots)

    def __call__(self, features: Sequence[tf.Tensor], present: tf.Tensor) -> tf.Tensor:
        """Compute the last hidden layer's activations.

        :param features: each view's, [N, F]. Those of a missing view may hold any finite number.
        :param present: 1 for a view that a row has and otherwise 0, [N, V].
        :return: all members' side by side, [N, K H].
        """
        inputs = network_inputs(tf.concat(list(features), 1), present, self.widths, self.embedded)
        hidden = hidden_activations(inputs, list(map(value, self.matrices)), list(map(value, self.biases)))
        members, _, units = self.matrices[-1].shape
        return tf.reshape(tf.transpose(hidden, [1, 0, 2]), [-1, members * units])

    @property
    def widths(self) -> list[int]:
        """F, by view."""
        return [part.width for part in self.features]


def network_inputs(
    features: tf.Tensor, present: tf.Tensor, widths: Sequence[int], embedded: Sequence[int]
) -> tf.Tensor:
    """Assemble what the first layer reads.

    :param features: all views' side by side, [N, sum F].
    :param present: 1 for a view that a row has and otherwise 0, [N, V].
    :param widths: F, by view.
    :param embedded: the places of the features that get ramps.
    :return: the features and then the ramps, with 0 for a missing view; and then a flag for each missing view.
    """
    is_seen = tf.gather(present, np.repeat(np.arange(len(widths)), widths), axis=1)  # [N, sum F]
    parts = [is_seen * features]
    if embedded:
        risen = (tf.gather(features, embedded, axis=1)[..., None] - _RAMP_STARTS) / _RAMP_WIDTH
        ramps = _RAMP_HEIGHT * (tf.minimum(tf.maximum(risen, 0.0), 1.0) - 0.5)  # [N, embedded, RAMPS]
        ramps *= tf.gather(is_seen, embedded, axis=1)[..., None]
        parts.append(tf.reshape(ramps, [-1, len(embedded) * RAMPS]))
    return tf.concat([*parts, 1.0 - present], 1)


def hidden_activations(
    inputs: tf.Tensor, matrices: Sequence[tf.Tensor], biases: Sequence[tf.Tensor], masks: Sequence[tf.Tensor] = ()
) -> tf.Tensor:
    """Run every member's hidden layers.

    :param inputs: as `network_inputs` gives them, [N, inputs].
    :param matrices: [K, inputs or H, H] each.
    :param biases: [K, 1, H] each.
    :param masks: for dropout, a factor on each layer's units, [N, H].
    :return: the last layer's activations, [K, N, H].
    """
    hidden = inputs[None]
    for layer, (matrix, bias) in enumerate(zip(matrices, biases, strict=True)):
        hidden = tf.nn.relu(tf.matmul(hidden, matrix) + bias)
        if masks:
            hidden *= masks[layer]
    return hidden
