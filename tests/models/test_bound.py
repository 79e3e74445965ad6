"""The bound and the predictions, against GPflow, quadrature and brute force."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import likelihoods
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mvdgp_tf import MvDGP, ViewConcatenate
from mvdgp_tf.engine.draws import fixed_draws
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.engine.trainer import negative_bound
from mvdgp_tf.keras import optimizers
from tests.helpers import gp_layer, perturb, targets_for, tiny_model

pytestmark = pytest.mark.usefixtures("eager")
GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(12, 2))
REAL, CLASSES = GENERATOR.normal(size=(12, 2)), GENERATOR.integers(3, size=(12, 1)).astype(float)


def training_loss(model, views, y, **options):
    model.compile(optimizers.SGD(0.0))
    return model.fit(views, y, batch_size=100, shuffle=False, verbose=0, **options).history["loss"][0]


@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.parametrize(
    ("likelihood", "outputs", "y"),
    [
        (lambda: likelihoods.Gaussian(0.3), 2, REAL),
        (likelihoods.StudentT, 2, REAL),
        (likelihoods.Poisson, 1, CLASSES),
        (likelihoods.Bernoulli, 1, CLASSES % 2),
        (lambda: likelihoods.Bernoulli(tf.sigmoid), 1, CLASSES % 2),
        (lambda: likelihoods.MultiClass(3), 3, CLASSES),
        (likelihoods.HeteroskedasticTFPConditional, 2, REAL[:, :1]),
    ],
)
def test_one_layer_equals_gpflows_svgp(stock, likelihood, outputs, y):
    layer, likelihood = gp_layer(2, outputs, stock=stock), likelihood()
    model = MvDGP({"x": []}, [layer], likelihood)
    svgp = gpflow.models.SVGP(
        layer.kernel, likelihood, layer.inducing_variable, q_mu=layer.q_mu.numpy(), q_sqrt=layer.q_sqrt.numpy()
    )
    bound, (mean, variance) = svgp.elbo((X, y)), svgp.predict_y(X)

    np.testing.assert_allclose(model.elbo(X, y), bound, rtol=1e-8)
    np.testing.assert_allclose(training_loss(model, X, y), -bound / len(X), rtol=1e-8)
    tolerance = 5e-3 if outputs == 3 else 1e-8  # GPflow's robust-max probabilities do not quite add up to 1
    np.testing.assert_allclose(model.predict(X)[:, -mean.shape[1] :], mean, atol=tolerance)
    np.testing.assert_allclose(model.log_density(X, y), svgp.predict_log_density((X, y)), atol=tolerance)
    if "variance" in (outputs := model.predict_outputs(X)):
        np.testing.assert_allclose(outputs["variance"], variance, rtol=1e-8)


@pytest.mark.parametrize("noise_variance", [0.0, 1.0])
def test_two_layer_bound_equals_quadrature(noise_variance):
    first, second, top = gp_layer(2, 1, seed=1), gp_layer(2, 1, seed=2), gp_layer(2, 1, seed=3)
    likelihood, views, y = likelihoods.Gaussian(0.3), {"a": X[:3], "b": X[3:6]}, REAL[:3, :1]
    options = {"prediction_samples": 200_000, "num_samples": 50_000, "concatenate": ViewConcatenate(noise_variance)}
    model = MvDGP({"a": [first], "b": [second]}, [top], likelihood, **options)

    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    grid = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2
    mean, variance = (
        np.hstack(pair) for pair in zip(first.predict(views["a"]), second.predict(views["b"]), strict=True)
    )
    expected = -sum(float(layer.prior_kl()) for layer in (first, second, top))
    for row in range(3):
        hidden = mean[row] + np.sqrt(variance[row] + noise_variance) * grid
        expected += (
            weights
            @ likelihood.variational_expectations(hidden, *top.predict(hidden), np.full((3600, 1), y[row])).numpy()
        )

    assert model.elbo(views, y) == pytest.approx(expected, abs=0.02)
    assert -3 * training_loss(model, views, y) == pytest.approx(expected, abs=0.1)


@pytest.fixture(scope="module")
def weighted_problem():
    views = {"a": X, "b": REAL}
    model = tiny_model(views, CLASSES[:, 0].astype(int), shared_layers=(2,), num_samples=2, kl_weight=1.0)
    perturb(model.trainable_variables)
    whole = Shard(
        (tf.constant(X), tf.constant(REAL)), tf.constant(CLASSES), tf.constant(np.linspace(0, 2, 12)), None, 0, 12
    )
    return model, whole


@settings(max_examples=10)
@given(cuts=st.sets(st.integers(1, 11), max_size=4))
def test_row_weighted_losses_of_uneven_batches_add_up_to_the_full_bound(weighted_problem, cuts):
    model, whole = weighted_problem
    noise = model.draw_noise(whole)
    terms = model.training_terms(whole, noise)
    bound = np.sum(whole.weights * terms.fit) - sum(model.kl_by_layer().values())

    total, edges = 0.0, [0, *sorted(cuts), 12]
    for rows in map(slice, edges, edges[1:]):
        size = rows.stop - rows.start
        batch = Shard(
            tuple(view[rows] for view in whole.views), whole.y[rows], whole.weights[rows], None, rows.start, size
        )
        draws = model.draw_noise(batch)
        np.testing.assert_array_equal(draws["head"], noise["head"][:, rows])
        total += size * negative_bound(model.training_terms(batch, draws), batch, np.float64(12))
    np.testing.assert_allclose(total, -bound, rtol=1e-10)


def sample_latent(model, views, samples):
    """Ancestral samples of f, [samples, N, Q], through each layer's own predict."""
    generator = np.random.default_rng(1)

    def through(layers, x):
        for layer in layers:
            mean, variance = layer.predict(x)
            x = generator.normal(mean, np.sqrt(variance))
        return x

    scaled = [np.tile(scaler.call(views[scaler.schema.name]), (samples, 1)) for scaler in model.scalers]
    joined = np.hstack([through(stack, x) for stack, x in zip(model.view_layers.values(), scaled, strict=True)])
    return through(model.shared_layers, joined).reshape(samples, -1, model.head.width)


def spread_model(views, y, **options):
    model = tiny_model(views, y, view_layers={"a": (2, 2), "b": (1,)}, prediction_samples=20_000, **options)
    perturb(model.trainable_variables, scale=0.5)
    perturb([model.shared_layers[-1].q_mu.unconstrained_variable], scale=2.0)
    return model, {name: view[:3] for name, view in views.items()}


@pytest.mark.parametrize("mean_function", ["zero", "linear", "network"])
def test_predictive_moments_equal_brute_force_sampling(views, mean_function):
    y = targets_for("gaussian", views)
    model, rows = spread_model(views, y, mean_function=mean_function)
    f = y.mean(0) + y.std(0) * sample_latent(model, rows, 100_000)
    assert model.likelihood.variance.shape == [2]
    noise = y.var(0) * model.likelihood.variance.numpy()

    outputs, distribution = model.predict_outputs(rows), model.predict_distribution(rows)
    np.testing.assert_allclose((outputs["mean"] - f.mean(0)) / f.std(0), 0, atol=0.02)
    np.testing.assert_allclose(outputs["epistemic"], f.var(0), rtol=0.03)
    np.testing.assert_allclose(outputs["aleatoric"], np.broadcast_to(noise, (3, 2)))
    np.testing.assert_allclose(distribution.mean(), model.predict(rows))
    np.testing.assert_allclose(distribution.variance(), outputs["variance"])
    centre = outputs["mean"]
    density = stats.norm.pdf(centre, f, np.sqrt(noise)).prod(-1).mean(0)
    np.testing.assert_allclose(distribution.log_prob(centre), np.log(density), atol=0.05)
    np.testing.assert_allclose(model.log_density(rows, centre), distribution.log_prob(centre))


@pytest.mark.parametrize("likelihood", ["bernoulli", "softmax"])
def test_probabilities_and_entropies_equal_brute_force_sampling(views, likelihood):
    y = targets_for(likelihood, views)
    model, rows = spread_model(views, y, likelihood=likelihood)
    f = sample_latent(model, rows, 100_000)
    given_f = tf.nn.softmax(f if likelihood == "softmax" else np.concatenate([0 * f, f], -1)).numpy()

    outputs = model.predict_outputs(rows)
    np.testing.assert_allclose(outputs["probabilities"], given_f.mean(0), atol=0.006)
    np.testing.assert_allclose(outputs["aleatoric"], stats.entropy(given_f, axis=-1).mean(0), atol=0.006)
    np.testing.assert_allclose(
        outputs["aleatoric"] + outputs["epistemic"], stats.entropy(outputs["probabilities"], axis=1)
    )
    np.testing.assert_allclose(model.predict_distribution(rows).log_prob(y[:3]), model.log_density(rows, y[:3]))
    fit = np.log(given_f[:, np.arange(3), y[:3]]).mean(0).sum()
    assert model.elbo(rows, y[:3]) + sum(model.kl_by_layer().values()) == pytest.approx(fit, abs=0.04)


@pytest.mark.parametrize("likelihood", ["poisson", "student_t"])
def test_other_likelihoods_give_a_distribution_that_agrees_with_its_samples(views, likelihood):
    y, rows = targets_for(likelihood, views), {name: view[:3] for name, view in views.items()}
    model = tiny_model(
        views, y, likelihood=likelihoods.StudentT(0.5, df=8) if likelihood == "student_t" else likelihood
    )
    distribution = model.predict_distribution(rows)
    samples = distribution.sample(60_000, seed=(0, 1)).numpy()
    np.testing.assert_allclose(samples.mean(0), distribution.mean(), rtol=0.03)
    np.testing.assert_allclose(samples.var(0), distribution.variance(), rtol=0.15)
    np.testing.assert_allclose(distribution.log_prob(y[:3, None]), model.log_density(rows, y[:3]))


def test_kl_weight_and_priors_temper_the_loss_but_not_the_elbo():
    layer = gp_layer(2, 2)
    plain = MvDGP([[]], [layer], likelihoods.Gaussian(0.3)).elbo(X, REAL)
    layer.base_kernel.variance.prior = tfp.distributions.Gamma(np.float64(2), np.float64(2))
    model = MvDGP([[]], [layer], likelihoods.Gaussian(0.3), kl_weight=0.25)
    assert model.elbo(X, REAL) == pytest.approx(plain)
    expected = plain + 0.75 * layer.prior_kl() + stats.gamma(2, scale=0.5).logpdf(1.3)
    assert -12 * training_loss(model, X, REAL) == pytest.approx(float(expected))


def test_a_layer_that_serves_two_views_counts_its_kl_once():
    tied, top = gp_layer(2, 1), gp_layer(2, 1)
    model = MvDGP([[tied], [tied]], [top], likelihoods.Gaussian())
    loss = training_loss(model, [X, REAL], REAL[:, 0], sample_weight=np.zeros(12))
    assert 12 * loss == pytest.approx(float(tied.prior_kl() + top.prior_kl()))


@given(samples=st.integers(2, 65), width=st.integers(1, 5), seed=st.integers(0, 99))
def test_fixed_draws_have_a_standard_normals_first_two_moments(samples, width, seed):
    draws = fixed_draws(samples, width, seed)
    np.testing.assert_allclose([draws.mean(0), draws.var(0) - 1], 0, atol=1e-12)
