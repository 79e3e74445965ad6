"""Whole fits under each strategy, and from a stream.

python -m experiments.speed.at_scale mirrored  # MFeat on one device, then on two logical CPU devices
python -m experiments.speed.at_scale workers   # MFeat on two workers; run it under `unshare --net`, see docs/scale.md
python -m experiments.speed.at_scale stream    # CoverType from shards, then a stream ten times as long
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from experiments.leaderboard.methods import class_scores
from experiments.paper import classification
from experiments.records import Records, in_new_process, peak_memory
from experiments.speed.devices import logical_cpus
from mvdgp_tf import MvDGPClassifier, load, stream_shards

_SHARD_ROWS = 20_000


def fit_mfeat(path: Path, kind: str, worker: int = 0) -> None:
    strategy = None
    if kind == "mirrored":
        strategy = tf.distribute.MirroredStrategy(logical_cpus(2))
    elif kind == "workers":
        cluster = {"worker": ["127.0.0.1:20000", "127.0.0.1:20001"]}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": worker}})
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    views, y, _, _ = classification.split(*classification.load("MFeat"), repeat=0, fold=0)
    MvDGPClassifier(pretrain="closed_form", strategy=strategy).fit(views, y).save(path)


def score_strategy(kind: str) -> dict[str, float]:
    """The saved file is scored here, in a process that has no strategy."""
    processes = 2 if kind == "workers" else 1
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool,
    ):
        path = Path(folder, "model.keras")
        list(pool.map(fit_mfeat, [path] * processes, [kind] * processes, range(processes)))
        _, _, views, y = classification.split(*classification.load("MFeat"), repeat=0, fold=0)
        return class_scores(y, load(path).predict_proba(views))


def fit_stream(folder: Path, copies: int) -> dict[str, Any]:
    """One pass in each stage, with the default layers and a quarter of their inducing points."""
    started = time.perf_counter()
    stream = stream_shards(sorted(folder.glob("*.npz")) * copies)
    model = MvDGPClassifier(epochs=1, dnn_epochs=1, num_inducing=64).fit(stream)
    loss = model.history_["fine_tuning"]["loss"][-1]
    return {
        "rows": model.model_.num_data,
        "loss": loss,
        "seconds": time.perf_counter() - started,
        "peak MB": peak_memory(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("mirrored", "workers", "stream"))
    part = parser.parse_args().part
    records = Records("at_scale")
    if part != "stream":
        for kind in ("one device", part):
            print(records.once({"strategy": kind}, score_strategy, kind))
        return
    views, y = classification.load("C-1")
    order = np.random.default_rng(0).permutation(len(y))
    with tempfile.TemporaryDirectory() as folder:
        for index, rows in enumerate(np.array_split(order, len(y) // _SHARD_ROWS)):
            np.savez(Path(folder, f"{index}.npz"), y=y[rows], **classification.take(views, rows))
        for copies in (1, 10):
            print(records.once({"copies of CoverType": copies}, in_new_process, fit_stream, Path(folder), copies))


if __name__ == "__main__":
    main()
