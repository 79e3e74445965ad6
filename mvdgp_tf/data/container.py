"""Named views that scikit-learn can split by row."""

from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np
import pandas as pd

from mvdgp_tf.data.frames import as_cells, row_labels, take_rows, with_row_labels
from mvdgp_tf.data.views import AnyViews, Matrix, NamedViews, as_views, count_rows


class Views(NamedViews):
    """A dict of views that acts as one table, for `cross_val_score`, `GridSearchCV` and `train_test_split`.

    `views["genes"]` is a view, `views[rows]` the same views with those rows, and `len(views)` the number of rows.
    Views that have an index are matched by it, here and once. scikit-learn splits y by position, so give it in the
    order of `index`.

    :param views: a dict of name to matrix, a list of matrices, or a MuData.
    """

    def __init__(self, views: AnyViews) -> None:
        is_dict = isinstance(views, Mapping)
        self._views = as_views({name: as_cells(view) for name, view in views.items()} if is_dict else views)

    @property
    def shape(self) -> tuple[int, int]:
        """The rows, and the columns of all views."""
        return len(self), sum(view.shape[1] for view in self.values())

    @property
    def index(self) -> pd.Index:
        """The rows' labels, or their numbers if no view has any."""
        for view in self.values():
            if row_labels(view) is not None:
                return view.index
        return pd.RangeIndex(len(self))

    def keys(self) -> KeysView[str]:
        """List the views' names.

        :return: The names, as a dict gives them.
        """
        return self._views.keys()

    def values(self) -> ValuesView[Matrix]:
        """List the views.

        :return: Their matrices, as a dict gives them.
        """
        return self._views.values()

    def items(self) -> ItemsView[str, Matrix]:
        """List the views with their names.

        :return: Pairs of a name and a matrix.
        """
        return self._views.items()

    def __len__(self) -> int:
        return count_rows(self._views)

    def __contains__(self, name: object) -> bool:
        return name in self._views

    def __getitem__(self, key: Any) -> Any:
        """Take one view, or some rows of all.

        :param key: A view's name; or positions, a slice or a mask of rows.
        :return: That view's matrix, or a `Views` of those rows.
        """
        if isinstance(key, str):
            return self._views[key]
        rows = np.atleast_1d(np.arange(len(self))[key])  # scikit-learn's key is (rows, ...)
        return Views({name: _rows_of(view, rows) for name, view in self.items()})

    def __repr__(self) -> str:
        widths = ", ".join(f"{name}: {view.shape[1]:,}" for name, view in self.items())
        return f"Views({len(self):,} rows; columns {widths})"


def _rows_of(view: Matrix, rows: np.ndarray) -> Matrix:
    if isinstance(view, pd.DataFrame):
        return view.iloc[rows]
    labels = row_labels(view)
    return with_row_labels(take_rows(view, rows), None if labels is None else labels[rows])
