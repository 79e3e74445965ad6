"""Loading the variables of npz and MATLAB files."""

import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy import sparse

from mvdgp_tf.data.tables.options import ReadOptions, TableError, parsing

_MAT_HEADER_BYTES = 128
_MAT_COMPRESSED = 15


def load_variables(path: Path, options: ReadOptions) -> dict[str, Any]:
    """Arrays and sparse matrices by name. A MATLAB cell array is an array of objects."""
    if path.suffix.lower() == ".npz":
        with parsing(path, "an npz file"):
            return _load_npz(path, options)
    with parsing(path, "a MATLAB file"):
        return _load_mat(path, options)


def _load_npz(path: Path, options: ReadOptions) -> dict[str, Any]:
    options.check_zip(path)
    variables = {}
    with np.load(path, allow_pickle=False) as archive:
        if {"format", "shape", "data"} <= set(archive.files):
            return {"matrix": sparse.load_npz(path)}
        for name in archive.files:
            try:
                variables[name] = np.asarray(archive[name])
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise TableError(
                    f"{path}: {name!r} holds pickled Python objects, which are not loaded because they can run code. "
                    "Save it with .astype(float) or .astype(str)."
                ) from None
    return variables


def _load_mat(path: Path, options: ReadOptions) -> dict[str, Any]:
    version, _ = scipy.io.matlab.matfile_version(str(path))
    if version == 2:
        raise TableError(f"{path} is in MATLAB's 7.3 format, which is not read. Save it with the option -v7.")
    if version == 1:
        _check_mat_size(path, options)
    variables = {name: value for name, value in scipy.io.loadmat(path).items() if not name.startswith("__")}
    for name, value in list(variables.items()):
        if value.dtype.names and value.size == 1:  # a struct: its fields stand for variables
            del variables[name]
            variables.update({field: value.flat[0][field] for field in value.dtype.names if field not in variables})
    return variables


def _check_mat_size(path: Path, options: ReadOptions) -> None:
    """Add up the variables' declared sizes. `whosmat` gives shapes, but not those inside a cell array."""
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(_MAT_HEADER_BYTES).endswith(b"IM") else ">II")
        total = 0
        while len(head := file.read(tag.size)) == tag.size:
            kind, size = tag.unpack(head)
            end = file.tell() + size
            if kind == _MAT_COMPRESSED:
                _, size = tag.unpack(zlib.decompressobj().decompress(file.read(min(size, 2**16)), tag.size))
            total += size
            options.check_bytes(path, total, "when decompressed")
            file.seek(end)
