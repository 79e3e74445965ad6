"""Users' frames through a real fit. `tests/data/test_intake.py` has the many cases that need none."""

import pickle
import zipfile

import anndata
import mudata
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf

from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, load
from mvdgp_tf.serving.exported import Exported
from tests.helpers import POOLED, QUICK

SETTINGS = QUICK | {"pretrain": False, "epochs": 2}
IDS = [f"p{row}" for row in range(30)]
A = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), IDS, [7157, 672])
B = pd.DataFrame({"iron": np.linspace(1, 9, 30), "site": pd.Categorical([1, 2, 3] * 10)}, IDS)
LABELS = pd.Series(np.where(A[7157] > 0, "Na", "K"), IDS)

pytestmark = pytest.mark.usefixtures("eager")


def test_labels_decide_what_belongs_together_in_fit_predict_and_score(tmp_path):
    clean = MvDGPClassifier(**SETTINGS).fit({"a": A, "b": B}, LABELS)
    expected = clean.predict_proba({"a": A, "b": B})
    assert np.abs(clean.predict_proba({"a": A, "b": B[::-1].set_axis(IDS)}) - expected).max() > 1e-8

    MvDGPClassifier(**SETTINGS).fit({"a": A, "b": B[::-1]}, LABELS[::-1]).save(tmp_path / "m.keras")
    model, swapped = load(tmp_path / "m.keras"), A[[672, 7157]]
    for views in (
        {"a": swapped, "b": B[::-1]},
        {"a": pl.from_pandas(swapped.rename(columns=str)), "b": B.to_numpy()},
        {"a": pa.Table.from_pandas(swapped.rename(columns=str), preserve_index=False), "b": B},
    ):
        np.testing.assert_allclose(model.predict_proba(views), expected, atol=1e-12)
    assert model.classes_.tolist() == ["K", "Na"]
    assert model.score({"a": A, "b": B}, LABELS[::-1]) == np.mean(model.classes_[expected.argmax(1)] == LABELS)
    np.testing.assert_allclose(model.log_density({"a": A}, LABELS[::-1]), model.log_density({"a": A}, LABELS.values))
    with pytest.warns(UserWarning, match="by position"):
        np.testing.assert_allclose(model.predict_proba({"a": A, "b": B.reset_index(drop=True)}), expected, atol=1e-12)


def test_a_row_of_weight_0_is_as_if_it_were_not_there():
    x = A.to_numpy()
    y, weights = np.append(-9999, x[1:, 0]), np.append(0, np.ones(29))
    weighted, without = MvDGPRegressor(**SETTINGS).fit(x, y, weights), MvDGPRegressor(**SETTINGS).fit(x[1:], y[1:])
    np.testing.assert_allclose(weighted.predict(x), without.predict(x), atol=1e-12)
    assert weighted.score(x, y, weights) == pytest.approx(without.score(x[1:], y[1:]))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_mudata_is_fitted_on_a_column_of_its_obs():
    study = mudata.MuData({"rna": anndata.AnnData(A.rename(columns=str)), "iron": anndata.AnnData(B[["iron"]][:4:-1])})
    study.obs["ion"], weights = LABELS.mask(LABELS.index == "p0", "rare"), np.append(0, np.full(29, 1 / 29))
    with pytest.warns(UserWarning, match="sums to 1"):
        model = MvDGPClassifier(**SETTINGS).fit(study, "ion", weights)
    assert model.classes_.tolist() == ["K", "Na"]
    np.testing.assert_array_equal(model.predict_proba(study), model.predict_proba({"rna": A, "iron": B[["iron"]][5:]}))


def test_a_mark_among_measurements_is_refused():
    with pytest.raises(ValueError, match=r"row 0, column 'iron'.*<LOD.*'category'"):
        MvDGPRegressor(**SETTINGS).fit(B.assign(iron=["<LOD"] * 28 + [1.2, 30.5]), A[672])


@pytest.mark.parametrize("is_endless", [False, True])
def test_rows_of_weight_0_in_a_stream_are_as_if_they_were_not_there(is_endless):
    x = A.to_numpy()
    clean = (x, (x[:, 0] > 0).astype(int), np.ones(30))
    padded = tuple(np.insert(part, [*range(20)], wild, 0) for part, wild in zip(clean, (-999, -999, 0), strict=True))

    def probabilities(parts):
        dataset = tf.data.Dataset.from_tensor_slices(parts).batch(10)
        model = MvDGPClassifier(**SETTINGS | {"epochs": 1}, num_data=len(parts[0]) if is_endless else None)
        return model.fit(dataset.repeat() if is_endless else dataset, validation_data=dataset).predict_proba(x)

    np.testing.assert_allclose(probabilities(padded), probabilities(clean), atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*looks like an id")
def test_a_clinical_table_is_read_rightly_and_stored_safely(tmp_path):
    days = np.random.default_rng(0).permutation(30)
    visits = pd.DataFrame(
        {
            "sample_id": range(30),
            "patient": [f"SECRET{row // 3}" for row in range(30)],
            "job": ["cook", "nurse"] * 14 + ["SECRET agent"] * 2,
            "seen": (pd.Timestamp("2021-03-04") + pd.to_timedelta(days, "D")).astype(str),
            "note": None,
        }
    )
    views = {"visits": visits, "site": pd.DataFrame({"name": ["only one"] * 30})}
    y = pd.DataFrame({"days": days, "nurse": np.arange(30) % 2 * 5.0})
    model = MvDGPRegressor(**POOLED).fit(views, y)
    assert model.score(views, y[["nurse", "days"]]) == model.score(views, y) > 0.8
    assert model.evaluate(views, y[["nurse", "days"]]) == model.evaluate(views, y)

    new = visits[:4].assign(sample_id=1e6, patient="new", job=["COOK", "Nurse "] * 2, note="filled")
    expected = model.predict({"visits": visits[:4]})
    np.testing.assert_array_equal(model.predict({"visits": new.assign(seen=pd.to_datetime(new["seen"]))}), expected)

    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model.keras") as members:
        stored = [members.read(name) for name in members.namelist()]
    stored += [
        pickle.dumps(model),
        *(path.read_bytes() for path in (tmp_path / "model").rglob("*.*") if path.is_file()),
    ]
    assert any(b"nurse" in part for part in stored) and not any(b"SECRET" in part for part in stored)

    export = Exported(tmp_path / "model")
    assert export.description["targets"] == ["days", "nurse"]
    np.testing.assert_allclose(export({"visits": new})["mean"], expected, atol=1e-8)
    only_ids = export.run([np.array([[7, 7, np.nan, np.nan, 7], [np.nan] * 5]), np.full((2, 1), np.nan)])
    np.testing.assert_allclose(only_ids["variance"][0], only_ids["variance"][1], atol=1e-12)


@pytest.mark.usefixtures("eager")
@pytest.mark.filterwarnings("ignore:.*sample_id")
def test_a_forgotten_id_changes_no_prediction():
    generator = np.random.default_rng(3)
    table = pd.DataFrame(generator.normal(size=(80, 3)), columns=["a", "b", "c"])
    y = np.sort(generator.integers(2, size=80))
    table["a"] += y
    with_id = table.assign(sample_id=np.arange(80))
    expected = MvDGPClassifier(epochs=0).fit({"table": table}, y).predict_proba({"table": table})
    model = MvDGPClassifier(epochs=0).fit({"table": with_id}, y)
    np.testing.assert_allclose(model.predict_proba({"table": with_id}), expected, atol=1e-6)
