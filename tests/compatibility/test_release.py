"""What was stored with a release still opens, and what was written against it still runs."""

import json
import pickle
from functools import reduce
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mvdgp_tf import load
from mvdgp_tf.inference.natural_gradient import NaturalGradient
from mvdgp_tf.persistence import archive
from tests.compatibility import record
from tests.helpers import perturb

VERSION_1 = Path(__file__).with_name("version1")
EXPECTED = np.load(VERSION_1 / "expected.npz")
RELEASES = {
    path.parent.name: json.loads(path.read_text()) for path in sorted(VERSION_1.parent.glob("*/interface.json"))
}
RELEASED_NAMES = [(release, name) for release, interface in RELEASES.items() for name in interface["names"]]
MODELS = sorted({key.partition("/")[0] for key in EXPECTED})

pytestmark = pytest.mark.usefixtures("eager")


def assert_same_answers(name, model):
    answers = record.answers(name, model)
    assert {f"{name}/{key}" for key in answers} == {key for key in EXPECTED if key.startswith(f"{name}/")}
    for key, values in answers.items():
        expected = EXPECTED[f"{name}/{key}"]
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(values, expected, atol=1e-7)
        else:
            np.testing.assert_array_equal(values, expected)


def stored_values(model):
    return sorted((array.shape, array.tobytes()) for array in model.to_archive()[1].values())


@pytest.mark.parametrize("name", MODELS)
def test_a_file_and_a_pickle_open_whole_and_predict_what_they_did(name):
    model = load(VERSION_1 / f"{name}.keras")
    assert_same_answers(name, model)
    with np.load(VERSION_1 / f"{name}.keras") as members:
        stored = json.loads(members["metadata.json"])["arrays"]
        # A scaler's row norm is migrated to two other values, which the answers check.
        arrays = [members[f"arrays/{index}"] for index, key in enumerate(stored) if not key.endswith("row_norm")]
        in_file = {(array.shape, array.tobytes()) for array in arrays}
    assert in_file <= set(stored_values(model))
    unpickled = pickle.loads((VERSION_1 / f"{name}.pickle").read_bytes())
    assert type(unpickled) is type(model) and stored_values(unpickled) == stored_values(model)
    assert_same_answers(name, unpickled)
    assert stored_values(archive.loads(archive.dumps(unpickled))) == stored_values(model)


def test_a_file_of_weights_opens():
    estimator = load(VERSION_1 / "natural.keras")
    rates = estimator.model_.inference.last_rates.numpy()
    perturb(estimator.model_.variables)
    estimator.model_.load_weights(VERSION_1 / "natural.weights.h5")
    assert_same_answers("natural", estimator)
    np.testing.assert_array_equal(estimator.model_.inference.last_rates, rates)


def test_a_stored_model_trains_on_with_its_optimisers_state():
    _, views, signal = record.data()
    model = load(VERSION_1 / "bare.keras")
    logs = model.fit(views, signal, epochs=2, verbose=0).history
    assert int(model.optimizer.iterations) == 5
    np.testing.assert_allclose([logs["loss"], logs["mae"]], np.loadtxt(VERSION_1 / "bare_trained_on.txt"), rtol=1e-5)


def test_a_classifier_of_data_frames_opens():
    expected = pd.read_csv(VERSION_1 / "frames.csv")
    model = load(VERSION_1 / "frames.keras")
    views = {"size": expected[["height", "width"]], "look": expected[["colour", "shine"]]}
    assert model.classes_.tolist() == ["fig", "pear", "plum"]
    np.testing.assert_allclose(model.predict_proba(views), expected[model.classes_], atol=1e-9)


@pytest.mark.parametrize(("release", "name"), RELEASED_NAMES)
def test_a_released_name_takes_the_calls_that_it_took(release, name):
    module, _, path = name.partition(":")
    item, old = reduce(getattr, path.split("."), import_module(module)), RELEASES[release]["names"][name]
    new = record.arguments(item) if old else []
    positional = [argument for argument, kind, _ in old if kind != "KEYWORD_ONLY"]
    assert [argument for argument, kind, _ in new if kind != "KEYWORD_ONLY"][: len(positional)] == positional
    assert {argument for argument, *_ in old} <= {argument for argument, *_ in new}
    required = [{argument for argument, _, optional in side if not optional} for side in (old, new)]
    assert required[1] <= required[0]


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_flag_is_there(release):
    flags = record.interface()["flags"]
    lost = {
        (command, flag)
        for command, old in RELEASES[release]["flags"].items()
        for flag in set(old) - set(flags[command])
    }
    assert not lost


def test_the_deliberate_breaks():
    """Both were there only for older programs. The changelog gives the upgrade steps."""
    model = load(VERSION_1 / "natural.keras").model_
    assert not hasattr(model, "natural_gradient") and isinstance(model.inference, NaturalGradient)
    assert not hasattr(NaturalGradient, "apply")
