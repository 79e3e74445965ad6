import gpflow
import numpy as np
import pytest
import tensorflow as tf

from mvdgp_tf.layers import side_by_side
from mvdgp_tf.layers.gp_layer import COVARIANCES, LayerCall
from tests.helpers import gp_layer

WIDTHS = (3, 150, 5, 200, 3, 4)


def moments_and_gradients(run, layers, inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        moments = tf.nest.flatten(run(layers, inputs))
        generator = np.random.default_rng(1)
        total = sum(tf.reduce_sum(generator.normal(size=part.shape) * part) for part in moments)
    return [*moments, *tape.gradient(total, [*inputs, *(v for layer in layers for v in layer.trainable_variables)])]


@pytest.mark.parametrize("expected_rows", [0, 1000])
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_layers_that_are_alike_are_stacked_and_give_what_each_gives_alone(covariance, expected_rows, monkeypatch):
    generator = np.random.default_rng(0)
    kernels = [gpflow.kernels.Matern32(1 + width / 100, np.sqrt(width) + np.zeros(width)) for width in WIDTHS[:-2]]
    kernels += [gpflow.kernels.Matern32(0.5, 2.0), gpflow.kernels.Linear()]
    layers = []
    for width, kernel in zip(WIDTHS, kernels, strict=True):
        mean = gpflow.mean_functions.Linear(generator.normal(size=(width, 2)), generator.normal(size=2))
        layers.append(gp_layer(width, 2, kernel=kernel, mean=mean, covariance=covariance))
        layers[-1].expected_rows = expected_rows
    inputs = [tf.constant(generator.normal(size=(2, 7, width))) for width in WIDTHS]
    stacked = []
    original = side_by_side.stacked_marginals

    def spy(layers, *others):
        stacked.append([layer.Z.shape[1] for layer in layers])
        return original(layers, *others)

    monkeypatch.setattr(side_by_side, "stacked_marginals", spy)
    together = moments_and_gradients(side_by_side.marginals_of_each, layers, inputs)
    alone = moments_and_gradients(lambda *both: [LayerCall(a)(x) for a, x in zip(*both, strict=True)], layers, inputs)
    assert stacked == [[3, 5, 3], [150, 200]]
    for ours, expected in zip(together, alone, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-8, atol=1e-8)
