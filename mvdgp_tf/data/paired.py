"""Compares each subject with itself, by the multilevel decomposition of Westerhuis et al. (2010)."""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.frames import as_cells, row_labels
from mvdgp_tf.data.targets import as_groups
from mvdgp_tf.data.views import AnyViews, Matrix, PerRow, has_names, is_list_of_matrices, is_stream, matched

_ROUNDING = 1e-12  # of a cell: what is left of a constant, less its mean


def within_groups(views: AnyViews, groups: PerRow) -> AnyViews:
    """Take each group's own mean from its rows, so that only the differences within a subject are left.

    It needs no targets, and mixes no groups. A model that is fitted to the result must be given new rows in the same
    form, with all of a subject's rows together.

    :param views: matrices: a dict of them, a list or one.
    :param groups: a label per row, such as its patient.
    :return: the views in the same form. Columns of text or dates are as they were. A cell is NaN if its group has no
        other value in that column.
    """
    if groups is None or is_stream(views):
        raise ValueError("A paired design needs the views as matrices, and groups: the subject of each row (--groups).")
    cells = {name: as_cells(view) for name, view in views.items()} if isinstance(views, dict) else views
    named, given = matched(cells, groups=groups)
    codes = np.asarray(as_groups(given["groups"]))
    alone = int(np.sum(np.bincount(codes) == 1))
    if alone == len(codes):
        raise ValueError("No group has two rows, so there is nothing to compare within one.")
    if alone:
        warnings.warn(f"{alone:,} group(s) have only one row, whose numbers therefore count as gaps.", stacklevel=2)
    result = {name: _deviations(view, codes) for name, view in named.items()}
    if has_names(views):
        return result
    return list(result.values()) if is_list_of_matrices(views) else next(iter(result.values()))


def varies_within_groups(codes: np.ndarray, groups: np.ndarray) -> bool:
    """Recognise a paired design.

    :param codes: the outcome as numbers, [N, Q].
    :param groups: [N].
    :return: whether it changes within most groups.
    """
    return bool((pd.DataFrame(codes).groupby(groups).nunique().max(axis=1) > 1).mean() > 0.5)


def _deviations(view: Matrix, groups: np.ndarray) -> Matrix:
    is_table = getattr(view, "columns", None) is not None
    if sparse.issparse(view):
        frame = pd.DataFrame(view.toarray(), row_labels(view), getattr(view, "columns", None))
    else:
        frame = pd.DataFrame(view)
    numeric = np.flatnonzero([dtype.kind in "biuf" for dtype in frame.dtypes])
    if not len(numeric):
        return view
    x = frame.iloc[:, numeric].to_numpy(float, na_value=np.nan)
    by_group = pd.DataFrame(x).groupby(groups)
    deviations = x - by_group.transform("mean").to_numpy()
    deviations[np.abs(deviations) <= _ROUNDING * np.abs(x)] = 0.0
    deviations[by_group.transform("count").to_numpy() < 2] = np.nan
    if not is_table:
        return deviations
    numbered = frame.set_axis(range(frame.shape[1]), axis=1)
    parts = [pd.DataFrame(deviations, frame.index, numeric), numbered.drop(columns=numeric)]
    return pd.concat(parts, axis=1).sort_index(axis=1).set_axis(frame.columns, axis=1)
