"""What a `Solution` predicts, written out plainly and with none of the learners' or the layers' code."""

from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

from mvdgp_tf.data.sources import as_source
from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.learners import LearningTask
from mvdgp_tf.outcomes import Classes, Numbers
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes import default
from mvdgp_tf.recipes.holdout import Holdout
from mvdgp_tf.recipes.options import FitOptions
from mvdgp_tf.recipes.stacking.stack import Stack


def problem_of(views, y, weights=None, groups=None):
    """Whole numbers are classes."""
    rows = replace(as_source(views, y, weights), groups=groups)
    return Problem.of(rows, Classes if y.dtype.kind == "i" else Numbers)


def none_held(problem):
    return Holdout(np.zeros(problem.num_rows, bool), stops_dnn=False, stops_fine_tuning=False)


class Solution(NamedTuple):
    """What the default recipe builds its model from."""

    problem: Problem
    task: LearningTask
    stack: Stack
    targets: TargetSummary

    @property
    def log_density(self):
        """Out of sample, for numbers in the units of y."""
        return self.stack.log_density - (np.log(self.targets.std).sum() if self.stack.noise.size else 0.0)


class Solved(Exception):
    """Ends the recipe before it builds any layer."""


def solve(views, y, weights=None, groups=None, **options):
    def stop(problem, task, stack, targets, options):
        raise Solved(Solution(problem, task, stack, targets))

    with mock.patch.object(default, "build_model", stop), pytest.raises(Solved) as solved:
        default.DefaultRecipe(FitOptions(**{"dnn_epochs": 0} | options)).fit(problem_of(views, y, weights, groups))
    return solved.value.args[0]


def kernel(k, x, z):
    x, z = x / k.lengthscales, z / k.lengthscales
    r = np.sqrt(3) * cdist(x, z)
    return k.constant + k.linear_variance * x @ z.T + k.variance * (1 + r) * np.exp(-r)


def layer(solution, place, raw, weights=None):
    """The mean [N, Q] and variance [N] of one view's outputs. The weights are those of the task's rows."""
    view, stack = solution.task.views[place], solution.stack
    weights = view.targets.weights if weights is None else weights
    k, x, z = view.kernel, view.scaling.apply(raw), view.Z
    cross, gram = kernel(k, z, x), kernel(k, z, z)
    prior = k.constant + k.variance + k.linear_variance * np.square(x / k.lengthscales).sum(1)
    factor = np.linalg.cholesky(gram + 1e-9 * gram.diagonal().mean() * np.eye(len(z)))
    old, new = (np.linalg.solve(factor, c) for c in (kernel(k, z, view.x), cross))
    unexplained = kernel(k, view.x, view.x).diagonal() - np.square(old).sum(0)
    noises = view.noise / weights + unexplained + 1e-4 * unexplained.max()
    explained = new * (new - np.linalg.solve(np.eye(len(z)) + (old / noises) @ old.T, new))
    mean = 0.0
    for weight, terms in zip(stack.learner_weights[:, place], stack.fits, strict=True):
        term = terms[place]
        mean += weight * (cross.T @ term.alpha + x @ term.A + term.b - term.outputs.mean(0))
        if term.make_function is not None:
            mean += weight * term.make_function()(x).numpy()
    return mean, stack.variance_factors[place] * np.maximum(prior - explained.sum(0), 0.0)


def predict(solution, views):
    """The mean [N, Q] and covariance [N, Q, Q] of f, for numbers in the units of y."""
    layers = [layer(solution, place, view) for place, view in enumerate(views)]
    means, variances = (np.stack(parts, 1) for parts in zip(*layers, strict=True))
    return join(solution, means, variances, np.stack([~np.isnan(view).all(1) for view in views], 1))


def join(solution, means, variances, present):
    """From the views' means [N, V, Q] and variances [N, V]."""
    stack = solution.stack
    covariance = stack.covariance
    mean, spread = [], []
    for row, variance, seen in zip(means, variances, present, strict=True):
        gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T  # [V, present]
        mean.append((gain @ row[seen]).ravel() @ stack.A + stack.b)
        between_views = gain * variance[seen] @ gain.T + covariance - gain @ covariance[seen]
        spread.append(stack.view_weights @ between_views @ stack.view_weights * np.eye(len(stack.b)))
    offset, scale = (solution.targets.mean, solution.targets.std) if stack.noise.size else (0.0, 1.0)
    return offset + scale * np.array(mean), scale**2 * np.array(spread)


def noise(solution):
    """The variances [T], in the units of y."""
    return solution.stack.noise * solution.targets.std**2


def normal_log_density(solution, mean, covariance, y):
    total, error = covariance + np.diag(noise(solution)), y - mean
    distance = np.einsum("na,nab,nb->n", error, np.linalg.inv(total), error)
    return -0.5 * (np.linalg.slogdet(2 * np.pi * total)[1] + distance)


def probabilities(mean, covariance, pairs=16):
    draws = np.random.default_rng(0).standard_normal((pairs, mean.shape[1]))
    root = np.linalg.cholesky(covariance + 1e-9 * np.eye(mean.shape[1]))
    f = mean + np.einsum("nab,sb->sna", root, np.r_[draws, -draws])
    return softmax(np.concatenate([0 * f, f], 2) if f.shape[2] == 1 else f, 2).mean(0)
