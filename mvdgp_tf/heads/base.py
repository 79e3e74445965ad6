"""What every likelihood head provides, and the register of heads."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.likelihoods import Likelihood

from mvdgp_tf.data.summary import Summary, TargetSummary
from mvdgp_tf.data.targets import is_one_hot
from mvdgp_tf.heads.expectations import sum_known
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.layers.scaler import TargetScaler

_MAX_AUTO_CLASSES = 1000


class Latent(NamedTuple):
    """The last layer's Gaussian, for each of S samples of the layers below it."""

    mean: tf.Tensor  # [S, N, Q]
    variance: tf.Tensor  # [S, N or 1, Q or 1]
    draws: tf.Tensor  # [S, N or 1, the head's noise_width], standard normal


HEADS: dict[str, type["Head"]] = {}
"""The heads that `likelihood=` takes by name."""
_BY_LIKELIHOOD: dict[type[Likelihood], type["Head"]] = {}


class Head(ABC):
    """Joins the last layer's Q outputs to targets [N, T], through a GPflow likelihood.

    S counts samples and N rows. The densities take y as the likelihood sees it; `in_units_of_y` scales it for them.
    """

    likelihood_class: ClassVar[type[Likelihood]]
    outcome: ClassVar[str] = "numbers"
    """The kind of y, which decides how it is scored and shown: "classes", "labels", "numbers" or "survival"."""
    scales_targets: ClassVar[bool] = False
    """Whether y may be standardised, as for a likelihood with a location and a scale."""
    serves_subclasses: ClassVar[bool] = True
    """False leaves subclasses of the likelihood to the parent head, since they may break its closed forms."""
    noise_width = 0
    """How many standard normal draws the head needs per row and sample."""

    def __init_subclass__(cls, name: str | None = None, likelihood: type[Likelihood] | None = None) -> None:
        if likelihood is not None:
            cls.likelihood_class, _BY_LIKELIHOOD[likelihood] = likelihood, cls
        if name is not None:
            HEADS[name] = cls

    def __init__(self, likelihood: Likelihood, width: int) -> None:
        if any(isinstance(part, gpflow.functions.Function) for part in vars(likelihood).values()):
            raise ValueError("A likelihood whose parameters are functions of X can't be used: there is no single X.")
        if (needed := self.latent_width(likelihood, width)) != width:
            raise ValueError(f"{type(likelihood).__name__} needs a last layer of {needed} outputs, not {width}.")
        self.likelihood, self.width = likelihood, width
        self.targets = TargetScaler(self.target_width)

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> Likelihood:
        """The likelihood that the head's name stands for, given a summary of the training targets."""
        return cls.likelihood_class()

    @classmethod
    def latent_width(cls, likelihood: Likelihood, targets: int) -> int:
        """How many outputs the last layer needs for this many columns of y."""
        return getattr(likelihood, "latent_dim", None) or targets

    @property
    def target_width(self) -> int:
        """T, the number of columns of y."""
        return getattr(self.likelihood, "observation_dim", None) or self.width

    def start_from(self, y: np.ndarray, weights: np.ndarray) -> None:  # noqa: B027
        """Set what `default_likelihood` took from all the targets from these alone, since the others are to judge."""

    @abstractmethod
    def check_targets(self, y: np.ndarray) -> np.ndarray:
        """Numeric targets [N, T] as the other methods take them. Those that can't be are refused."""

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        """E[log p(y | f)], [S, N]: the data term of equation 15."""
        return self.ask_gpflow(self.likelihood.variational_expectations, f, y)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        """log E[p(y | f)], [S, N]."""
        return self.ask_gpflow(self.likelihood.predict_log_density, f, y)

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """log p(y | f), [N], for a DNN's output [N, Q]."""
        with precision(self.dtype):
            rows = tf.cast(f, self.dtype)
            return tf.cast(self.likelihood.log_prob(rows[:, :1], rows, tf.cast(y, self.dtype)), f.dtype)

    def in_units_of_y(self, density: Callable[..., tf.Tensor], f: Latent | tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """One of the log densities above, for raw targets."""
        if not self.scales_targets:
            return density(f, y)
        standardised = density(f, self.targets.standardise(y))
        return standardised + tf.cast(self.log_jacobian(y), standardised.dtype)

    def log_jacobian(self, y: tf.Tensor) -> tf.Tensor:
        """[N]: what turns the log density of standardised targets into that of y."""
        return sum_known(lambda y: tf.zeros_like(y) - tf.math.log(self.targets.scale), y, tf.float64)

    def mixture_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        """The log density of raw targets under the mixture of the samples, [N], in float64."""
        by_sample = tf.ensure_shape(self.in_units_of_y(self.log_density, f, y), f.mean.shape[:2])
        return tf.cast(tf.reduce_logsumexp(by_sample, 0) - math.log(by_sample.shape[0]), tf.float64)

    @abstractmethod
    def predict(self, f: Latent) -> tf.Tensor:
        """Probabilities [N, C], means [N, T] or risks [N]."""

    @abstractmethod
    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        """The prediction with its uncertainty, under the names that an export gives them."""

    @abstractmethod
    def distribution(self, f: Latent) -> tfp.distributions.Distribution:
        """The mixture over samples, as a TFP distribution of y with batch shape [N]."""

    def description(self, classes: Sequence[object] | None) -> dict[str, Any]:
        """What an export must say for its outputs to be read, as JSON. `classes` are the estimator's, if any."""
        return {"outcome": self.outcome}

    @property
    def dtype(self) -> tf.DType:
        return next((part.dtype for part in self.likelihood.variables if part.dtype.is_floating), tf.float64)

    def ask_gpflow(self, method: Callable[..., Any], f: Latent, *y: tf.Tensor) -> Any:
        """Call a likelihood's method on all samples as rows, in the likelihood's dtype, and return [S, N, ...]."""
        samples = f.mean.shape[0]
        variance = tf.broadcast_to(f.variance, tf.shape(f.mean))
        rows = [tf.cast(tf.reshape(part, [-1, self.width]), self.dtype) for part in (f.mean, variance)]
        with precision(self.dtype):
            results = method(rows[0][:, :1], *rows, *(tf.tile(tf.cast(part, self.dtype), [samples, 1]) for part in y))

        def restore(result: tf.Tensor) -> tf.Tensor:
            shape = tf.concat([[samples, tf.shape(f.mean)[1]], tf.shape(result)[1:]], 0)
            return tf.cast(tf.reshape(result, shape), f.mean.dtype)

        return tf.nest.map_structure(restore, results)


def head_class(likelihood: str | Likelihood) -> type[Head]:
    """The head of this name, or the one that is registered for the nearest class of this likelihood."""
    if isinstance(likelihood, Likelihood):
        head = next(_BY_LIKELIHOOD[kind] for kind in type(likelihood).__mro__ if kind in _BY_LIKELIHOOD)
        return head if head.serves_subclasses or head.likelihood_class is type(likelihood) else head.__bases__[0]
    if not isinstance(likelihood, str):
        raise TypeError(f"likelihood must be a GPflow likelihood, not {type(likelihood).__name__}.")
    plain = {re.sub("[-_]", "", name): head for name, head in HEADS.items()}
    if (key := re.sub("[-_]", "", likelihood.lower())) not in plain:
        raise ValueError(f"likelihood must be one of {('auto', *HEADS)} or a GPflow likelihood, not {likelihood!r}.")
    return plain[key]


def make_likelihood(choice: str | Likelihood, summary: Summary) -> Likelihood:
    """The given likelihood, or the one of this name. "auto" tells classes from quantities by the training targets."""
    if not isinstance(choice, str):
        return choice
    return head_class(_guess(summary.y) if choice.lower() == "auto" else choice).default_likelihood(summary.y)


def _guess(y: TargetSummary) -> str:
    if not y.is_whole or y.low.min() < 0 or y.high.max() >= _MAX_AUTO_CLASSES:
        return "gaussian"
    if len(y.mean) == 1:
        return "bernoulli" if y.high[0] < 2 else "gaussian" if y.is_float else "softmax"
    return "gaussian" if y.high.max() > 1 else "softmax" if is_one_hot(y.sample) else "multilabel"
