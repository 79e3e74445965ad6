"""Loading the variables of npz and MATLAB files."""

import math
from pathlib import Path
from typing import TypeAlias

import numpy as np
from scipy import sparse

from mvdgp_tf.data.tables.hdf5 import read_hdf5
from mvdgp_tf.data.tables.options import ReadOptions, TableError, parsing

Array: TypeAlias = np.ndarray | sparse.spmatrix

_MATLAB_ON_HDF5 = 2  # SciPy's number for the format 7.3


def load_variables(source: str, path: Path, options: ReadOptions) -> dict[str, Array]:
    """Load an npz or a MATLAB file.

    :param source: the file's name in messages.
    :param path: the file.
    :param options: the size limit.
    :return: arrays by name. A cell array is an array of objects, and the field of a struct is called STRUCT.FIELD.
    """
    import scipy.io

    if path.suffix.lower() == ".npz":
        with parsing(source, "an npz file"):
            options.check_zip(path, source=source)
            with np.load(path, allow_pickle=False) as archive:
                if {"format", "shape", "data"} <= set(archive.files):
                    return {"matrix": sparse.load_npz(path)}
                return {name: _member(source, archive, name) for name in archive.files}
    with parsing(source, "a MATLAB file"):
        major_version, _ = scipy.io.matlab.matfile_version(str(path))
        if major_version == _MATLAB_ON_HDF5:
            return _flattened(read_hdf5(source, path, options))
        declared = sum(
            math.prod(shape) for _, shape, kind in scipy.io.whosmat(path) if kind not in ("sparse", "logical")
        )
        options.check_bytes(source, declared, "when decompressed")
        variables = _flattened(scipy.io.loadmat(path))
    options.check_bytes(source, sum(map(_size, variables.values())), "when decompressed")
    return variables


def _member(source: str, archive: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    try:
        return np.asarray(archive[name])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise TableError(
            f"{source}: {name!r} holds pickled Python objects, which are not loaded because they can run code. "
            "Save it with .astype(float) or .astype(str)."
        ) from None


def _flattened(struct: dict[str, object], prefix: str = "") -> dict[str, Array]:
    variables: dict[str, Array] = {}
    for name, value in struct.items():
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            value = {field: value.flat[0][field] for field in value.dtype.names}
        if isinstance(value, dict):
            variables |= _flattened(value, f"{prefix}{name}.")
        elif not name.startswith("__"):
            variables[prefix + name] = _as_array(value)
    return variables


def _as_array(value: object) -> Array:
    """The reader of format 7.3 gives lists for cell arrays, and drops the axes of length 1."""
    if isinstance(value, list):
        return np.fromiter(map(_as_array, value), object, len(value))
    if sparse.issparse(value):
        return value
    array = np.asarray(value)
    return np.atleast_2d(array) if array.dtype.kind in "biuf" else np.atleast_1d(array)


def _size(value: object) -> int:
    if isinstance(value, np.ndarray):
        return sum(map(_size, value.flat)) if value.dtype == object else value.nbytes
    return value.data.nbytes if isinstance(value, sparse.spmatrix | sparse.sparray) else 0
