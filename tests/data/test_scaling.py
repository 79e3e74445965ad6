import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler

from mvdgp_tf.data.scaling import propose


def scaled(raw, new=None):
    return [scaling.normalised(raw).apply(raw if new is None else new) for scaling in propose(raw)]


@pytest.fixture
def counts():
    return np.random.default_rng(0).poisson([0.3, 1.0, 2.0, 5.0], (50, 4)).astype(float)


def test_the_first_scaling_standardises(counts):
    np.testing.assert_allclose(scaled(counts)[0], StandardScaler().fit_transform(counts) / 2)


def test_the_last_scaling_of_counts_is_tf_idf_of_their_roots(counts):
    scaling = propose(counts)[-1]
    x = scaling.apply(counts)
    expected = TfidfTransformer().fit_transform(np.sqrt(counts)).toarray()
    np.testing.assert_allclose(x / np.linalg.norm(x, axis=1, keepdims=True), expected)


def test_squashing_tames_a_wild_value(counts):
    standard, _, squashed, *_ = scaled(counts, np.array([[0.0, 1.0, 2.0, 1e6]]))
    assert np.abs(squashed).max() < 20 < 1e4 < np.abs(standard).max()


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_units_change_nothing(counts, factor):
    np.testing.assert_allclose(scaled(counts * factor), scaled(counts), atol=1e-9)


def test_a_large_offset_changes_nothing_but_rules_out_the_roots(counts):
    np.testing.assert_allclose(scaled(counts + 1e12), scaled(counts)[:3], atol=1e-9)


@pytest.mark.parametrize("values", [0.1, np.nan, [0.3, 0.1 + 0.2], [0.0, 0.1 + 0.2 - 0.3]])
def test_a_column_that_never_varied_is_ignored(counts, values):
    counts[:, 0] = np.resize(values, 50)
    changed = np.c_[np.arange(50.0), counts[:, 1:]]
    np.testing.assert_array_equal(scaled(counts, changed), scaled(counts))


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 4), st.sampled_from([-1.0, 0.0, 1e12]))
def test_rows_come_out_centred_with_unit_or_no_length(seed, rows, columns, offset):
    generator = np.random.default_rng(seed)
    raw = offset + generator.choice([0.0, 1.0, 7.0, np.nan], (rows, columns))
    for x in scaled(raw):
        np.testing.assert_allclose(x.mean(0), 0, atol=1e-4)
        assert np.square(x).sum(1).mean().round(4) in (0, 1)
