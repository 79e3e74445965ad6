"""Resuming, early stopping and TensorBoard."""

import contextlib
import socket
import subprocess
import sys
import time
import urllib.request

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from mvdgp_tf import MvDGPClassifier
from mvdgp_tf.engine.trainer import Trainer
from mvdgp_tf.recipes.running import checkpoints
from tests.helpers import QUICK

pytestmark = pytest.mark.usefixtures("eager")
SETTINGS = QUICK | {"dnn_epochs": 3, "svgp_epochs": 3, "batch_size": 20, "pretrain": "adam", "early_stopping": True}


class Killed(BaseException):
    pass


def test_a_fit_that_is_killed_in_each_stage_ends_as_an_unbroken_one(views, labels, tmp_path, monkeypatch):
    unbroken = MvDGPClassifier(**SETTINGS).fit(views, labels)
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN", 0.0)
    train_on, survivors, steps = Trainer.train_on, set(), []

    def dies_once_per_stage(trainer, batch):
        model = trainer.model
        if int(model.step) == 3 and model.name not in survivors:
            survivors.add(model.name)
            raise Killed
        steps.append(model.name)
        return train_on(trainer, batch)

    monkeypatch.setattr(Trainer, "train_on", dies_once_per_stage)
    for _ in range(3):
        with pytest.raises(Killed):
            MvDGPClassifier(**SETTINGS, checkpoint_dir=tmp_path).fit(views, labels)
    resumed = MvDGPClassifier(**SETTINGS, checkpoint_dir=tmp_path).fit(views, labels)

    assert steps == ["dnn"] * 7 + ["svgps"] * 7 + ["mvdgp"] * 7  # six each, and the one of the broken epoch again
    np.testing.assert_array_equal(resumed.predict_proba(views), unbroken.predict_proba(views))
    assert resumed.history_ == unbroken.history_

    with pytest.raises(ValueError, match="a fit with other data"):
        MvDGPClassifier(**SETTINGS, checkpoint_dir=tmp_path).fit({**views, "b": views["b"] + 1e-9}, labels)
    with pytest.raises(ValueError, match="a fit with other settings"):
        MvDGPClassifier(**SETTINGS | {"learning_rate": 0.02}, checkpoint_dir=tmp_path).fit(views, labels)


def test_early_stopping_ends_on_the_best_weights(views, labels):
    # The validation labels are the opposite, so training can only make them less likely.
    settings = QUICK | {"epochs": 20, "pretrain": False, "learning_rate": 0.1}
    model = MvDGPClassifier(**settings).fit(views, labels, validation_data=(views, 1 - labels))
    losses = model.history_["fine_tuning"]["val_loss"]
    assert len(losses) < 20
    assert -model.log_density(views, 1 - labels).mean() == pytest.approx(min(losses))


def test_numpys_true_asks_for_early_stopping_too(views, labels):
    model = MvDGPClassifier(**QUICK | {"pretrain": False}, early_stopping=np.True_).fit(views, labels)
    assert model.model_.num_data == 36 and len(model.history_["fine_tuning"]["val_loss"]) == 3


def read_run(folder):
    events = EventAccumulator(str(folder), size_guidance={"tensors": 0})
    events.Reload()
    return {
        tag: [tf.make_ndarray(event.tensor_proto) for event in events.Tensors(tag)] for tag in events.Tags()["tensors"]
    }


def test_each_stage_is_a_run_with_readable_tags_and_tensorboard_serves_them(views, labels, tmp_path):
    views = {"page words": views["a"], "links": views["b"]}
    fitted = MvDGPClassifier(**QUICK, early_stopping=True, log_dir=tmp_path).fit(views, labels)
    runs, model = {folder.name: read_run(folder) for folder in tmp_path.iterdir()}, fitted.model_
    assert set(runs) == {"dnn", "svgp", "fine_tuning"}
    assert {"loss", "val_loss", "val_accuracy"} <= set(runs["dnn"])
    assert {"loss", "links/layer_0/noise_variance"} <= set(runs["svgp"])

    run, layer = runs["fine_tuning"], model.view_layers["page words"][0]
    assert {"val_loss", "val_accuracy", "page words/layer_0/lengthscales", "shared/layer_0/kl"} <= set(run)
    np.testing.assert_allclose(run["loss"], fitted.history_["fine_tuning"]["loss"], rtol=1e-6)
    assert run["bound/elbo"][-1] == pytest.approx(run["bound/expected_log_likelihood"][-1] - run["bound/kl"][-1])
    assert run["page words/layer_0/variance"][-1] == pytest.approx(layer.base_kernel.variance.numpy(), rel=0.05)

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--logdir", tmp_path, "--host", "127.0.0.1", "--port", str(port), "--load_fast", "false"]
    server = subprocess.Popen([sys.executable, "-m", "tensorboard.main", *options], stderr=subprocess.DEVNULL)
    opener, tags = urllib.request.build_opener(urllib.request.ProxyHandler({})), b""
    try:
        for _ in range(240):
            time.sleep(0.5)
            with contextlib.suppress(OSError):
                tags = opener.open(f"http://127.0.0.1:{port}/data/plugin/scalars/tags").read()
            if b"bound/elbo" in tags or server.poll() is not None:
                break
    finally:
        server.kill()
        server.wait()
    assert b"bound/elbo" in tags
