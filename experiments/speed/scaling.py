"""What a missing view costs a prediction, and the memory of an epoch on a wide sparse view. Each in a new process.

python -m experiments.speed.scaling            # needs Linux and a quiet machine
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from experiments.records import Records, in_new_process, peak_memory
from experiments.speed.problems import Problem
from mvdgp_tf import MvDGP, MvDGPClassifier


def seconds(call: Callable[[], Any], repeats: int = 1) -> float:
    """The shortest of several calls."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def missing_view(kind: str, count: int) -> dict[str, float]:
    """Seconds for 1,000 rows: whole, all without the first view, and each without a view of its own."""
    views, _ = Problem((10,) * count, classes=2, batch_size=32).data(1300)
    train = [view[:300] for view in views]
    rows = [view[300:] for view in views]
    y = np.sum(views, 0)[:300, 0] > 0
    if kind == "pooled":
        predict = MvDGPClassifier(pretrain="pooled", dnn_epochs=1, epochs=1).fit(train, y).predict_proba
    else:  # whose time does not depend on its values
        predict = MvDGP.from_data(train, y, prediction_dtype="float64").predict
    lacking = {"whole": np.full(1000, -1), "one view": np.zeros(1000), "any view": np.arange(1000) % count}
    times = {}
    for name, absent in lacking.items():
        given = [np.where(absent[:, None] == index, np.nan, view) for index, view in enumerate(rows)]
        predict([view[:2] for view in given])
        times[name] = seconds(partial(predict, given), 2)
    return times


def sparse_epoch() -> dict[str, float]:
    """The guided model at the Keras level, on 20,000 rows of 200,000 columns at a density of 0.1%."""
    generator = np.random.default_rng(0)
    rows = 20_000
    columns = 200_000
    stored = 200
    y = generator.integers(2, size=rows)
    words = generator.integers(columns, size=(rows, stored))
    words[:, :40] = 100 * y[:, None] + generator.integers(100, size=(rows, 40))
    view = sparse.csr_matrix((np.ones(words.size), words.ravel(), np.arange(rows + 1) * stored), (rows, columns))
    view.sum_duplicates()
    model = MvDGP.from_data(view, y)
    built = peak_memory()
    model.compile("adam")
    return {
        "seconds": seconds(lambda: model.fit(view, y, batch_size=256, verbose=0)),
        "peak MB": peak_memory() * 2**20 / 1e6,
        "peak MB before the epoch": built * 2**20 / 1e6,
        "accuracy": np.mean(model.predict(view[:200]).argmax(1) == y[:200]),
    }


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    records = Records("scaling")
    for kind in ("guided", "pooled"):
        for count in (6, 60):
            print(records.once({"model": kind, "views": count}, in_new_process, missing_view, kind, count))
    print(records.once({"measure": "sparse epoch"}, in_new_process, sparse_epoch))


if __name__ == "__main__":
    main()
