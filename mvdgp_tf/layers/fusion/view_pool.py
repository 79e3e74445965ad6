"""The default model's way of joining views that all predict the same Q things. N counts rows and V views."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.equations import Moments
from mvdgp_tf.layers.fusion.concatenate import ViewConcatenate
from mvdgp_tf.layers.fusion.joint_term import JointTerm
from mvdgp_tf.layers.parameters import own_variables, value

_EXAMPLES = 2048
_NO_EXAMPLE = -1.0  # in the place of a variance
_FREEDOM = 6.0  # of the Student's t by which an output is judged: views that belong together still disagree at times
_MOST_LOG_ODDS = 200.0
_LEAST_AGREEMENT = 1e-100
_LEAST_VARIANCE = 1e-30  # its root must have a gradient


class _Conditional(NamedTuple):
    """What each row's own views say about the weighted sum of all views. The first axes are 1 if no row has a gap."""

    seen: tf.Tensor  # [N, V], 1 for a view that the row has, and less if that is unfamiliar
    precision: tf.Tensor  # [N, V, V], of those views
    weights: tf.Tensor  # [N, V], with which they reach the sum, directly or by standing in for a missing view
    unknown: tf.Tensor  # [N, 1], the variance of the sum that they leave
    residual_variance: tf.Tensor  # [N, V], of each view given the row's others


class JointMoments(NamedTuple):
    """The output of the layer that reads the DNN's activations."""

    mean: tf.Tensor  # [N, Q]
    variance: tf.Tensor  # [N, 1]
    term: JointTerm


class Doubts(NamedTuple):
    """What the views' screens have found, [N, V] each."""

    trust: tf.Tensor
    """1 for a familiar view, and towards 0 for one that is unlike the training rows."""
    lost: tf.Tensor
    """The share of the view's output's variance that gaps in its cells leave unknown."""


class ViewPool(ViewConcatenate):
    """Joins the views' means and variances. Each output is normal across the views, with mean zero and one covariance.

    A missing view is conditioned on the others: it takes over what they say as far as it tends to agree with them, and
    what is left is uncertainty. A view that probably comes from another sample is treated as missing in part, and so is
    one that is unfamiliar.
    """

    propagation = "moments"

    def _create_state(self, dtype: str) -> None:
        views = len(self.view_widths)
        outputs = self.view_widths[0]
        self.covariance = tf.Variable(np.eye(views), trainable=False, name="covariance")
        self.precision = tf.Variable(np.eye(views), trainable=False, name="precision")
        self.view_weights = tf.Variable(np.ones(views), trainable=False, name="view_weights")
        """In the sum that the next layer takes."""
        self.intercept = tf.Variable(np.zeros(outputs), trainable=False, name="intercept")
        """What the next layer adds to that sum."""
        self.prior_means = tf.Variable(np.zeros((views, outputs)), trainable=False, name="prior_means")
        """The means of a row with no view. Other rows get them in proportion to what is unknown."""
        self.swap_odds = tf.Variable(np.float64(0), trainable=False, name="swap_odds")
        """The prior odds that one of a row's views comes from another sample."""
        no_examples = tf.fill([_EXAMPLES, views, outputs + 1], _NO_EXAMPLE)
        self.examples = tf.Variable(no_examples, trainable=False, name="examples")
        """The means and variance by view of some typical rows, out of sample."""

    def assign(self, covariance: np.ndarray, view_weights: np.ndarray, intercept: np.ndarray) -> None:
        """Set how the views vary together, and how the next layer adds them up.

        :param covariance: between the views' outputs, [V, V].
        :param view_weights: [V].
        :param intercept: [Q].
        """
        self.covariance.assign(covariance)
        self.precision.assign(precision_of(covariance))
        self.view_weights.assign(view_weights)
        self.intercept.assign(intercept)

    def keep_examples(self, examples: np.ndarray) -> None:
        """Store the first few thousand of some examples, for `remembered_views`.

        :param examples: each view's means and then their variance, [N, V, Q + 1]; NaN where a view is missing.
        """
        kept = np.full(self.examples.shape, _NO_EXAMPLE, np.float32)
        kept[: len(examples)] = np.nan_to_num(examples[:_EXAMPLES], nan=_NO_EXAMPLE)
        self.examples.assign(kept)

    def named_variables(self) -> dict[str, tf.Variable]:
        return own_variables(self, "concatenate")

    def remember(self, joined: tf.Tensor) -> None:
        """The pool was fitted out of sample, and learns nothing from training steps."""

    def remembered_views(self) -> tuple[list[np.ndarray], np.ndarray]:
        examples = self.examples.numpy().astype(float)
        is_present = examples[..., -1] >= 0
        is_used = is_present.any(1)
        return list(examples[is_used].swapaxes(0, 1)), is_present[is_used]

    def pool(
        self,
        means: tf.Tensor,
        variances: tf.Tensor,
        present: tf.Tensor | None,
        joint: JointMoments | None = None,
        doubts: Doubts | None = None,
    ) -> Moments:
        """Fill in missing views, and partly set aside one that contradicts the others.

        :param means: the views' outputs, [N, V, Q]. Those of a missing view may hold any finite number.
        :param variances: theirs, [N, V].
        :param present: which views each row has, [N, V]; None if all.
        :param joint: the term that reads all views at once, if the model has one.
        :param doubts: about the views that are present, if the model has screens.
        :return: the means to join, [N, V, Q], with the joint term's as one more; and the variance of their weighted
            sum, [N, 1].
        """
        seen = None if present is None else tf.cast(present, tf.float64)
        doubt = 0.0
        lost = 0.0
        if doubts is not None:
            has_view = 1.0 if seen is None else seen
            seen = has_view * doubts.trust
            doubt = has_view - seen
            lost = seen * doubts.lost
        given = self._condition(seen)
        from_cells = tf.reduce_sum(tf.square(given.weights) * lost * _diagonal(self.covariance), 1, keepdims=True)
        # What the row's other views did not foresee of each view.
        residuals = given.residual_variance[..., None] * tf.matmul(given.precision, means)  # [N, V, Q]
        swapped = self._swap_probabilities(means, residuals, given)  # [N, V]

        # The variance of the mixture over which view, if any, is set aside.
        shifts = given.weights[..., None] * residuals
        mean_square = tf.reduce_sum(swapped * tf.reduce_mean(tf.square(shifts), 2), 1, keepdims=True)
        mean_shift = tf.reduce_sum(swapped[..., None] * shifts, 1)
        between = tf.nn.relu(mean_square - tf.reduce_mean(tf.square(mean_shift), 1, keepdims=True))
        by_view = tf.square(given.weights) * (variances + swapped * given.residual_variance)
        within = tf.reduce_sum(by_view, 1, keepdims=True)

        means -= swapped[..., None] * residuals
        from_gaps = 0.0
        if seen is not None:
            is_whole = tf.cast(seen >= 1.0, tf.float64)[..., None]
            expected = tf.matmul(self.covariance[None], tf.matmul(given.precision, means))
            means = is_whole * means + (1.0 - is_whole) * expected
            from_gaps = (given.unknown / self._total_variance())[..., None] * self.prior_means
        if joint is None:
            return means + from_gaps, within + between + given.unknown + from_cells

        # The joint term has read a swapped or unfamiliar view too. As far as it has, the views' sum stands in for it.
        gap_costs = joint.term.gap_costs
        trust = (1.0 - tf.reduce_sum(swapped, 1, keepdims=True)) * tf.reduce_max(given.seen + doubt, 1, keepdims=True)
        trust *= tf.reduce_min(1.0 - doubt * gap_costs.reliance[None], 1, keepdims=True)
        stand_in = value(joint.term.slope) * tf.reduce_sum(self.view_weights[:, None] * means, 1)
        joint_mean = trust * joint.mean + (1.0 - trust) * stand_in
        weight = value(joint.term.weight)
        # What the missing views would have told the two is much the same, so the standard deviations add up.
        unknown = tf.square(_root(given.unknown + from_cells) + weight * _root(gap_costs.variance(given.seen - lost)))
        variance = within + between + unknown + tf.square(weight) * joint.variance
        return tf.concat([means + from_gaps, joint_mean[:, None]], 1), variance

    def _covariance_with_sum(self) -> tf.Tensor:
        return tf.reduce_sum(self.covariance * self.view_weights, 1)  # [V]

    def _total_variance(self) -> tf.Tensor:
        return tf.reduce_sum(self.view_weights * self._covariance_with_sum())

    def _condition(self, seen: tf.Tensor | None) -> _Conditional:
        if seen is None:
            seen = tf.ones_like(self.view_weights)[None]
            precision = self.precision[None]
        else:
            precision = marginal_precision(self.precision, seen, _diagonal(self.covariance))
        with_sum = self._covariance_with_sum()
        weights = tf.reduce_sum(precision * with_sum, 2)
        explained = tf.reduce_sum(weights * with_sum, 1, keepdims=True)
        has_gaps = tf.cast(tf.reduce_min(seen, 1, keepdims=True) < 1.0, tf.float64)
        unknown = has_gaps * tf.nn.relu(self._total_variance() - explained)
        residual_variance = 1.0 / (_diagonal(precision) + tf.cast(seen <= 0.0, tf.float64))
        return _Conditional(seen, precision, weights, unknown, residual_variance)

    def _swap_probabilities(self, means: tf.Tensor, residuals: tf.Tensor, given: _Conditional) -> tf.Tensor:
        """[N, V]: each view's posterior probability of being the one that comes from another sample."""
        if self.outputs_compete:
            bayes_factors = self._bayes_factors_of_logits(means, residuals, given)
        else:  # the view's density on its own, against that beside the others
            on_its_own = _log_student(means, _diagonal(self.covariance))
            beside_others = _log_student(residuals, given.residual_variance)
            bayes_factors = tf.exp(tf.minimum(on_its_own - beside_others, _MOST_LOG_ODDS))
        has_others = tf.minimum(tf.reduce_sum(given.seen, 1, keepdims=True) - given.seen, 1)
        odds = self.swap_odds / len(self.view_widths) * bayes_factors * given.seen * has_others
        return odds / (1.0 + tf.reduce_sum(odds, 1, keepdims=True))

    def _bayes_factors_of_logits(self, means: tf.Tensor, residuals: tf.Tensor, given: _Conditional) -> tf.Tensor:
        """[N, V]: 1 / sum_c p(c | the view) p(c | the others) / p(c). Views that name one class always agree."""
        with_sum = self._covariance_with_sum()
        own_variance = _diagonal(self.covariance)
        weights = given.weights[..., None]
        from_view = self._log_probabilities(
            (with_sum / own_variance)[:, None] * means, self._total_variance() - tf.square(with_sum) / own_variance
        )
        from_others = self._log_probabilities(
            tf.reduce_sum(weights * means, 1, keepdims=True) - weights * residuals,
            given.unknown + tf.square(given.weights) * given.residual_variance,
        )
        agreement = tf.reduce_sum(tf.exp(from_view + from_others - tf.nn.log_softmax(self.intercept)), 2)
        return 1.0 / (agreement + _LEAST_AGREEMENT)

    def _log_probabilities(self, logits: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        """By MacKay's (1992) approximation of the softmax of a normal variable."""
        flattening = tf.sqrt(1.0 + np.pi / 8 * tf.nn.relu(variance))
        return tf.nn.log_softmax(self.intercept + logits / flattening[..., None])


def precision_of(covariance: np.ndarray) -> np.ndarray:
    """Invert a covariance by way of its correlations, since the views' scales may differ by many digits.

    :param covariance: [V, V].
    :return: [V, V].
    """
    std = np.sqrt(covariance.diagonal())
    scales = np.outer(std, std)
    return np.linalg.inv(covariance / scales) / scales


def marginal_precision(precision: tf.Tensor, seen: tf.Tensor, variances: tf.Tensor | float = 1.0) -> tf.Tensor:
    """Compute the inverse covariance of each row's own views, by Schur complements.

    A view that is seen in part has so much added noise that this part of its variance is signal. With none, it is
    missing. Every row settles one such view per turn, so a few gaps cost little however many views there are.

    :param precision: of all views, [V, V].
    :param seen: from 0 for a view that a row lacks to 1 for one that it has, [N, V].
    :param variances: of the views, [V]. They matter only to those that are seen in part.
    :return: [N, V, V], with 0 in the rows and columns of missing views.
    """
    pending = tf.cast(seen < 1.0, tf.float64)
    noise_precision = pending * seen / ((1.0 - pending * seen) * variances)

    def settle_one(precision: tf.Tensor, pending: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        first = pending * tf.cast(tf.cumsum(pending, 1) < 1.5, tf.float64)  # [N, V], marks one view or none
        row = tf.matmul(first[:, None], precision)  # [N, 1, V]
        is_done = 1.0 - tf.reduce_sum(first, 1)[:, None, None]
        pivot = tf.matmul(row + noise_precision[:, None], first[..., None]) + is_done
        return precision - tf.matmul(row / pivot, row, transpose_a=True), pending - first

    by_row = 0.0 * seen[..., None] + precision
    by_row, _ = tf.while_loop(lambda _, pending: tf.reduce_sum(pending) > 0.5, settle_one, (by_row, pending))
    has_view = tf.cast(seen > 0.0, tf.float64)
    return by_row * has_view[..., None] * has_view[:, None]


def _root(variance: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(variance + _LEAST_VARIANCE)


def _diagonal(matrix: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(matrix * np.eye(matrix.shape[-1]), -1)  # ONNX has no operation for it


def _log_student(x: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """Up to a constant, the log density of x [N, V, Q] with this variance, [N or 1, V] or [V], in every direction."""
    outputs = x.shape[2]
    distance = tf.reduce_sum(tf.square(x), 2) / ((_FREEDOM - 2) * variance)
    return -0.5 * (outputs * tf.math.log(variance) + (_FREEDOM + outputs) * tf.math.log(1.0 + distance))
