"""A GP layer's twin as a GPflow SVGP, and the copy back.

The twin is in float64, so its own `elbo` and `predict_f` work under GPflow's default settings.
"""

from collections.abc import Mapping

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from gpflow.kernels import Kernel, MultioutputKernel
from gpflow.models import SVGP
from gpflow.utilities import deepcopy, parameter_dict
from gpflux.layers import GPLayer

from mvdgp_tf.layers.gp_layer import jitter_of
from mvdgp_tf.layers.parameters import Parameters, TransposedTriangle, named_parameters, stored_q_sqrt
from mvdgp_tf.layers.posterior import shares_a_kernel
from mvdgp_tf.layers.precision import precision


class JitteredPoints(InducingPoints):
    """Inducing points whose Kuu gets their layer's jitter, so that twin and layer whiten u alike.

    :param Z: [M, D].
    :param jitter: the layer's.
    """

    def __init__(self, Z: gpflow.Parameter, jitter: float) -> None:
        super().__init__(Z)
        self.extra_jitter = jitter - gpflow.default_jitter()


@gpflow.covariances.Kuu.register(JitteredPoints, (Kernel, MultioutputKernel))  # else the dispatch is ambiguous
def _jittered_Kuu(points: JitteredPoints, kernel: Kernel, *, jitter: float = 0.0) -> tf.Tensor:
    return kernel(points.Z) + (jitter + points.extra_jitter) * np.eye(points.Z.shape[0])


def twin_of(layer: GPLayer) -> SVGP:
    """Make a layer's twin.

    :param layer: any GP layer.
    :return: an SVGP with copies of its kernel, inducing points and mean, and a Gaussian likelihood.
    """
    covariance = getattr(layer, "covariance", "full")
    with precision("float64"):
        points = _in_float64(layer.inducing_variable)
        if shares_a_kernel(layer):
            points = SharedIndependentInducingVariables(JitteredPoints(points.inducing_variable.Z, jitter_of(layer)))
        svgp = SVGP(
            _in_float64(layer.kernel),
            gpflow.likelihoods.Gaussian(),
            points,
            mean_function=_in_float64(layer.mean_function),
            num_latent_gps=layer.num_latent_gps,
            q_diag=covariance != "full",
            whiten=layer.whiten,
        )
        if covariance == "shared":
            # GPflow wants a factor per output, so it is shown copies that exist only while it reads them.
            size, outputs = svgp.q_mu.shape
            svgp.shared_q_sqrt = gpflow.Parameter(np.eye(size)[None], transform=TransposedTriangle())
            svgp.q_sqrt = tfp.util.DeferredTensor(
                svgp.shared_q_sqrt, lambda factor: tf.tile(factor, [outputs, 1, 1]), shape=[outputs, size, size]
            )
        return svgp


def copy_into(layer: GPLayer, svgp: SVGP) -> None:
    """Give a layer its twin's values, so that it predicts what the twin does.

    :param layer: that takes the values.
    :param svgp: from `twin_of`.
    """
    for name in ("kernel", "inducing_variable", "mean_function"):
        targets = parameter_dict(getattr(layer, name))
        for path, parameter in parameter_dict(getattr(svgp, name)).items():
            targets[path].assign(parameter.numpy().astype(layer.dtype))
    layer.q_mu.assign(svgp.q_mu.numpy().astype(layer.dtype))
    layer.q_sqrt.assign(tf.cast(stored_q_sqrt(svgp), layer.dtype))


def svgp_parameters(svgps: Mapping[str, SVGP]) -> Parameters:
    """List the twins' parameters, for TensorBoard.

    :param svgps: by their layers' keys.
    :return: each parameter under a name such as "words/layer_0/lengthscales".
    """
    noises = {f"{key}/noise_variance": svgp.likelihood.variance for key, svgp in svgps.items()}
    return named_parameters(dict(svgps)) | noises


def _in_float64(module: tf.Module) -> tf.Module:
    copied = deepcopy(module)
    for owner in (copied, *copied.submodules):
        for name, part in list(vars(owner).items()):
            if isinstance(part, gpflow.Parameter) and part.dtype != tf.float64:
                transform = part.transform
                if isinstance(transform, tfp.bijectors.Scale):
                    transform = tfp.bijectors.Scale(np.float64(transform.scale))
                elif transform.dtype is not None:
                    transform = gpflow.utilities.positive()
                values = part.numpy().astype(float)
                setattr(owner, name, gpflow.Parameter(values, transform=transform, trainable=part.trainable))
    return copied
