import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS, Clusters, anonymous_points

SEEDS = st.integers(0, 10**6)


@given(SEEDS, st.integers(1, 120), st.integers(1, 6), st.integers(1, 40))
def test_clusters_are_disjoint_large_enough_and_leave_few_rows_over(seed, rows, columns, most):
    x = np.random.default_rng(seed).normal(size=(rows, columns))
    members = Clusters.of(x, None, most, seed).members
    count, size = members.shape
    assert size >= CLUSTER_ROWS and count <= most
    assert len(np.unique(members)) == members.size > rows - size


@given(SEEDS, st.integers(5, 30), st.integers(1, 8), st.integers(1, 40))
def test_a_value_that_only_one_group_has_moves_no_centre(seed, count, copies, most):
    generator = np.random.default_rng(seed)
    groups = np.repeat(np.arange(count), generator.integers(1, copies + 1, count))
    x = generator.normal(size=(count, 3))[groups] + 0.01 * generator.normal(size=(len(groups), 3))
    clusters = Clusters.of(x, groups, most, seed)
    for members in clusters.members:
        assert np.bincount(groups[members]).max() <= np.ceil(len(members) / CLUSTER_ROWS)
    own_columns = np.eye(count)[groups]
    assert not clusters.centres(np.c_[own_columns, -own_columns]).any()


def test_clusters_are_neighbours():
    blobs = np.random.default_rng(0).permutation(np.repeat(np.arange(8), CLUSTER_ROWS))
    members = Clusters.of(10 * np.eye(8)[blobs], None, 100, 0).members
    assert sorted(blobs[members].tolist()) == [[blob] * CLUSTER_ROWS for blob in range(8)]


@given(SEEDS, st.integers(3, 80), st.integers(2, 6), st.integers(1, 60), st.booleans())
def test_points_are_as_many_as_asked_repeatable_distinct_and_no_row(seed, rows, columns, count, grouped):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, columns))
    groups = generator.integers(0, 7, rows) if grouped else None
    points = anonymous_points(x, groups, count, seed)
    assert np.unique(points, axis=0).shape == (count, columns)
    assert cdist(points, x).min() > 1e-6
    np.testing.assert_array_equal(points, anonymous_points(x, groups, count, seed))


@given(SEEDS, st.integers(1, 40), st.integers(1, 3), st.integers(1, 20))
def test_columns_of_few_values_give_distinct_finite_points(seed, rows, values, count):
    x = np.random.default_rng(seed).integers(0, values, (rows, 2)).astype(float)
    points = anonymous_points(x, None, count, seed)
    assert np.isfinite(points).all() and len(np.unique(points, axis=0)) == count
