"""The formats on HDF5, each through its own library from the extra `omics`: AnnData, MuData and MATLAB 7.3."""

import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

from mvdgp_tf.data.tables.options import ReadOptions, parsing

_READERS = {
    ".h5ad": ("anndata", "read_h5ad", "an AnnData file"),
    ".h5mu": ("mudata", "read_h5mu", "a MuData file"),
    ".mat": ("pymatreader", "read_mat", "a MATLAB file"),
}


def read_hdf5(source: str, path: Path, options: ReadOptions) -> Any:
    """Read a whole file, after checking its size.

    :param source: the file's name in messages.
    :param path: a file that ends in .h5ad, .h5mu or .mat.
    :param options: the size limit.
    :return: an AnnData, a MuData or a dict of variables, by the suffix.
    """
    library, function, expected = _READERS[path.suffix.lower()]
    try:
        read = getattr(import_module(library), function)
        h5py = import_module("h5py")
    except ImportError as error:
        raise ImportError(
            f'{source} needs {library}. In a checkout of mvdgp_tf, run: pip install ".[omics]"'
        ) from error
    with parsing(source, expected), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        sizes: list[int] = []
        with h5py.File(path) as file:
            file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
        options.check_bytes(source, sum(sizes), "when decompressed")
        return read(path)
