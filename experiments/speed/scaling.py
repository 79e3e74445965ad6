"""How a step's time and memory scale, how much of the machine it uses, and what the first step and repeated fits cost.

python -m experiments.scaling            # needs Linux and a quiet machine
"""

import gc
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from experiments.records import Records, in_new_process, peak_memory
from experiments.speed.problems import PROBLEMS, Problem
from experiments.speed.with_mvdgp import Contender
from mvdgp_tf import MvDGPClassifier


def seconds(call: Callable[[], Any], repeats: int = 1) -> float:
    """The shortest of several calls."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def resident_memory() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def growth(rows: int, views: int, columns: int) -> dict[str, float]:
    """One epoch's time, and the memory above that of the imports."""
    before, problem = resident_memory(), Problem((columns,) * views, classes=2, batch_size=128)
    model = Contender(problem, *problem.data(rows), "float32", "shared")
    model.train(1)
    return {"epoch seconds": seconds(lambda: model.train(rows // 128), 2), "MB": peak_memory() - before}


def matmul_share(dtype: str) -> dict[str, float]:
    problem = replace(PROBLEMS["CoverType"], num_inducing=256)
    model, rows, size = Contender(problem, *problem.data(20_480), dtype, "full"), problem.batch_size, 256
    model.train(1)
    square = tf.random.normal([2048, 2048], dtype=dtype)
    peak = 2 * 2048**3 / seconds(lambda: tf.matmul(square, square), 5)
    step = seconds(lambda: model.train(10), 3) / 10
    # Per layer of D inputs and Q outputs: Kfu, half of Kuu, the Cholesky, the triangular products for A and for each
    # output, and the mean. The gradient costs twice the forward pass.
    layers = [*((width, 10) for width in problem.widths), (10 * len(problem.widths), problem.outputs)]
    forward = sum(2 * rows * size * (D + Q) + size**2 * D + size**3 / 3 + rows * size**2 * (1 + Q) for D, Q in layers)
    return {"step ms": 1000 * step, "matmul GFLOP/s": peak / 1e9, "share": 3 * forward / step / peak}


def wide_sparse_fit() -> dict[str, float]:
    generator, rows, columns = np.random.default_rng(0), 20_000, 50_000
    y = generator.integers(2, size=rows)
    words = np.hstack(
        [generator.integers(columns, size=(rows, 45)), 100 * y[:, None] + generator.integers(100, size=(rows, 5))]
    )
    view = sparse.csr_matrix((np.ones(words.size), (np.repeat(np.arange(rows), 50), words.ravel())), (rows, columns))
    model = MvDGPClassifier(pretrain="closed_form", dnn_epochs=1, epochs=1)
    return {
        "seconds": seconds(lambda: model.fit(view, y)),
        "accuracy": model.score(view[:500], y[:500]),
        "peak MB": peak_memory(),
    }


def first_step_and_repeated_fits() -> dict[str, float]:
    problem = PROBLEMS["MFeat"]
    model = Contender(problem, *problem.data(400), "float32", "full")
    result = {"first step seconds": seconds(lambda: model.train(1))}
    for fit in range(1, 51):
        model.train(5)
        if fit in (10, 50):
            result[f"MB after {fit} fits of one model"] = resident_memory()
    views, y = Problem((5, 5), classes=2, batch_size=32).data(64)
    for fit in range(1, 51):
        MvDGPClassifier(view_layers=(), epochs=1, dnn_epochs=1).fit(views, y).predict(views)
        if fit in (10, 50):
            gc.collect()
            result[f"MB after {fit} new estimators"] = resident_memory()
    return result


def main() -> None:
    records = Records("scaling")
    for dtype in ("float32", "float64"):
        print(records.once({"matmul share": dtype}, in_new_process, matmul_share, dtype))
    for shape in ((2560, 2, 100), (25_600, 2, 100), (2560, 20, 100), (2560, 2, 1000)):
        print(records.once({"rows, views, columns": list(shape)}, in_new_process, growth, *shape))
    for measure in (first_step_and_repeated_fits, wide_sparse_fit):
        print(records.once({"measure": measure.__name__}, in_new_process, measure))


if __name__ == "__main__":
    main()
