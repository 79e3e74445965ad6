import gpflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import sparse

from mvdgp_tf import MvDGPClassifier
from mvdgp_tf.serving.exported import Exported
from tests.helpers import POOLED, perturb, run_python, targets_for, tiny_model

onnx = pytest.importorskip("onnx")

WITHOUT_TENSORFLOW = """
import sys, numpy as np, pandas as pd
sys.modules["tensorflow"] = None
from mvdgp_tf.serving.exported import Exported
np.save(sys.argv[3], Exported(sys.argv[1])(pd.read_pickle(sys.argv[2]))["probabilities"])
"""


@pytest.fixture
def new_rows():
    generator = np.random.default_rng(1)
    rows = {"a": generator.normal(size=(50, 3)), "b": generator.normal(size=(50, 2))}
    rows["a"][:10], rows["b"][5:20], rows["a"][30, 1] = np.nan, np.nan, np.nan
    return rows


@pytest.mark.parametrize(
    ("likelihood", "options"),
    [
        ("gaussian", {"covariance": "full", "kernel": "matern52", "mean_function": "network", "dtype": "float32"}),
        ("bernoulli", {"covariance": "diagonal", "kernel": "matern32", "view_layers": (), "shared_layers": (2,)}),
        ("poisson", {"view_layers": {"a": (2, 2), "b": ()}, "sampler": {}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_onnx_runtime_agrees_with_predict(views, new_rows, likelihood, options, tmp_path, eager):
    model = tiny_model(views, targets_for(likelihood, views), likelihood=likelihood, **options)
    perturb([*model.trainable_variables, model.concatenate.memory.rows])
    expected = model.predict_outputs(new_rows)
    tf.config.run_functions_eagerly(False)
    model.export(tmp_path / "model.onnx", fitted_on="Tuesday")

    onnx.checker.check_model(tmp_path / "model.onnx")
    exported = Exported(tmp_path / "model.onnx")
    assert exported.description["fitted_on"] == "Tuesday" and exported.schemas == model.schemas
    for rows in (slice(0), slice(1), slice(50), slice(40, 50)):
        answer = exported({name: view[rows] for name, view in new_rows.items()})
        assert set(answer) == set(expected)
        for name in expected:
            np.testing.assert_allclose(answer[name], expected[name][rows], atol=1e-4, rtol=1e-5)


def test_the_default_classifier_predicts_where_there_is_no_tensorflow(views, new_rows, tmp_path):
    def as_given(a, b):
        frame = pd.DataFrame({"iron": a[:, 0], "group": np.where(a[:, 1] > 0, "A", "B")})
        return {"label": frame, "word counts": sparse.csr_matrix(np.floor(np.exp(b)))}

    y = np.array(["low", "mittel", "élevé"])[targets_for("softmax", views)]
    model, rows = MvDGPClassifier(**POOLED).fit(as_given(*views.values()), y), as_given(*new_rows.values())
    model.export(path := tmp_path / "model.onnx")
    exported = Exported(path)
    assert list(exported.inputs) == ["label_2", "word_counts"]
    np.testing.assert_array_equal(exported(rows)["label"], model.predict(rows))
    alone = {"label": rows["label"]}
    np.testing.assert_allclose(exported(alone)["probabilities"], model.predict_proba(alone), atol=1e-8)

    pd.to_pickle(rows, tmp_path / "rows.pickle")
    run_python("-c", WITHOUT_TENSORFLOW, path, tmp_path / "rows.pickle", tmp_path / "answer.npy")
    np.testing.assert_allclose(np.load(tmp_path / "answer.npy"), model.predict_proba(rows), atol=1e-8)


def test_a_model_with_no_onnx_form_leaves_no_file(views, labels, tmp_path):
    class Bessel(gpflow.kernels.RBF):
        def K_r2(self, r2):
            return tf.math.bessel_i0e(r2)

    with pytest.raises(ValueError, match=r"no ONNX form.*SavedModel"):
        tiny_model(views, labels, view_layers=(), kernel=lambda _: Bessel()).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_not_an_export_is_refused(tmp_path):
    (tmp_path / "text.onnx").write_text("words")
    with pytest.raises(ValueError, match="is damaged"):
        Exported(tmp_path / "text.onnx")
    header = '<ir_version: 8, opset_import: ["": 17]>'
    onnx.save(onnx.parser.parse_model(header + "g (float[1] x) => (float[1] y) {y = Abs(x)}"), tmp_path / "other.onnx")
    with pytest.raises(ValueError, match="not exported by mvdgp_tf"):
        Exported(tmp_path / "other.onnx")
