"""Multi-view deep Gaussian processes: predictions with honest uncertainty from several views of the same things.

    model = MvDGPClassifier().fit({"blood": blood, "scan": scan}, diagnosis)
    model.predict_proba({"blood": new_blood})  # views may be missing
    model.save("model.keras")  # and later: mvdgp_tf.load("model.keras")

`MvDGPClassifier`, `MvDGPRegressor` and `MvDGPSurvival` are scikit-learn estimators that need no tuning, and
`cross_validate` tells whether they beat simpler methods on your data. `DeepGPLVM` learns a latent space without a
target. `MvDGP` is the Keras model inside the supervised estimators, and `pretrain` starts it.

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
    "MvDGPSurvival": "mvdgp_tf.estimators.survival",
    "TensorBoard": "mvdgp_tf.recipes.running.tensorboard",
    "UnfamiliarRowsWarning": "mvdgp_tf.data.screening.alerts",
    "ViewConcatenate": "mvdgp_tf.layers.fusion.concatenate",
    "Views": "mvdgp_tf.data.container",
    "cross_validate": "mvdgp_tf.estimators.comparison",
    "load": "mvdgp_tf.persistence.archive",
    "pretrain": "mvdgp_tf.recipes.pretraining.stages",
    "stream_shards": "mvdgp_tf.data.shards",
    "within_groups": "mvdgp_tf.data.paired",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(_HOMES[name]), name)
    except AttributeError as error:  # which `from mvdgp_tf import ...` would report as a name that does not exist
        raise ImportError(f"Importing {name} failed: {error}") from error


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
