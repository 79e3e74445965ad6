import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflux.layers import GPLayer
from hypothesis import given
from hypothesis import strategies as st

from mvdgp_tf.layers.equations import reparameterised_sample
from mvdgp_tf.layers.gp_layer import COVARIANCES, is_fused
from mvdgp_tf.layers.kernels import LinearPlusMatern
from mvdgp_tf.layers.precision import precision
from tests.helpers import gp_layer

KERNELS = gpflow.kernels


def stock_twin(layer):
    stock = GPLayer(layer.kernel, layer.inducing_variable, 40, layer.mean_function, whiten=layer.whiten)
    # The same parameter objects, so that both routes' gradients reach the same variables.
    stock.q_mu, stock.q_sqrt = layer.q_mu, layer.full_q_sqrt()
    return stock


def moments_kl_and_gradients(make_layer, x, variables):
    with tf.GradientTape() as tape:
        tape.watch(x)
        layer = make_layer()
        mean, variance = layer.predict(x)
        kl = layer.prior_kl()
        weights = np.random.default_rng(1).normal(size=(2, *mean.shape))
        total = tf.reduce_sum(weights[0] * mean + weights[1] * variance) + 0.7 * kl
    return [mean, variance, kl, *tape.gradient(total, [x, *variables])]


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize(
    ("kernel", "inputs", "size"),
    [
        (lambda: KERNELS.RBF(1.3, [0.9, 1.4, 2.0]), 3, 6),
        (lambda: KERNELS.RBF(0.4, 1.7), 3, 6),
        (lambda: KERNELS.RBF(2.0, np.linspace(9, 14, 150)), 150, 6),
        (lambda: KERNELS.RBF(1.1, 3.0), 8, 80),
        (lambda: KERNELS.Matern32(1.3, [0.9, 1.4, 2.0]), 3, 6),
        (lambda: KERNELS.Linear([0.5, 1.0, 2.0]) + KERNELS.White(0.3), 3, 6),
        (lambda: KERNELS.Matern52(1.3, [0.9, 1.4, 2.0]), 3, 6),
    ],
)
def test_fused_layer_equals_the_stock_one_in_moments_kl_and_gradients(covariance, kernel, inputs, size):
    generator = np.random.default_rng(0)
    mean = gpflow.mean_functions.Linear(generator.normal(size=(inputs, 2)), generator.normal(size=2))
    layer = gp_layer(inputs, 2, kernel=kernel(), mean=mean, covariance=covariance, size=size)
    x, variables = tf.constant(generator.normal(size=(700 if size > 6 else 9, inputs))), layer.trainable_variables
    assert is_fused(layer) and len(variables) == 7

    ours = moments_kl_and_gradients(lambda: layer, x, variables)
    theirs = moments_kl_and_gradients(lambda: stock_twin(layer), x, variables)
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize(
    "options",
    [
        lambda: {},
        lambda: {"whiten": False},
        lambda: {"kernel": KERNELS.RationalQuadratic() + KERNELS.Linear()},
        lambda: {"kernel": KERNELS.RBF(active_dims=[0, 2]), "mean": gpflow.mean_functions.Constant([1.0, 2.0])},
    ],
)
def test_cached_factors_and_other_kernels_give_gpflows_moments(covariance, options):
    layer, x = gp_layer(3, 2, covariance=covariance, **options()), np.random.default_rng(0).normal(size=(2, 5, 3))
    stock = stock_twin(layer)
    expected = stock.predict(x.reshape(10, 3))
    frozen = layer.posterior(many_samples=True)(tf.constant(x))
    for cached, direct, reference in zip(frozen, layer.predict(x.reshape(10, 3)), expected, strict=True):
        np.testing.assert_allclose(np.broadcast_to(cached, (2, 5, 2)).reshape(10, 2), reference, atol=1e-8)
        np.testing.assert_allclose(direct, reference, atol=1e-8)
    np.testing.assert_allclose(layer.prior_kl(), stock.prior_kl(), rtol=1e-9)


def test_full_covariance_between_rows_is_gpflows():
    layer, x = gp_layer(3, 2, covariance="shared"), np.random.default_rng(0).normal(size=(4, 3))
    np.testing.assert_allclose(layer.predict(x, full_cov=True)[1], stock_twin(layer).predict(x, full_cov=True)[1])


@given(seed=st.integers(0, 1000), lengthscale=st.floats(0.05, 100), variance=st.floats(1e-3, 100))
def test_float32_survives_crowded_inducing_points(seed, lengthscale, variance):
    with precision("float32"):
        layer = gp_layer(2, 1, kernel=KERNELS.RBF(variance, lengthscale), size=100, seed=seed, covariance="shared")
    layer.Z.assign(np.repeat(layer.Z.numpy()[:50], 2, axis=0))
    layer.q_sqrt.assign(1e-4 * layer.q_sqrt)
    mean, spread = layer.predict(layer.Z.numpy())
    assert mean.dtype == tf.float32 and np.isfinite(mean).all() and (spread.numpy() > 0).all()


def test_it_works_as_a_keras_layer_in_float32():
    with precision("float32"):
        layer = gp_layer(3, 2)
    samples = layer(tf.zeros([4, 3]), training=True)
    assert tf.convert_to_tensor(samples).shape == (4, 2)
    np.testing.assert_allclose(layer.losses[0], layer.prior_kl() / 40, rtol=1e-6)


def test_a_wrong_width_is_not_broadcast():
    with pytest.raises(ValueError, match="takes 3 columns, but got 1"):
        gp_layer(3, 2).predict(np.zeros((4, 1)))


@pytest.mark.parametrize(("scale", "is_triangular"), [(0.3, True), (3.0, False)])
def test_a_large_layer_within_its_prior_predicts_the_same_from_a_triangle(scale, is_triangular):
    kernel = LinearPlusMatern(2.0, 0.3, 1.5, np.array([0.5, 1.0, 0.7]))
    layer, x = (
        gp_layer(3, 2, kernel=kernel, covariance="shared", size=300),
        np.random.default_rng(1).normal(size=(9, 3)),
    )
    layer.q_sqrt.assign(scale * layer.q_sqrt)
    posterior, expected = layer.posterior(), stock_twin(layer).predict(x)
    assert (posterior.factors is None) == is_triangular
    for ours, theirs in zip(posterior(tf.constant(x[None])), expected, strict=True):
        np.testing.assert_allclose(np.broadcast_to(ours[0], (9, 2)), theirs, atol=1e-8)
    np.testing.assert_allclose(posterior.mean_only()(tf.constant(x[None]))[0][0], expected[0], atol=1e-8)


@pytest.mark.parametrize("shapes", [((4, 2), (4, 1), (3, 4, 2)), ((1, 4, 2), (3, 4, 2), (3, 1, 2))])
def test_a_samples_gradient_is_that_of_its_formula(shapes):
    parts = [tf.constant(np.random.default_rng(0).uniform(0.5, 2, shape)) for shape in shapes]

    def gradients(sample):
        with tf.GradientTape() as tape:
            tape.watch(parts)
            total = tf.reduce_sum(tf.square(sample(parts[:2], parts[2])))
        return tape.gradient(total, parts)

    expected = gradients(lambda moments, draws: moments[0] + tf.sqrt(moments[1]) * draws)
    for ours, theirs in zip(tf.function(gradients, autograph=False)(reparameterised_sample), expected, strict=True):
        np.testing.assert_allclose(ours, theirs)
