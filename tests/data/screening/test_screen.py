import warnings

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, strategies
from scipy import sparse, stats

from mvdgp_tf.data.screening import alerts
from mvdgp_tf.data.screening.fitting import fit_screens
from mvdgp_tf.data.screening.training_rows import ScreenedRows
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.layers.screen import IN_TENSORFLOW, ViewScreen


def screen_of(x):
    rows = Rows.for_training({"blood": x})
    return fit_screens(rows, 0)[0], rows.schemas[0]


def correlated(rows, columns, seed=0):
    generator = np.random.default_rng(seed)
    loadings = np.random.default_rng(columns).normal(size=(3, columns))
    return generator.normal(size=(rows, 3)) @ loadings + 0.5 * generator.normal(size=(rows, columns))


@pytest.fixture(scope="module")
def narrow():
    return screen_of(correlated(500, 8))


@pytest.mark.parametrize(
    ("rows", "columns", "shape"), [(600, 5, np.asarray), (400, 30, np.exp), (200, 1000, np.asarray)]
)
def test_p_values_of_familiar_rows_are_about_uniform(rows, columns, shape):
    screen, schema = screen_of(shape(correlated(rows, columns)))
    p = alerts.novelty([screen], [schema], [shape(correlated(1000, columns, seed=1))])[:, 0]
    assert 0.01 < np.mean(p < 0.05) < 0.08  # the folds have fewer rows, which makes a wide view's cautious
    assert stats.kstest(p, "uniform").statistic < 0.12


def test_a_row_that_breaks_the_correlations_is_unfamiliar_and_distrusted(narrow):
    screen, schema = narrow
    rows = screen.read(schema, np.random.default_rng(0).permuted(correlated(200, 8, seed=1), axis=0))
    assert np.median(screen.p_values(rows)) < 0.01
    assert np.median(screen.trust(rows)) < 0.5
    assert np.mean(screen.trust(screen.read(schema, correlated(500, 8, seed=1))) == 1) > 0.97


@given(strategies.integers(0, 1000))
def test_gaps_get_the_normal_models_conditional_mean(narrow, seed):
    screen, schema = narrow
    raw = correlated(1, 8, seed)
    is_gap = np.random.default_rng(seed).permutation(8) < 1 + seed % 6
    covariance = np.linalg.inv(np.eye(8) - screen.basis @ screen.basis.T)
    known = screen.squashed(raw)[0, ~is_gap]
    expected = covariance[np.ix_(is_gap, ~is_gap)] @ np.linalg.solve(covariance[np.ix_(~is_gap, ~is_gap)], known)
    rows = screen.read(schema, np.where(is_gap, np.nan, raw))
    np.testing.assert_allclose(rows.w[0, is_gap], expected, atol=1e-6)
    np.testing.assert_array_equal(rows.filled[0, ~is_gap], raw[0, ~is_gap])


def test_tensorflow_reads_rows_as_numpy_does():
    table = pd.DataFrame(correlated(200, 4)).assign(sex=["f", "m"] * 100, same=1.0)
    screen, schema = screen_of(table)
    raw = np.array([[0, 1, np.nan, 2, 0, 1], [-999, 0, 1, 1, np.nan, 5], [np.nan] * 6, [1, 1, 1, 1, 1, np.nan]])
    in_graph = ViewScreen(screen).tensors.read(schema, tf.constant(raw), IN_TENSORFLOW)
    for ours, theirs in zip(screen.read(schema, raw), in_graph, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


COLUMNS = {
    "normal": lambda generator, rows: generator.normal(26, 4, rows),
    "lognormal": lambda generator, rows: generator.lognormal(0, 2, rows),
    "heavy tails": lambda generator, rows: generator.standard_t(3, rows),
    "grades": lambda generator, rows: generator.integers(1, 6, rows).astype(float),
    "mostly zero": lambda generator, rows: generator.normal(100, 1, rows) * (generator.random(rows) < 0.2),
    "a rare kind of row": lambda generator, rows: generator.normal(size=rows) + 50 * (np.arange(rows) % 40 == 0),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_code_is_wild_and_true_values_are_not(kind):
    generator = np.random.default_rng(0)
    screen, _ = screen_of(COLUMNS[kind](generator, 400)[:, None])
    assert screen.wild_cells(np.array([[-9999.0]])).all()
    assert not screen.wild_cells(COLUMNS[kind](generator, 2000)[:, None]).any()


def test_a_code_in_the_training_rows_is_wild_too():
    x = correlated(400, 3)
    x[:12, 1] = -999
    screen, _ = screen_of(x)
    np.testing.assert_array_equal(screen.wild_cells(x), x == -999)


def caught(screen, schema, batch):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        alerts.warn_of_unfamiliar_rows([screen], [schema], [batch], range(batch.shape[0]))
    return [str(warning.message) for warning in found]


@given(strategies.integers(1, 1000), strategies.sampled_from([0, 1, 10, 30, 2000]))
def test_a_clean_batch_draws_no_warning(narrow, seed, rows):
    assert caught(*narrow, correlated(rows, 8, seed)) == []


def test_a_shifted_batch_draws_one_warning_that_names_the_view_and_the_column(narrow):
    batch = correlated(100, 8, seed=1)
    batch[:, 5] += batch[:, 5].std()
    batch[0, 0] = -999
    (message,) = caught(*narrow, batch)
    assert "'blood' is shifted" in message
    assert "deviations: '5' (+" in message


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_wild_cell_is_named(narrow, form):
    batch = correlated(20, 8, seed=1)
    batch[3, 2] = -999
    (message,) = caught(*narrow, form(batch))
    assert "-999 in column '2' of row 3" in message


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_the_training_rows_get_their_gaps_and_wild_cells_inferred_and_nothing_else_changes(form):
    whole = correlated(300, 8)
    x = whole.copy()
    x[5, 1] = -999
    x[6, 2] = x[7] = np.nan
    with pytest.warns(UserWarning, match="-999 in column '1' of row 5"):
        (filled,) = ScreenedRows.of(Rows.for_training({"blood": form(x)}), 0).rows.dense().views
    np.testing.assert_array_equal(filled[x == whole], whole[x == whole])
    np.testing.assert_allclose(filled[5:7], whole[5:7], atol=1.5)
    assert np.isnan(filled[7]).all()
