"""Small models and data that several test modules use."""

import os
import subprocess
import sys
from pathlib import Path

import gpflow
import numpy as np
import pandas as pd
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from gpflux.layers import GPLayer

from mvdgp_tf import FusedGPLayer, MvDGP
from mvdgp_tf.recipes.stacking import stack

ROOT = Path(__file__).parents[1]
TINY = {"view_layers": (2,), "shared_layers": (), "num_inducing": 5, "dtype": "float64", "prediction_samples": 8}
QUICK = {**TINY, "num_inducing": 8, "epochs": 3, "dnn_epochs": 20, "learning_rate": 0.01}
POOLED = {"epochs": 2}
"""The default model, which has no DNN on so few rows as most tests have."""


def tiny_model(views, y, **options):
    return MvDGP.from_data(views, y, **TINY | options)


def force_the_dnn_in(monkeypatch):
    """Give the DNN its layer whatever the evidence, so that it needs neither many rows nor long training."""
    weigh, scale = stack._weigh_learners, stack.JointCandidate.scale.func

    def favouring(loss, learners, outputs, joint):
        weights = weigh(loss, learners, outputs, joint)
        return weights._replace(fit=weights.fit._replace(log_evidence=weights.fit.log_evidence + 100 * bool(joint)))

    monkeypatch.setattr(stack, "_weigh_learners", favouring)
    monkeypatch.setattr(stack.JointCandidate, "scale", property(lambda candidate: abs(scale(candidate))))


def targets_for(likelihood, views):
    signal = views["a"][:, 0] + views["b"][:, 1]
    return {
        "gaussian": np.column_stack([10 + 3 * signal, views["a"][:, 1]]),
        "student_t": 10 + 3 * signal,
        "poisson": np.floor(np.exp(signal / 2)),
        "bernoulli": (signal > 0).astype(int),
        "softmax": np.digitize(signal, [-0.5, 0.5]),
        "robustmax": np.digitize(signal, [-0.5, 0.5]),
    }[likelihood]


def censored_times(views, seed=0):
    """In whole days, so that there are ties and times of 0."""
    generator, signal = np.random.default_rng(seed), views["a"][:, 0] + views["b"][:, 1]
    event, end = 10 * generator.exponential(np.exp(-1.5 * signal)), generator.uniform(0, 40, len(signal))
    return pd.DataFrame({"time": np.floor(np.minimum(event, end)), "event": event < end})


def several_labels(views):
    """Three, of which a fifth are unknown."""
    labels = np.c_[views["a"][:, 0] > 0, views["b"][:, 1] > 0.5, views["a"][:, 1] > views["b"][:, 0]]
    return np.where(np.arange(labels.size).reshape(labels.shape) % 5, labels, np.nan)


def reviews(rows):
    """A table with two columns of text, and whether each review recommends its dress."""
    generator, y = np.random.default_rng(0), np.resize(["no", "yes"], rows)
    fillers = ["the", "a", "blue", "dress", "size", "fits", "I", "café", "shop", "today", "sleeve", "1,5"]
    words = [[*generator.choice(fillers, 6), "lovely" if label == "yes" else "awful"] for label in y]
    body = [" ".join(generator.permutation(row)) for row in words]
    titles = [None if row % 3 else 'My "dress",\nagain' for row in range(rows)]
    return pd.DataFrame({"title": titles, "body": body, "age": generator.integers(20, 70, rows)}), y


def normal_views(rows, seed=0):
    generator = np.random.default_rng(seed)
    return {"a": generator.normal(size=(rows, 3)), "b": generator.normal(size=(rows, 2))}


def perturb(variables, seed=0, scale=0.1):
    generator = np.random.default_rng(seed)
    for variable in variables:
        if variable.dtype.is_floating:
            noise = scale * generator.uniform(0.1, 1, variable.shape) * generator.choice([-1, 1], variable.shape)
            variable.assign_add(np.asarray(noise, variable.dtype.as_numpy_dtype))


def gp_layer(inputs, outputs, *, stock=False, kernel=None, mean=None, size=6, seed=0, **options):
    """A layer whose every parameter is away from its default."""
    generator = np.random.default_rng(seed)
    kernel = kernel or gpflow.kernels.RBF(1.3, generator.uniform(0.8, 2, inputs))
    layer = (GPLayer if stock else FusedGPLayer)(
        gpflow.kernels.SharedIndependent(kernel, outputs),
        SharedIndependentInducingVariables(InducingPoints(generator.normal(size=(size, inputs)))),
        40,
        mean or gpflow.mean_functions.Zero(outputs),
        **options,
    )
    layer.q_mu.assign(generator.normal(size=layer.q_mu.shape))
    layer.q_sqrt.assign(0.5 * layer.q_sqrt)
    perturb([layer.q_sqrt.unconstrained_variable], seed)
    return layer


def run_python(*arguments, prefix=(), **options):
    """Run a new interpreter that can import these helpers, and fail with its output if it does."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [*prefix, sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-6000:]
    return result.stdout
