"""No file holds a training row, something close to one, or a record per row, unless `keep_rows` allows it."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import sparse
from scipy.spatial.distance import cdist

from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, load
from tests import stored
from tests.helpers import force_the_dnn_in

MOST_CORRELATION = 0.65
ROWS, COLUMNS = 200, 500
WIDE = np.random.default_rng(0).normal(3.0, 2.0, (ROWS, COLUMNS))
LABELS = (WIDE[:, :5].mean(1) > 3).astype(int)

PAPER = {"pretrain": "closed_form", "dnn_epochs": 30, "epochs": 10}
MODELS = {
    "default": {"epochs": 2},
    "with the DNN": {"epochs": 2, "dnn_epochs": 60},
    "paper": PAPER,
    "network mean": PAPER | {"mean_function": "network"},
    "no layers": PAPER | {"view_layers": ()},
}
both_models = pytest.mark.parametrize(
    "options", [{"epochs": 0}, PAPER | {"dnn_epochs": 5, "epochs": 2}], ids=["default", "paper"]
)


def largest_correlation(vectors, rows):
    def unit(x):
        x = x - x.mean(1, keepdims=True)
        return x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-100)

    assert len(vectors)
    return np.abs(unit(vectors) @ unit(rows).T).max()


def scaled(model, raw):
    return np.asarray(model.model_.scalers[0].call(raw), float)


def exposure(model, arrays, raw):
    """The largest correlation of a stored vector with a row: as given, standardised, or as the model scales it."""
    vectors = stored.vectors(arrays, raw.shape[1])
    standardised = (raw - raw.mean(0)) / (raw.std(0) + 1e-100)
    return max(largest_correlation(vectors, rows) for rows in (raw, standardised, scaled(model, raw)))


def exposure_of_counts(model, raw):
    """Once centred, every short row is near minus the column means, so rows are measured from the empty one."""
    vectors = stored.vectors(stored.in_pickle(model), raw.shape[1])
    empty = scaled(model, np.zeros_like(raw[:1]))
    from_empty = np.where(np.abs(vectors - empty) < 1e-6, 0.0, vectors - empty)
    return max(largest_correlation(vectors, raw), largest_correlation(from_empty, scaled(model, raw) - empty))


@cache
def wide_model(name):
    tf.config.run_functions_eagerly(True)
    try:
        with pytest.MonkeyPatch.context() as patch:
            if name == "with the DNN":
                force_the_dnn_in(patch)
            return MvDGPClassifier(**MODELS[name]).fit(WIDE, LABELS)
    finally:
        tf.config.run_functions_eagerly(False)


@pytest.mark.parametrize("name", MODELS)
def test_no_format_holds_a_row_or_a_record_per_row(name, tmp_path):
    model = wide_model(name)
    assert (model.model_.stacks.joint is not None) == (name == "with the DNN")
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "export")
    model.export(tmp_path / "model.onnx")
    formats = {
        "keras": stored.in_keras(tmp_path / "model.keras"),
        "pickle": stored.in_pickle(model),
        "SavedModel": stored.in_saved_model(tmp_path / "export"),
        "ONNX": stored.in_onnx(tmp_path / "model.onnx"),
    }
    found = {kind: exposure(model, arrays, WIDE) for kind, arrays in formats.items()}
    assert max(found.values()) < MOST_CORRELATION, found
    for kind, arrays in formats.items():
        assert not [array.shape for array in arrays if ROWS in array.shape], kind


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("name", MODELS)
def test_what_is_loaded_equals_what_was_fitted(name, tmp_path):
    model = wide_model(name)
    model.save(tmp_path / "model.keras")
    rows = np.r_[WIDE[:10], WIDE[10:20, ::-1], np.full((1, COLUMNS), np.nan)]
    for copy in (load(tmp_path / "model.keras"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict_proba(rows), model.predict_proba(rows), atol=1e-12)
        np.testing.assert_allclose(copy.view_value(rows), model.view_value(rows), atol=1e-12)


def test_the_check_finds_the_rows_that_keep_rows_allows(tmp_path):
    model = MvDGPClassifier(epochs=0, keep_rows=True).fit(WIDE, LABELS)
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "export")
    model.export(tmp_path / "model.onnx")
    for arrays in (
        stored.in_keras(tmp_path / "model.keras"),
        stored.in_pickle(model),
        stored.in_saved_model(tmp_path / "export"),
        stored.in_onnx(tmp_path / "model.onnx"),
    ):
        assert exposure(model, arrays, WIDE) > 0.99
        assert any(ROWS in array.shape for array in arrays)


@pytest.mark.usefixtures("eager")
def test_the_check_finds_the_rows_that_the_papers_model_may_keep():
    model = MvDGPClassifier(**PAPER | {"dnn_epochs": 1, "epochs": 0}, keep_rows=True).fit(WIDE, LABELS)
    assert exposure(model, stored.in_pickle(model), WIDE) > 0.9


@pytest.mark.usefixtures("eager")
@both_models
def test_no_point_of_a_narrow_view_is_nearer_to_a_row_than_new_rows_come(options):
    x, new = np.random.default_rng(1).normal(size=(2, 103, 7))
    model = MvDGPRegressor(**options, num_inducing=80).fit(x, x.sum(1) + np.sin(2 * x[:, 0]))
    vectors = stored.vectors(stored.in_pickle(model), 7)

    def nearest_over_next(points, rows):
        distances = np.sort(cdist(points, rows), 1)
        return (distances[:, 0] / distances[:, 1]).min()

    for rows, new_rows in ((x, new), (scaled(model, x), scaled(model, new))):
        assert nearest_over_next(vectors, rows) > 0.5 * nearest_over_next(new_rows, rows)
    assert not [array.shape for array in stored.in_pickle(model) if len(x) in array.shape]


@pytest.mark.usefixtures("eager")
@both_models
def test_a_sparse_view_shows_neither_its_short_rows_nor_its_long_ones(options):
    generator = np.random.default_rng(2)
    lengths = np.r_[np.zeros(20), np.geomspace(10, 300, 100)].astype(int)
    counts = generator.multinomial(generator.permutation(lengths), np.full(COLUMNS, 1 / COLUMNS)).astype(float)
    y = counts[:, :100].sum(1) > counts[:, 100:200].sum(1)
    model = MvDGPClassifier(**options).fit(sparse.csr_matrix(counts), y)
    assert exposure_of_counts(model, counts) < MOST_CORRELATION


@pytest.mark.usefixtures("eager")
@both_models
@pytest.mark.parametrize("factor", [4, 100])
def test_a_row_far_from_all_others_does_not_show(options, factor, recwarn):
    x = WIDE[:100].copy()
    x[17] = 3 + factor * (x[17] - 3)
    model = MvDGPClassifier(**options).fit(x, LABELS[:100])
    vectors = stored.vectors(stored.in_pickle(model), COLUMNS)
    found = max(largest_correlation(vectors, rows) for rows in (x, scaled(model, x)))
    assert found < MOST_CORRELATION
    assert any("far from all others" in str(warning.message) for warning in recwarn) == (factor == 100)


@pytest.mark.usefixtures("eager")
@both_models
def test_a_view_that_two_rows_have_does_not_show(options):
    rare = np.full((40, COLUMNS), np.nan)
    rare[[3, 30]] = WIDE[:2]
    with pytest.warns(UserWarning, match=r"'rare': only 2 training row"):
        model = MvDGPClassifier(**options).fit({"rare": rare, "common": WIDE[:40, :5]}, LABELS[:40])
    found = largest_correlation(stored.vectors(stored.in_pickle(model), COLUMNS), WIDE[:2])
    assert found < 0.3


@pytest.mark.usefixtures("eager")
@both_models
def test_a_patient_with_five_rows_does_not_show(options):
    patients = np.repeat(np.arange(40), 5)
    x = WIDE[patients] + 0.02 * np.random.default_rng(3).normal(size=WIDE.shape)
    model = MvDGPClassifier(**options).fit(x, LABELS[patients], groups=patients)
    assert exposure(model, stored.in_pickle(model), x) < MOST_CORRELATION


@pytest.mark.usefixtures("eager")
@both_models
def test_a_text_view_shows_no_text_and_no_word_of_one_row(options):
    generator = np.random.default_rng(4)
    words = ["".join(letters) for letters in generator.choice(list("abcdefghijklmnop"), (150, 4))]
    y = np.arange(83) % 2
    texts = pd.Series([" ".join([*generator.choice(words, 15), ("awful", "lovely")[label]]) for label in y])
    texts[5] += " Zyzzyva"
    model = MvDGPClassifier(**options, num_inducing=70, encoders={"note": "text"}).fit({"note": texts}, y)
    features = model.encoders_["note"].transform(texts)
    features = getattr(features, "matrix", features).toarray()
    # Texts share words, so only what a text does not share with its nearest neighbour is held to the usual limit.
    shared = np.median(np.sort(np.corrcoef(features), 1)[:, -2])
    assert exposure_of_counts(model, features) ** 2 < shared + (1 - shared) * MOST_CORRELATION**2
    assert b"zyzz" not in pickle.dumps(model.encoders_).lower()
    assert not [array.shape for array in stored.in_pickle(model) if len(y) in array.shape]
