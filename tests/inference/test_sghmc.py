import pickle

import gpflow
import numpy as np
import pytest
import tensorflow as tf

from mvdgp_tf import MvDGP, MvDGPClassifier
from mvdgp_tf.inference.sghmc import Sampler
from tests.helpers import gp_layer


def test_the_samples_follow_a_posterior_that_is_known_in_closed_form():
    # With the inducing points on the rows, and the kernel and noise fixed, the posterior is that of exact regression.
    layer, likelihood = gp_layer(1, 1, size=3, covariance="diagonal"), gpflow.likelihoods.Gaussian(0.3)
    x, y = np.array([[-1.0], [0.0], [1.5]]), np.array([[0.5], [-1.0], [2.0]])
    layer.Z.assign(x)
    for part in (layer.kernel, layer.inducing_variable, likelihood):
        gpflow.set_trainable(part, False)
    sampler = Sampler(burn_in=100, spacing=5, step_size=0.25, friction=0.2)
    model = MvDGP([[]], [layer], likelihood, sampler=sampler, prediction_samples=600)
    model.compile()
    model.fit(x, y, batch_size=3, steps_per_epoch=sampler.steps(600), verbose=0)

    new = np.array([[-1.0], [0.7], [1.5]])
    mean, variance = gpflow.models.GPR((x, y), layer.base_kernel, likelihood=likelihood).predict_f(new)
    outputs = model.predict_outputs(new)
    np.testing.assert_allclose(outputs["mean"], mean, atol=0.1)
    np.testing.assert_allclose(outputs["epistemic"], variance, rtol=0.25)


def test_a_sampled_classifier_of_several_views_learns_and_is_saved_and_exported(views, labels, tmp_path):
    options = {
        "view_layers": (3,),
        "mean_function": "linear",
        "num_inducing": 16,
        "epochs": 300,
        "prediction_samples": 10,
    }
    fitted = MvDGPClassifier(inference="sghmc", pretrain=False, **options).fit(views, labels)
    probabilities = fitted.predict_proba(views)
    assert fitted.score(views, labels) > 0.85 and int(fitted.model_.inference.kept) >= 10
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(views), probabilities)
    fitted.export(tmp_path / "1")
    exported = tf.saved_model.load(tmp_path / "1")
    served = exported.signatures["serving_default"](**{name: tf.constant(view) for name, view in views.items()})
    np.testing.assert_allclose(served["probabilities"], probabilities, atol=1e-6)
    with pytest.raises(TypeError, match="no variational bound"):
        fitted.model_.elbo(views, labels)
