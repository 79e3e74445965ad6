"""GPflow's full-batch `BayesianGPLVM`, the baseline of the GP-LVM experiments."""

import time
from collections.abc import Mapping
from typing import Any

import gpflow
import numpy as np
from sklearn.decomposition import PCA

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.keras import keras
from mvdgp_tf.models.gplvm import queries
from mvdgp_tf.models.gplvm.decoder import MIN_NOISE
from mvdgp_tf.models.gplvm.model import Design, LatentModel
from mvdgp_tf.models.gplvm.rows import NumberedRows

ITERATIONS = 500


def fit(frames: np.ndarray, n_components: int, num_inducing: int, generator: np.random.Generator) -> dict[str, Any]:
    """The parameters that L-BFGS reaches from PCA, on standardised columns."""
    y = (frames - frames.mean(0)) / frames.std(0)
    start = PCA(n_components, whiten=True, svd_solver="full").fit_transform(y)
    kernel = gpflow.kernels.SquaredExponential(lengthscales=np.full(n_components, n_components**0.5))
    inducing = start[generator.choice(len(y), num_inducing, replace=False)]
    model = gpflow.models.BayesianGPLVM(y, start, np.full_like(start, 0.1), kernel, inducing_variable=inducing)
    model.likelihood.variance.assign(0.1)
    began = time.process_time()
    result = gpflow.optimizers.Scipy().minimize(
        model.training_loss, model.trainable_variables, options={"maxiter": ITERATIONS}
    )
    return {
        "latent_mean": model.X_data_mean.numpy(),
        "latent_variance": model.X_data_var.numpy(),
        "inducing": model.inducing_variable.Z.numpy(),
        "lengthscales": kernel.lengthscales.numpy(),
        "variance": kernel.variance.numpy(),
        "noise": model.likelihood.variance.numpy(),
        "seconds": time.process_time() - began,
        "bound": -result.fun / len(y),
    }


def as_latent_model(fitted: Mapping[str, Any], frames: np.ndarray) -> LatentModel:
    """The same model in this package's form, since GPflow can't infer the q(x) of a new row."""
    rows = NumberedRows.of(Rows.checked(frames, None, None, None))
    size, width = fitted["inducing"].shape
    model = LatentModel(rows.schemas, Design(len(frames), width, (), size, "shared", rate=1.0, local_steps=0, seed=0))
    (decoder,) = model.decoders
    (layer,) = model.gp_layers
    decoder.centre.assign(frames.mean(0))
    decoder.scale.assign(frames.std(0))
    decoder.excess_noise.assign(fitted["noise"] - MIN_NOISE)
    layer.Z.assign(fitted["inducing"])
    layer.base_kernel.lengthscales.assign(fitted["lengthscales"])
    layer.base_kernel.variance.assign(fitted["variance"])
    model.latents.values.assign(np.hstack([fitted["latent_mean"], np.log(fitted["latent_variance"])]))
    model.compile(keras.optimizers.Adam(0.0))
    model.train_on_batch(frames, rows.y)  # a step of size 1 gives the q(u) that GPflow integrates out
    bound = queries.elbo(model, rows) / len(frames) + np.log(frames.std(0)).sum()
    np.testing.assert_allclose(bound, fitted["bound"], atol=1e-4)
    return model
