import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

from mvdgp_tf.models.gplvm import bridges
from mvdgp_tf.models.gplvm.calibration import quantile_by_group
from mvdgp_tf.models.gplvm.completion import complete, smooth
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


def test_with_groups_ridge_agrees_with_leaving_each_group_out(monkeypatch):
    monkeypatch.setattr(bridges, "_PENALTIES", [0.5])
    generator = np.random.default_rng(0)
    x, y, groups = generator.normal(size=(20, 4)), generator.normal(size=(20, 2)), generator.integers(0, 9, 20)
    padded = np.column_stack([x, np.full(20, bridges._CONSTANT)])
    expected = cross_val_predict(Ridge(0.5, fit_intercept=False), padded, y, groups=groups, cv=LeaveOneGroupOut())
    np.testing.assert_allclose(bridges.ridge(x, y, x, groups).errors, y - expected, atol=1e-9)


def test_near_copies_do_not_narrow_a_bridge_that_knows_their_groups():
    generator, groups = np.random.default_rng(0), np.arange(120) // 4
    views = generator.normal(size=(2, 30, 2))[:, groups] + 0.01 * generator.normal(size=(2, 120, 2))
    arguments = heads_of(*views), generator.normal(size=(2, 200, 2)), np.tile([True, False], (200, 1))
    ((*_, flattered),), ((*_, honest),) = bridges.cross(*arguments), bridges.cross(*arguments, groups)
    assert np.quantile(flattered, 0.1) < 0.1 and 0.6 < honest.min() <= np.median(honest) < 1.5


def test_completion_is_scikit_learns_gp_on_each_rows_observed_columns():
    generator = np.random.default_rng(0)
    decoded, y = generator.normal(size=(30, 5)), generator.normal(size=(3, 5))
    y[[0, 0, 1, 2, 2], [1, 3, 4, 1, 3]] = np.nan

    mean, variance = complete(decoded, y, 0.1)

    kernel = 1.0 + 0.1 * kernels.DotProduct(0.0) + kernels.Matern(2.0, nu=0.5) + kernels.WhiteKernel(0.1)
    for row, gaps in enumerate(np.isnan(y)):
        size = np.sqrt(np.sum(~gaps))
        with np.errstate(divide="ignore"):
            gp = GaussianProcessRegressor(kernel, optimizer=None).fit(decoded[:, ~gaps] / size, decoded[:, gaps][:, 0])
        expected, std = gp.predict(y[[row]][:, ~gaps] / size, return_std=True)
        amplitude = gp.alpha_ @ gp.y_train_ / 30
        np.testing.assert_allclose([mean[row, gaps][0], variance[row, gaps][0]], [*expected, *amplitude * std**2], 1e-5)


def test_the_smoother_is_scikit_learns_weighted_neighbours_on_each_rows_observed_columns():
    generator = np.random.default_rng(0)
    decoded, y = generator.normal(size=(30, 5)), 3 * generator.normal(size=(3, 5))
    y[[0, 0, 1], [1, 3, 4]] = y[2] = np.nan

    mean, variance = smooth(decoded, y)

    neighbours = KNeighborsRegressor(30, weights=lambda d: np.exp(-((d / d.min()) ** 2) / 0.15))
    for row, seen in enumerate(~np.isnan(y[:2])):
        first, second = (neighbours.fit(decoded[:, seen], decoded**k).predict([y[row, seen]])[0] for k in (1, 2))
        np.testing.assert_allclose([mean[row], variance[row]], [first, second - first**2], atol=1e-9)
    np.testing.assert_allclose([mean[2], variance[2]], [decoded.mean(0), decoded.var(0)])


def test_copies_within_a_group_do_not_move_a_quantile():
    values, groups = np.random.default_rng(0).normal(size=90), np.arange(90) // 10
    copied = np.r_[np.arange(90), np.tile(np.arange(10), 50)]
    expected = np.quantile(values, 0.95, method="inverted_cdf")
    assert quantile_by_group(values[copied], groups[copied], 0.95) == expected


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
