import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mvdgp_tf.data.sources import as_source
from mvdgp_tf.data.summary import ColumnSummary
from mvdgp_tf.layers.scaler import ViewScaler


def scale(view, new=None, chunk=7):
    source = as_source(view)
    summary = ColumnSummary(source.schemas[0].width, source.schemas[0].categories)
    for part in source.parts(chunk):
        summary.add(part.views[0])
    raw = as_source(view if new is None else new, schemas=source.schemas).dense().views[0]
    return ViewScaler.adapted(source.schemas[0], summary).call(raw).numpy()


@given(seed=st.integers(0, 99), factor=st.sampled_from([1e-12, 1, 1e12]), offset=st.sampled_from([0, 1e3, 1e12]))
def test_dense_columns_are_standardised_at_any_scale_and_offset(seed, factor, offset):
    x = np.random.default_rng(seed).normal(size=(30, 3))
    np.testing.assert_allclose(scale(factor * (x + offset)), (x - x.mean(0)) / x.std(0), atol=2e-3)


def test_a_constant_column_is_ignored_and_a_nan_cell_is_the_mean():
    x = np.array([[0.1, 1.0], [0.1, 3.0], [0.1, np.nan]])
    np.testing.assert_allclose(scale(x, np.array([[1e9, np.nan], [0.1, 3.0]])), [[0, 0], [0, 1]])


def test_rare_words_are_not_blown_up_and_sparse_equals_dense():
    counts = np.random.default_rng(0).poisson(np.linspace(0.005, 0.2, 200), size=(300, 200))
    dense = scale(counts)
    np.testing.assert_allclose(scale(sparse.csr_matrix(counts)), dense)
    np.testing.assert_allclose(scale(1e12 * counts), dense)
    assert dense[:, :20].max() < 1.5 * dense[:, -20:].max()


def test_a_long_document_looks_like_a_short_one_with_the_same_words():
    counts = np.random.default_rng(0).poisson(0.1, size=(50, 200))
    short, long = scale(counts, np.vstack([counts[0], 10 * counts[0]]))
    assert np.linalg.norm(short - long) < 0.1 * np.linalg.norm(short)


def test_text_becomes_one_column_per_value_and_an_unseen_value_their_mean():
    frame = pd.DataFrame({"colour": 3 * ["red", "blue", "red", "green"], "size": 3 * [1, 2, 3, 4]})
    scaled = scale(frame, pd.DataFrame({"size": [2.5, 2.5], "colour": ["blue", "pink"]}))
    assert np.sign(scaled).tolist() == [[1, -1, -1, 0], [0, 0, 0, 0]]
