"""Runs the contenders in turns, each in its own process."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from typing import Any

import numpy as np

from experiments.speed.problems import PROBLEMS

# Each contender's module and options.
CONTENDERS: dict[str, tuple[str, dict[str, Any]]] = {
    "full": ("with_mvdgp", {"dtype": "float32", "covariance": "full"}),
    "shared": ("with_mvdgp", {"dtype": "float32", "covariance": "shared"}),
    "shared, 8 samples": ("with_mvdgp", {"dtype": "float32", "covariance": "shared", "prediction_samples": 8}),
    "GPflux": ("with_gpflux", {"dtype": "float64"}),
    "GPyTorch": ("with_gpytorch", {"dtype": "float32"}),
}
PEERS = ("GPflux", "GPyTorch")
TASKS = ("step", "10,000 rows", "one row")
_PREDICTED_ROWS = 10_000
_ONE_ROW_CALLS = 100
_worker: dict[str, Any] = {}


def _set_up(contender: str, shape: str) -> None:
    module, options = CONTENDERS[contender]
    problem = PROBLEMS[shape]
    views, y = problem.data(max(200 * problem.batch_size, _PREDICTED_ROWS))
    model = import_module(f"experiments.speed.{module}").Contender(problem, views, y, **options)
    model.train(3)
    model.predict([view[:200] for view in views])
    if module != "with_mvdgp":
        model.batch_size = min((32, 128, 512), key=lambda size: _prediction_seconds(model, views, size))
    serve = model.server([view[:1] for view in views])
    serve()
    _worker.update(model=model, rows=[view[:_PREDICTED_ROWS] for view in views], serve=serve)


def _prediction_seconds(peer: Any, views: list[np.ndarray], batch_size: int) -> float:
    """By this process's CPU time, since the others are setting up at the same time."""
    peer.batch_size = batch_size
    peer.predict([view[:batch_size] for view in views])
    started = time.process_time()
    peer.predict([view[:512] for view in views])
    return time.process_time() - started


def _milliseconds(task: str) -> float:
    model = _worker["model"]
    started = time.perf_counter()
    if task == "step":
        repeats = model.steps
        model.train(repeats)
    elif task == "one row":
        repeats = _ONE_ROW_CALLS
        for _ in range(repeats):
            _worker["serve"]()
    else:
        repeats = 1
        probabilities = model.predict(_worker["rows"])
        assert np.isfinite(probabilities).all()
    return 1000 * (time.perf_counter() - started) / repeats


def measure(shape: str, rounds: int) -> dict[str, Any]:
    """One process per contender, so that each has its own thread pools."""
    pools = {name: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for name in CONTENDERS}
    for ready in [pool.submit(_set_up, name, shape) for name, pool in pools.items()]:
        ready.result()
    results: dict[str, Any] = {name: {task: [] for task in TASKS} for name in pools}
    for task in reversed(TASKS):
        for _ in range(rounds if task != "10,000 rows" else max(rounds // 2, 1)):
            for name, pool in pools.items():
                if task == "step" and "prediction_samples" in CONTENDERS[name][1]:
                    continue
                results[name][task].append(pool.submit(_milliseconds, task).result())
    for pool in pools.values():
        pool.shutdown()
    return results
