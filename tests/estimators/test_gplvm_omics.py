"""A known batch, a view of 0s and 1s and a view of counts, in one model."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.linear_model import LinearRegression

from mvdgp_tf import DeepGPLVM, load
from mvdgp_tf.models.gplvm.given import regress_columns

SHIFTS, *WEIGHTS = np.random.default_rng(0).normal(size=(4, 3, 8))


def study(count, seed):
    generator = np.random.default_rng(seed)
    causes, batch = generator.normal(size=(count, 2)), generator.integers(0, 3, count)
    a, b, c = (causes @ weights[:2] for weights in WEIGHTS)
    truth = {"causes": causes, "batch": batch, "odds": special.expit(2 * b - 1), "rates": np.exp(1 + 0.6 * c)}
    views = {
        "protein": a + 2 * SHIFTS[batch] + 0.2 * generator.normal(size=a.shape),
        "batch": pd.DataFrame({"site": np.array(["x", "y", "z"])[batch]}),
        "mutations": (generator.random(b.shape) < truth["odds"]) * 1.0,
        "reads": generator.poisson(truth["rates"]) * 1.0,
    }
    return views, truth


@pytest.fixture(scope="module")
def lvm():
    views, _ = study(120, 0)
    return DeepGPLVM(2, given="batch", num_inducing=12, epochs=4).fit(
        views | {"reads": sparse.csr_matrix(views["reads"])}
    )


def test_the_factors_of_new_rows_are_the_causes_and_not_the_batch(lvm, tmp_path):
    views, truth = study(100, 1)
    factors = lvm.transform(views)
    assert LinearRegression().fit(factors, truth["causes"]).score(factors, truth["causes"]) > 0.9
    batches = np.eye(3)[truth["batch"]]
    assert LinearRegression().fit(batches, factors).score(batches, factors) < 0.1
    lvm.save(tmp_path / "lvm.keras")
    np.testing.assert_allclose(load(tmp_path / "lvm.keras").transform(views), factors)
    with pytest.raises(ValueError, match="given='batch', so these rows need"):
        lvm.transform({"protein": views["protein"]})


def test_gaps_get_probabilities_mean_counts_and_their_batchs_shift(lvm):
    assert lvm.likelihoods_ == {"protein": "gaussian", "mutations": "bernoulli", "reads": "negative_binomial"}
    views, truth = study(100, 2)
    targets = {"protein": views["protein"], "mutations": truth["odds"], "reads": truth["rates"]}
    for name, target in targets.items():
        for gaps in (np.eye(8, dtype=bool)[np.arange(100) % 8], np.ones((100, 8), bool)):
            filled = lvm.impute(views | {name: np.where(gaps, np.nan, views[name])})
            errors = (filled[name] - target) / target.std(0)
            assert np.sqrt(np.mean(errors[gaps] ** 2)) < 0.6
            assert filled["reads"].min() >= 0 and filled["mutations"].min() >= 0 and filled["mutations"].max() <= 1
    assert np.isfinite(lvm.transform(views | filled)).all()
    drawn = lvm.sample(50)
    assert set(drawn["mutations"].ravel()) == {0, 1} and (drawn["reads"] % 1 == 0).all()
    with pytest.raises(ValueError, match="'reads' holds -1"):
        lvm.transform(views | {"reads": np.full((100, 8), -1.0)})


def test_the_exported_transform_agrees_and_holds_no_rows_position(lvm, tmp_path):
    views, truth = study(20, 3)
    views["protein"][:5] = np.nan
    lvm.export(tmp_path / "1", "transform")

    serve = tf.saved_model.load(tmp_path / "1").signatures["serving_default"]
    outputs = serve(**views | {"batch": truth["batch"][:, None] * 1.0})

    mean, std = lvm.transform(views, return_std=True)
    np.testing.assert_allclose(outputs["mean"], mean, atol=0.05)
    np.testing.assert_allclose(outputs["variance"] ** 0.5, std, atol=0.05)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "1").rglob("*") if path.is_file())
    assert lvm.model_.decoders[0].centre.numpy().tobytes() in stored
    positions = np.r_[lvm.embedding_.ravel(), lvm.model_.latents.values.numpy().ravel()]
    assert not any(value.tobytes() in stored for value in positions)


@given(seed=st.integers(0, 1000), covariates=st.integers(1, 3))
def test_each_column_is_regressed_on_the_rows_that_have_it(seed, covariates):
    generator = np.random.default_rng(seed)
    x, y = generator.normal(size=(30, covariates)), generator.normal(size=(30, 4))
    y[generator.random(y.shape) < 0.2] = np.nan
    for column, intercept, effects, spread in zip(y.T, *map(np.transpose, regress_columns(y, x)), strict=True):
        seen = ~np.isnan(column)
        reference = LinearRegression().fit(x[seen], column[seen])
        expected = [reference.intercept_, *reference.coef_, np.std(column[seen] - reference.predict(x[seen]))]
        np.testing.assert_allclose([intercept, *effects, spread], expected, atol=1e-9)
