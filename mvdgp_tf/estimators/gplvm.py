"""The deep GP-LVM as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from mvdgp_tf.analysis.assessment import as_names
from mvdgp_tf.analysis.latent.annotation import annotate
from mvdgp_tf.analysis.latent.associations import associations
from mvdgp_tf.analysis.latent.factors import dimension_kinds
from mvdgp_tf.analysis.latent.stability import stability
from mvdgp_tf.data.container import Views
from mvdgp_tf.data.frames import column_names, is_anndata, is_mudata
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.summary import summarise
from mvdgp_tf.data.targets import as_groups
from mvdgp_tf.data.views import AnyViews, Matrix, PerRow, as_views, has_names, is_list_of_matrices, matched
from mvdgp_tf.estimators.gplvm_inputs import LatentInputs, refuse_stream
from mvdgp_tf.estimators.gplvm_options import check_options, design_for, with_shape_of
from mvdgp_tf.estimators.gplvm_outputs import deviations_view, filled_view
from mvdgp_tf.estimators.gplvm_stages import fit_afresh, fit_on
from mvdgp_tf.estimators.wrapper import ModelWrapper
from mvdgp_tf.keras import keras
from mvdgp_tf.models.gplvm import queries
from mvdgp_tf.models.gplvm.exports import export_decoder, export_encoder
from mvdgp_tf.models.gplvm.factors import Factors, find_rotation, read_factors, turn
from mvdgp_tf.models.gplvm.holding_out import with_groups
from mvdgp_tf.models.gplvm.imputation import Aids, impute, reduce_views
from mvdgp_tf.models.gplvm.model import LatentModel
from mvdgp_tf.models.gplvm.rows import NumberedRows
from mvdgp_tf.persistence.models import on_chief

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(eq=False, repr=False)
class DeepGPLVM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ModelWrapper):
    """A Bayesian GP-LVM of any depth, trained on batches. It takes one matrix or several views; NaN cells are gaps.

    An option that is None follows from the data's shape, as docs/gplvm.md describes.
    After `fit`: `embedding_`, `variance_explained_`, `loadings_`, `dimension_kinds_`, `relevance_` and
    `view_relevance_`; `likelihoods_`, `hidden_layers_` and `held_out_errors_`; `model_`, the Keras model; and
    `history_`.

    :param n_components: latent dimensions. Those that the data does not need get no relevance.
    :param hidden_layers: the widths between the latent space and each view, or "auto" to let held-out cells choose
        between none and one.
    :param given: the view, or views, whose linear effect is taken out, such as the batch. They may hold text.
    :param likelihoods: "gaussian", "bernoulli" or "negative_binomial", for all views or in a dict by view. The cells
        decide for the others.
    :param validation_fraction: the share of the rows that is held out until the last stage.
    :param covariance: of q(u): "shared" by a layer's outputs, which is exact for complete rows, or "full" for each.
    :param rate: of the natural gradient: "kl", "euclidean", or a fixed number in (0, 1].
    :param learning_rate: Adam's peak rate for the kernels, the inducing points and the noise.
    :param local_steps: on a batch's q(x), before each step on the rest.
    :param epochs: of each stage. An epoch is the fewest whole passes over the rows that make 50 steps.
    :param robust: infer a new row's q(x) at a noise level of the row's own, so that a row unlike the
        training rows gets a cautious answer, fill gaps as held-out cells have taught, and fill a whole missing view
        by regression on the others. False uses the bound as it is.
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
    _fitted_attributes = (
        *ModelWrapper._fitted_attributes,
        *("held_out_errors_", "_form", "_inputs_config", "_rotation", "_factors"),
        *("_bridges", "_bridge_groups", "_calibrations"),
    )

    n_components: int | None = None
    hidden_layers: Sequence[int] | str = ()
    _: KW_ONLY
    given: str | Sequence[str] | None = None
    likelihoods: Mapping[str, str] | str | None = None
    validation_fraction: float = 0.2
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

    def fit(
        self,
        X: AnyViews,
        y: object = None,
        *,
        groups: PerRow = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> "DeepGPLVM":
        """Learn the latent space and the decoders.

        :param X: One matrix, a dict or a list of matrices, a `Views` or a MuData. NaN cells are gaps.
        :param y: Is ignored.
        :param groups: A label for each row, such as its patient. A group's rows are held out together.
        :param callbacks: Keras callbacks, for the last stage.
        :return: This estimator.
        """
        check_options(self)
        earlier = getattr(self, "model_", None) if self.warm_start else None
        if earlier is None:
            inputs, rows = LatentInputs.for_training(X, groups, self.given, self.keep_columns)
        else:
            inputs = self._inputs
            rows = self._rows(X, groups)
            if set(as_names(self.given)) != set(inputs.given):
                raise ValueError(
                    f"warm_start goes on from a model with given={list(inputs.given)}, not {self.given!r}."
                )
        if rows.num_rows < 2:
            raise ValueError(f"There are {rows.num_rows} sample(s), and a fit needs at least 2 rows.")
        summarise(NumberedRows.of(rows))  # refuses a view that no row has
        design = design_for(self, rows, self._seed())
        rows = NumberedRows.of(with_groups(rows))
        if earlier is None:
            model, history, self._calibrations, self.held_out_errors_ = fit_afresh(self, design, rows, callbacks)
            self._rotation = find_rotation(model, rows)
        else:
            model, history = fit_on(self, with_shape_of(self, earlier.design, design), rows, callbacks, earlier)

        self.model_ = model
        self.history_ = history
        self._form = _form_of(X)
        self._inputs_config = inputs.get_config()
        self._factors = read_factors(model, rows, self._axes)
        self._bridges, self._bridge_groups = reduce_views(model, rows)
        self.n_features_in_ = sum(schema.width for schema in inputs.schemas)
        self.__dict__.pop("feature_names_in_", None)
        if self._form == "matrix" and rows.schemas[0].columns:
            self.feature_names_in_ = np.asarray(rows.schemas[0].columns, dtype=object)
        return self

    @property
    def _inputs(self) -> LatentInputs:
        check_is_fitted(self)
        config = vars(self).get("_inputs_config")
        return LatentInputs(self.model_.schemas, {}) if config is None else LatentInputs.from_config(config)

    @property
    def _axes(self) -> np.ndarray:
        """From the model's latent space to the one that users see, [Q, Q]. An older file has no rotation."""
        return vars(self).get("_rotation", np.eye(self._n_features_out))

    @property
    def likelihoods_(self) -> dict[str, str]:
        """The name of each modelled view's likelihood."""
        check_is_fitted(self)
        return dict(zip(self.model_.view_names, self.model_.likelihoods, strict=True))

    @property
    def hidden_layers_(self) -> tuple[int, ...]:
        """The widths of the fitted model's hidden layers."""
        check_is_fitted(self)
        return self.model_.design.hidden_layers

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
        return self.model_.latents.values.numpy()[:, : self._n_features_out] @ self._axes

    @property
    def view_relevance_(self) -> dict[str, np.ndarray]:
        """For each view, the latent dimensions' shares of its inverse lengthscales."""
        check_is_fitted(self)
        steps = np.linalg.inv(self._axes)  # along each dimension, in the model's own space
        inverses = [np.linalg.norm(steps * decoder.inverse_lengthscales(), axis=1) for decoder in self.model_.decoders]
        return {schema.name: part / part.sum() for schema, part in zip(self.model_.schemas, inverses, strict=True)}

    @property
    def relevance_(self) -> np.ndarray:
        """The mean of `view_relevance_` over the views, [n_components]. It adds up to 1."""
        return np.mean(list(self.view_relevance_.values()), 0)

    @property
    def _n_features_out(self) -> int:
        return self.model_.design.n_components

    def _rows(self, X: AnyViews, groups: PerRow = None) -> Rows:
        check_is_fitted(self)
        refuse_stream(X)
        if self._form == "matrix" and _form_of(X) == "matrix":
            (matrix,) = as_views(X).values()
            may_lack_ids = self.model_.schemas[0].ignored and column_names(matrix) is not None
            if matrix.shape[1] != self.n_features_in_ and not may_lack_ids:
                raise ValueError(
                    f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                    "features as input. Mark what a row lacks with NaN."
                )
        return self._inputs.rows(X, groups, self.model_.likelihoods)

    def transform(self, X: AnyViews, return_std: bool = False) -> AnyViews | tuple[AnyViews, AnyViews]:
        """Place rows in the latent space, by their observed cells.

        :param X: Rows in the form that `fit` got. Cells may be NaN, and a dict may leave views out.
        :param return_std: Whether to give the standard deviations too.
        :return: The mean of each row's q(x), [N, n_components]; or that and its standard deviation.
        """
        rows = self._rows(X)
        inferred = queries.infer(self.model_, rows, robust=bool(self.robust))
        mean, variance = turn(inferred.mean, inferred.variance, self._axes)
        return (mean, np.sqrt(variance)) if return_std else mean

    def inverse_transform(self, X: ArrayLike, return_std: bool = False) -> AnyViews | tuple[AnyViews, AnyViews]:
        """Predict the data at latent points. Given views are left out, and their effect is the average one.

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
        return queries.decode(self.model_, latents @ np.linalg.inv(self._axes))

    def impute(self, X: AnyViews, return_std: bool = False) -> AnyViews | tuple[AnyViews, AnyViews]:
        """Fill the gaps of rows. A view that was left out is added, and the given views are left out.

        :param X: Rows in the form that `fit` got. Cells may be NaN, and a dict may leave views out.
        :param return_std: Whether to give the standard deviations too. They include the noise, and are 0 in the
            observed cells.
        :return: The rows without gaps, as a matrix, a list or a dict like X; or those and their deviations.
            In a DataFrame, dates and durations are such again, and their deviations are in days.
        """
        rows = self._rows(X)
        given = as_views(X, [schema.name for schema in self._inputs.schemas])
        fitted = vars(self)
        aids = Aids(fitted.get("_bridges", ()), fitted.get("_bridge_groups"), fitted.get("_calibrations", ()))
        filled, deviations = impute(self.model_, aids, rows, robust=bool(self.robust))

        completed = []
        stds = []
        for schema, values, std in zip(rows.schemas, filled, deviations, strict=True):
            view = given.get(schema.name)
            completed.append(filled_view(values, view, schema))
            stds.append(deviations_view(std, view, schema))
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
        views = self._decode(generator.standard_normal((n_samples, self._n_features_out)) @ self._axes)
        pairs = zip(self.model_.decoders, views, strict=True)
        return self._in_form(self._form, [decoder.likelihood.draw(*view, generator) for decoder, view in pairs])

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

    def stability(self, X: AnyViews, n_resamples: int = 5, *, groups: PerRow = None) -> pd.DataFrame:
        """Tell which dimensions would come again. It fits `n_resamples` more models, each to four fifths of the rows.

        :param X: The training rows.
        :param n_resamples: The number of fits, each with a seed of its own.
        :param groups: A label for each row. A group's rows are drawn together.
        :return: For each dimension, the "median" and the "lowest" absolute correlation with its match in those fits.
        """
        if not isinstance(n_resamples, Integral) or n_resamples < 1:
            raise ValueError(f"n_resamples must be a whole number from 1, not {n_resamples!r}.")
        views, per_row = matched(X, [schema.name for schema in self._inputs.schemas], groups=groups)
        rows = with_groups(self._rows(views, per_row["groups"]))
        settled = {"n_components": self._n_features_out, "hidden_layers": self.hidden_layers_}
        plain = {"validation_fraction": 0.0, "warm_start": False, "log_dir": None, "checkpoint_dir": None}
        twin = clone(self).set_params(**settled, **plain, likelihoods=self.likelihoods_)

        def refit(chosen: np.ndarray, seed: int) -> np.ndarray:
            return twin.set_params(random_state=seed).fit(Views(views)[chosen]).embedding_

        return stability(np.asarray(self.transform(views)), refit, rows.group_numbers(), n_resamples, self.model_.seed)

    def associations(self, X: AnyViews, samples: pd.DataFrame, *, groups: PerRow = None) -> pd.DataFrame:
        """Test each used dimension against each column of a table of samples, by ranks.

        :param X: Rows in the form that `fit` got.
        :param samples: What else is known of those rows. It is matched by its index, as a view is.
        :param groups: A label for each row, if rows are not independent.
        :return: A row for each pair, the clearest first.
        """
        names = [schema.name for schema in self._inputs.schemas]
        views, per_row = matched(X, names, samples=pd.DataFrame(samples), groups=groups)
        factors = pd.DataFrame(np.asarray(self.transform(views))).loc[:, self.dimension_kinds_ != "unused"]
        return associations(factors, per_row["samples"], as_groups(per_row["groups"]))

    def annotate(self, data: AnyViews, X: AnyViews = None, *, key: str = "gplvm") -> None:
        """Write the results into an AnnData or a MuData: `obsm["X_gplvm"]`, `varm["gplvm_loadings"]` and `uns`.

        :param data: It is changed in place.
        :param X: Its rows as views with its `obs_names`, if the model takes others than its own, such as given ones.
        :param key: Takes the place of "gplvm" in those names.
        """
        if not is_anndata(data) and not is_mudata(data):
            raise TypeError(f"annotate writes into an AnnData or a MuData, not a {type(data).__name__}.")
        views = Views(as_views(data if X is None else X, [schema.name for schema in self._inputs.schemas]))
        factors = pd.DataFrame(np.asarray(self.transform(views)), data.obs_names if X is None else views.index)
        annotate(data, factors, self.loadings_, self.variance_explained_, key)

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

    def export(self, path: str | PathLike[str], method: str = "inverse_transform") -> None:
        """Export one of the model's functions, without the training rows' positions.

        :param path: A folder for a SavedModel, or a file that ends in `.onnx`.
        :param method: "inverse_transform", from `latents` to all views' columns side by side; or "transform", from the
            views to the `mean` and the `variance` of each row's position.
        """
        check_is_fitted(self)
        if method not in ("inverse_transform", "transform"):
            raise ValueError(f"method must be 'inverse_transform' or 'transform', not {method!r}.")

        def write(model: LatentModel) -> None:
            if method == "transform":
                inputs = self._inputs
                export_encoder(model, self._axes, path, inputs.schemas, inputs.split, robust=bool(self.robust))
            else:
                export_decoder(model, self._axes, path)

        on_chief(self.model_, write)


def _form_of(X: AnyViews) -> str:
    if has_names(X):
        return "dict"
    return "list" if is_list_of_matrices(X) else "matrix"
