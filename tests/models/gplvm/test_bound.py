from dataclasses import replace

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.expectations import expectation
from gpflow.inducing_variables import InducingPoints
from gpflow.probability_distributions import DiagonalGaussian
from hypothesis import given, settings
from hypothesis import strategies as st

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.keras import keras
from mvdgp_tf.models.gplvm import expectations, queries
from mvdgp_tf.models.gplvm.decoder import Decoder
from mvdgp_tf.models.gplvm.latents import unpack
from mvdgp_tf.models.gplvm.model import Design, LatentModel
from mvdgp_tf.models.gplvm.rows import NumberedRows
from mvdgp_tf.models.gplvm.start import deepen, initialise

N, Q, M = 24, 2, 6


def random_decoder(widths, covariance, generator, **options):
    decoder = Decoder(widths, M, N, covariance, **options)
    for layer in decoder.gp_layers:
        layer.Z.assign(1.5 * generator.normal(size=layer.Z.shape))
        layer.base_kernel.lengthscales.assign(generator.uniform(0.8, 1.5, layer.Z.shape[1]))
        layer.base_kernel.variance.assign(generator.uniform(0.5, 2.0))
        layer.q_mu.assign(generator.normal(size=layer.q_mu.shape))
        layer.q_sqrt.assign(np.tril(generator.uniform(0.05, 0.3, layer.q_sqrt.shape)))
    return decoder


def one_step(views, covariance="shared", batch=slice(None)):
    """A model after one natural-gradient step of size 1, from a q(u) far from its optimum."""
    rows = NumberedRows.of(Rows.checked(views, None, None, None))
    model = LatentModel(rows.schemas, Design(N, Q, (), M, covariance, 1.0, 2, 0), rows.whole_rows())
    initialise(model, rows)
    for layer in model.gp_layers:
        layer.q_mu.assign(np.ones(layer.q_mu.shape))
        layer.q_sqrt.assign(0.5 * np.broadcast_to(np.eye(M), layer.q_sqrt.shape))
    before = [column.numpy() for column in model.latents.columns]
    model.compile(keras.optimizers.Adam(0.0))
    part = rows.take(batch)
    model.train_on_batch(list(part.views), part.y)
    return model, rows, before


def gpflow_terms(model, index, y, columns=slice(None)):
    """From `BayesianGPLVM`, for the rows where these columns are observed: the bound without the KL of q(x), and it."""
    decoder = model.decoders[index]
    y = decoder.cells(y).y.numpy()[:, columns]
    seen = ~np.isnan(y).any(1)
    mean, variance = (part.numpy()[seen] for part in unpack(model.latents.values))
    layer = decoder.gp_layers[0]
    reference = gpflow.models.BayesianGPLVM(y[seen], mean, variance, layer.base_kernel, None, layer.Z.numpy())
    reference.likelihood.variance.assign(decoder.noise())
    kl = 0.5 * np.sum(mean**2 + variance - np.log(variance) - 1)
    return float(reference.elbo()) + kl - seen.sum() * np.log(decoder.scale.numpy()[columns]).sum(), kl


@pytest.fixture
def y():
    generator = np.random.default_rng(0)
    return 5 + np.sin(generator.normal(size=(N, 2)) @ generator.normal(size=(2, 5))) * [1, 2, 3, 4, 5]


def test_a_full_batch_step_of_size_one_gives_the_bound_of_bayesian_gplvm(y):
    model, rows, _ = one_step(y)
    fit, kl = gpflow_terms(model, 0, y)
    assert queries.elbo(model, rows) == pytest.approx(fit - kl, abs=1e-6)
    assert -N * model.train_on_batch(y, rows.y) >= fit - kl  # the next local steps can only help


def test_views_with_gaps_give_the_sum_of_their_columns_bounds_on_the_observed_rows(y):
    whole, gappy = y[:, :3].copy(), y[:, 3:].copy()
    whole[-3:] = gappy[:7, 0] = gappy[4:12, 1] = np.nan
    model, rows, _ = one_step([whole, gappy], "full")
    assert rows.whole_rows() == [True, False]
    fit, _ = gpflow_terms(model, 0, whole)
    mean, variance = (part.numpy() for part in unpack(model.latents.values))
    kl = 0.5 * np.sum(mean**2 + variance - np.log(variance) - 1)
    fit += sum(gpflow_terms(model, 1, gappy, [column])[0] for column in range(2))
    assert queries.elbo(model, rows) == pytest.approx(fit - kl, abs=1e-6)


def test_a_step_moves_only_its_own_rows_and_their_optimiser_state(y):
    batch = np.array([3, 17, 4])
    model, _, before = one_step(y, batch=batch)
    for column, old in zip(model.latents.columns, before, strict=True):
        assert np.flatnonzero((column.numpy() != old).any(1)).tolist() == sorted(batch)


@pytest.mark.parametrize("covariance", ["shared", "full"])
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), inputs=st.integers(1, 4), outputs=st.integers(1, 3))
def test_moments_follow_from_gpflows_kernel_expectations(covariance, seed, inputs, outputs):
    generator = np.random.default_rng(seed)
    (layer,) = random_decoder((inputs, outputs), covariance, generator).gp_layers
    mean, variance = generator.normal(size=(5, inputs)), generator.uniform(0.01, 2, (5, inputs))
    q, kernel = DiagonalGaussian(mean, variance), layer.base_kernel
    pair = (kernel, InducingPoints(layer.Z.numpy()))
    whitening = np.linalg.inv(np.linalg.cholesky(kernel(layer.Z) + layer.jitter * np.eye(M)))
    psi1, psi2 = (
        expectation(q, pair).numpy() @ whitening.T,
        whitening @ expectation(q, pair, pair).numpy() @ whitening.T,
    )
    m, factors = layer.q_mu.numpy(), layer.full_q_sqrt().numpy()
    second = factors @ factors.swapaxes(1, 2) + np.einsum("id,jd->dij", m, m) - np.eye(M)
    expected = kernel.variance.numpy() + np.einsum("nij,dij->nd", psi2, second) - (psi1 @ m) ** 2

    ours = expectations.moments(expectations.prepare(layer), mean, variance)
    pooled = expectations.moments(expectations.prepare(layer, pooled=True), mean, variance)

    np.testing.assert_allclose(ours[0], psi1 @ m, atol=1e-6)
    np.testing.assert_allclose(ours[1], expected, atol=1e-6)
    np.testing.assert_allclose(pooled[1], expected.mean(1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("width", [1, 3])
def test_a_residual_layers_moments_agree_with_quadrature(width):
    decoder = random_decoder((2, width, 1), "full", np.random.default_rng(width), residual=True)
    decoder.skips[0].assign(np.eye(2, width)[::-1])
    mean, variance = np.array([[0.3, -0.5]]), np.array([[0.4, 0.1]])
    nodes, weights = np.polynomial.hermite_e.hermegauss(25)
    x = mean + np.sqrt(variance) * np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2
    f_mean, f_variance = (part.numpy() for part in decoder.gp_layers[0].predict(x))
    h = x @ decoder.skips[0].numpy() + f_mean

    ours = expectations.residual_moments(*decoder.posterior().hidden[0], tf.constant(mean), tf.constant(variance))

    np.testing.assert_allclose(ours[0][0], weights @ h, atol=1e-6)
    np.testing.assert_allclose(ours[1][0], weights @ (h**2 + f_variance) - (weights @ h) ** 2, atol=1e-6)


@pytest.mark.parametrize("widths", [(2,), (9,), (4, 2)])
def test_a_deeper_model_starts_as_the_shallow_one(y, widths):
    rows = NumberedRows.of(Rows.checked(y, None, None, None))
    shallow = LatentModel(rows.schemas, Design(N, Q, (), 12, "shared", "kl", 2, 0, residual=True))
    initialise(shallow, rows)
    shallow.gp_layers[0].base_kernel.lengthscales.assign([2.0, 1.5])
    deep = LatentModel(rows.schemas, replace(shallow.design, hidden_layers=widths))

    deepen(deep, shallow)

    before, after = (model.posterior().decoded[0].numpy() for model in (shallow, deep))
    assert np.std(after - before) < 0.1 * np.std(before)


def test_a_sampled_decoders_moments_agree_with_ancestral_sampling():
    generator, count = np.random.default_rng(0), 40_000
    decoder = random_decoder((2, 3, 2, 2), "full", generator)
    mean, variance = np.array([[0.3, -0.5]]), np.full((1, 2), 0.01)
    samples = generator.normal(mean, np.sqrt(variance), (count, 2))
    for layer in decoder.gp_layers:
        layer_mean, layer_variance = layer.predict(samples)
        samples = generator.normal(layer_mean, np.sqrt(layer_variance))

    draws = [tf.constant(generator.normal(size=(count, 1, width))) for width in (3, 2)]
    ours = decoder.moments(decoder.posterior(), tf.constant(mean), tf.constant(variance), draws)

    np.testing.assert_allclose(ours[0][0], samples.mean(0), atol=0.03)
    np.testing.assert_allclose(ours[1][0], samples.var(0), rtol=0.05)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(count=st.integers(2, 300), batch_size=st.integers(1, 64))
def test_an_epoch_visits_every_row_equally_often_in_even_batches(count, batch_size):
    rows = NumberedRows.of(Rows.checked(np.zeros((count, 1)), None, None, None))
    batches = [part.y[:, 0].astype(int) for part in rows.parts(batch_size, (0, 0))]
    sizes = [len(batch) for batch in batches]
    assert len(batches) == rows.num_batches(batch_size) >= 50
    assert max(sizes) <= min(batch_size, min(sizes) + 1)
    assert np.ptp(np.bincount(np.concatenate(batches), minlength=count)) == 0
