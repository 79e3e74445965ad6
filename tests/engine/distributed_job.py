"""The programs that test_distribute.py runs, each in a new process since devices are set up once per process."""

import fcntl
import gc
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

GENERATOR = np.random.default_rng(0)
VIEWS = {"a": GENERATOR.normal(size=(21, 3)), "b": GENERATOR.normal(size=(21, 2))}
LABELS = np.digitize(VIEWS["a"][:, 0] + VIEWS["b"][:, 1], [-0.5, 0.5])
WEIGHTS = GENERATOR.uniform(0, 2, 21)
BATCH_SIZE = 10  # the last batch has one row, which leaves every other replica an empty shard


def all_stages(strategy, gaps=False, **options):
    """The weights, predictions and logs after all three stages at the Keras level."""
    from mvdgp_tf import pretrain
    from tests.helpers import tiny_model

    views = {"a": VIEWS["a"], "b": np.where(gaps & (np.arange(21)[:, None] % 3 != 1), np.nan, VIEWS["b"])}
    method, compiled = options.pop("method", "closed_form"), options.pop("compiled", {})
    with strategy.scope():
        model = tiny_model(views, LABELS, view_layers={"a": (2,), "b": ()}, **options)
        if method:
            settings = {"dnn_epochs": 2, "svgp_epochs": 1, "batch_size": BATCH_SIZE, "sample_weight": WEIGHTS}
            pretrain(model, views, LABELS, method=method, **settings)
        model.compile("adam", metrics=["accuracy"], **compiled)
    history = model.fit(views, LABELS, BATCH_SIZE, epochs=2, sample_weight=WEIGHTS, verbose=0).history
    scores = model.evaluate(views, LABELS, BATCH_SIZE, verbose=0)
    parts = [*model.get_weights(), model.predict(views, BATCH_SIZE), history["loss"], scores[:1]]
    return np.concatenate([np.ravel(part) for part in parts]), np.array([*history["accuracy"], scores[1]])


def estimator(**options):
    from mvdgp_tf import MvDGPClassifier
    from tests.helpers import QUICK

    return MvDGPClassifier(
        **QUICK | {"epochs": 5, "dnn_epochs": 2, "view_layers": ()}, batch_size=BATCH_SIZE, **options
    )


def mirrored(folder):
    import tensorflow as tf

    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
    )
    two = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    central = tf.distribute.experimental.CentralStorageStrategy(["CPU:0", "CPU:1"], "CPU:2")
    three = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1", "CPU:2"])
    two_again = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])  # TensorFlow numbers its collectives as the first's
    other = {"method": "adam", "gaps": True, "natural_gradient": True}
    np.savez(folder / "central.npz", *all_stages(central))
    np.savez(folder / "2.npz", *all_stages(two, compiled={"jit_compile": True, "steps_per_execution": 2}))
    np.savez(folder / "3.npz", *all_stages(three))
    np.savez(folder / "other.npz", *all_stages(two_again, **other))
    fitted = estimator(strategy=two).fit(VIEWS, LABELS)
    fitted.save(folder / "model.keras")
    fitted.export(folder / "export")
    np.save(folder / "pooled.npy", pooled(two))
    np.save(folder / "default.npy", [default_with_dnn(two), default_with_dnn(None)])


def default_with_dnn(strategy):
    """With no option, so that the DNN takes all its steps, in float32."""
    from mvdgp_tf import MvDGPClassifier
    from tests.helpers import normal_views

    views = normal_views(300)
    model = MvDGPClassifier(strategy=strategy).fit(views, views["a"][:, 0] * views["b"][:, 0] > 0)
    assert model.model_.stacks.joint is not None
    return model.predict_proba(normal_views(300, seed=1))


def pooled(strategy):
    from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, MvDGPSurvival
    from tests.helpers import POOLED, censored_times, force_the_dnn_in, several_labels

    with pytest.MonkeyPatch.context() as patch:
        force_the_dnn_in(patch)
        dnn = {"dnn_epochs": 4, "dtype": "float64", "batch_size": BATCH_SIZE, "early_stopping": False}
        model = MvDGPRegressor(**POOLED, **dnn, strategy=strategy).fit(VIEWS, LABELS, WEIGHTS)
    assert model.model_.stacks.joint is not None
    risk = MvDGPSurvival(**POOLED, strategy=strategy).fit(VIEWS, censored_times(VIEWS)).predict(VIEWS)
    labels = MvDGPClassifier(**POOLED, strategy=strategy).fit(VIEWS, several_labels(VIEWS)).predict_proba(VIEWS)
    return [*model.predict({"a": VIEWS["a"]}, return_std=True), risk, *labels.T]


def worker(folder, attempt):
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    from mvdgp_tf.data.sources import Rows
    from mvdgp_tf.keras import callbacks
    from mvdgp_tf.recipes.running import checkpoints

    index, epochs = strategy.cluster_resolver.task_id, []
    own = folder / f"worker{index}"
    own.mkdir(exist_ok=True)
    if attempt == "first":
        dense, counts = Rows.batch, []
        with mock.patch.object(
            Rows, "batch", lambda rows, *a, **k: counts.append(rows.num_rows) or dense(rows, *a, **k)
        ):
            np.savez(own / "stages.npz", *all_stages(strategy), batch_rows=counts)

    def on_epoch_begin(epoch, logs):
        epochs.append(epoch)
        if (attempt, index, epoch) == ("first", 1, 3):
            os.kill(os.getpid(), signal.SIGKILL)

    checkpoints._SECONDS_BETWEEN = 0.0
    fitted = estimator(strategy=strategy, checkpoint_dir=own / "checkpoints", log_dir=own / "logs")
    fitted.fit(VIEWS, LABELS, callbacks=[callbacks.LambdaCallback(on_epoch_begin=on_epoch_begin)])
    fitted.save(own / "model.keras")
    fitted.export(own / "export")
    np.savez(own / "resumed.npz", probabilities=fitted.predict_proba(VIEWS), epochs=epochs, pooled=pooled(strategy))


def cluster(folder):
    """Run two workers, one of which is killed, then run both again. Call it in a new network namespace."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the workers listen on every interface"
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH14x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
    for attempt, port in (("first", 20000), ("second", 20010)):
        spec = {"worker": [f"127.0.0.1:{port + index}" for index in range(2)]}
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        workers = [
            subprocess.Popen(
                [sys.executable, __file__, "worker", folder, attempt],
                env=environment
                | {"TF_CONFIG": json.dumps({"cluster": spec, "task": {"type": "worker", "index": index}})},
            )
            for index in range(2)
        ]
        try:
            deadline = time.monotonic() + 280
            while time.monotonic() < deadline and None in (codes := [w.poll() for w in workers]) and not any(codes):
                time.sleep(0.2)
            assert codes[1] == -signal.SIGKILL if attempt == "first" else codes == [0, 0], codes
        finally:
            for process in workers:
                process.kill()
                process.wait()


if __name__ == "__main__":
    gc.set_threshold(100_000)  # as in conftest.py
    {"mirrored": mirrored, "worker": worker, "cluster": cluster}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
