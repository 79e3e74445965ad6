"""What the supervised estimators share."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel
from gpflow.likelihoods import Likelihood
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from mvdgp_tf.analysis import conformal
from mvdgp_tf.analysis.assessment import Assessment, kind_of_model
from mvdgp_tf.analysis.kinds import Kind
from mvdgp_tf.data.encoders import Encoder
from mvdgp_tf.data.intake import Given, Intake, training_data
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Source, as_source, training_rows
from mvdgp_tf.data.targets import target_names
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import AnyViews, PerRow, is_stream
from mvdgp_tf.estimators.explaining import Explaining
from mvdgp_tf.estimators.wrapper import ModelWrapper
from mvdgp_tf.keras import keras
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.persistence import archive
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


@dataclass(eq=False, repr=False)
class MvDGPEstimator(Explaining, ModelWrapper):
    """A multi-view deep GP behind scikit-learn's interface: one `fit` builds, pre-trains and fine-tunes it.

    Every option may be left out. One that is None is chosen from the training rows.
    After `fit`: `model_`, the Keras model; `history_`, each stage's logs; and `dnn_`, the DNN, which is not saved.

    :param view_columns: for one matrix, each view's columns by name: a slice, positions, a mask or column names.
    :param encoders: by view, "text" or "image" for a column of texts or of pictures, or "text:NAME" or "image:NAME"
        for a pretrained model on the Hugging Face hub. After `fit`, `encoders_` has them, each with a `transform`.
    :param keep_columns: the names of columns that look like ids, and would be ignored, but are predictors.
    :param view_layers: the widths of each view's GP layers, by name or as one tuple for all. () passes a view on.
    :param shared_layers: the hidden widths after the concatenation. The output layer is always added.
    :param num_inducing: the most inducing points per layer. More are more exact, and slower.
    :param covariance: of q(u): "full" for each output, "shared" by a layer's outputs, or "diagonal".
    :param mean_function: of the hidden layers: "zero", "linear", or "network" for the layer's DNN block.
    :param kernel: "rbf", "matern32", "matern52", or a function from a layer's input width to a GPflow kernel.
    :param likelihood: "auto", a head's name such as "softmax", "student_t" or "poisson", or a GPflow likelihood.
    :param dtype: "float32" or "float64", for training. Prediction is always in float64.
    :param num_samples: per row in a training step.
    :param prediction_samples: the components of the predictive mixture.
    :param kl_weight: tempers the training loss; 1 is the paper's bound.
    :param num_data: the number of rows, for a stream of unknown length.
    :param pretrain: what the SVGPs are fitted to. True lets held-out rows choose between "pooled", the targets, and
        "closed_form", the DNN's activations. "adam" is the latter by the paper's minibatch training. False skips it.
    :param inference: "variational" or "sghmc".
    :param natural_gradient: train q(u) by natural gradients.
    :param batch_size: the rows in a step, over all devices.
    :param epochs: of fine-tuning; 0 stops after pre-training.
    :param dnn_epochs: of the DNN.
    :param svgp_epochs: of the SVGPs, with `pretrain="adam"`.
    :param learning_rate: the peak of fine-tuning's cosine schedule.
    :param early_stopping: True holds rows out and ends fine-tuning on the weights that predict them best.
        "auto" holds out fewer, and only if `epochs` is left out or the two models are compared.
    :param validation_fraction: the share of rows that is held out, up to 4,096 rows.
    :param strategy: a `tf.distribute` strategy, or "auto" to mirror over several GPUs.
    :param log_dir: a folder for TensorBoard.
    :param checkpoint_dir: a folder from which a broken fit resumes.
    :param verbose: show a progress bar per stage.
    :param random_state: the seed. None draws a new one.
    """

    _model_class = MvDGP
    _fitted_attributes = (*ModelWrapper._fitted_attributes, "_misfits")

    _: KW_ONLY
    view_columns: Mapping[str, Any] | None = None
    encoders: Mapping[str, str] | None = None
    keep_columns: Sequence[str] = ()
    view_layers: Mapping[str, Sequence[int]] | Sequence[int] | None = None
    shared_layers: Sequence[int] | None = None
    num_inducing: int | None = None
    covariance: str | None = None
    mean_function: str | None = None
    kernel: str | Callable[[int], Kernel] | None = None
    likelihood: str | Likelihood = "auto"
    dtype: str | None = None
    num_samples: int | None = None
    prediction_samples: int | None = None
    kl_weight: float | None = None
    num_data: int | None = None
    pretrain: bool | str = True
    inference: str = "variational"
    natural_gradient: bool = False
    batch_size: int | None = None
    epochs: int | None = None
    dnn_epochs: int | None = None
    svgp_epochs: int | None = None
    learning_rate: float | None = None
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    strategy: tf.distribute.Strategy | str | None = None
    log_dir: str | PathLike[str] | None = None
    checkpoint_dir: str | PathLike[str] | None = None
    verbose: bool = False
    random_state: int | np.random.RandomState | None = 0

    def _learn_targets(self, source: Source, names: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The model's likelihood and like options, and the attributes that `_encode_targets` needs. `names` are y's."""
        raise TypeError("Use MvDGPClassifier, MvDGPRegressor or MvDGPSurvival.")

    def _encode_targets(self, source: Source, fitted: Mapping[str, Any]) -> Source:
        return source

    def _kind_of_targets(self, y: np.ndarray, names: Sequence[object]) -> Kind:
        """How all these targets [N, T] are scored, whichever of them a fit sees."""
        raise NotImplementedError

    def fit(
        self,
        X: AnyViews,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        validation_data: AnyViews | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> Any:
        """Fit to views and targets, or to a `tf.data.Dataset` of both.

        :param X: a dict of name to matrix, a list of matrices or one matrix. An all-NaN row is a missing view.
        :param groups: a label per row, such as its patient. Near copies of a row flatter every score that the fit takes
            out of sample, unless they are left out together.
        :param validation_data: `(views, y)` or a dataset, to stop early on. Some rows of X may still be held out
            of the DNN's training, to choose between the pooled and the guided model.
        :param callbacks: Keras callbacks for fine-tuning.
        """
        if y is None and not is_stream(X):
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = self._targets(y, {})
        data_options = ("view_columns", "num_data", "encoders", "keep_columns", "verbose")
        options = {name: getattr(self, name) for name in data_options}
        source, found, y_is_vector, encoders = training_data(X, y, sample_weight, groups, **options)
        features = found | {"encoders_": encoders}
        for_outcome, fitted = self._learn_targets(source, getattr(y, "columns", None))
        fitted["_target_names"] = target_names(y)
        source = self._encode_targets(source, fitted)
        if validation_data is not None:
            views, *rest = validation_data if isinstance(validation_data, tuple | list) else [validation_data]
            targets = [self._targets(part, fitted) for part in rest[:1]]
            given = self._intake(source.schemas, features).match(views, *targets, *rest[1:])
            validation_rows = as_source(*given[:3], schemas=source.schemas).without_zero_weights()
            validation_data = self._encode_targets(validation_rows, fitted)

        params = self.get_params(deep=False)
        options = {name: params[name] for name in _MODEL_OPTIONS if params[name] is not None}
        if "num_data" in options and is_stream(X) and int(X.cardinality()) < 0:
            options["num_data"] = training_rows(source)  # without the rows of weight 0
        recipe = Recipe(
            options | for_outcome,
            {name: params[name] for name in _SCHEDULE_OPTIONS},
            self._seed(),
            **{name: params[name] for name in _RECIPE_OPTIONS},
        )
        result = recipe.fit(source, validation_data, callbacks)

        # Only now, so that a failed fit leaves an earlier one whole.
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(fitted | features, model_=result.model, history_=result.history, dnn_=result.dnn)
        self._y_is_vector, self._misfits = y_is_vector, result.unseen and kind_of_model(self).misfits(*result.unseen)
        return self

    def _targets(self, y: Any, fitted: Mapping[str, Any]) -> Any:
        """Users' y, or None, in a form whose rows can be matched. `fitted` is empty at the start of a fit."""
        return y

    def _calibrate(self, X: AnyViews, y: ArrayLike) -> Any:
        rows = Assessment(self, X, y)
        self._misfits = rows.kind.misfits(rows.y, rows.outputs)
        return self

    def _conformal_limits(self, coverage: float) -> np.ndarray | None:
        conformal.check_coverage(coverage)
        if (misfits := getattr(self, "_misfits", None)) is not None:
            return conformal.limits(misfits, coverage)
        warnings.warn(
            "This fit held no rows out, so the coverage rests on the model's own uncertainty, with no guarantee. "
            "Call calibrate with rows that it has not seen.",
            stacklevel=3,
        )
        return None

    def _intake(self, schemas: Sequence[ViewSchema], features: Mapping[str, Any]) -> Intake:
        width, names = features["n_features_in_"], features.get("feature_names_in_")
        return Intake(type(self).__name__, schemas, self.view_columns, width, names, features["encoders_"])

    def _matched(self, X: AnyViews, y: PerRow = None, sample_weight: PerRow = None, groups: PerRow = None) -> Given:
        check_is_fitted(self)
        return self._intake(self.model_.schemas, vars(self)).match(
            X, self._targets(y, vars(self)), sample_weight, groups
        )

    def _fitted_views(self, X: AnyViews) -> AnyViews:
        return self._matched(X).views

    def _scored(self, X: AnyViews, y: Any) -> Source:
        views, y, *_ = self._matched(X, y)
        return self._encode_targets(self.model_.source(views, y), vars(self))

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        """Without the last axis, if the prediction is one number per row."""
        return values

    def predict_uncertainty(self, X: AnyViews) -> Uncertainty:
        """Each row's `total` uncertainty, split into noise (`aleatoric`) and what the model lacks (`epistemic`)."""
        views = self._fitted_views(X)
        outputs = self.model_.predict_outputs(views)
        parts = outputs["aleatoric"], outputs["epistemic"]
        aleatoric, epistemic = (self._shaped(part) if part.ndim > 1 else part for part in parts)
        return Uncertainty(aleatoric + epistemic, aleatoric, epistemic)

    def log_density(self, X: AnyViews, y: ArrayLike | None = None) -> np.ndarray:
        """Each row's log predictive density."""
        source = self._scored(X, y)
        return self.model_.log_density(source)

    def evaluate(self, X: AnyViews, y: ArrayLike) -> dict[str, Any]:
        """Every score of these rows by name, as `mvdgp evaluate --json` prints them. Use held-out rows."""
        check_is_fitted(self)
        return Assessment(self, X, self._targets(y, vars(self))).scores

    def export(self, path: str | PathLike[str], **notes: Any) -> None:
        """Write a SavedModel, or ONNX if the name ends in `.onnx`, that takes each view's raw columns.

        `notes` go into the export's description, as JSON.
        """
        check_is_fitted(self)
        if self.encoders_:
            warnings.warn(
                f"The export takes the encoded features of {listed(self.encoders_)}, not raw texts or pictures. "
                "encoders_[view].transform gives them.",
                stacklevel=2,
            )
            notes["takes_encoded_features"] = self._described_encoders()
        self.model_.export(path, classes=getattr(self, "classes_", None), **notes)

    def _described_encoders(self) -> list[dict[str, Any]]:
        return [encoder.get_config() for encoder in self.encoders_.values()]

    def to_archive(self) -> tuple[dict[str, Any], archive.Arrays]:
        config, arrays = super().to_archive()
        return config | {"encoders": self._described_encoders()}, arrays

    def _stored_params(self) -> dict[str, Any]:
        # The model holds a likelihood object, with its values.
        return super()._stored_params() | ({} if isinstance(self.likelihood, str) else {"likelihood": None})

    @classmethod
    def from_archive(cls, config: Mapping[str, Any], arrays: archive.Arrays) -> Any:
        estimator = super().from_archive(config, arrays)
        estimator.encoders_ = {part["view"]: Encoder.from_config(part) for part in config.get("encoders", ())}
        estimator.likelihood, estimator.dnn_ = estimator.likelihood or estimator.model_.likelihood, None
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | ({"dnn_": None} if "dnn_" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(({"encoders_": {}} if "model_" in state else {}) | state)  # format 1 has none
