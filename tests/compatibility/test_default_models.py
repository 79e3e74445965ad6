"""The default models that a release stored, of each kind of outcome, open and give the answers that they gave."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from mvdgp_tf import load
from mvdgp_tf.persistence import archive
from mvdgp_tf.serving.exported import Exported
from tests.compatibility import record_defaults
from tests.helpers import perturb

VERSION_2 = Path(__file__).with_name("version2")
EXPECTED = np.load(VERSION_2 / "expected.npz")

pytestmark = pytest.mark.usefixtures("eager")


def assert_same_answers(name, model):
    answers = {f"{name}/{key}": values for key, values in record_defaults.answers(name, model).items()}
    assert set(answers) == {key for key in EXPECTED if key.startswith(f"{name}/")}
    for key, values in answers.items():
        if EXPECTED[key].dtype.kind == "f":
            np.testing.assert_allclose(values, EXPECTED[key], atol=1e-7, err_msg=key)
        else:
            np.testing.assert_array_equal(values, EXPECTED[key], err_msg=key)


@pytest.mark.parametrize("name", record_defaults.MODELS)
def test_a_file_gives_its_answers(name):
    assert_same_answers(name, load(VERSION_2 / f"{name}.keras"))


@pytest.mark.parametrize("name", record_defaults.MODELS)
def test_a_pickle_gives_its_answers_also_once_it_is_saved_in_todays_format(name):
    unpickled = pickle.loads((VERSION_2 / f"{name}.pickle").read_bytes())
    assert_same_answers(name, archive.loads(archive.dumps(unpickled)))


def test_an_onnx_export_gives_its_answers():
    outputs = Exported(VERSION_2 / "classes.onnx")(record_defaults.views_of("classes"))
    np.testing.assert_allclose(outputs["probabilities"], EXPECTED["classes/probabilities"], atol=1e-7)


def test_weights_in_tensorflows_format_open_whole():
    estimator = load(VERSION_2 / "guided.keras")
    perturb(estimator.model_.variables)
    estimator.model_.load_weights(VERSION_2 / "guided_weights")
    assert_same_answers("guided", estimator)
