"""`mvdgp devices`: the same short fits on the CPU and on each GPU."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from mvdgp_tf.cli.console import print_table, say, start_tensorflow

_BATCH_SIZE = 2048
_STEPS = 16
_INDUCING = 256
_DEFAULT_MODEL_ROWS = 1000
_TOLERANCE = 0.01
"""For the mean difference in probability. Adam enlarges float32's rounding, but a wrong product does far more."""


class _Run(NamedTuple):
    probabilities: np.ndarray
    rows_per_second: float


def run(arguments: Namespace) -> None:
    """Print each device's speed, and fail if one disagrees with the CPU.

    :param arguments: the parsed command line.
    """
    start_tensorflow(arguments.debug)
    import tensorflow as tf

    from mvdgp_tf.engine.strategies import as_strategy

    gpus = [device.name.removeprefix("/device:") for device in tf.config.list_logical_devices("GPU")]
    places = {name: lambda name=name: tf.device(name) for name in gpus}
    if len(gpus) > 1:
        places[f"{len(gpus)} GPUs"] = as_strategy("auto").scope
    if not gpus:
        say("TensorFlow sees no GPU, so only the CPU is timed. On Linux, pip install 'tensorflow[and-cuda]' adds CUDA.")
    fits: dict[str, dict[str, Callable[[], _Run]]] = {
        "paper's": {"": partial(_fit, xla=False), ", XLA": partial(_fit, xla=True)},
        "default": {"": _fit_default_model},
    }
    table = [["model", "device", "rows per second", "speed-up", "difference from the CPU"]]
    errors = {}
    for model, variants in fits.items():
        with tf.device("CPU:0"):
            reference = variants[""]()
        runs = {"CPU": reference}
        for (name, place), (suffix, fit) in product(places.items(), variants.items()):
            with place():
                runs[name + suffix] = fit()
        for name, (probabilities, rate) in runs.items():
            error = np.abs(probabilities - reference.probabilities).mean()
            errors[f"{name}, with the {model} model,"] = error
            table.append([model, name, f"{rate:,.0f}", f"{rate / reference.rows_per_second:.1f}", f"{error:.1e}"])
    print_table(table)
    wrong = [name for name, error in errors.items() if not error <= _TOLERANCE]
    if wrong:
        raise FloatingPointError(
            f"The probabilities on {wrong[0]} differ from the CPU's by more than {_TOLERANCE} on average. "
            "Train with dtype='float64', or hide the GPU by setting CUDA_VISIBLE_DEVICES to nothing."
        )


def _fit(xla: bool) -> _Run:
    """Two epochs of a float32 deep GP on generated rows. The first pays for tracing and compiling."""
    from mvdgp_tf import MvDGP
    from mvdgp_tf.keras import optimizers

    rows = _BATCH_SIZE * _STEPS
    a, b, y = _generated(rows)
    design: dict[str, Any] = {"view_layers": (16,), "shared_layers": (16,), "covariance": "diagonal"}
    model = MvDGP.from_data([a, b], y, num_inducing=_INDUCING, prediction_samples=8, dtype="float32", **design)
    model.compile(optimizers.Adam(0.01), jit_compile=xla, steps_per_execution=_STEPS)
    try:
        model.fit([a, b], y, _BATCH_SIZE, verbose=0)
        started = time.perf_counter()
        model.fit([a, b], y, _BATCH_SIZE, verbose=0)
    except FloatingPointError:
        return _Run(np.array(np.nan), np.nan)
    seconds = time.perf_counter() - started
    return _Run(model.predict([a[:_BATCH_SIZE], b[:_BATCH_SIZE]]), rows / seconds)


def _fit_default_model() -> _Run:
    """A whole default fit, with its tracing. Only its DNN and its shared layer train on the device."""
    from mvdgp_tf import MvDGPClassifier

    a, b, y = _generated(_DEFAULT_MODEL_ROWS)
    started = time.perf_counter()
    try:
        model = MvDGPClassifier().fit([a, b], y)
    except FloatingPointError:
        return _Run(np.array(np.nan), np.nan)
    seconds = time.perf_counter() - started
    return _Run(model.predict_proba([a, b]), len(y) / seconds)


def _generated(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two views, and labels that need both."""
    generator = np.random.default_rng(0)
    a = generator.normal(size=(rows, 4))
    b = generator.normal(size=(rows, 40))
    return a, b, np.sin(2 * a[:, 0]) + a[:, 1] * b[:, 0] > 0
