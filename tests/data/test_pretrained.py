"""What a pretrained network is given. A stand-in takes its place, so that nothing is downloaded."""

import json
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from mvdgp_tf.data.encoders import Encoder, fit_encoders, pretrained
from mvdgp_tf.data.frames import as_cells


@pytest.fixture
def given(monkeypatch):
    """The stand-in's inputs. Its one feature is a text's length or a picture's brightness."""
    inputs = []

    def network(items):
        inputs.extend(items)
        return np.array([[len(item) if isinstance(item, str) else np.mean(item)] for item in items], np.float32)

    monkeypatch.setattr(pretrained, "_download", lambda name, revision: Path("abc123"))
    monkeypatch.setattr(pretrained, "_network", lambda kind, name, revision: network)
    pretrained._FEATURES.clear()
    return inputs


def fitted_and_reloaded(choice, cells):
    encoder = fit_encoders({"x": choice}, {"x": as_cells(cells)})["x"]
    return Encoder.from_config(json.loads(json.dumps(encoder.get_config())))


def stored_without_settings(kind, name):
    model = {"kind": kind, "name": name, "revision": "abc123", "width": 1}
    return Encoder.from_config({"view": "x", "columns": None, "pretrained": model})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("intfloat/e5-small-v2", "query: a note"),
        ("intfloat/multilingual-e5-large", "query: a note"),
        ("intfloat/multilingual-e5-large-instruct", "a note"),
        ("someone/base5-model", "a note"),
    ],
)
def test_a_text_gets_the_prefix_that_its_model_was_trained_with(given, name, expected):
    fitted_and_reloaded(f"text:{name}", ["a note"]).transform(["a note"])
    assert given[-1] == expected
    assert stored_without_settings("text", name).transform(["a note"]) == len("a note")


def test_pictures_share_the_bit_depth_of_the_training_rows_whatever_their_batch(given):
    bright = np.full((4, 4), 4095, np.uint16)
    dark = bright // 5
    encoder = fitted_and_reloaded("image", [bright, dark, None])
    assert encoder.transform([dark]) == 51
    pretrained._FEATURES.clear()
    assert encoder.transform([bright * 16, dark, bright, bright / 4095]).ravel().tolist() == [255, 51, 255, 255]
    assert stored_without_settings("image", pretrained.DEFAULT_IMAGE_MODEL).transform([bright]) == 16


@pytest.mark.parametrize("wrap", [np.asarray, lambda embedding: SimpleNamespace(pooler_output=embedding)])
def test_a_model_of_pictures_and_texts_is_asked_for_the_pictures_alone(wrap):
    siglip = SimpleNamespace(get_image_features=lambda pixel_values: wrap(2 * pixel_values))
    assert pretrained._image_features(siglip, {"pixel_values": np.ones((1, 2))}).tolist() == [[2, 2]]


def test_triton_is_hidden_only_while_a_network_loads_or_runs(given, monkeypatch):
    def network(texts):
        assert sys.modules["triton"] is None
        if "fail" in texts:
            raise RuntimeError("Out of memory.")
        return np.ones((len(texts), 1))

    monkeypatch.setitem(sys.modules, "tensorflow", sys.modules.get("tensorflow", ModuleType("tensorflow")))
    monkeypatch.delitem(sys.modules, "triton", raising=False)
    monkeypatch.setattr(pretrained, "_network", lambda kind, name, revision: network)
    encoder = fitted_and_reloaded("text:someone/model", ["a note"])
    assert encoder.transform(["a note"]) == 1
    with pytest.raises(RuntimeError, match="Out of memory"):
        encoder.transform(["fail"])
    assert "triton" not in sys.modules


def test_a_triton_that_the_user_has_imported_stays(given, monkeypatch):
    triton = ModuleType("triton")
    monkeypatch.setitem(sys.modules, "triton", triton)
    fitted_and_reloaded("text:someone/model", ["a note"]).transform(["a note"])
    assert sys.modules["triton"] is triton
