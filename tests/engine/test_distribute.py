"""Any number of replicas or workers gives what one device does."""

import os
import sys
from functools import cache

import numpy as np
import pytest
import tensorflow as tf

from mvdgp_tf import load
from mvdgp_tf.engine.strategies import as_strategy
from tests.engine import distributed_job as job
from tests.helpers import run_python

pytestmark = pytest.mark.usefixtures("eager")


@cache
def on_one_device(program, **options):
    return program(tf.distribute.get_strategy(), **options)


def probabilities(strategy):
    return job.estimator(strategy=strategy).fit(job.VIEWS, job.LABELS).predict_proba(job.VIEWS)


def assert_same_stages(path, **options):
    numbers, accuracies = on_one_device(job.all_stages, **options)
    np.testing.assert_allclose(np.load(path)["arr_0"], numbers, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(np.load(path)["arr_1"], accuracies, rtol=1e-6)


def assert_same_estimator(folder):
    """The saved file and the export work with no strategy, and predict what a fit on one device does."""
    expected, loaded = on_one_device(probabilities), load(folder / "model.keras")
    assert loaded.strategy is None
    np.testing.assert_allclose(loaded.predict_proba(job.VIEWS), expected, atol=1e-9)
    exported = tf.saved_model.load(folder / "export")
    served = exported.signatures["serving_default"](**{name: tf.constant(view) for name, view in job.VIEWS.items()})
    np.testing.assert_allclose(served["probabilities"], expected, atol=1e-9)
    return expected


def test_two_and_three_replicas_and_central_storage_give_the_same_parameters(tmp_path):
    run_python(job.__file__, "mirrored", tmp_path)
    for name in ("central", "2", "3"):
        assert_same_stages(tmp_path / f"{name}.npz")
    assert_same_stages(tmp_path / "other.npz", method="adam", gaps=True, natural_gradient=True)
    assert_same_estimator(tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "pooled.npy"), on_one_device(job.pooled), atol=1e-9)
    # Sums in float32 depend on their order, and hundreds of steps through ReLUs let that grow.
    differences = np.abs(np.subtract(*np.load(tmp_path / "default.npy")))
    assert differences.mean() < 1e-3 and differences.max() < 0.03


@pytest.mark.skipif(sys.platform != "linux", reason="the workers are kept on loopback by a Linux network namespace")
def test_two_workers_give_the_same_parameters_and_go_on_after_one_is_killed(tmp_path):
    namespace = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    run_python(job.__file__, "cluster", tmp_path, prefix=namespace)
    expected = assert_same_estimator(tmp_path / "worker0")
    for worker, last_batch in (("worker0", 1), ("worker1", 0)):
        # After the sample that the model starts from come the DNN's two epochs, in batches of 10, 10 and 1.
        assert list(np.load(tmp_path / worker / "stages.npz")["batch_rows"][1:7]) == [5, 5, last_batch] * 2
        assert_same_stages(tmp_path / worker / "stages.npz")
        resumed = np.load(tmp_path / worker / "resumed.npz")
        assert resumed["epochs"][0] in (2, 3)
        np.testing.assert_allclose(resumed["probabilities"], expected, atol=1e-9)
    np.testing.assert_allclose(resumed["pooled"], on_one_device(job.pooled), atol=1e-6)
    assert {path.name for path in (tmp_path / "worker1").iterdir()} == {"stages.npz", "resumed.npz"}
    assert (tmp_path / "worker0" / "logs" / "fine_tuning").is_dir()


def test_auto_mirrors_only_over_several_gpus(monkeypatch):
    assert as_strategy("auto") is tf.distribute.get_strategy()
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: ["GPU:0", "GPU:1"])
    monkeypatch.setattr(tf.distribute, "MirroredStrategy", lambda: ["mirrored"])
    assert as_strategy("auto") == ["mirrored"] and as_strategy("auto") is as_strategy("auto")
    with pytest.raises(ValueError, match="strategy must be"):
        as_strategy("all")
