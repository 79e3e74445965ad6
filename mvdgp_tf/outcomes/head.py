"""The head: the part of an outcome that runs in TensorFlow, and joins the last layer to y through a likelihood.

S counts samples, N rows, Q the last layer's outputs, T the columns of y and P the likelihood's positive parameters.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.likelihoods import Likelihood

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.keras import metrics
from mvdgp_tf.layers.parameters import on_log_scale
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.layers.scaler import TargetScaler
from mvdgp_tf.outcomes.base import Outcome
from mvdgp_tf.outcomes.choosing import Judge, RowTrust
from mvdgp_tf.outcomes.expectations import sum_known

_LEAST_VARIANCE = 1e-24  # stands for a certain f, whose standard deviation must still have a gradient


class Latent(NamedTuple):
    """The last layer's Gaussian, for each of S samples of the layers below it."""

    mean: tf.Tensor  # [S, N, Q]
    variance: tf.Tensor  # [S, N or 1, Q or 1]
    draws: tf.Tensor  # [S, N or 1, the head's noise_width], standard normal
    descriptors: tf.Tensor | None = None
    """[1, N, F]: some numbers that describe each row's views, for a head that `reads_descriptors`."""


class WorkingTargets(NamedTuple):
    """The targets in the form that the default recipe's learners fit, as a generalised linear model's are."""

    encode: Callable[[np.ndarray], np.ndarray]
    """From targets [N, T] to centred numbers of about unit variance, [N, Q], which are NaN where unknown."""
    intercept: np.ndarray
    """[Q]: the output f that is best when the views say nothing."""
    noise: np.ndarray = np.zeros(0)
    """[P]: typical values of the likelihood's positive parameter, such as its noise variances, if it is fitted."""
    link: Literal["identity", "logistic"] = "identity"
    """Under which a view's own GP is fitted: by least squares, or to the signs of the encoded targets."""


HEADS: dict[str, type["Head"]] = {}
"""The heads that `likelihood=` takes by name."""
HEADS_BY_LIKELIHOOD: dict[type[Likelihood], type["Head"]] = {}


class Head(ABC):
    """Joins the last layer's Q outputs to targets [N, T], through a GPflow likelihood.

    A class statement registers a subclass: `class MyHead(Head, name="mine", likelihood=MyLikelihood)`. With
    `pooled=True` in it, the default recipe serves the head, which must then give `working_targets`.
    The densities take y as the likelihood sees it; `in_units_of_y` scales it for them.

    :param likelihood: an instance of the class that the head is registered for.
    :param width: Q.
    """

    outcome_class: ClassVar[type[Outcome]]
    """The kind of y that it serves."""
    likelihood_class: ClassVar[type[Likelihood]]
    suits_pooled_model: ClassVar[bool] = False
    scales_targets: ClassVar[bool] = False
    """Whether y may be standardised, as for a likelihood with a location and a scale."""
    serves_subclasses: ClassVar[bool] = True
    """False leaves subclasses of the likelihood to the parent head, since they may break its closed forms."""
    default_kernel: ClassVar[str] = "matern32"
    """Of the paper's model. An RBF kernel would ring around a jump or a kink in a quantity."""
    scarce_kl_weight: ClassVar[float] = 1.0
    """The paper's model's weight on the KL when rows are few beside the columns."""
    monitored_metrics: ClassVar[tuple[str, ...]] = ()
    """What TensorBoard shows beside the loss."""
    noise_width = 0
    """How many standard normal draws the head needs per row and sample."""
    outputs_compete = False
    """Whether only the differences between the outputs matter, as under a softmax."""
    stands_in_for: ClassVar[str | None] = None
    """The name of a head whose place this one takes in the default model, unless the user has asked for that one."""
    reads_descriptors = False

    def __init_subclass__(
        cls, name: str | None = None, likelihood: type[Likelihood] | None = None, pooled: bool = False
    ) -> None:
        cls.suits_pooled_model = pooled
        if likelihood is not None:
            cls.likelihood_class = likelihood
            HEADS_BY_LIKELIHOOD[likelihood] = cls
        if name is not None:
            HEADS[name] = cls

    def __init__(self, likelihood: Likelihood, width: int) -> None:
        if any(isinstance(part, gpflow.functions.Function) for part in vars(likelihood).values()):
            raise ValueError("A likelihood whose parameters are functions of X can't be used: there is no single X.")
        needed = self.latent_width(likelihood, width)
        if needed != width:
            raise ValueError(f"{type(likelihood).__name__} needs a last layer of {needed} outputs, not {width}.")
        self.likelihood = likelihood
        self.width = width
        self.targets = TargetScaler(self.target_width)

    # The likelihood and its targets.

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> Likelihood:
        """Make the likelihood that the head's name stands for.

        :param y: a summary of the training targets.
        :return: a new likelihood.
        """
        return cls.likelihood_class()

    @classmethod
    def latent_width(cls, likelihood: Likelihood, targets: int) -> int:
        """Say how many outputs the last layer needs.

        :param likelihood: of the head's class.
        :param targets: T.
        :return: Q.
        """
        return getattr(likelihood, "latent_dim", None) or targets

    @classmethod  # noqa: B027
    def check_likelihood(cls, likelihood: str | Likelihood, outcome: Outcome) -> None:
        """Refuse a user's choice of likelihood that does not fit the training targets.

        :param likelihood: the head's name, or a likelihood of its class.
        :param outcome: what the training targets are.
        """

    @property
    def target_width(self) -> int:
        """T, the number of columns of y."""
        return getattr(self.likelihood, "observation_dim", None) or self.width

    @property
    def dtype(self) -> tf.DType:
        """That of the likelihood's parameters."""
        return next((part.dtype for part in self.likelihood.variables if part.dtype.is_floating), tf.float64)

    @abstractmethod
    def check_targets(self, y: np.ndarray) -> np.ndarray:
        """Refuse targets that the likelihood can't take.

        :param y: numbers, [N, columns].
        :return: the targets [N, T] as the other methods take them.
        """

    @abstractmethod
    def outcome(self, names: Sequence[object] | None = None) -> Outcome:
        """Say what the outputs mean, for scoring, for the report and for an export's description.

        :param names: of the classes, labels or targets; by default they are numbered.
        :return: an instance of `outcome_class`.
        """

    def weigh_classes(self, weights: Sequence[float]) -> None:
        """Multiply each class's predicted probability by a factor from now on.

        :param weights: one factor for each class.
        """
        raise ValueError(f"class_weight must have one number for each class, not {weights!r}.")

    # Densities.

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        """Compute the data term of equation 15.

        :param f: the last layer's Gaussian.
        :param y: [N, T].
        :return: E[log p(y | f)], [S, N].
        """
        return self.ask_gpflow(self.likelihood.variational_expectations, f, y)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        """Compute each sample's log predictive density.

        :param f: the last layer's Gaussian.
        :param y: [N, T].
        :return: log E[p(y | f)], [S, N].
        """
        return self.ask_gpflow(self.likelihood.predict_log_density, f, y)

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """Compute the log likelihood of outputs that are certain, as a DNN's are.

        :param f: [N, Q].
        :param y: [N, T].
        :return: log p(y | f), [N].
        """
        with precision(self.dtype):
            rows = tf.cast(f, self.dtype)
            return tf.cast(self.likelihood.log_prob(rows[:, :1], rows, tf.cast(y, self.dtype)), f.dtype)

    def in_units_of_y(self, density: Callable[..., tf.Tensor], f: Latent | tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """Compute one of the log densities above for raw targets.

        :param density: that method.
        :param f: as it takes it.
        :param y: [N, T], not standardised.
        :return: what it returns, as a density of y.
        """
        if not self.scales_targets:
            return density(f, y)
        standardised = density(f, self.standardise(y))
        return standardised + tf.cast(self.log_jacobian(y), standardised.dtype)

    def standardise(self, y: tf.Tensor) -> tf.Tensor:
        """Leave the targets' own units, if the head `scales_targets`.

        :param y: [N, T].
        :return: what the likelihood sees, [N, T].
        """
        return self.targets.standardise(y)

    def log_jacobian(self, y: tf.Tensor) -> tf.Tensor:
        """Compute what turns the log density of standardised targets into that of y.

        :param y: [N, T].
        :return: [N].
        """
        return sum_known(lambda y: tf.zeros_like(y) - tf.math.log(self.targets.scale), y, tf.float64)

    def mixture_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        """Compute the log predictive density under the mixture of the samples.

        :param f: the last layer's Gaussian.
        :param y: [N, T], not standardised.
        :return: [N], in float64.
        """
        by_sample = tf.ensure_shape(self.in_units_of_y(self.log_density, f, y), f.mean.shape[:2])
        return tf.cast(tf.reduce_logsumexp(by_sample, 0) - math.log(by_sample.shape[0]), tf.float64)

    def ask_gpflow(self, method: Callable[..., Any], f: Latent, *y: tf.Tensor) -> Any:
        """Call a likelihood's method on all samples as rows, in the likelihood's dtype.

        :param method: takes X, the means, the variances and perhaps y.
        :param f: the last layer's Gaussian.
        :param y: the targets [N, T], if the method takes them.
        :return: its result, with each tensor as [S, N, ...].
        """
        samples = f.mean.shape[0]

        def as_rows(part: tf.Tensor) -> tf.Tensor:
            return tf.cast(tf.reshape(part, [-1, self.width]), self.dtype)

        def as_samples(result: tf.Tensor) -> tf.Tensor:
            shape = tf.concat([[samples, tf.shape(f.mean)[1]], tf.shape(result)[1:]], 0)
            return tf.cast(tf.reshape(result, shape), f.mean.dtype)

        mean = as_rows(f.mean)
        variance = as_rows(tf.broadcast_to(f.variance, tf.shape(f.mean)))
        targets = [tf.tile(tf.cast(part, self.dtype), [samples, 1]) for part in y]
        with precision(self.dtype):
            results = method(mean[:, :1], mean, variance, *targets)
        return tf.nest.map_structure(as_samples, results)

    # Predictions.

    @abstractmethod
    def predict(self, f: Latent) -> tf.Tensor:
        """Make the main prediction.

        :param f: the last layer's Gaussian.
        :return: probabilities [N, C], means [N, T] or risks [N].
        """

    @abstractmethod
    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        """Make the prediction with its uncertainty.

        :param f: the last layer's Gaussian.
        :return: tensors [N, ...] by name, among them "aleatoric" and "epistemic".
        """

    def exported_outputs(self, f: Latent, outcome: Outcome) -> dict[str, tf.Tensor]:
        """Make the outputs as an export gives them.

        :param f: the last layer's Gaussian.
        :param outcome: has the user's names for the classes, labels or targets.
        :return: tensors [N, ...] by name.
        """
        return self.outputs(f)

    def distribution(self, f: Latent) -> tfp.distributions.Distribution:
        """Make the predictive distribution.

        :param f: the last layer's Gaussian.
        :return: the mixture over samples, as a TFP distribution of y with batch shape [N].
        """
        raise TypeError(f"{type(self).__name__} gives no predictive distribution. Use predict_outputs.")

    def slopes(self, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Linearise the prediction in f between two of its values, so that gradients of f can explain it.

        :param start: the prediction for a row with no view, [N, C].
        :param end: the rows' predictions, [N, C].
        :return: J directions in f, [J, N, Q]; and each direction's share in each column of the prediction, [N, J, C].
        """
        rows, count = end.shape
        directions = self.mean_slopes(start, end).T[..., None] * np.eye(count, self.width)[:, None]
        return directions, np.tile(np.eye(count), (rows, 1, 1))

    def mean_slopes(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Give each column of the prediction its mean slope in its own output.

        :param start: the prediction for a row with no view, [N, C].
        :param end: the rows' predictions, [N, C].
        :return: [N, C].
        """
        return np.ones_like(end) * self.targets.scale.numpy()[: end.shape[1]]

    # Keras's metrics.

    def accuracy_metric(self, name: str) -> metrics.Metric:
        """Make the metric that "accuracy" stands for in `compile`.

        :param name: under which it is logged.
        :return: a new metric.
        """
        raise ValueError("Accuracy needs a classification likelihood.")

    def metric_inputs(self, metric_name: str, y: tf.Tensor, prediction: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Bring targets and predictions into the form that one of Keras's own metrics is written for.

        :param metric_name: that of its class or function, in lower case.
        :param y: [N, T].
        :param prediction: as `predict` gives it.
        :return: the two in that form.
        """
        return y, prediction

    # What the recipes need.

    @classmethod
    def holdout_strata(cls, y: np.ndarray) -> np.ndarray:
        """Label the rows so that a fit holds out the same share of each label, and never all rows of one.

        :param y: [N, T].
        :return: [N].
        """
        return np.zeros(len(y))

    def start_from(self, y: np.ndarray, weights: np.ndarray) -> None:  # noqa: B027
        """Set what `default_likelihood` took from all the targets from these alone, since the others are held out.

        :param y: [N, T].
        :param weights: [N].
        """

    def start_from_errors(self, errors: Callable[[], np.ndarray]) -> None:  # noqa: B027
        """Start the likelihood's noise at the size of another model's errors.

        :param errors: computes them, [N, T], in the units of y and with NaN where a target is unknown.
        """

    def choose_scale(self, y: np.ndarray, judge: Judge, descriptors: int) -> RowTrust:
        """Let the training rows choose the scale on which the learners see them, and how far each is believed.

        :param y: [N, T], in their own units.
        :param judge: has their weights, and a quick model to judge by.
        :param descriptors: how many of them the views have.
        :return: the trust in each row.
        """
        return RowTrust(np.ones(len(y)), np.zeros(y.shape, bool))

    def hand_choices_to(self, likelihood: Likelihood) -> None:  # noqa: B027
        """Give the model's own likelihood what `choose_scale` has chosen.

        :param likelihood: of the head's class.
        """

    def choose_noise(self, f: Latent, y: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:  # noqa: B027
        """Let the finished model's residuals choose the form of the noise.

        :param f: for some training rows out of sample, as NumPy arrays.
        :param y: theirs, [N, T], in their own units and with NaN for a wild one.
        :param weights: how many independent rows each is worth, [N].
        :param groups: whole numbers, [N].
        """

    def working_targets(self, y: np.ndarray, weights: np.ndarray) -> WorkingTargets:
        """Turn the training targets into numbers that a learner can fit by least squares.

        :param y: [N, T], as the likelihood sees them.
        :param weights: [N].
        :return: the encoding, and where f and the noise start.
        """
        raise TypeError(f"{type(self).__name__} gives no working targets, so the default model can't use it.")

    def stacking_log_density(
        self, mean: tf.Tensor, std: tf.Tensor | None, noise: tf.Tensor, y: np.ndarray, smoothing: float
    ) -> tf.Tensor:
        """Compute the out-of-sample log density by which the default recipe weighs its learners.

        :param mean: of f, [N, Q], in float64.
        :param std: of f, [N, 1]; None if f is certain.
        :param noise: each row's copy of the positive parameter in `WorkingTargets.noise`, [N, P].
        :param y: [N, T], as the likelihood sees them.
        :param smoothing: the share of each discrete target to spread over its possible values (label smoothing).
            It keeps the weights finite when no row is predicted wrongly.
        :return: log E[p(y | f)], [N].
        """
        variance = tf.constant([[_LEAST_VARIANCE]], tf.float64) if std is None else tf.square(std)
        f = Latent(mean[None], variance[None], tf.zeros([1, 1, self.noise_width], tf.float64))
        return self.log_density(f, tf.constant(y, tf.float64))[0]

    @classmethod
    def set_noise(cls, likelihood: Likelihood, noise: np.ndarray) -> None:
        """Give a likelihood's one positive parameter the values that were fitted.

        :param likelihood: of the head's class.
        :param noise: [P], like `WorkingTargets.noise`. If it is empty, nothing changes.
        """
        if noise.size:
            (name,) = [name for name, part in vars(likelihood).items() if isinstance(part, gpflow.Parameter)]
            setattr(likelihood, name, on_log_scale(noise.reshape(getattr(likelihood, name).shape)))

    def output_for_no_view(self, f: Latent, y: np.ndarray, weights: np.ndarray, step: float) -> np.ndarray:
        """Find the mean of f at which a row with no view is predicted like the training rows as a whole.

        :param f: of one such row, with the fitted intercept as its mean.
        :param y: the training targets, [N, T].
        :param weights: [N].
        :param step: by how much to lengthen each step of the search, since the variance flattens the link.
        :return: [Q].
        """
        return f.mean.numpy()[0, 0]
