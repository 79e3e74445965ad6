"""What users pass to an estimator, turned into what its model takes."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.container import Views
from mvdgp_tf.data.copies import Copies
from mvdgp_tf.data.encoders import Encoder, encoded, fit_encoders, with_cells
from mvdgp_tf.data.frames import column_names, has_default_names, take_columns, take_rows, with_columns, with_row_labels
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.schema.categories import RARE
from mvdgp_tf.data.schema.encoding import HOW_TO_ALLOW, cut_to_panel
from mvdgp_tf.data.sources import Rows, Source, as_source, training_rows
from mvdgp_tf.data.targets import as_weights
from mvdgp_tf.data.text import as_text, listed
from mvdgp_tf.data.views import (
    AnyViews,
    Matrix,
    PerRow,
    count_rows,
    has_names,
    is_list_of_matrices,
    is_stream,
    matched,
    split_columns,
)

_LOW_MEAN_WEIGHT = 0.02  # below this the weights are shares, not counts of rows
_ABOUT_ONE_ROW = 1.01  # shares that sum to 1, but for rounding


class Training(NamedTuple):
    """The rows to learn from, and what an estimator must remember of their form."""

    source: Source
    features: dict[str, int | np.ndarray]
    """`n_features_in_`, and `feature_names_in_` if X was one table whose columns' names are all text."""
    y_is_vector: bool
    encoders: dict[str, Encoder]


class Given(NamedTuple):
    """Users' data for a fitted model, with the rows matched."""

    views: AnyViews
    y: PerRow
    sample_weight: PerRow
    groups: PerRow = None
    raw: AnyViews = None
    """The views before they were encoded, with any views and columns that the model does not read."""
    subgroups: PerRow = None

    @property
    def labels(self) -> pd.Index:
        """The rows' labels, or their positions if no view has any."""
        frames = (view.index for view in (self.raw or {}).values() if isinstance(view, pd.DataFrame))
        return next(frames, pd.RangeIndex(count_rows(self.views)))


def training_data(
    X: AnyViews,
    y: PerRow = None,
    sample_weight: PerRow = None,
    groups: PerRow = None,
    *,
    view_columns: Mapping[str, object] | None = None,
    num_data: int | None = None,
    encoders: Mapping[str, str] | None = None,
    keep_columns: Collection[str] = (),
    verbose: bool = False,
    has_classes: bool = False,
) -> Training:
    """Match and check the arguments of `fit`. Rows of weight 0 or with no target are gone before all else.

    Copies of a row become one group, and exact repeats one row with their joint weight.

    :param X: The views, or a `tf.data.Dataset` of views and targets.
    :param y: The targets.
    :param sample_weight: How many rows each row counts as.
    :param groups: A label for each row, such as its patient.
    :param view_columns: How to cut X into views, if it is one matrix.
    :param num_data: The number of rows of a `tf.data.Dataset` that does not know it.
    :param encoders: The kind of each view that holds texts or pictures.
    :param keep_columns: The names of columns that are not ids, however much they look like them.
    :param verbose: Whether the encoders show their progress.
    :param has_classes: Whether the rows with one value of y are a class.
    :return: The rows as numbers, and what the estimator must remember of their form.
    """
    features: dict[str, int | np.ndarray] = {}
    fitted: dict[str, Encoder] = {}
    if is_stream(X):
        if encoders:
            raise ValueError("encoders can't be fitted to a tf.data.Dataset. Pass the views as columns and matrices.")
        if groups is not None:
            raise ValueError("groups can't be matched to the rows of a tf.data.Dataset. Pass the views as matrices.")
        source = as_source(X, y, sample_weight, num_data=num_data)
        y_is_vector = isinstance(X.element_spec, tuple) and all(len(y.shape) < 2 for y in X.element_spec[1:2])
    else:
        views, given = matched(with_cells(X, encoders), y=y, sample_weight=sample_weight, groups=groups)
        views, given = useful_rows(views, given | {"labels": Views(views).index.to_numpy()})
        if not has_names(X) and (len(views) == 1 or view_columns is not None):
            matrix = only_matrix(views)
            features = _features_of(matrix)
            views = views if view_columns is None else split_columns(matrix, view_columns)

        def as_rows(views: dict[str, Matrix], given: dict[str, PerRow]) -> tuple[Rows, dict[str, Encoder]]:
            fitted = fit_encoders(encoders, views, given["groups"])
            numbers = encoded(views, fitted, verbose)
            rows = Rows.for_training(numbers, given["y"], given["sample_weight"], given["groups"], keep_columns)
            return replace(rows, labels=np.asarray(given["labels"])), fitted

        source, fitted = as_rows(views, given)
        is_one_class_each = has_classes and source.y.shape[1] == 1
        copies = Copies.among(source, pd.factorize(source.y[:, 0])[0] if is_one_class_each else None)
        if copies is not None:  # read again, since a word or a category is kept only if several groups have it
            merged = copies.merged(source)
            views = {name: take_rows(view, copies.distinct) for name, view in views.items()}
            given = {"y": take_rows(given["y"], copies.distinct), "sample_weight": merged.weights}
            source, fitted = as_rows(views, given | {"groups": merged.groups, "labels": merged.labels})
        y_is_vector = np.ndim(given["y"]) == 1
    if training_rows(source) < 2:
        raise ValueError("There is only 1 sample, and a fit needs at least 2 rows.")
    width = sum(schema.width for schema in source.schemas)
    return Training(source, {"n_features_in_": width} | features, y_is_vector, fitted)


@dataclass(frozen=True)
class Intake:
    """How a fitted estimator takes data: by the views, columns and categories of its training rows."""

    owner: str
    """The estimator's name in messages."""
    schemas: Sequence[ViewSchema]
    view_columns: Mapping[str, object] | None
    n_features_in_: int
    feature_names_in_: np.ndarray | None = None
    encoders: Mapping[str, Encoder] = field(default_factory=dict)
    offered: Sequence[ViewSchema] = ()
    """For a panel, all the views that it was chosen from. They may be given, or only its own."""
    allow_missing_columns: bool = False

    def match(
        self,
        X: AnyViews,
        y: PerRow = None,
        sample_weight: PerRow = None,
        groups: PerRow = None,
        *,
        subgroups: PerRow = None,
        other_views: Sequence[str] = (),
    ) -> Given:
        """Match users' data to the model's views. Rows of weight 0 or with no target are left out.

        :param X: The views, or a `tf.data.Dataset`, which is passed on as it is.
        :param y: The targets, if they are known.
        :param sample_weight: How many rows each row counts as.
        :param groups: A label for each row, such as its patient.
        :param subgroups: Further labels for each row.
        :param other_views: The names of views that X may have though the model does not know them.
        :return: The views by name, and the other values in the order of their rows.
        """
        if is_stream(X):
            return Given(X, y, sample_weight)
        names = [schema.name for schema in self.offered or self.schemas]
        is_whole = not has_names(X) and (self.view_columns is not None or len(names) == 1)
        if has_names(X):
            names += [name for name in other_views if name not in names]
        elif is_whole:
            names = names[:1]
        elif not (is_list_of_matrices(X) and len(X) == len(names)):
            names = [schema.name for schema in self.schemas]
        X = with_cells(X, self.encoders)
        views, given = matched(X, names, y=y, sample_weight=sample_weight, groups=groups, subgroups=subgroups)
        views, given = useful_rows(views, given, warn=False)
        if is_whole:
            views = self._split(only_matrix(views))
        index = next((view.index for view in views.values() if isinstance(view, pd.DataFrame)), None)
        read = {s.name: self._own_columns(views[s.name], s, index) for s in self.schemas if s.name in views}
        if not read:
            raise ValueError(f"The model reads only {listed([s.name for s in self.schemas])}, and X has none of those.")
        return Given(encoded(read, self.encoders), **given, raw=views)

    def _own_columns(self, view: Matrix, schema: ViewSchema, index: pd.Index | None) -> Matrix:
        if self.allow_missing_columns and schema.columns and schema.name not in self.encoders:
            view = with_columns(view, schema.columns, f"View {schema.name!r}", _ignored_names([schema]))
        return _with_categories(cut_to_panel(view, schema), schema, index)

    def _split(self, X: Matrix) -> dict[str, Matrix]:
        """A panel takes the whole matrix that it was chosen from, or just its own columns."""
        if not self.offered:
            return self._split_by_schemas(X)
        if self.view_columns is None:
            return {self.schemas[0].name: X}
        given = column_names(X)
        is_named = given is not None and not has_default_names(X) and all(s.columns for s in self.offered)
        every = {name for schema in self.offered for name in schema.labels}
        is_everything = every <= set(given or ()) if is_named else X.shape[1] == self.n_features_in_
        if is_everything:
            return replace(self, schemas=self.offered, offered=())._split_by_schemas(X)
        ends = np.cumsum([schema.width for schema in self.schemas])
        own = {s.name: slice(end - s.width, end) for s, end in zip(self.schemas, ends, strict=True)}
        return replace(self, view_columns=own, n_features_in_=ends[-1], feature_names_in_=None)._split_by_schemas(X)

    def _split_by_schemas(self, X: Matrix) -> dict[str, Matrix]:
        raw = {s.name: self.encoders.get(s.name, s).columns for s in self.schemas}
        wanted = [name for columns in raw.values() for name in columns or ()]
        ignored = _ignored_names(self.schemas)
        if self.allow_missing_columns and all(raw.values()):
            needed = wanted if self.feature_names_in_ is None else self.feature_names_in_
            X = with_columns(X, list(dict.fromkeys(needed)), "X", ignored)
        given = column_names(X)
        may_lack_ignored = ignored and wanted and given is not None and set(given) >= set(wanted) - ignored
        if self.view_columns is None and may_lack_ignored:
            return {self.schemas[0].name: X}
        if self.view_columns is not None and given is not None and not has_default_names(X):
            needed = wanted if self.feature_names_in_ is None else self.feature_names_in_
            lacking = sorted(set(needed) - set(given) - ignored)
            if lacking:
                raise ValueError(
                    f"X lacks {len(lacking)} column(s) that it had in training: {lacking[:5]}. {HOW_TO_ALLOW}"
                )
            if all(raw.values()):
                return {name: take_columns(X, pd.Index(given).get_indexer_for(own)) for name, own in raw.items()}
            if self.feature_names_in_ is not None:
                X = take_columns(X, pd.Index(given).get_indexer_for(needed))
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but {self.owner} is expecting {self.n_features_in_} features "
                f"as input, for its views {[schema.name for schema in self.schemas]}."
            )
        return {self.schemas[0].name: X} if self.view_columns is None else split_columns(X, self.view_columns)


def _ignored_names(schemas: Sequence[ViewSchema]) -> set[str]:
    return {schema.column_name(position) for schema in schemas for position in schema.ignored}


def only_matrix(views: Mapping[str, Matrix]) -> Matrix:
    """Unwrap an X that must be one matrix.

    :param views: What `matched` made of X.
    :return: Its only view.
    """
    if len(views) > 1:
        raise ValueError(f"view_columns cuts one matrix into views, but X is a list of {len(views)}.")
    return next(iter(views.values()))


def _features_of(matrix: Matrix) -> dict[str, int | np.ndarray]:
    columns = getattr(matrix, "columns", None)
    if columns is None or not all(isinstance(column, str) for column in columns):
        return {"n_features_in_": matrix.shape[1]}
    return {"n_features_in_": matrix.shape[1], "feature_names_in_": np.asarray(columns, dtype=object)}


def useful_rows(
    views: dict[str, Matrix], given: dict[str, PerRow], *, warn: bool = True
) -> tuple[dict[str, Matrix], dict[str, PerRow]]:
    """Leave out the rows of weight 0 and, with a warning, those that have no target.

    :param views: The matched views.
    :param given: The values per row in their order, with "y" and "sample_weight" among them.
    :param warn: Whether to warn of weights that sum to almost nothing.
    :return: The views and the values of the other rows.
    """
    count = count_rows(views)
    if not count:
        return views, given
    weights = as_weights(given["sample_weight"], count)
    weighty = np.count_nonzero(weights)
    if not weighty:
        raise ValueError("sample_weight is zero for every row.")
    if warn and weighty > 1 and weights.sum() < max(_ABOUT_ONE_ROW, _LOW_MEAN_WEIGHT * weighty):
        warnings.warn(
            f"sample_weight sums to {weights.sum():.3g} over {weighty:,} rows. A weight counts rows, so the model "
            "sees almost no data and stays unsure. Divide the weights by their mean.",
            stacklevel=4,
        )
    y = given["y"]
    lacking = np.zeros(count, bool) if y is None else np.asarray(pd.isna(y)).reshape(count, -1).all(1) & (weights > 0)
    if lacking.sum() == weighty:
        raise ValueError("y is NaN in every row, so there is no target.")
    if lacking.any():
        names = listed(getattr(y, "index", np.arange(count))[lacking], 4)
        warnings.warn(f"{lacking.sum():,} row(s) have no target and are left out: {names}.", stacklevel=4)
    rows = np.flatnonzero((weights > 0) & ~lacking)
    views = {name: take_rows(view, rows) for name, view in views.items()}
    # The rows are matched now, and a sparse matrix has no further use for their labels.
    views = {name: with_row_labels(view, None) if sparse.issparse(view) else view for name, view in views.items()}
    return views, {key: None if value is None else take_rows(value, rows) for key, value in given.items()}


def _with_categories(view: Matrix, schema: ViewSchema, index: pd.Index | None) -> Matrix:
    """An array holds a category's value, as the frame did that it came from. Only for words is a number the code."""
    if not schema.categories or getattr(view, "columns", None) is not None or view.shape[1] != schema.width:
        return view
    frame = pd.DataFrame(view.toarray() if sparse.issparse(view) else view, index).infer_objects()
    for position, categories in schema.categories.items():
        values = [category for category in categories if category != RARE]
        numbers = pd.to_numeric(pd.Series(values), errors="coerce")
        if frame[position].dtype.kind in "iuf" and list(map(as_text, numbers)) != values:
            frame[position] = frame[position].map(dict(enumerate(categories)))
    return frame
