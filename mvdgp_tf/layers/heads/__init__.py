"""Likelihood heads: what each GPflow likelihood means for training, scoring and prediction."""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow import likelihoods

from mvdgp_tf.data.summary import Summary
from mvdgp_tf.layers.heads.base import Head, Latent
from mvdgp_tf.layers.heads.classification import BernoulliHead, ClassHead, RobustMaxHead, SoftmaxHead
from mvdgp_tf.layers.heads.regression import GaussianHead, RegressionHead

__all__ = ["LIKELIHOODS", "ClassHead", "Head", "Latent", "head_for", "latent_width", "make_likelihood"]

LIKELIHOODS = ("auto", "gaussian", "bernoulli", "softmax", "robustmax", "poisson", "student_t")
_MAX_AUTO_CLASSES = 1000


def make_likelihood(choice: Any, summary: Summary) -> likelihoods.Likelihood:
    """A GPflow likelihood from one of `LIKELIHOODS` and the training targets, or the given one."""
    if not isinstance(choice, str):
        return choice
    name = {"robust_max": "robustmax", "studentt": "student_t"}.get(key := choice.lower().replace("-", "_"), key)
    y = summary.y
    classes = len(y.mean) if len(y.mean) > 1 else int(y.high[0]) + 1
    if name == "auto":
        labels = summary.y_is_whole and len(y.mean) == 1 and y.low[0] >= 0 and classes <= _MAX_AUTO_CLASSES
        name = (
            "bernoulli" if labels and classes <= 2 else "softmax" if labels and not summary.y_is_float else "gaussian"
        )
    if name in ("bernoulli", "softmax", "robustmax") and not y.std.any():
        raise ValueError("y has only one class, so there is nothing to tell apart.")
    if name not in LIKELIHOODS:
        raise ValueError(f"likelihood must be one of {LIKELIHOODS} or a GPflow likelihood, not {choice!r}.")
    per_target = np.ones(len(y.mean)).squeeze()
    return {
        "gaussian": lambda: likelihoods.Gaussian(0.05 * per_target),
        # GPflow's default link never goes past 0.999.
        "bernoulli": lambda: likelihoods.Bernoulli(invlink=tf.sigmoid),
        "softmax": lambda: likelihoods.Softmax(max(classes, 2)),
        "robustmax": lambda: likelihoods.MultiClass(max(classes, 2)),
        "poisson": likelihoods.Poisson,
        "student_t": lambda: likelihoods.StudentT(0.2 * per_target),
    }[name]()


def latent_width(likelihood: likelihoods.Likelihood, targets: int) -> int:
    """How many outputs the last layer needs."""
    if isinstance(likelihood, likelihoods.MultiClass):
        return likelihood.num_classes
    return 1 if isinstance(likelihood, likelihoods.Bernoulli) else getattr(likelihood, "latent_dim", None) or targets


def head_for(likelihood: likelihoods.Likelihood, width: int) -> Head:
    """The head for a last layer of `width` outputs."""
    if not isinstance(likelihood, likelihoods.Likelihood):
        raise TypeError(f"likelihood must be a GPflow likelihood, not {type(likelihood).__name__}.")
    if any(isinstance(part, gpflow.functions.Function) for part in vars(likelihood).values()):
        raise ValueError("A likelihood whose parameters are functions of X can't be used: there is no single X.")
    if latent_width(likelihood, width) != width:
        raise ValueError(
            f"{type(likelihood).__name__} needs a last layer of {latent_width(likelihood, width)} outputs, not {width}."
        )
    for kind, head in (
        (likelihoods.Bernoulli, BernoulliHead),
        (likelihoods.Softmax, SoftmaxHead),
        (likelihoods.MultiClass, RobustMaxHead),
    ):
        if isinstance(likelihood, kind):
            return head(likelihood, width)
    return (GaussianHead if type(likelihood) is likelihoods.Gaussian else RegressionHead)(likelihood, width)
