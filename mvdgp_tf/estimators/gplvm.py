"""The deep GP-LVM as a scikit-learn transformer."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from mvdgp_tf.analysis.latent.factors import dimension_kinds
from mvdgp_tf.data.frames import column_names, row_labels
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.summary import summarise
from mvdgp_tf.data.times import filled_times
from mvdgp_tf.data.views import AnyViews, Matrix, as_views, has_names, is_list_of_matrices, is_stream
from mvdgp_tf.engine.strategies import as_strategy, synchronise
from mvdgp_tf.estimators.gplvm_options import check_options, design_for, with_shape_of
from mvdgp_tf.estimators.wrapper import ModelWrapper
from mvdgp_tf.keras import keras
from mvdgp_tf.models.gplvm import defaults, queries
from mvdgp_tf.models.gplvm.factors import Factors, read_factors
from mvdgp_tf.models.gplvm.imputation import impute, reduce_views
from mvdgp_tf.models.gplvm.model import LatentModel
from mvdgp_tf.models.gplvm.rows import NumberedRows
from mvdgp_tf.models.gplvm.start import carry_over, initialise
from mvdgp_tf.persistence.models import on_chief
from mvdgp_tf.recipes.running.checkpoints import model_fingerprint
from mvdgp_tf.recipes.running.runner import StageRunner

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(eq=False, repr=False)
class DeepGPLVM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ModelWrapper):
    """A Bayesian GP-LVM of any depth, trained on batches. It takes one matrix or several views; NaN cells are gaps.

    An option that is None follows from the data's shape, as docs/gplvm.md describes.
    After `fit`: `embedding_`, `variance_explained_`, `loadings_`, `dimension_kinds_`, `relevance_` and
    `view_relevance_`; `model_`, the Keras model; and `history_`.

    :param n_components: latent dimensions. Those that the data does not need get no relevance.
    :param hidden_layers: the widths between the latent space and each view.
    :param covariance: of q(u): "shared" by a layer's outputs, which is exact for complete rows, or "full" for each.
    :param rate: of the natural gradient: "kl", "euclidean", or a fixed number in (0, 1].
    :param learning_rate: Adam's peak rate for the kernels, the inducing points and the noise.
    :param local_steps: on a batch's q(x), before each step on the rest.
    :param epochs: an epoch is the fewest whole passes over the rows that make 50 steps.
    :param robust: infer a new row's q(x) at a noise level of the row's own, so that a row unlike the
        training rows gets a cautious answer, and fill a whole missing view by regression on the others.
        False uses the bound as it is.
    :param warm_start: a fitted model goes on training, on the same rows or on others, in place of starting afresh.
    :param keep_columns: the names of columns that look like ids, and would be ignored, but are measurements.
    :param num_inducing: per layer.
    :param batch_size: the rows in a step, over all devices.
    :param strategy: a `tf.distribute` strategy, or "auto" to mirror over several GPUs.
    :param log_dir: a folder for TensorBoard.
    :param checkpoint_dir: a folder from which a broken fit resumes.
    :param verbose: show a progress bar.
    :param random_state: the seed. None draws a new one.
    """

    _model_class = LatentModel
    _fitted_attributes = (*ModelWrapper._fitted_attributes, "_form", "_factors", "_bridges")

    n_components: int | None = None
    hidden_layers: Sequence[int] = ()
    _: KW_ONLY
    num_inducing: int | None = None
    covariance: str = "shared"
    rate: str | float = "kl"
    learning_rate: float = 0.02
    local_steps: int = 2
    batch_size: int = 128
    epochs: int | None = None
    robust: bool = True
    warm_start: bool = False
    keep_columns: Sequence[str] = ()
    strategy: tf.distribute.Strategy | str | None = None
    log_dir: str | PathLike[str] | None = None
    checkpoint_dir: str | PathLike[str] | None = None
    verbose: bool = False
    random_state: int | np.random.RandomState | None = 0

    def fit(self, X: AnyViews, y: object = None, *, callbacks: Sequence[keras.callbacks.Callback] = ()) -> "DeepGPLVM":
        """Learn the latent space and the decoders.

        :param X: One matrix, a dict or a list of matrices, a `Views` or a MuData. NaN cells are gaps.
        :param y: Is ignored.
        :param callbacks: Keras callbacks.
        :return: This estimator.
        """
        check_options(self)
        earlier = getattr(self, "model_", None) if self.warm_start else None
        rows = _training_rows(X, self.keep_columns) if earlier is None else NumberedRows.of(self._rows(X))
        if rows.num_rows < 2:
            raise ValueError(f"There are {rows.num_rows} sample(s), and a fit needs at least 2 rows.")
        design = design_for(self, rows.num_rows, sum(schema.width for schema in rows.schemas), self._seed())
        if earlier is not None:
            summarise(rows)  # refuses a view that no row has
            design = with_shape_of(self, earlier.design, design)
            latents = queries.infer(earlier, self._rows(X), robust=False)
        steps = defaults.steps(rows.num_rows, self.batch_size)
        epochs = self.epochs or math.ceil(steps / rows.num_batches(self.batch_size))
        with as_strategy(self.strategy).scope():
            model = LatentModel(rows.schemas, design, rows.whole_rows())
            earlier_steps = [int(earlier.step)] if earlier else []
            settings = (model_fingerprint(model), design, self.batch_size, epochs, self.learning_rate, *earlier_steps)
            strategy = model.distribute_strategy
            runner = StageRunner(strategy, rows, settings, self.verbose, self.log_dir, self.checkpoint_dir)
            if earlier is None:
                initialise(model, rows)
            else:
                carry_over(model, earlier, latents)
            synchronise(model)
        history = runner.fit("gplvm", model, rows, self.batch_size, epochs, self.learning_rate, callbacks=callbacks)

        self.model_ = model
        self.history_ = history
        self._form = _form_of(X)
        self._factors = read_factors(model, rows)
        self._bridges = reduce_views(model, rows)
        self.n_features_in_ = sum(schema.width for schema in rows.schemas)
        self.__dict__.pop("feature_names_in_", None)
        if self._form == "matrix" and rows.schemas[0].columns:
            self.feature_names_in_ = np.asarray(rows.schemas[0].columns, dtype=object)
        return self

    @property
    def variance_explained_(self) -> pd.DataFrame:
        """The share of each view's variance that each latent dimension explains, [views, n_components]."""
        shares = pd.DataFrame(self._fitted_factors()["explained"], list(self.model_.view_names))
        return shares.rename_axis(index="view", columns="dimension")

    @property
    def loadings_(self) -> dict[str, pd.DataFrame]:
        """For each view, how far each column rises per unit of each dimension, [columns, n_components]."""
        return {
            schema.name: pd.DataFrame(part, schema.columns or None, copy=True).rename_axis(
                index="column", columns="dimension"
            )
            for part, schema in zip(self._fitted_factors()["loadings"], self.model_.schemas, strict=True)
        }

    @property
    def dimension_kinds_(self) -> pd.Series:
        """By dimension: "shared" if it explains 1% or more of several views, "private" if of one, or "unused"."""
        return dimension_kinds(self.variance_explained_)

    def _fitted_factors(self) -> Factors:
        check_is_fitted(self)
        if "_factors" not in vars(self):
            raise AttributeError(
                "This model was saved without its variance explained and loadings. To get them, fit it to its "
                "rows with warm_start=True and epochs=1."
            )
        return self._factors

    @property
    def embedding_(self) -> np.ndarray:
        """The means of the training rows' q(x), [N, n_components]."""
        check_is_fitted(self)
        return self.model_.latents.values.numpy()[:, : self._n_features_out]

    @property
    def view_relevance_(self) -> dict[str, np.ndarray]:
        """For each view, the latent dimensions' shares of its first layer's inverse lengthscales."""
        check_is_fitted(self)
        inverses = [1.0 / decoder.gp_layers[0].base_kernel.lengthscales.numpy() for decoder in self.model_.decoders]
        return {schema.name: part / part.sum() for schema, part in zip(self.model_.schemas, inverses, strict=True)}

    @property
    def relevance_(self) -> np.ndarray:
        """The mean of `view_relevance_` over the views, [n_components]. It adds up to 1."""
        return np.mean(list(self.view_relevance_.values()), 0)

    @property
    def _n_features_out(self) -> int:
        return self.model_.design.n_components

    def _rows(self, X: AnyViews) -> Rows:
        check_is_fitted(self)
        _refuse_stream(X)
        if self._form == "matrix" and _form_of(X) == "matrix":
            (matrix,) = as_views(X).values()
            may_lack_ids = self.model_.schemas[0].ignored and column_names(matrix) is not None
            if matrix.shape[1] != self.n_features_in_ and not may_lack_ids:
                raise ValueError(
                    f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                    "features as input. Mark what a row lacks with NaN."
                )
        return Rows.checked(X, None, None, self.model_.schemas)

    def transform(self, X: AnyViews, return_std: bool = False) -> AnyViews | tuple[AnyViews, AnyViews]:
        """Place rows in the latent space, by their observed cells.

        :param X: Rows in the form that `fit` got. Cells may be NaN, and a dict may leave views out.
        :param return_std: Whether to give the standard deviations too.
        :return: The mean of each row's q(x), [N, n_components]; or that and its standard deviation.
        """
        rows = self._rows(X)
        inferred = queries.infer(self.model_, rows, robust=bool(self.robust))
        return (inferred.mean, np.sqrt(inferred.variance)) if return_std else inferred.mean

    def inverse_transform(self, X: ArrayLike, return_std: bool = False) -> AnyViews | tuple[AnyViews, AnyViews]:
        """Predict the data at latent points.

        :param X: The points, [N, n_components].
        :param return_std: Whether to give the standard deviations too, which include the noise.
        :return: The means, as a matrix, a list or a dict like the one that `fit` got; or those and their deviations.
        """
        views = self._decode(X)
        means = self._in_form(self._form, [mean for mean, _ in views])
        return (means, self._in_form(self._form, [np.sqrt(variance) for _, variance in views])) if return_std else means

    def _decode(self, points: ArrayLike) -> list[queries.Moments]:
        check_is_fitted(self)
        latents = check_array(points, dtype=np.float64, input_name="latents")
        if latents.shape[1] != self._n_features_out:
            raise ValueError(
                f"The latent points have {latents.shape[1]} columns, but n_components is {self._n_features_out}."
            )
        return queries.decode(self.model_, latents)

    def impute(self, X: AnyViews, return_std: bool = False) -> AnyViews | tuple[AnyViews, AnyViews]:
        """Fill the gaps of rows. A view that was left out is added.

        :param X: Rows in the form that `fit` got. Cells may be NaN, and a dict may leave views out.
        :param return_std: Whether to give the standard deviations too. They include the noise, and are 0 in the
            observed cells.
        :return: The rows without gaps, as a matrix, a list or a dict like X; or those and their deviations.
            In a DataFrame, dates and durations are such again, and their deviations are in days.
        """
        rows = self._rows(X)
        given = as_views(X, [schema.name for schema in rows.schemas])
        filled, deviations = impute(self.model_, vars(self).get("_bridges", ()), rows, robust=bool(self.robust))

        completed = []
        stds = []
        for schema, values, std in zip(rows.schemas, filled, deviations, strict=True):
            view = given.get(schema.name)
            completed.append(_with_times(_with_ignored_cells(_like(values, view, schema), view, schema), view, schema))
            stds.append(_with_ignored_cells(_like(std, view, schema), view, schema, 0.0))
        form = _form_of(X)
        return (
            (self._in_form(form, completed), self._in_form(form, stds))
            if return_std
            else self._in_form(form, completed)
        )

    def sample(self, n_samples: int = 1, random_state: int | np.random.RandomState | None = None) -> AnyViews:
        """Draw new rows, each from its own draw of the latent prior.

        :param n_samples: The number of rows.
        :param random_state: The seed; by default the model's.
        :return: The rows, as a matrix, a list or a dict like the one that `fit` got.
        """
        check_is_fitted(self)
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise ValueError(f"n_samples must be a whole number from 1, not {n_samples!r}.")
        generator = check_random_state(self.model_.seed % 2**32 if random_state is None else random_state)
        views = self._decode(generator.standard_normal((n_samples, self._n_features_out)))
        return self._in_form(self._form, [generator.normal(mean, np.sqrt(variance)) for mean, variance in views])

    def score_samples(self, X: AnyViews) -> np.ndarray:
        """Tell how likely each row is.

        :param X: Rows in the form that `fit` got. Cells may be NaN, and a dict may leave views out.
        :return: The variational bound on the log density of each row's observed cells, in the data's units, [N].
        """
        rows = self._rows(X)
        return queries.infer(self.model_, rows, robust=False).bound

    def score(self, X: AnyViews, y: object = None) -> float:
        """Tell how likely some rows are.

        :param X: Rows in the form that `fit` got. Cells may be NaN, and a dict may leave views out.
        :param y: Is ignored.
        :return: The mean of `score_samples`.
        """
        return float(self.score_samples(X).mean())

    def plot_latent_space(self, labels: ArrayLike | None = None) -> "Figure":
        """Draw the training rows in the two most relevant dimensions, and the relevances.

        :param labels: A class or a number for each training row, which gives its colour.
        :return: A Matplotlib figure.
        """
        from mvdgp_tf.analysis.latent.plots import plot_latent_space

        return plot_latent_space(self.embedding_, self.view_relevance_, labels)

    def _in_form(self, form: str, views: list[Matrix]) -> AnyViews:
        # A file of format 2 notes a MuData or a `Views` as one matrix.
        if form == "dict" or (form == "matrix" and len(views) > 1):
            return {schema.name: view for schema, view in zip(self.model_.schemas, views, strict=True)}
        return views if form == "list" else views[0]

    def export(self, path: str | PathLike[str]) -> None:
        """Export the decoder, from `latents` to all views' columns side by side.

        :param path: A folder for a SavedModel, or a file that ends in `.onnx`.
        """
        check_is_fitted(self)
        on_chief(self.model_, lambda model: queries.export_decoder(model, path))


def _refuse_stream(X: AnyViews) -> None:
    if is_stream(X):
        raise TypeError("DeepGPLVM keeps a q(x) for each row, so it takes matrices, not a tf.data.Dataset.")


def _training_rows(X: AnyViews, keep_columns: Sequence[str]) -> NumberedRows:
    _refuse_stream(X)
    rows = Rows.for_training(X, keep_columns=keep_columns)
    for schema in rows.schemas:
        if schema.categories:
            column = schema.column_name(min(schema.categories))
            raise ValueError(f"Column {column!r} of view {schema.name!r} is text. DeepGPLVM models numbers only.")
    return NumberedRows.of(rows)


def _form_of(X: AnyViews) -> str:
    if has_names(X):
        return "dict"
    return "list" if is_list_of_matrices(X) else "matrix"


def _like(values: np.ndarray, given: Matrix | None, schema: ViewSchema) -> Matrix:
    """A DataFrame where the given view had names, with its index and its order of columns."""
    if given is None or row_labels(given) is None:
        return values
    return pd.DataFrame(values[:, _places_of(given, schema)], given.index, given.columns)


def _places_of(given: Matrix, schema: ViewSchema) -> np.ndarray:
    """For each given column, its position in the model's view."""
    names = column_names(given)
    if names and schema.columns and set(names) <= set(schema.columns):
        return pd.Index(schema.columns).get_indexer(names)
    return np.arange(schema.width)


def _with_ignored_cells(result: Matrix, given: Matrix | None, schema: ViewSchema, value: float | None = None) -> Matrix:
    """The model took the ignored columns for gaps. Their filled cells get back their own values, or get `value`."""
    if given is None or not schema.ignored:
        return result
    cells = pd.DataFrame(given.toarray() if sparse.issparse(given) else given)
    table = pd.DataFrame(result)
    for place in np.flatnonzero(np.isin(_places_of(given, schema), schema.ignored)):
        own = cells.iloc[:, place]
        if value is None and own.notna().all():
            table.isetitem(place, own.array)
        else:
            table.isetitem(place, np.where(own.isna(), table.iloc[:, place], own if value is None else value))
    return table if isinstance(result, pd.DataFrame) else table.to_numpy()


def _with_times(result: Matrix, given: Matrix | None, schema: ViewSchema) -> Matrix:
    """The model reads dates and durations as days. A DataFrame gets them back as times, the observed ones exactly."""
    if not isinstance(result, pd.DataFrame) or not isinstance(given, pd.DataFrame | pd.Series):
        return result
    for place, position in enumerate(_places_of(given, schema)):
        if position in schema.times and position not in schema.ignored:
            own = pd.DataFrame(given).iloc[:, place]
            result.isetitem(place, filled_times(own, result.iloc[:, place].to_numpy(float), schema.times[position]))
    return result
