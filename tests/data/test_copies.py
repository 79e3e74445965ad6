import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies
from scipy import sparse
from sklearn.datasets import load_diabetes, make_blobs

from mvdgp_tf.data.copies import Copies, groups_of_copies
from mvdgp_tf.data.intake import training_data
from mvdgp_tf.data.sources import Rows

X, Y = (part[:150] for part in load_diabetes(return_X_y=True))


def find(x, y, strata=None, groups=None):
    return Copies.among(Rows.for_training({"x": x}, y, None, groups), strata)


def same_partition(a, b):
    return np.array_equal(pd.factorize(a)[0], pd.factorize(b)[0])


@given(strategies.integers(0, 1000), strategies.integers(2, 5), strategies.sampled_from([0.0, 0.01, 0.05]))
def test_copies_are_found_in_any_order_with_or_without_noise(seed, times, noise):
    generator = np.random.default_rng(seed)
    origins = generator.permutation(np.tile(np.arange(150), times))
    x = X[origins] + noise * X.std(0) * generator.normal(size=(len(origins), 10))
    groups = pd.Series(find(x, Y[origins]).groups)
    assert groups.groupby(origins).nunique().eq(1).mean() > 0.98
    assert groups.nunique() > 140


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, pd.DataFrame])
def test_a_row_given_twice_is_a_row_of_weight_two(form):
    twice = training_data(form(np.r_[X, X[:40]]), np.r_[Y, Y[:40]]).source
    assert twice.groups is None
    np.testing.assert_array_equal(twice.weights, np.repeat([2, 1], [40, 110]))
    np.testing.assert_array_equal(twice.dense().views[0], X)


def test_equal_views_with_other_targets_are_a_group_and_keep_both_targets():
    rows = training_data(np.r_[X, X], np.r_[Y, Y + 1]).source
    assert same_partition(rows.groups, np.tile(np.arange(150), 2))


def test_copies_join_the_given_groups():
    groups = np.arange(160) // 2
    found = find(np.r_[X, X[:20:2]], np.r_[Y, Y[:20:2]], groups=groups).groups
    assert found[150] == found[0] == found[2] == found[151]
    assert len(set(found)) == 70


@pytest.mark.parametrize(("columns", "levels"), [(1, 50), (3, 2), (4, 3), (6, 2)])
def test_rows_that_coincide_in_a_few_categories_are_not_copies(columns, levels):
    generator = np.random.default_rng(0)
    x = generator.integers(levels, size=(300, columns))
    assert find(pd.DataFrame(x).map("level {}".format), x[:, 0] % 2) is None
    assert find(x, generator.normal(size=300)) is None


@pytest.mark.parametrize("columns", [1, 2, 5, 100])
def test_independent_rows_are_not_copies(columns):
    generator = np.random.default_rng(columns)
    assert find(generator.lognormal(size=(300, columns)), generator.normal(size=300)) is None


def test_small_tight_classes_are_not_copies():
    x, y = make_blobs(180, 10, centers=30, cluster_std=0.1, random_state=0)
    assert find(x, y, strata=y) is None


def test_a_category_that_only_the_copies_of_one_row_have_is_not_kept():
    table = pd.DataFrame(X).assign(town=["Smallville"] * 1 + ["Leeds", "York"] * 74 + ["York"])
    rows = training_data(pd.concat([table] * 3, ignore_index=True), np.tile(Y, 3)).source
    assert rows.schemas[0].categories[10] == ("Leeds", "York")


def test_copies_are_found_in_raw_tables_with_texts_and_ids_of_their_own():
    table = pd.DataFrame(X).assign(note=[f"seen on day {row}" for row in range(150)])
    doubled = pd.concat([table] * 2, ignore_index=True).assign(id=[f"P{row}" for row in range(300)])
    assert same_partition(groups_of_copies({"a": doubled}, None, None, None), np.tile(np.arange(150), 2))
