"""Users' frames through a real fit. `tests/data/test_intake.py` has the many cases that need none."""

import anndata
import mudata
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, load
from tests.helpers import QUICK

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
