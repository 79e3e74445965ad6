import json
import signal
import subprocess
import sys

import gpflow
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvdgp_tf import MvDGPClassifier
from mvdgp_tf.persistence.signature import DESCRIPTION, input_names
from tests.helpers import QUICK, perturb, run_python, targets_for, tiny_model

SERVE = """
import json, pathlib, sys, numpy as np, tensorflow as tf
folder = pathlib.Path(sys.argv[1])
inputs = np.load(folder / "inputs.npz")
for export in folder.glob("*/1"):
    loaded = tf.saved_model.load(export)
    serve = loaded.signatures["serving_default"]
    for rows in (0, 1, 7, 10_000):
        outputs = serve(**{name: tf.constant(inputs[name][:rows]) for name in inputs})
        arrays = {key: part.numpy().astype(str if part.dtype == tf.string else float) for key, part in outputs.items()}
        np.savez(export.parent / f"{rows}.npz", **arrays)
    graph = serve.graph.as_graph_def()
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    (export.parent / "ops.json").write_text(json.dumps(sorted({node.op for node in nodes})))
assert not {"mvdgp_tf", "gpflow", "gpflux", "tensorflow_probability"} & set(sys.modules)
"""


def test_an_export_agrees_with_predict_in_a_process_that_has_only_tensorflow(views, labels, tmp_path):
    def raw(a, b):
        return {"Page words": a + 1e8, "2nd-view": b}

    train, generator = raw(*views.values()), np.random.default_rng(1)
    test = raw(generator.normal(size=(10_000, 3)), generator.normal(size=(10_000, 2)))
    test["2nd-view"][20:400], test["Page words"][300:500], test["Page words"][600, 1] = np.nan, np.nan, np.nan
    classifier = MvDGPClassifier(**QUICK | {"dtype": "float32"}).fit(train, np.array(["no", "yes"])[labels])
    models = {
        "regression": tiny_model(train, targets_for("gaussian", views), dtype="float32", covariance="full"),
        "any_kernel": tiny_model(
            train, targets_for("poisson", views), likelihood="poisson", kernel=lambda _: gpflow.kernels.Matern12()
        ),
    }
    for name, model in models.items():
        perturb(model.trainable_variables)
        model.export(tmp_path / name / "1")
    classifier.export(tmp_path / "classes" / "1")
    description = json.loads((tmp_path / "classes" / "1" / DESCRIPTION).read_text())
    assert list(description["inputs"]) == ["Page_words", "view_2nd_view"]
    np.savez(tmp_path / "inputs.npz", **{name: test[view["name"]] for name, view in description["inputs"].items()})

    run_python("-c", SERVE, tmp_path)
    for name, model in {**models, "classes": classifier.model_}.items():
        expected = model.predict_outputs(test)
        np.testing.assert_allclose(expected.get("mean", expected.get("probabilities")), model.predict(test), atol=1e-5)
        if model.screens:
            expected["novelty"] = classifier.novelty(test).fillna(1.0).to_numpy()
        for rows in (0, 1, 7, 10_000):
            served = np.load(tmp_path / name / f"{rows}.npz")
            assert set(served) == set(expected)
            for key in set(served) - {"label"}:
                np.testing.assert_allclose(served[key], expected[key][:rows], atol=1e-4)
        ops = json.loads((tmp_path / name / "ops.json").read_text())
        assert "MatMul" in ops and not [op for op in ops if "Cholesky" in op or "TriangularSolve" in op]
    np.testing.assert_array_equal(served["label"], classifier.predict(test))


KILLED_EXPORT = """
import os, signal, sys, tensorflow as tf
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.persistence.export import export_function
save = tf.saved_model.save
def save_and_die(*arguments, **options):
    save(*arguments, **options)
    os.kill(os.getpid(), signal.SIGTERM)
tf.saved_model.save = save_and_die
export_function(sys.argv[1], lambda views: {"copy": 1.0 * views[0]}, [ViewSchema("a", 1)])
"""


def test_the_next_export_removes_what_a_killed_one_left(views, labels, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_EXPORT, tmp_path / "1"], capture_output=True, timeout=600)
    assert killed.returncode == -signal.SIGTERM, killed.stderr[-3000:]
    assert list(tmp_path.rglob("saved_model.pb")) and not (tmp_path / "1").exists()
    tiny_model(views, labels).export(tmp_path / "2")
    assert [path.name for path in tmp_path.iterdir()] == ["2"]


def test_a_folder_that_is_not_an_export_is_left_alone(views, labels, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    with pytest.raises(ValueError, match="is not an export"):
        tiny_model(views, labels).export(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@given(st.lists(st.text(max_size=4) | st.sampled_from(["a b", "a_b", "A_b", "class", "self"]), unique=True))
def test_input_names_are_distinct_identifiers(view_names):
    names = input_names(view_names)
    assert len({name.lower() for name in names}) == len(view_names)
    assert all(name.isidentifier() and name.isascii() and name not in ("class", "self") for name in names)
