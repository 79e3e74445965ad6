import numpy as np
import pytest

from mvdgp_tf.learners.targets import TargetRows

GROUPS = np.repeat(np.arange(20_000), 5)


def clustered(correlation, seed):
    generator = np.random.default_rng(seed)
    shared, own = generator.normal(size=(20_000, 1))[GROUPS], generator.normal(size=(len(GROUPS), 1))
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own


@pytest.mark.parametrize(("of_x", "of_y"), [(1.0, 1.0), (0.8, 0.5), (0.0, 1.0), (1.0, 0.0)])
def test_the_effective_share_is_the_plain_variance_of_a_slope_over_its_cluster_robust_one(of_x, of_y):
    x, y = clustered(of_x, 0), clustered(of_y, 1)
    scores = (x * y)[:, 0]
    expected = np.sum(scores**2) / np.sum(np.bincount(GROUPS, scores) ** 2)
    assert TargetRows(y, np.ones(len(y)), GROUPS).effective_share(x) == pytest.approx(expected, rel=0.08)


def test_rows_count_whole_without_groups_in_one_group_and_with_constant_predictors():
    x, y, weights = clustered(1.0, 0), clustered(1.0, 1), np.ones(len(GROUPS))
    assert TargetRows(y, weights, np.arange(len(y))).effective_share(x) == 1
    assert TargetRows(y, weights, 0 * GROUPS).effective_share(x) == 1
    assert TargetRows(y, weights, GROUPS).effective_share(0 * x) == 1
