import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mvdgp_tf.models.gplvm.rotation import canonical_rotation, linear_factors, sparse_rotation


def planted(generator, rows=200):
    """One shared cause and one of each view's own, with dense loadings."""
    causes = generator.normal(size=(rows, 3))
    views = [causes[:, used] @ generator.normal(size=(2, 15)) for used in ([0, 1], [0, 2])]
    views = [view + 0.3 * generator.normal(size=view.shape) for view in views]
    return causes, [(view - view.mean(0)) / view.std() for view in views]


@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_any_linear_change_of_the_latent_space_gives_the_same_factors(seed):
    generator = np.random.default_rng(seed)
    causes, views = planted(generator)
    changed = causes @ stats.ortho_group.rvs(3, random_state=seed) * generator.uniform(0.5, 2, 3)
    one, other = (x @ canonical_rotation(x, np.zeros_like(x), views) for x in (causes, changed))
    np.testing.assert_allclose(np.diag(np.corrcoef(one.T, other.T), 3), 1, atol=1e-6)
    assert (abs(np.corrcoef(one.T, causes.T)[:3, 3:]).max(0) > 0.95).all()


def test_sparse_loadings_are_found_again_after_a_rotation():
    loadings = np.eye(3)[np.arange(30) % 3] * np.random.default_rng(0).uniform(0.5, 1, (30, 1))
    mixing = stats.ortho_group.rvs(3, random_state=0)
    undone = mixing @ sparse_rotation(loadings @ mixing, [30], 0.05)
    np.testing.assert_allclose(abs(undone).max(0), 1, atol=1e-4)


def test_linear_factors_come_strongest_first_and_point_the_way_of_their_largest_loadings():
    causes = np.random.default_rng(0).normal(size=(300, 2))
    y = causes @ [[0, 0, 1, 1], [-2, -2, 0, 0]]
    scores, _ = linear_factors([y - y.mean(0)], 2)
    np.testing.assert_allclose(np.corrcoef(scores.T, causes.T)[:2, 2:], [[0, -1], [1, 0]], atol=0.1)


def test_a_bent_dimension_is_not_spread_over_the_unused_ones():
    generator = np.random.default_rng(0)
    t = generator.normal(size=300)
    y = np.column_stack([np.cos(2 * t), np.cos(3 * t), t**2])
    latents = np.column_stack([1e-3 * generator.normal(size=300), t])
    rotation = canonical_rotation(latents, np.tile([1, 0.01], (300, 1)), [y - y.mean(0)])
    np.testing.assert_allclose(abs(rotation), [[0, 1], [1, 0]], atol=0.01)
