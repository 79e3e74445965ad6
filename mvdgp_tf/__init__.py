"""Multi-view deep Gaussian processes.

The public names are resolved on first use, so that importing the package does not import TensorFlow.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "DeepGPLVM": "mvdgp_tf.estimators.gplvm",
    "FusedGPLayer": "mvdgp_tf.layers.gp_layer",
    "MvDGP": "mvdgp_tf.models.mvdgp",
    "MvDGPClassifier": "mvdgp_tf.estimators.classifier",
    "MvDGPRegressor": "mvdgp_tf.estimators.regressor",
    "TensorBoard": "mvdgp_tf.training.tensorboard",
    "ViewConcatenate": "mvdgp_tf.layers.concatenate",
    "load": "mvdgp_tf.persistence.archive",
    "pretrain": "mvdgp_tf.training.pretraining",
    "stream_shards": "mvdgp_tf.training.streaming",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
