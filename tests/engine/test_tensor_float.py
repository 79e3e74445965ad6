"""Training and exports under an emulation of TensorFloat-32, which recent GPUs use for float32 products by default."""

import numpy as np
import pytest
import tensorflow as tf

from experiments.speed.tensor_float import emulated, unguarded
from mvdgp_tf import MvDGPRegressor
from mvdgp_tf.layers.precision import exact_products
from mvdgp_tf.serving.exported import Exported

is_on = tf.config.experimental.tensor_float_32_execution_enabled


def test_a_float32_model_is_untouched_by_it_though_it_would_be_harmed(tmp_path):
    x = np.random.default_rng(0).uniform(-2, 2, (200, 2))
    y, views = np.sin(2 * x[:, 0]) * x[:, 1], {"x": x}

    def fit():
        options = {"view_layers": (), "shared_layers": (), "kernel": "rbf", "num_inducing": 64}
        return MvDGPRegressor(**options, dnn_epochs=5, epochs=20).fit(views, y)

    expected = fit().predict(views)
    with emulated():
        model = fit()
        assert is_on() and model.model_.dtype == "float32"
        np.testing.assert_allclose(model.predict(views), expected, atol=1e-6)
        model.model_.prediction_dtype = "float32"
        model.export(tmp_path / "1")
        np.testing.assert_allclose(Exported(tmp_path / "1")(views)["mean"][:, 0], expected, atol=1e-6)
        error = np.abs(model.model_(views).numpy()[:, 0] - expected).max()
        with unguarded():
            assert np.abs(model.model_(views).numpy()[:, 0] - expected).max() > max(10 * error, 1e-3)


@pytest.mark.parametrize("setting", [False, True])
def test_the_users_setting_returns_when_the_last_block_ends(setting):
    tf.config.experimental.enable_tensor_float_32_execution(setting)
    first, second = exact_products(), exact_products()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)  # as two threads may
    assert not is_on()
    second.__exit__(None, None, None)
    assert is_on() == setting
