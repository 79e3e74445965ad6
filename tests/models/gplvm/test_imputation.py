import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import RidgeCV

from mvdgp_tf.models.gplvm import bridges
from mvdgp_tf.models.gplvm.factors import variance_explained


def heads_of(*views):
    return [bridges.bridgehead(view, np.nan_to_num(view), 1e-4, 2) for view in views]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), rows=st.integers(5, 30), columns=st.integers(1, 12))
def test_ridge_agrees_with_scikit_learns_leave_one_out(seed, rows, columns):
    generator = np.random.default_rng(seed)
    x, new = generator.normal(size=(2, rows, columns))
    y = x[:, :1] + generator.normal(size=(rows, 2))
    padded, new_padded = (np.column_stack([part, np.full(rows, bridges._CONSTANT)]) for part in (x, new))
    reference = RidgeCV(bridges._PENALTIES, fit_intercept=False).fit(padded, y)

    ours = bridges.ridge(x, y, new)

    np.testing.assert_allclose(np.mean(ours.errors**2), -reference.best_score_, rtol=1e-3)
    np.testing.assert_allclose(ours.mean, reference.predict(new_padded), atol=1e-3)


def test_a_bridge_finds_a_bent_link_ignores_a_false_one_and_is_honest_about_both():
    generator = np.random.default_rng(0)
    t, unrelated = generator.uniform(-2, 2, (600, 1)), generator.normal(size=(600, 2))
    views = [np.hstack([t, -t]), np.hstack([t**2, np.cos(t)]) + 0.1 * generator.normal(size=(600, 2)), unrelated]
    heads, present = heads_of(*(view[:150] for view in views)), np.tile([True, False, False], (450, 1))

    bent, false = bridges.cross(heads, [view[150:] for view in views], present)

    for (view, _, mean, variance), deviation in ((bent, 0.1), (false, 1.0)):
        errors = mean - views[view][150:]
        np.testing.assert_allclose(np.sqrt([np.mean(errors**2), variance.mean()]), deviation, rtol=0.15)


def test_views_that_were_never_seen_together_have_no_bridge():
    a, b = np.random.default_rng(0).normal(size=(2, 20, 2))
    a[:10] = b[10:] = np.nan
    assert not list(bridges.cross(heads_of(a, b), [a[10:], a[10:]], np.tile([True, False], (10, 1))))


def test_variance_explained_splits_an_interaction_evenly():
    x = np.array([[a, b, c] for a in (-1.0, 1) for b in (-1, 1) for c in (-1, 1)])

    def decode(mean, _):
        return 2 * mean[:, :1] + mean[:, 1:2] * mean[:, 2:]

    noise = x.prod(1, keepdims=True)
    shares = variance_explained(decode, x, np.zeros_like(x), decode(x, None) + noise)
    np.testing.assert_allclose(shares, np.array([4, 0.5, 0.5]) / 6)
