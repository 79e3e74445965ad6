"""The learners and their weights as a whole, judged on new rows by the plain predictions of `reference`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.recipes.stacking.reference import join, layer, noise, normal_log_density, predict, probabilities, solve


def take(views, rows):
    return [view[rows] for view in views]


def fit_and_predict(views, y, count, **options):
    """Fit the first `count` rows, and predict the others."""
    train = take(views, slice(count))
    solution = solve(train, y[:count], **options)
    return solution, *predict(solution, take(views, slice(count, None)))


def log_loss(mean, variance, y):
    return -np.log(probabilities(mean, variance)[np.arange(len(y)), y]).mean()


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.mark.parametrize("max_inducing", [2048, 60])
def test_views_that_add_up_are_learned_and_the_density_is_honest(generator, max_inducing):
    a, b = generator.uniform(-2, 2, (2, 700, 2))
    y = np.sin(2 * a[:, :1]) + 0.6 * b[:, :1] + 0.1 * generator.normal(size=(700, 1))
    solution, mean, variance = fit_and_predict([a, b], y, 200, num_inducing=max_inducing)
    assert np.sqrt(np.mean((mean - y[200:]) ** 2)) < 0.14
    assert solution.log_density.mean() == pytest.approx(
        normal_log_density(solution, mean, variance, y[200:]).mean(), abs=0.2
    )
    useful, useless = solution.task.views[0].kernel.lengthscales
    assert useless > 3 * useful


def test_the_reported_outputs_give_the_reported_density(generator):
    x = generator.normal(size=(150, 2))
    y = x[:, :1] + 0.3 * generator.normal(size=(150, 1))
    views = [x + 0.2 * generator.normal(size=x.shape) for _ in range(3)]
    views[1][::3] = np.nan
    solution = solve(views, y)
    means, variances = solution.stack.means, solution.stack.variances
    places = solution.task.places
    np.testing.assert_array_equal(np.isnan(variances[:, 1]), places % 3 == 0)
    optimism = normal_log_density(solution, *join(solution, means, variances, ~np.isnan(variances)), y[places])
    optimism -= solution.log_density
    assert optimism.min() > 0
    assert optimism.mean() < 0.05


@pytest.mark.parametrize(("count", "columns", "classes"), [(40, 500, 5), (60, 3, 2), (100, 300, 2)])
def test_noise_earns_no_confidence(generator, count, columns, classes):
    y, losses = np.arange(count + 100) % classes, []
    for views in generator.normal(size=(3, 2, len(y), columns)):
        _, mean, variance = fit_and_predict(views, y, count)
        losses.append(log_loss(mean, variance, y[count:]))
    assert np.mean(losses) < np.log(classes) + 0.03


@pytest.mark.parametrize("max_inducing", [2048, 60])
def test_near_copies_earn_no_confidence_when_they_are_grouped(generator, max_inducing):
    groups = np.repeat(np.arange(40), 3)
    views = list(generator.normal(size=(2, 40, 20))[:, groups] + 0.05 * generator.normal(size=(2, 120, 20)))
    options = {"num_inducing": max_inducing}
    assert solve(views, groups % 2, **options).log_density.mean() > -0.3
    assert solve(views, groups % 2, groups=groups.astype(str), **options).log_density.mean() < -0.65


def test_a_few_columns_are_found_among_many(generator):
    x = generator.normal(size=(400, 1000))
    y = (x[:, :3].sum(1) > 0).astype(int)
    solution, mean, _ = fit_and_predict([x], y, 150)
    assert np.mean((mean[:, 0] > 0) == y[150:]) > 0.9
    stack = solution.stack
    coefficients = stack.learner_weights[:, 0] @ [terms[0].A[:, 0] for terms in stack.fits]
    assert set(np.argsort(-np.abs(coefficients))[:3]) == {0, 1, 2}


def test_intervals_widen_and_still_cover_when_views_go_missing(generator):
    y = generator.normal(size=(550, 1))
    views = [y + error * generator.normal(size=(550, 2)) for error in (0.3, 0.6, 1.0)]
    train, test = take(views, slice(150)), take(views, slice(150, None))
    solution, widths = solve(train, y[:150]), []
    for view in test:
        view[:] = np.nan
        mean, variance = predict(solution, test)
        std = np.sqrt(variance[:, 0] + noise(solution))
        assert 0.9 < np.mean(np.abs(y[150:] - mean) < 1.96 * std) < 0.99
        widths.append(std.mean())
    assert widths == sorted(widths)


def test_the_seed_fixes_the_result(generator):
    views, y = list(generator.normal(size=(2, 30, 3))), np.arange(30) % 3
    first, second = (solve(views, y, num_inducing=10, seed=4) for _ in range(2))
    np.testing.assert_array_equal(first.log_density, second.log_density)


@settings(max_examples=12)
@given(
    st.integers(0, 10**6),
    st.integers(2, 20),
    st.integers(1, 4),
    st.sampled_from([None, 2, 30]),
    st.sampled_from([3, 2048]),
    st.booleans(),
)
def test_awkward_data_gives_finite_predictions(seed, count, views, classes, max_inducing, grouped):
    generator = np.random.default_rng(seed)
    data = []
    for columns in generator.integers(1, 6, views):
        view = generator.choice([0.0, 0.0, 1.0, 1e12, np.nan], (count, columns))
        view[generator.random(count) < 0.3] = np.nan
        view[generator.integers(count), 0] = 1.0
        data.append(view)
    y = generator.integers(0, classes, count) if classes else generator.normal(size=(count, 2))
    y[0], y[1] = 0, 1
    groups = generator.integers(0, 3, count) if grouped else None
    solution = solve(
        data,
        y,
        groups=groups,
        num_inducing=max_inducing,
    )
    assert all(np.isfinite(part).all() for part in (solution.log_density, *predict(solution, data)))


def test_a_rows_reported_variance_is_the_layers_without_that_row(generator):
    x, weights = generator.normal(size=(30, 2)), generator.uniform(1, 5, 30)
    solution = solve([x], np.sin(x[:, :1]) + 0.2 * generator.normal(size=(30, 1)), weights, keep_rows=True)
    places = solution.task.places
    _, variance = layer(solution, 0, x[places[:1]], np.r_[1e-12, weights[places[1:]] / weights.mean()])
    assert solution.stack.variances[0, 0] == pytest.approx(variance[0], rel=1e-5)


def test_weights_settle_a_conflict(generator):
    x = np.tile(generator.normal(size=(40, 1)), (2, 1))
    y = np.r_[x[:40] > 0, x[40:] < 0][:, 0].astype(int)
    mean, _ = predict(solve([x], y, np.repeat([3.0, 0.0], 40)), [x[:40]])
    assert np.mean((mean[:, 0] > 0) == y[:40]) > 0.9
