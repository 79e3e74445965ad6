"""From users' views to the rows that a `DeepGPLVM` models, with the given views as their covariates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from mvdgp_tf.analysis.assessment import as_names
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import AnyViews, Matrix, PerRow, as_dense, as_views, is_stream
from mvdgp_tf.layers.screen import IN_TENSORFLOW
from mvdgp_tf.models.gplvm.given import CovariateScaling, covariates, scaling_of
from mvdgp_tf.models.gplvm.likelihoods import LIKELIHOODS


class LatentInputs(NamedTuple):
    """All views that a model takes, in the user's order."""

    schemas: tuple[ViewSchema, ...]
    given: dict[str, CovariateScaling]

    @classmethod
    def for_training(
        cls, X: AnyViews, groups: PerRow, given: str | Sequence[str] | None, keep_columns: Sequence[str]
    ) -> tuple["LatentInputs", Rows]:
        """Learn the views from the rows of a fit.

        :param X: The user's views.
        :param groups: The user's groups.
        :param given: The names of the views that are known already.
        :param keep_columns: The names of columns that are no ids.
        :return: The inputs, and the rows to model.
        """
        refuse_stream(X)
        rows = Rows.for_training(X, groups=groups, keep_columns=keep_columns)
        names = [schema.name for schema in rows.schemas]
        wanted = as_names(given)
        unknown = [name for name in wanted if name not in names]
        if unknown:
            raise ValueError(f"given names {listed(unknown)}, but the views are {listed(names)}.")
        if set(wanted) == set(names):
            raise ValueError("given names every view, which leaves nothing to model.")
        scalings = {}
        for schema, view in zip(rows.schemas, rows.views, strict=True):
            if schema.name in wanted:
                scalings[schema.name] = scaling_of(schema, _as_numbers(view))
            elif schema.categories:
                column = schema.column_name(min(schema.categories))
                raise ValueError(
                    f"Column {column!r} of view {schema.name!r} is text. DeepGPLVM models numbers only; "
                    "a batch can go in a view that given= names."
                )
        inputs = cls(rows.schemas, scalings)
        return inputs, inputs._modelled(rows)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "LatentInputs":
        """Read the inputs from a file.

        :param config: What `get_config` gave.
        :return: The inputs.
        """
        return cls(tuple(map(ViewSchema.from_config, config["schemas"])), config["given"])

    def get_config(self) -> dict[str, Any]:
        """Describe the inputs for a file.

        :return: The views and the covariates' scalings.
        """
        return {"schemas": [schema.get_config() for schema in self.schemas], "given": self.given}

    def rows(self, X: AnyViews, groups: PerRow, likelihoods: Sequence[str]) -> Rows:
        """Check further rows.

        :param X: The user's views.
        :param groups: The user's groups.
        :param likelihoods: Those of the modelled views.
        :return: The rows to model.
        """
        rows = Rows.checked(X, None, None, self.schemas, groups)
        absent = [name for name in self.given if name not in as_views(X, [schema.name for schema in self.schemas])]
        if absent:
            raise ValueError(f"The model was fitted with given={listed(absent)}, so these rows need that view too.")
        rows = self._modelled(rows)
        check_support(rows, likelihoods, are_means=True)
        return rows

    def split(self, views: Sequence[tf.Tensor]) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Tell the two kinds of view apart, within a graph.

        :param views: All of them, [N, any] each.
        :return: The modelled ones, and the covariates.
        """
        pairs = list(zip(self.schemas, views, strict=True))
        known = [covariates(s, self.given[s.name], view, IN_TENSORFLOW) for s, view in pairs if s.name in self.given]
        return [view for s, view in pairs if s.name not in self.given], tf.concat([views[0][:, :0], *known], 1)

    def _modelled(self, rows: Rows) -> Rows:
        pairs = list(zip(rows.schemas, rows.views, strict=True))
        known = [covariates(s, self.given[s.name], _as_numbers(view)) for s, view in pairs if s.name in self.given]
        schemas, views = zip(*((s, view) for s, view in pairs if s.name not in self.given), strict=True)
        return Rows(schemas, views, np.hstack([rows.y, *known]), rows.weights, rows.groups)


def refuse_stream(X: AnyViews) -> None:
    """Raise a `TypeError` for a `tf.data.Dataset`.

    :param X: The user's views.
    """
    if is_stream(X):
        raise TypeError("DeepGPLVM keeps a q(x) for each row, so it takes matrices, not a tf.data.Dataset.")


def observed_values(view: Matrix) -> np.ndarray:
    """List a view's cells.

    :param view: An array or a sparse matrix.
    :return: Those that are no gaps, without a sparse matrix's zeros.
    """
    values = view.data if sparse.issparse(view) else view
    return values[~np.isnan(values)]


def check_support(rows: Rows, likelihoods: Sequence[str], *, are_means: bool = False) -> None:
    """Raise a `ValueError` if a view holds a value that its likelihood can't give.

    :param rows: The modelled views.
    :param likelihoods: The name of each one's.
    :param are_means: Whether cells may lie between two such values, as those that `impute` has filled do.
    """
    for schema, view, name in zip(rows.schemas, rows.views, likelihoods, strict=True):
        values = observed_values(view)
        accepts = LIKELIHOODS[name].accepts
        wrong = values[~(accepts(np.floor(values)) & accepts(np.ceil(values)) if are_means else accepts(values))]
        if len(wrong):
            raise ValueError(
                f"View {schema.name!r} holds {wrong[0]:g}, but its likelihood, {name!r}, takes "
                f"{LIKELIHOODS[name].support}. Fit with likelihoods={{{schema.name!r}: 'gaussian'}} for any numbers."
            )


def _as_numbers(view: Matrix) -> np.ndarray:
    return np.asarray(as_dense(view), float)
