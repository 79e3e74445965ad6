"""What the supervised estimators share. `fit` makes a `Problem` of the user's data, and hands it to a `Recipe`."""

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel
from gpflow.likelihoods import Likelihood
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from mvdgp_tf.analysis.assessment import Assessment
from mvdgp_tf.analysis.tripod.methods import versions
from mvdgp_tf.data.alignment import aligned, training_quantiles
from mvdgp_tf.data.encoders import Encoder
from mvdgp_tf.data.intake import Given, Intake, Training, training_data
from mvdgp_tf.data.panel import check_budget
from mvdgp_tf.data.schema import ViewSchema, encode
from mvdgp_tf.data.screening.alerts import warn_of_unfamiliar_rows
from mvdgp_tf.data.sources import Rows, Source, as_source
from mvdgp_tf.data.targets import as_targets, as_weights, in_order_of, target_names
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import AnyViews, PerRow, is_stream
from mvdgp_tf.estimators.adapting import Adapting
from mvdgp_tf.estimators.explaining import Explaining
from mvdgp_tf.estimators.panel import fit_panel
from mvdgp_tf.estimators.wrapper import ModelWrapper
from mvdgp_tf.keras import keras
from mvdgp_tf.metrics import conformal
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.outcomes import Outcome
from mvdgp_tf.outcomes.likelihoods import is_auto
from mvdgp_tf.persistence import archive, migrations
from mvdgp_tf.problem import Problem, choose_outcome, with_numeric_targets
from mvdgp_tf.recipes.base import Fitted
from mvdgp_tf.recipes.choice import choose_recipe
from mvdgp_tf.recipes.options import FitOptions

Estimator = TypeVar("Estimator", bound="MvDGPEstimator")

_QUANTILES = "quantiles/"  # in a file, before a view's name
_DATA_OPTIONS = ("view_columns", "num_data", "encoders", "keep_columns", "verbose")


class Uncertainty(NamedTuple):
    """Entropies in nats for a classifier, and variances of y for a regressor. The total is the sum of the others."""

    total: np.ndarray
    aleatoric: np.ndarray
    """Noise, which more rows would not remove."""
    epistemic: np.ndarray
    """What the model does not know."""


@dataclass(eq=False, repr=False)
class MvDGPEstimator(Explaining, Adapting, ModelWrapper):
    """A multi-view deep GP behind scikit-learn's interface: one `fit` builds, pre-trains and fine-tunes it.

    Every option may be left out. One that is None is chosen from the training rows.
    After `fit`: `model_`, the Keras model; `history_`, each stage's logs; and `dnn_`, the DNN if one was trained.

    :param view_columns: for one matrix, each view's columns by name: a slice, positions, a mask or column names.
    :param encoders: by view, "text" or "image" for a column of texts or of pictures, or "text:NAME" or "image:NAME"
        for a pretrained model on the Hugging Face hub. After `fit`, `encoders_` has them, each with a `transform`.
    :param keep_columns: the names of columns that look like ids, and would be ignored, but are predictors.
    :param max_columns: make a panel: the fit chooses at most so many columns, and the model reads only those. A dict
        gives a number by view, and keeps the other views whole. After `fit`, `selected_columns_` has them.
    :param allow_missing_columns: let new tables lack some of the model's columns, which then count as gaps, and have
        others. It may be set after `fit`.
    :param view_layers: the widths of each view's GP layers, by name or as one tuple for all. () passes a view on.
    :param shared_layers: the hidden widths after the concatenation. The output layer is always added.
    :param num_inducing: the most inducing points per layer. More are more exact, and slower.
    :param covariance: of q(u): "full" for each output, "shared" by a layer's outputs, or "diagonal".
    :param mean_function: of the hidden layers: "zero", "linear", or "network" for the layer's DNN block.
    :param kernel: "rbf", "matern32", "matern52", or a function from a layer's input width to a GPflow kernel.
    :param likelihood: "auto", a head's name such as "negative_binomial" or "student_t", or a GPflow likelihood.
    :param dtype: "float32" or "float64", for training. Prediction is always in float64.
    :param num_samples: per row in a training step.
    :param prediction_samples: the components of the predictive mixture.
    :param kl_weight: tempers the training loss; 1 is the paper's bound.
    :param num_data: the number of rows, for a stream of unknown length.
    :param keep_rows: let the model hold training rows, as exact GPs do. That is a little more accurate, but whoever
        gets the file gets the rows.
    :param pretrain: which model you get. True or "pooled" is the default, and "closed_form" the paper's. "adam" is
        the paper's model with the paper's minibatch training of the SVGPs, and False is that without pre-training.
    :param inference: "variational" or "sghmc".
    :param natural_gradient: train q(u) by natural gradients.
    :param batch_size: the rows in a step, over all devices.
    :param epochs: of fine-tuning; 0 stops after pre-training.
    :param dnn_epochs: of the DNN; 0 leaves it out of the default model.
    :param svgp_epochs: of the SVGPs, with `pretrain="adam"`.
    :param learning_rate: the peak of fine-tuning's cosine schedule.
    :param early_stopping: True holds rows out and ends fine-tuning on the weights that predict them best.
        "auto" holds out fewer, and only if `epochs` is left out.
    :param validation_fraction: the share of rows that is held out, up to 4,096 rows.
    :param strategy: a `tf.distribute` strategy, or "auto" to mirror over several GPUs.
    :param log_dir: a folder for TensorBoard.
    :param checkpoint_dir: a folder from which a broken fit resumes.
    :param verbose: show a progress bar per stage.
    :param random_state: the seed. None draws a new one.
    """

    _model_class = MvDGP
    _task: ClassVar[str]
    """Which outcomes it serves, as `Outcome.task` names them."""
    _fitted_attributes = (
        *ModelWrapper._fitted_attributes,
        *("classes_", "_target_names", "_y_dtype", "_y_is_vector", "_limit_table"),
        *("_offered_configs", "_fit_facts", "adaptation_"),
    )

    _: KW_ONLY
    view_columns: Mapping[str, Any] | None = None
    encoders: Mapping[str, str] | None = None
    keep_columns: Sequence[str] = ()
    max_columns: int | Mapping[str, int] | None = None
    allow_missing_columns: bool = False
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
    keep_rows: bool = False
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

    def fit(
        self: Estimator,
        X: AnyViews,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        validation_data: AnyViews | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> Estimator:
        """Fit to views and targets, or to a `tf.data.Dataset` of both.

        :param X: a dict of name to matrix, a list of matrices or one matrix. An all-NaN row is a missing view.
        :param y: the targets, unless X is a dataset that has them.
        :param sample_weight: how many rows each row counts as.
        :param groups: a label per row, such as its patient. Rows that belong together flatter every score that the fit
            takes out of sample, unless they are left out together. Copies of a row are found without it.
        :param validation_data: `(views, y)` or a dataset, to stop fine-tuning early on.
        :param callbacks: Keras callbacks for fine-tuning.
        :return: the estimator itself.
        """
        problem, about_data = self._problem(X, y, sample_weight, groups, validation_data)
        # A stream's rows of weight 0 are not among those that the user counted.
        num_data = problem.num_rows if is_stream(X) and int(X.cardinality()) < 0 else self.num_data
        derived = {"seed": self._seed(), "num_data": num_data, "chooses_likelihood": is_auto(self.likelihood)}
        options = FitOptions.among(self.get_params(deep=False) | derived)
        if self.max_columns is None:
            fitted = choose_recipe(problem, options).fit(problem, callbacks)
        else:
            check_budget(self.max_columns, [schema.name for schema in problem.source.schemas], about_data["encoders_"])
            fitted = fit_panel(problem, options, self.max_columns, callbacks)
        self._finish(problem, fitted)
        about_data |= _about_training(problem, fitted.model, about_data["encoders_"])

        # Only now, so that a failed fit leaves an earlier one whole.
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(about_data)
        self.model_ = fitted.model
        self.history_ = fitted.history
        self.dnn_ = fitted.dnn
        self._set_limits(fitted.calibration and fitted.calibration.limit_table(self.outcome_))
        return self

    def _problem(
        self, X: AnyViews, y: PerRow, sample_weight: PerRow, groups: PerRow, validation_data: AnyViews | None
    ) -> tuple[Problem, dict[str, Any]]:
        """Check the arguments of `fit`. The dict has the attributes by which later data is read in the same way."""
        params = self.get_params(deep=False)
        data_options = {name: params[name] for name in _DATA_OPTIONS}
        if is_stream(X):
            training = training_data(X, y, sample_weight, groups, **data_options)
            first_batch = _first_targets(training.source)
            as_given = first_batch.ravel() if training.y_is_vector else first_batch
            outcome_class = choose_outcome(self._task, self.likelihood, as_given, params)
        elif y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        else:
            outcome_class = choose_outcome(self._task, self.likelihood, y, params)
            y = outcome_class.read(y)
            training = training_data(X, y, sample_weight, groups, has_classes=is_classifier(self), **data_options)

        names = target_names(y)
        problem = Problem.of(
            training.source,
            outcome_class,
            likelihood=self.likelihood,
            target_names=getattr(y, "columns", names),
            class_weight=getattr(self, "class_weight", None),
            validation=self._validation_rows(validation_data, training, outcome_class, names),
            options=outcome_class.options(y, params),
        )
        y_dtype = _first_targets(training.source).dtype
        about_data = training.features | {
            "encoders_": training.encoders,
            "_target_names": names,
            "_y_dtype": y_dtype.str if y_dtype.kind in "biuf" else "<i8",
            "_y_is_vector": training.y_is_vector,
        }
        return problem, about_data | self._about_outcome(problem.outcome)

    def _validation_rows(
        self, given: AnyViews | None, training: Training, outcome_class: type[Outcome], names: Sequence[str] | None
    ) -> Source | None:
        if given is None:
            return None
        views, y, weights = keras.utils.unpack_x_y_sample_weight(tuple(given) if isinstance(given, list) else given)
        schemas = training.source.schemas
        intake = self._intake(schemas, training.features | {"encoders_": training.encoders})
        matched = intake.match(views, _read_targets(y, outcome_class, names), weights)
        return as_source(matched.views, matched.y, matched.sample_weight, schemas=schemas).without_zero_weights()

    def _finish(self, problem: Problem, fitted: Fitted) -> None:
        """Settle what this kind of estimator reports beside the recipe's prediction."""

    def _about_outcome(self, outcome: Outcome) -> dict[str, Any]:
        """The public attributes that scikit-learn expects of this kind of estimator."""
        return {}

    @property
    def outcome_(self) -> Outcome:
        """What the fitted model predicts, with the names of its classes, labels or targets."""
        check_is_fitted(self)
        return self.model_.head.outcome(self._output_names)

    @property
    def selected_columns_(self) -> dict[str, list[str | int]]:
        """The columns that the model reads, by view: their names, or their positions in a view that has none."""
        check_is_fitted(self)
        schemas = self.model_.schemas
        return {s.name: [label for place, label in enumerate(s.labels) if place not in s.ignored] for s in schemas}

    @property
    def _offered(self) -> list[ViewSchema]:
        """For a panel, all the views that it was chosen from; otherwise none."""
        return list(map(ViewSchema.from_config, self._offered_configs))

    @property
    def _output_names(self) -> Sequence[object] | None:
        return getattr(self, "classes_", self._target_names)

    # Reading data for a fitted model.

    def _intake(self, schemas: Sequence[ViewSchema], attributes: Mapping[str, Any]) -> Intake:
        width = attributes["n_features_in_"]
        names = attributes.get("feature_names_in_")
        offered = list(map(ViewSchema.from_config, attributes.get("_offered_configs", ())))
        encoders = attributes["encoders_"]
        owner = type(self).__name__
        return Intake(owner, schemas, self.view_columns, width, names, encoders, offered, self.allow_missing_columns)

    def _matched(
        self,
        X: AnyViews,
        y: PerRow = None,
        sample_weight: PerRow = None,
        groups: PerRow = None,
        *,
        warn: bool = True,
        **others: Any,
    ) -> Given:
        check_is_fitted(self)
        y = _read_targets(y, self.model_.head.outcome_class, self._target_names)
        given = self._intake(self.model_.schemas, vars(self)).match(X, y, sample_weight, groups, **others)
        if warn and not is_stream(X):
            self._warn_of_unfamiliar_rows(given)
        return given

    def _warn_of_unfamiliar_rows(self, given: Given) -> None:
        schemas = self.model_.schemas
        views = aligned(list(encode(given.views, schemas, report=None).values()), self.model_.alignments)
        screens = [screen.arrays for screen in self.model_.screens]
        warn_of_unfamiliar_rows(screens, schemas, views, given.labels)

    def _fitted_views(self, X: AnyViews) -> AnyViews:
        return self._matched(X).views

    def _outputs(self, X: AnyViews) -> dict[str, np.ndarray]:
        views = self._fitted_views(X)
        return self.model_.predict_outputs(views)

    def _scored(self, X: AnyViews, y: PerRow) -> Source:
        given = self._matched(X, y)
        return with_numeric_targets(self.model_.source(given.views, given.y), self.outcome_)

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        """Without the last axis, if the prediction is one number per row."""
        return values

    # Predicting and scoring.

    def predict_uncertainty(self, X: AnyViews) -> Uncertainty:
        """Say how unsure each prediction is.

        :param X: the views, of which some may be left out.
        :return: each row's `total` uncertainty, split into noise (`aleatoric`) and what the model lacks (`epistemic`).
        """
        outputs = self._outputs(X)
        parts = (outputs["aleatoric"], outputs["epistemic"])
        aleatoric, epistemic = (self._shaped(part) if part.ndim > 1 else part for part in parts)
        return Uncertainty(aleatoric + epistemic, aleatoric, epistemic)

    def log_density(self, X: AnyViews, y: ArrayLike | None = None) -> np.ndarray:
        """Score each row's whole predictive distribution.

        :param X: the views.
        :param y: the targets, unless X is a dataset that has them.
        :return: each row's log predictive density, [N].
        """
        source = self._scored(X, y)
        return self.model_.log_density(source)

    def evaluate(self, X: AnyViews, y: ArrayLike, *, groups: PerRow = None) -> dict[str, Any]:
        """Score some rows in every way, as `mvdgp evaluate --json` does. Use rows that the fit has not seen.

        :param X: the views.
        :param y: the targets.
        :param groups: a label per row, such as its patient. Without it the intervals take the rows as independent.
        :return: each score by name; and under "intervals", the two ends of each one's 95% confidence interval.
        """
        check_is_fitted(self)
        return Assessment(self, X, y, groups=groups).evaluation()

    def _score(self, X: AnyViews, y: PerRow, sample_weight: PerRow) -> float:
        given = self._matched(X, y, sample_weight)
        prediction = self.model_.predict(given.views)
        targets = self.outcome_.targets(as_targets(given.y, len(prediction)))
        return self.outcome_.score(targets, prediction, as_weights(given.sample_weight, len(prediction)))

    def _calibrate(self: Estimator, X: AnyViews, y: ArrayLike) -> Estimator:
        rows = Assessment(self, X, y)
        self._set_limits(rows.outcome.limit_table(rows.y, rows.outputs))
        return self

    def _set_limits(self, table: conformal.LimitTable | None) -> None:
        self._limit_table: tuple[Any, ...] | None = None if table is None else tuple(table)

    def _conformal_limits(self, coverage: float) -> np.ndarray | None:
        conformal.check_coverage(coverage)
        if self._limit_table is not None:
            return conformal.LimitTable(*self._limit_table).at(coverage)
        warnings.warn(
            "This fit held no rows out, or was adapted with few labels, so the coverage rests on the model's own "
            "uncertainty, with no guarantee. Call calibrate with rows that it has not seen.",
            stacklevel=3,
        )
        return None

    # Files.

    def export(self, path: str | PathLike[str], **notes: Any) -> None:
        """Write the prediction as a function of each view's raw columns, which runs without this package.

        :param path: a folder for a SavedModel, or a name that ends in `.onnx`.
        :param notes: JSON to add to the export's description.
        """
        check_is_fitted(self)
        if self.encoders_:
            warnings.warn(
                f"The export takes the encoded features of {listed(self.encoders_)}, not raw texts or pictures. "
                "encoders_[view].transform gives them.",
                stacklevel=2,
            )
            notes["takes_encoded_features"] = self._described_encoders()
        unread = [schema.name for schema in self._offered if schema.name not in self.model_.view_names]
        notes |= {"unread_views": unread} if unread else {}
        self.model_.export(path, classes=self._output_names, **notes)

    def to_graph(self) -> bytes | None:
        """Make the ONNX export that a saved file carries, so that the command can predict without TensorFlow.

        :return: the export; None if its libraries are not installed, or the model has no such form.
        """
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), suppress(ImportError, ValueError):
            warnings.filterwarnings("ignore", "The export takes the encoded features")  # the command encodes
            file = Path(folder, "model.onnx")
            self.export(file)
            return file.read_bytes()
        return None

    def _described_encoders(self) -> list[dict[str, Any]]:
        return [encoder.get_config() for encoder in self.encoders_.values()]

    def to_archive(self) -> tuple[dict[str, Any], archive.Arrays]:
        config, arrays = super().to_archive()
        quantiles = {f"{_QUANTILES}{view}": values for view, values in (self._quantiles or {}).items()}
        views = None if self._quantiles is None else list(self._quantiles)
        return config | {"encoders": self._described_encoders(), "quantiles": views}, {**arrays, **quantiles}

    def _stored_params(self) -> dict[str, Any]:
        # The model holds a likelihood object, with its values.
        return super()._stored_params() | ({} if isinstance(self.likelihood, str) else {"likelihood": None})

    @classmethod
    def _up_to_date(cls, attributes: Mapping[str, Any]) -> Mapping[str, Any]:
        return migrations.estimator_attributes(attributes)

    @classmethod
    def from_archive(cls: type[Estimator], config: Mapping[str, Any], arrays: archive.Arrays) -> Estimator:
        estimator = super().from_archive(config, arrays)
        estimator.encoders_ = {part["view"]: Encoder.from_config(part) for part in config.get("encoders", ())}
        estimator.likelihood = estimator.likelihood or estimator.model_.likelihood
        estimator.dnn_ = None
        views = config.get("quantiles")
        estimator._quantiles = None if views is None else {view: arrays[f"{_QUANTILES}{view}"] for view in views}
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | ({"dnn_": None} if "dnn_" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(self._up_to_date(state) if "model_" in state else state)


def _about_training(problem: Problem, model: MvDGP, encoders: Mapping[str, Encoder]) -> dict[str, Any]:
    """What `adapt`, a panel and the report's methods need to know of the training rows."""
    source = problem.source
    is_panel = tuple(model.schemas) != source.schemas
    groups = int(source.group_numbers().max() + 1) if isinstance(source, Rows) else problem.num_rows
    tables = [schema for schema in model.schemas if schema.name not in encoders]
    return {
        "_offered_configs": [schema.get_config() for schema in source.schemas] if is_panel else [],
        "_quantiles": training_quantiles(source, tables, model.seed),
        "_fit_facts": {"rows": problem.num_rows, "groups": groups, "versions": versions()},
        "adaptation_": None,
    }


def _first_targets(source: Source) -> np.ndarray:
    return next(source.parts(source.chunk_size)).y


def _read_targets(y: PerRow, outcome_class: type[Outcome], names: Sequence[str] | None) -> PerRow:
    """A user's y for a model that was fitted to targets of these names, in a form whose rows can be matched."""
    return None if y is None else in_order_of(outcome_class.read(y), names)
