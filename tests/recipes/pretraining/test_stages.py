import gpflow
import numpy as np
import pytest

from mvdgp_tf import MvDGP, pretrain
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.recipes.pretraining.svgps import SVGPGroup, layer_data
from tests.helpers import gp_layer, targets_for, tiny_model

DEEP = {"view_layers": {"a": (2, 2), "b": ()}, "shared_layers": (2,), "num_inducing": 12}


def dnn_data(stages, views):
    return {
        key: [part.numpy() for part in parts]
        for key, parts in layer_data(stages.dnn, Shard.whole(list(views.values()), has_gaps=True)).items()
    }


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(
    ("method", "covariance", "mean_function"),
    [
        ("closed_form", "full", "zero"),
        ("closed_form", "shared", "network"),
        ("closed_form", "diagonal", "linear"),
        ("adam", "shared", "zero"),
        ("adam", "diagonal", "linear"),
    ],
)
def test_a_copied_layer_predicts_what_its_svgp_did(views, labels, method, covariance, mean_function):
    model = tiny_model(views, labels, covariance=covariance, mean_function=mean_function, **DEEP)
    stages = pretrain(model, views, labels, method=method, dnn_epochs=5, svgp_epochs=2)
    assert list(stages) == ["dnn", "svgp"] and list(stages.svgps) == list(model.stacks.layers)
    for key, (x, _, _) in dnn_data(stages, views).items():
        svgp, layer = stages.svgps[key], model.stacks.layers[key]
        assert type(svgp) is gpflow.models.SVGP
        for ours, theirs in zip(layer.predict(x + 0.1), svgp.predict_f(x + 0.1), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.usefixtures("eager")
def test_the_closed_form_is_gpflows_collapsed_bound_on_the_rows_that_have_the_view(views, labels):
    views["a"][:7] = np.nan
    model = tiny_model(views, labels, mean_function="linear", covariance="full", **DEEP)
    stages, total = pretrain(model, views, labels, dnn_epochs=5, batch_size=16), 0.0
    for key, (x, y, counted) in dnn_data(stages, views).items():
        assert counted.sum() == (33 if key.startswith("a/") else 40)
        svgp, data = stages.svgps[key], (x[counted], y[counted])
        parts = (svgp.kernel.kernel, svgp.inducing_variable.inducing_variable.Z.numpy())
        sgpr = gpflow.models.SGPR(data, *parts, mean_function=svgp.mean_function, likelihood=svgp.likelihood)
        np.testing.assert_allclose(svgp.elbo(data), sgpr.elbo(), rtol=1e-7)
        total += float(sgpr.elbo())
    assert stages["svgp"]["loss"] == pytest.approx([-total / 40])


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_adam_maximises_the_sum_of_gpflows_bounds(views, labels, covariance):
    model = tiny_model(views, labels, mean_function="linear", covariance=covariance, **DEEP)
    stages = pretrain(model, views, labels, method="adam", dnn_epochs=2, svgp_epochs=3)
    total = sum(stages.svgps[key].elbo((x, y)) for key, (x, y, _) in dnn_data(stages, views).items())
    group = SVGPGroup(stages.dnn, stages.svgps)
    group.compile("sgd")
    np.testing.assert_allclose(group.fit(views, labels, batch_size=40, verbose=0).history["loss"], -total / 40, 1e-6)


@pytest.mark.usefixtures("eager")
def test_adam_copes_with_a_large_kernel_variance_in_float32(views, labels):
    model = tiny_model(views, labels, num_inducing=30, dtype="float32")
    stages = pretrain(model, views, labels, dnn_epochs=2)
    for svgp in stages.svgps.values():
        svgp.kernel.kernel.variance.assign(1e5)
        svgp.kernel.kernel.lengthscales.assign(100 * svgp.kernel.kernel.lengthscales)
    group = SVGPGroup(stages.dnn, stages.svgps)
    group.compile("adam")
    assert np.isfinite(group.fit(views, labels, verbose=0).history["loss"]).all()


@pytest.mark.usefixtures("eager")
def test_the_svgps_of_a_float32_model_show_their_fit_under_gpflows_own_settings(views, labels):
    model = tiny_model(views, labels, dtype="float32", mean_function="linear", **DEEP)
    stages = pretrain(model, views, labels, dnn_epochs=5)
    bound = sum(float(svgp.elbo(stages.data[key])) for key, svgp in stages.svgps.items())
    assert stages["svgp"]["loss"] == pytest.approx([-bound / 40], rel=1e-4)
    for key, (x, _) in stages.data.items():
        copied = model.stacks.layers[key].predict(x.astype("float32"))
        np.testing.assert_allclose(copied, stages.svgps[key].predict_f(x), atol=2e-3)


def test_a_kernel_of_ones_own_trains_in_float64_unless_told_otherwise(views, labels):
    def kernel(width):
        return gpflow.kernels.RBF() + gpflow.kernels.Linear()

    assert MvDGP.from_data(views, labels, kernel=kernel).dtype == "float64"
    assert MvDGP.from_data(views, labels, kernel=kernel, dtype="float32").dtype == "float32"


@pytest.mark.parametrize(("method", "dtype"), [("closed_form", "float32"), ("adam", "float32")])
def test_pretraining_alone_gives_a_model_that_predicts(views, method, dtype):
    y = targets_for("softmax", views)
    model = tiny_model(views, y, num_inducing=20, dtype=dtype)
    stages = pretrain(model, views, y, method=method, dnn_epochs=150, svgp_epochs=200)
    assert stages["dnn"]["loss"][-1] < stages["dnn"]["loss"][0]
    assert np.mean(model.predict(views).argmax(1) == y) > 0.8


@pytest.mark.usefixtures("eager")
def test_hand_built_stock_layers_with_any_kernel_are_pretrained(views, labels):
    with precision("float64"):
        stacks = {"a": [gp_layer(3, 2, stock=True)], "b": [gp_layer(2, 1, kernel=gpflow.kernels.Matern12())]}
    model = MvDGP(stacks, [gp_layer(3, 1, stock=True)], gpflow.likelihoods.Bernoulli())
    stages = pretrain(model, views, labels, dnn_epochs=5, svgp_epochs=4)
    assert stages["svgp"]["loss"][-1] < stages["svgp"]["loss"][0]
    for key, (x, _, _) in dnn_data(stages, views).items():
        np.testing.assert_allclose(model.stacks.layers[key].predict(x), stages.svgps[key].predict_f(x), atol=1e-8)


@pytest.mark.usefixtures("eager")
def test_the_closed_form_on_a_share_of_large_data_is_close_to_that_on_all_of_it(monkeypatch):
    x = np.sort(np.random.default_rng(0).uniform(-2, 2, (4000, 1)), axis=0)  # sorted, so the first rows won't do
    views, y, layers = {"a": x}, np.sin(2 * x[:, 0]), []
    for summed in (4000, 1000):
        monkeypatch.setattr("mvdgp_tf.recipes.pretraining.svgps._SUMMED_ROWS", summed)
        model = tiny_model(views, y, view_layers=(), covariance="full", num_inducing=6)
        pretrain(model, views, y, dnn_epochs=5, batch_size=1000)
        layers.append(model.stacks.layers[model.stacks.shared_keys[-1]])
    whole, share = layers
    assert not np.array_equal(whole.q_mu, share.q_mu)
    np.testing.assert_allclose(share.predict(x)[0], whole.predict(x)[0], atol=0.05)
    np.testing.assert_allclose(*(np.diagonal(layer.q_sqrt.numpy()[0]) for layer in layers), rtol=0.2)
