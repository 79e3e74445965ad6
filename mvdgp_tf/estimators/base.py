"""What the classifier and the regressor share."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mvdgp_tf.analysis import importance
from mvdgp_tf.data.sources import Source, as_source, training_rows
from mvdgp_tf.data.views import Views, as_views, has_names, is_stream, split_columns
from mvdgp_tf.estimators.strategic import StrategicEstimator
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.models.replicas import is_chief
from mvdgp_tf.models.sampled import SampledMvDGP
from mvdgp_tf.persistence import archive
from mvdgp_tf.persistence.codec import decode_all, encode_all
from mvdgp_tf.training.recipe import Recipe

_MODEL_OPTIONS = (
    *("view_layers", "shared_layers", "num_inducing", "covariance", "mean_function", "kernel", "dtype"),
    *("num_samples", "prediction_samples", "kl_weight", "natural_gradient", "num_data"),
)
_SCHEDULE_OPTIONS = ("batch_size", "epochs", "dnn_epochs", "svgp_epochs", "learning_rate")
_RECIPE_OPTIONS = (
    *("pretrain", "inference", "early_stopping", "validation_fraction"),
    *("strategy", "verbose", "log_dir", "checkpoint_dir"),
)


class Uncertainty(NamedTuple):
    """Entropies in nats for a classifier, and variances of y for a regressor. The total is the sum of the others."""

    total: np.ndarray
    aleatoric: np.ndarray
    """Noise, which more rows would not remove."""
    epistemic: np.ndarray
    """What the model does not know."""


class MvDGPEstimator(StrategicEstimator):
    """The three stages behind one `fit`. docs/reference.md explains each option; None follows from the data's shape."""

    _is_classifier = False
    _fitted_attributes: tuple[str, ...] = ("history_", "n_features_in_", "feature_names_in_")

    def __init__(
        self,
        *,
        view_columns: Mapping[str, Any] | None = None,
        view_layers: Any = None,
        shared_layers: Sequence[int] | None = None,
        num_inducing: int | None = None,
        covariance: str | None = None,
        mean_function: str | None = None,
        kernel: Any = None,
        likelihood: Any = "auto",
        dtype: str | None = None,
        num_samples: int | None = None,
        prediction_samples: int | None = None,
        kl_weight: float | None = None,
        num_data: int | None = None,
        pretrain: bool | str = True,
        inference: str = "variational",
        natural_gradient: bool = False,
        batch_size: int | None = None,
        epochs: int | None = None,
        dnn_epochs: int | None = None,
        svgp_epochs: int | None = None,
        learning_rate: float | None = None,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        strategy: Any = None,
        log_dir: str | PathLike[str] | None = None,
        checkpoint_dir: str | PathLike[str] | None = None,
        verbose: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.view_columns = view_columns
        self.view_layers = view_layers
        self.shared_layers = shared_layers
        self.num_inducing = num_inducing
        self.covariance = covariance
        self.mean_function = mean_function
        self.kernel = kernel
        self.likelihood = likelihood
        self.dtype = dtype
        self.num_samples = num_samples
        self.prediction_samples = prediction_samples
        self.kl_weight = kl_weight
        self.num_data = num_data
        self.pretrain = pretrain
        self.inference = inference
        self.natural_gradient = natural_gradient
        self.batch_size = batch_size
        self.epochs = epochs
        self.dnn_epochs = dnn_epochs
        self.svgp_epochs = svgp_epochs
        self.learning_rate = learning_rate
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.strategy = strategy
        self.log_dir = log_dir
        self.checkpoint_dir = checkpoint_dir
        self.verbose = verbose
        self.random_state = random_state

    def _learn_targets(self, source: Source) -> tuple[Any, dict[str, Any]]:
        """The likelihood to use, and the fitted attributes that `_encode_targets` needs."""
        raise TypeError("Use MvDGPClassifier or MvDGPRegressor.")

    def _encode_targets(self, source: Source, fitted: Mapping[str, Any]) -> Source:
        return source

    def fit(
        self, X: Views, y: Any = None, sample_weight: Any = None, *, validation_data: Any = None, callbacks: Any = ()
    ) -> Any:
        """Fit to views and targets, or to a `tf.data.Dataset` of both.

        :param validation_data: `(views, y)` or a dataset, to stop early on, in place of rows held out of X.
        :param callbacks: Keras callbacks for fine-tuning.
        """
        if y is None and not is_stream(X):
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        source = as_source(self._views(X), self._targets(y), sample_weight, num_data=self.num_data)
        if training_rows(source) < 2:
            raise ValueError("There is only 1 sample, and a fit needs at least 2 rows.")
        if sample_weight is not None and not np.asarray(sample_weight).any():
            raise ValueError("sample_weight is zero for every row.")
        likelihood, fitted = self._learn_targets(source)
        if validation_data is not None:
            views, *rest = validation_data if isinstance(validation_data, tuple | list) else [validation_data]
            validation_data = self._encode_targets(as_source(self._views(views), *rest, schemas=source.schemas), fitted)

        params = self.get_params(deep=False)
        options = {name: params[name] for name in _MODEL_OPTIONS if params[name] is not None}
        recipe = Recipe(
            {**options, "likelihood": likelihood},
            {name: params[name] for name in _SCHEDULE_OPTIONS},
            self._seed(),
            **{name: params[name] for name in _RECIPE_OPTIONS},
        )
        result = recipe.fit(self._encode_targets(source, fitted), validation_data, self._is_classifier, callbacks)

        # Only now, so that a failed fit leaves an earlier one whole.
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(fitted, model_=result.model, history_=result.history, dnn_=result.dnn)
        is_split = self.view_columns is not None and not has_names(X) and not is_stream(X)
        self.n_features_in_ = (
            as_views(X)["view0"].shape[1] if is_split else sum(schema.width for schema in source.schemas)
        )
        if isinstance(X, pd.DataFrame) and all(isinstance(column, str) for column in X.columns):
            self.feature_names_in_ = np.asarray(X.columns, dtype=object)
        return self

    def _targets(self, y: Any) -> Any:
        return y

    def _views(self, X: Views) -> Views:
        if self.view_columns is None or has_names(X) or is_stream(X):
            return X
        return split_columns(X, self.view_columns)

    def _fitted_views(self, X: Views) -> Views:
        check_is_fitted(self)
        if has_names(X) or is_stream(X) or (self.view_columns is None and len(self.model_.schemas) > 1):
            return X
        (X,) = as_views(X, self.model_.view_names[:1]).values()
        names = getattr(self, "feature_names_in_", None)
        if isinstance(X, pd.DataFrame) and names is not None and self.view_columns is not None:
            if lacking := [name for name in names if name not in X.columns]:
                raise ValueError(f"X lacks {len(lacking)} column(s) that it had in training: {lacking[:5]}.")
            X = X[list(names)]
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} features "
                f"as input, for its views {self.model_.view_names}."
            )
        return self._views(X)

    def _scored(self, X: Views, y: Any) -> Source:
        views = self._fitted_views(X)
        return self._encode_targets(self.model_.source(views, y), vars(self))

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values

    def predict_uncertainty(self, X: Views) -> Uncertainty:
        views = self._fitted_views(X)
        outputs = self.model_.predict_outputs(views)
        aleatoric, epistemic = self._shaped(outputs["aleatoric"]), self._shaped(outputs["epistemic"])
        return Uncertainty(aleatoric + epistemic, aleatoric, epistemic)

    def log_density(self, X: Views, y: Any = None) -> np.ndarray:
        """Each row's log predictive density."""
        source = self._scored(X, y)
        return self.model_.log_density(source)

    def view_importance(self, X: Views, y: Any = None, *, averaged: bool = True) -> dict[str, float]:
        """For each view, how much the mean log density of these rows falls without it. Use held-out rows.

        The fall is `averaged` over which other views are present; with False they all are.
        """
        source = self._scored(X, y)
        return importance.view_importance(self.model_, source, averaged=averaged)

    def column_relevance(self) -> dict[str, dict[str, float]]:
        """For each view, its columns' shares of its first layer's inverse lengthscales, by name."""
        check_is_fitted(self)
        return importance.column_relevance(self.model_)

    def export(self, path: str | PathLike[str]) -> None:
        """Write a SavedModel that takes each view's raw columns."""
        check_is_fitted(self)
        self.model_.export(path, classes=getattr(self, "classes_", None))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one `.keras` file, for `mvdgp_tf.load`."""
        check_is_fitted(self)
        if is_chief(self.model_.distribute_strategy):
            archive.save(self, path)

    def to_archive(self) -> tuple[dict[str, Any], archive.Arrays]:
        params = {**self.get_params(deep=False), "strategy": None}
        if isinstance(self.random_state, np.random.RandomState):
            params["random_state"] = self.model_.seed
        if not isinstance(self.likelihood, str):
            params["likelihood"] = None  # the model holds it, with its values
        fitted = {name: vars(self)[name] for name in self._fitted_attributes if name in vars(self)}
        model, arrays = self.model_.to_archive()
        return {"params": encode_all(params), "fitted": encode_all(fitted), "model": model}, arrays

    @classmethod
    def from_archive(cls, config: Mapping[str, Any], arrays: archive.Arrays) -> Any:
        params = decode_all(config["params"])
        model = (SampledMvDGP if "sampler" in config["model"]["model"] else MvDGP).from_archive(config["model"], arrays)
        estimator = cls(**{**params, "likelihood": params["likelihood"] or model.likelihood})
        fitted = decode_all(config["fitted"])
        estimator.__dict__.update({name: fitted[name] for name in cls._fitted_attributes if name in fitted})
        estimator.model_, estimator.dnn_ = model, None
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | ({"dnn_": None} if "dnn_" in state else {})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
