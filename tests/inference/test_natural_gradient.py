import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from gpflux.layers import GPLayer
from hypothesis import given, settings
from hypothesis import strategies as st

from mvdgp_tf import FusedGPLayer, MvDGP
from mvdgp_tf.inference.natural_gradient import NaturalGradient
from mvdgp_tf.keras import keras

FAMILIES = ("full", "shared", "diagonal", "stock")
M, Q, N = 4, 2, 30


def random_layer(family, seed=0):
    generator = np.random.default_rng(seed)
    kernel = gpflow.kernels.SharedIndependent(gpflow.kernels.SquaredExponential(), Q)
    points = SharedIndependentInducingVariables(InducingPoints(np.linspace(-2, 2, M)[:, None]))
    parts, options = (kernel, points, N, gpflow.mean_functions.Zero()), {"num_latent_gps": Q, "verbose": False}
    layer = GPLayer(*parts, **options) if family == "stock" else FusedGPLayer(*parts, covariance=family, **options)
    layer.q_mu.assign(generator.normal(size=(M, Q)))
    noise = generator.uniform(0.1, 0.5, layer.q_sqrt.shape)
    layer.q_sqrt.assign(noise if family == "diagonal" else np.tril(noise) + 0.3 * np.eye(M))
    return layer


def moments(layer):
    """The means [Q, M] and covariances [Q, M, M]."""
    factors = np.asarray(layer.full_q_sqrt() if isinstance(layer, FusedGPLayer) else layer.q_sqrt)
    return layer.q_mu.numpy().T, factors @ factors.transpose(0, 2, 1)


def step(natural, loss):
    with tf.GradientTape() as tape:
        value = loss() / N
    natural.update(tape.gradient(value, natural.handled_variables), num_data=N, batch_rows=N)


def regression_loss(layer, x, y, noise):
    mean, variance = layer.predict(x)
    return tf.reduce_sum(tf.square(y - mean) + variance) / (2 * noise) + layer.prior_kl()


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=3, deadline=None, derandomize=True)
@given(rate=st.floats(0.01, 1.0), seed=st.integers(0, 1000))
def test_a_step_moves_the_natural_parameters_towards_the_conjugate_optimum(family, rate, seed):
    layer, generator = random_layer(family, seed), np.random.default_rng(seed)
    x, y, noise = generator.normal(size=(N, 1)), generator.normal(size=(N, Q)), 0.2
    Z, kernel = np.linspace(-2, 2, M)[:, None], gpflow.kernels.SquaredExponential()
    A = np.linalg.solve(np.linalg.cholesky(kernel(Z) + 1e-6 * np.eye(M)), kernel(Z, x))
    best_precision, best_shift = np.eye(M) + A @ A.T / noise, (A @ y / noise).T
    mean, covariance = moments(layer)

    step(NaturalGradient([layer], rate), lambda: regression_loss(layer, x, y, noise))

    kept = np.eye(M) if family == "diagonal" else 1.0
    precision = (1 - rate) * np.linalg.inv(covariance) + rate * kept * best_precision
    expected = mean + rate * np.linalg.solve(precision, (best_shift - mean @ best_precision)[..., None])[..., 0]
    np.testing.assert_allclose(moments(layer)[0], expected, atol=1e-8)
    np.testing.assert_allclose(moments(layer)[1], np.linalg.inv(precision), atol=1e-8)


def test_a_step_on_a_bernoulli_bound_is_that_of_gpflow():
    layer, generator = random_layer("full"), np.random.default_rng(0)
    x, y = generator.normal(size=(N, 1)), generator.integers(2, size=(N, Q)).astype(float)
    likelihood, start = gpflow.likelihoods.Bernoulli(), {"q_mu": layer.q_mu.numpy(), "q_sqrt": layer.q_sqrt.numpy()}
    svgp = gpflow.models.SVGP(layer.base_kernel, likelihood, layer.Z.numpy(), num_latent_gps=Q, **start)

    gpflow.optimizers.NaturalGradient(0.3).minimize(lambda: -svgp.elbo((x, y)), [(svgp.q_mu, svgp.q_sqrt)])
    step(
        NaturalGradient([layer], 0.3),
        lambda: layer.prior_kl() - tf.reduce_sum(likelihood.variational_expectations(x, *layer.predict(x), y)),
    )

    np.testing.assert_allclose(layer.q_mu.numpy(), svgp.q_mu.numpy(), atol=1e-8)
    np.testing.assert_allclose(layer.q_sqrt.numpy(), svgp.q_sqrt.numpy(), atol=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_past_valid_covariances_is_shrunk_to_at_most_double_a_variance(family):
    layer = random_layer(family)
    natural, before = NaturalGradient([layer], 1.0), moments(layer)[1]

    step(natural, lambda: -1000 * tf.reduce_sum(tf.square(layer.q_sqrt)))

    growth = np.linalg.eigvals(np.linalg.solve(before, moments(layer)[1])).real
    assert 0 < natural.last_rates[0] < 0.1
    assert growth.min() > 1 and growth.max() == pytest.approx(2)


@pytest.mark.parametrize("rate", ["kl", "euclidean", 0.5])
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_a_step_that_is_not_finite_changes_nothing_in_its_layer(rate, bad):
    spoiled, sound = random_layer("full"), random_layer("diagonal")
    natural = NaturalGradient([spoiled, sound], rate)
    step(natural, lambda: spoiled.prior_kl() + sound.prior_kl())
    state = [*natural.handled_variables[:2], *(natural.adaptive_rates[0].state if natural.adaptive_rates else ())]
    before = [variable.numpy() for variable in state]

    step(natural, lambda: bad * spoiled.prior_kl() + sound.prior_kl())

    for variable, value in zip(state, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)
    assert natural.last_rates[0] == 0 < natural.last_rates[1]


def test_a_frozen_posterior_is_left_out():
    frozen, free = random_layer("full"), random_layer("full")
    gpflow.set_trainable(frozen, False)
    assert list(map(id, NaturalGradient([frozen, free]).handled_variables)) == [
        id(part.unconstrained_variable) for part in (free.q_mu, free.q_sqrt)
    ]


@pytest.mark.parametrize("rate", [0, 1.5, "adam", True, None])
def test_an_unknown_rate_is_refused(rate):
    with pytest.raises(ValueError, match="rate must be"):
        NaturalGradient([], rate)


@pytest.mark.parametrize(
    ("likelihood", "covariance", "dtype"),
    [
        ("gaussian", "diagonal", "float64"),
        ("bernoulli", "full", "float32"),
        ("softmax", "shared", "float32"),
        ("robustmax", "diagonal", "float32"),
        ("poisson", "shared", "float64"),
        ("student_t", "full", "float64"),
    ],
)
def test_natural_gradients_alone_raise_the_bound_of_a_deep_gp(likelihood, covariance, dtype):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(60, 2))
    y = {
        "bernoulli": x[:, 0] > 0,
        "softmax": np.digitize(x[:, 0], [-0.5, 0.5]),
        "robustmax": np.digitize(x[:, 0], [-0.5, 0.5]),
        "poisson": generator.poisson(np.exp(x[:, 0])),
    }.get(likelihood, np.sin(x[:, 0]))
    options = {"view_layers": (2,), "shared_layers": (), "num_inducing": 8, "mean_function": "linear"}
    model = MvDGP.from_data(
        x, y.astype(float), likelihood=likelihood, covariance=covariance, dtype=dtype, natural_gradient=True, **options
    )
    model.compile(keras.optimizers.Adam(0.0))

    losses = model.fit(x, y.astype(float), batch_size=20, epochs=20, verbose=0).history["loss"]

    assert np.mean(losses[-5:]) < losses[0] - 0.05
    assert (model.inference.last_rates.numpy() > 0).all()
