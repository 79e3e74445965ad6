"""Telling the views, labels and ids of an npz or MATLAB file apart, and turning samples into rows."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.frames import View
from mvdgp_tf.data.tables.arrays import Array, load_variables
from mvdgp_tf.data.tables.options import ReadOptions, TableError
from mvdgp_tf.data.tables.table import Table
from mvdgp_tf.data.text import listed

_LABEL_NAMES = ("y", "label", "labels", "target", "gt", "gnd", "truth", "truelabel")


class Bundle:
    """The variables of one file. The fields of a MATLAB struct also stand for variables, under their short names.

    :param source: the file's name in messages.
    :param path: an npz or MATLAB file.
    :param options: where the samples are, and the size limit.
    """

    def __init__(self, source: str, path: Path, options: ReadOptions) -> None:
        self.source = source
        self.options = options
        self.is_matlab = path.suffix.lower() == ".mat"
        self.by_path = load_variables(source, path, options)
        self.variables: dict[str, Array] = {}
        for name in sorted(self.by_path, key=lambda name: self.is_matlab and name.count(".")):
            if not self.is_matlab or name.count(".") < 2:
                self.variables.setdefault(name.split(".")[-1] if self.is_matlab else name, self.by_path[name])

    def views(
        self, name: str, chosen: str | None, *, excluded: list[str], samples_elsewhere: int | None
    ) -> dict[str, View]:
        """Take the chosen matrix, or all that look like views.

        :param name: the view's name. It chooses the variable of that name, if there is one.
        :param chosen: the part that the address names, if any.
        :param excluded: the variables that are no views, such as the ids and the target.
        :param samples_elsewhere: the number of samples in another file, which tells a matrix's orientation.
        :return: one matrix [N, D] under `name`, or several under their own names.
        """
        found = self._find_views(excluded, chosen)
        if chosen is None and name in found:
            chosen = name
        if chosen is not None and chosen not in found:
            value = self._variable(chosen)
            found = _name_cells(value) if _is_cell_of_matrices(value) else {chosen: value}
        for key in found if chosen is None else ():
            alike = [path for path in self.by_path if path.endswith(f".{key}")]
            if len(alike) > 1:
                message = (
                    f"{self.source}: only the first of {listed(alike)} is read. Choose each, as in FILE:{alike[1]}"
                )
                warnings.warn(message, stacklevel=2)
        if not found:
            raise TableError(f"{self.source} has no matrix to use as a view; it has {listed(self.by_path)}.")
        for key, value in found.items():
            if not _is_numeric(value) or value.ndim not in (1, 2) or 0 in value.shape:
                kind = f"{value.dtype} of shape {value.shape}"
                raise TableError(f"{self.source}: {key!r} must be a matrix of real numbers, not {kind}.")
        found = {key: value.reshape(-1, 1) if value.ndim == 1 else value for key, value in found.items()}
        axes = {key: self.options.axis(key) or self.options.axis(name) for key in found}
        transposed = {key for key, axis in axes.items() if axis == "columns"}
        undecided = {key: found[key] for key in found if axes[key] is None}
        if self.is_matlab and undecided:
            transposed |= self._find_transposed(undecided, samples_elsewhere)
        views = {
            key: self._as_float(key, value.T if key in transposed else value)
            for key, value in found.items()
            if chosen not in found or key == chosen
        }
        return views if len(views) > 1 else {name: next(iter(views.values()))}

    def label_name(self) -> str:
        """Find the target, where the user named none.

        :return: the one variable that is called like a target, or the file's only variable.
        """
        names = [name for name in self.variables if name.lower() in _LABEL_NAMES]
        if not names and len(self.variables) == 1:
            names = list(self.variables)
        if len(names) != 1:
            raise TableError(
                f"{self.source}: say which of {listed(names or list(self.variables))} is the target, "
                f"as in {self.source}:NAME"
            )
        return names[0]

    def table(self, *names: str) -> Table:
        """Take variables of labels, targets or ids.

        :param names: the variables.
        :return: their columns side by side, with a row per sample.
        """
        frames = [self._frame(name) for name in names]
        if len(set(map(len, frames))) > 1:
            raise TableError(f"{self.source}: the targets {listed(names)} have different lengths.")
        return Table.of(self.source, pd.concat(frames, axis=1))

    def _frame(self, name: str) -> pd.DataFrame:
        value = self._variable(name)
        if _is_cell_of_matrices(value):  # some collections repeat the labels for each view
            if not all(np.array_equal(copy, value.flat[0]) for copy in value.flat):
                raise TableError(f"{self.source}: the cells of {name!r} differ, so it is not one list of labels.")
            value = value.flat[0]
        if sparse.issparse(value):
            self.options.check_cells(self.source, value.shape[0] * value.shape[1])
            value = sparse.csr_matrix(value).toarray()
        if value.dtype == object and all(item.size <= 1 for item in value.flat):
            value = np.array([item.item() if item.size else "" for item in value.flat])
        if value.ndim not in (1, 2) or value.size == 0 or value.dtype.kind not in "biufUS":
            raise TableError(f"{self.source}: {name!r} must be a vector or a matrix of numbers or text.")
        self.options.check_cells(self.source, value.size)
        value = value.reshape(len(value), -1)
        if self.is_matlab and value.shape[0] < value.shape[1]:
            value = value.T
        names = [name] if value.shape[1] == 1 else [f"{name}{index}" for index in range(value.shape[1])]
        return pd.DataFrame(value, columns=names)

    def _variable(self, name: str) -> Array:
        """A struct stands for its field `data`, as in a DataSet object, or else for its only array of numbers."""
        fields = [key for key, value in self.by_path.items() if key.startswith(f"{name}.") and _is_numeric(value)]
        fields = [key for key in fields if max(self.by_path[key].shape) > 1]
        known = self.variables | self.by_path
        for key in (name, f"{name}.data", *(fields if len(fields) == 1 else ())):
            if key in known:
                return known[key]
        raise TableError(f"{self.source} has no matrix {name!r}; it has {listed(fields or self.by_path)}.")

    def _find_views(self, excluded: list[str], chosen: str | None) -> dict[str, Array]:
        others = {
            name: value
            for name, value in self.variables.items()
            if not any(value is self._variable(key) for key in excluded) and name.lower() not in _LABEL_NAMES
        }
        cell_arrays = [name for name, value in others.items() if _is_cell_of_matrices(value)]
        if len(cell_arrays) == 1:
            return _name_cells(others[cell_arrays[0]])
        if cell_arrays and chosen is None:
            raise TableError(
                f"{self.source} has several cell arrays: {listed(cell_arrays)}. "
                f"Choose one, as in {self.source}:{cell_arrays[0]}"
            )
        matrices = {name: value for name, value in others.items() if _is_numeric(value) and value.ndim >= 2}
        if self.is_matlab:  # where every vector and scalar has two axes
            return {name: value for name, value in matrices.items() if min(value.shape) > 1} or matrices
        return matrices

    def _find_transposed(self, views: dict[str, Array], samples_elsewhere: int | None) -> set[str]:
        """The views whose columns are the samples. The number of samples is the size that all views share."""
        shapes = ", ".join(f"{name} {view.shape}" for name, view in views.items())
        sizes = set.intersection(*(set(view.shape) for view in views.values()))
        if not sizes:
            raise TableError(f"{self.source}: the views share no number of samples: {shapes}.")
        labels = [value for name, value in self.variables.items() if name.lower() in _LABEL_NAMES]
        hints = {samples_elsewhere, *(max(value.shape) for value in labels if not _is_cell_of_matrices(value))}
        sizes = sizes & hints or sizes
        if len(sizes) == 1:
            (samples,) = sizes
            oblong = {name for name, view in views.items() if view.shape[0] != view.shape[1]}
            transposed = {name for name in oblong if views[name].shape[0] != samples}
            undecided = [name for name in views.keys() - oblong if (views[name] != views[name].T).sum()]
            if not undecided or (oblong and not transposed):
                return transposed
            if oblong and transposed == oblong:  # square views follow the others
                return set(views)
        raise TableError(
            f"{self.source}: the samples may be the rows or the columns of {shapes}. "
            "Set --samples (samples in Python) to 'rows' or 'columns'."
        )

    def _as_float(self, name: str, value: Array) -> View:
        is_sparse = sparse.issparse(value)
        self.options.check_cells(self.source, max(*value.shape, value.size) if is_sparse else value.size)
        matrix = sparse.csr_matrix(value, dtype=np.float64) if is_sparse else np.ascontiguousarray(value, np.float64)
        rows, columns = (abs(matrix) == np.inf).nonzero()
        if len(rows):
            raise TableError(f"{self.source}: {name!r} is infinite in sample {rows[0] + 1}, column {columns[0] + 1}.")
        return matrix


def _is_numeric(value: Array) -> bool:
    return value is not None and value.dtype.kind in "biuf"


def _is_cell_of_matrices(value: Array) -> bool:
    return value.dtype == object and any(_is_numeric(item) and max(item.shape) > 1 for item in value.flat)


def _name_cells(cell_array: np.ndarray) -> dict[str, Array]:
    return {f"view{index}": value for index, value in enumerate(cell_array.ravel(order="F"))}
