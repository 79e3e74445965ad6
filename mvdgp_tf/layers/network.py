"""The default model's DNN, from the views to its hidden activations, which a GP layer then reads.

It is an ensemble of K multilayer perceptrons that run as one (Gorishniy, Kotelnikov and Babenko, 2025), on
piecewise-linear embeddings of their inputs (Gorishniy, Rubachev and Babenko, 2022).
N counts rows, V views, D a view's scaled columns, F its features, B knots and H a member's hidden units.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.parameters import fixed, value

RAMPS = 8
"""Of each embedded feature. They span two standard deviations either way."""

_RAMP_STARTS = np.linspace(-2.0, 2.0, RAMPS + 1)[:-1]
_RAMP_WIDTH = 4.0 / RAMPS
_RAMP_HEIGHT = 0.5  # beside the feature itself, which has unit variance


class NormalScores(tf.Module):
    """A narrow view's features: each column's rank as a normal score, by interpolation, and a flag for its gaps.

    They come from the raw columns, since the scaling that suits the view's GP may mix them.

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

    def columns(self, raw: tf.Tensor, scaled: tf.Tensor) -> tf.Tensor:
        """Transform each column on its own.

        :param raw: the view with a column for each value of a category, and NaN for the gaps, [N, D].
        :param scaled: not used.
        :return: the scores, with 0 for a gap; [N, D].
        """
        knots = value(self.knots)
        is_gap = tf.math.is_nan(raw)
        x = tf.where(is_gap, tf.zeros_like(raw), raw)[..., None]
        passed = tf.minimum(tf.maximum(x, knots[:, :-1]), knots[:, 1:]) - knots[:, :-1]  # [N, D, B - 1]
        scores = value(self.lowest) + tf.reduce_sum(passed * value(self.slopes), 2)
        return tf.where(is_gap, tf.zeros_like(scores), scores)

    def features(self, columns: tf.Tensor, gaps: tf.Tensor) -> tf.Tensor:
        """Make the features.

        :param columns: as `columns` gives them.
        :param gaps: 1 where a cell is missing and otherwise 0, [N, D].
        :return: [N, F].
        """
        return tf.concat([columns, tf.gather(gaps, self.flagged, axis=1)], 1) if self.flagged else columns

    def typical_columns(self, scaled: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows of `columns` without any data.

        :param scaled: typical rows of the scaled view, [N, D].
        :param spreads: not used.
        :return: as many rows, with each column at one of its knots; and the columns' standard deviations, [D].
        """
        knots = self.knots.numpy()
        places = np.random.default_rng(0).integers(knots.shape[1], size=scaled.shape)
        scores = self.columns(tf.constant(knots[np.arange(len(knots)), places]), scaled).numpy()
        return scores, scores.std(0)


class Components(tf.Module):
    """A wide view's features: its leading components. The methods are those of `NormalScores`.

    :param directions: [D, F].
    """

    def __init__(self, directions: np.ndarray) -> None:
        super().__init__()
        self.directions = fixed(directions)
        self.width = self.directions.shape[1]

    def columns(self, raw: tf.Tensor, scaled: tf.Tensor) -> tf.Tensor:
        """Take the columns as the view's GP does.

        :param raw: not used.
        :param scaled: the view after its scaler, [N, D].
        :return: the same.
        """
        return scaled

    def features(self, columns: tf.Tensor, gaps: tf.Tensor) -> tf.Tensor:
        """Make the features.

        :param columns: as `columns` gives them.
        :param gaps: not used.
        :return: [N, F].
        """
        return tf.matmul(columns, value(self.directions))

    def typical_columns(self, scaled: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give rows of `columns` without any data.

        :param scaled: typical rows of the scaled view, [N, D].
        :param spreads: its columns' standard deviations, [D].
        :return: the same two.
        """
        return scaled, spreads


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
