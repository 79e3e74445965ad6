"""The `.keras` file: a zip of JSON and arrays, from which no code is ever run.

A class takes part by its entry in `KINDS`, and two methods: `to_archive()`, which returns JSON-ready settings and
named arrays, and the class method `from_archive(config, arrays)`. With a method `to_graph()`, its file also carries its
ONNX export.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np

from mvdgp_tf import __version__
from mvdgp_tf.data.atomic import atomic_path
from mvdgp_tf.persistence import migrations

FORMAT = "mvdgp_tf"
FORMAT_VERSION = 3
WEIGHTS = "weights"
"""The kind of a file that holds only variables."""
MOST_BYTES_WITH_GRAPH = 16_000_000
"""Of a model's arrays. A graph repeats them, so a larger model's file has none."""
_GRAPH = "prediction.onnx"

KINDS = {
    "MvDGP": "mvdgp_tf.models.mvdgp",
    "MvDGPClassifier": "mvdgp_tf.estimators.classifier",
    "MvDGPRegressor": "mvdgp_tf.estimators.regressor",
    "MvDGPSurvival": "mvdgp_tf.estimators.survival",
    "DeepGPLVM": "mvdgp_tf.estimators.gplvm",
}

Arrays = dict[str, np.ndarray]
File = str | PathLike[str] | IO[bytes]


def save(item: Any, path: str | PathLike[str], notes: Mapping[str, Any] | None = None, **options: Any) -> None:
    """Write an estimator or a model. A failure leaves an existing file whole.

    :param item: of one of the `KINDS`.
    :param path: of the file.
    :param notes: JSON to add to its settings, which `load` passes over.
    :param options: for its `to_archive`.
    """
    kind = _kind(item)
    config, arrays = item.to_archive(**options)
    is_small = sum(array.nbytes for array in arrays.values()) <= MOST_BYTES_WITH_GRAPH
    graph = item.to_graph() if is_small and hasattr(item, "to_graph") else None
    write(path, kind, {**config, **(notes or {})}, arrays, graph)


def load(path: File) -> Any:
    """Open a file that `save` wrote, in this release or an earlier one.

    No code from the file is run. A file that is damaged, foreign or from a newer release raises `ValueError`.

    :param path: its name, or the open file.
    :return: the estimator or the Keras model.
    """
    kind, config, arrays = read(path)
    if kind == WEIGHTS:
        raise ValueError(f"{path} holds only weights. Build the model, then call its load_weights.")
    if kind not in KINDS:
        raise ValueError(f"{path} holds a {kind}, which this release of mvdgp_tf does not know.")
    try:
        return getattr(import_module(KINDS[kind]), kind).from_archive(config, arrays)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}.") from error


def dumps(item: Any) -> bytes:
    """Save in memory, as a pickle does.

    :param item: of one of the `KINDS`.
    :return: the file's contents.
    """
    buffer = io.BytesIO()
    _pack(buffer, _kind(item), *item.to_archive())
    return buffer.getvalue()


def loads(data: bytes) -> Any:
    """Load from memory. Pickles name this function, so it must stay here.

    :param data: as `dumps` gives it.
    :return: the estimator or the Keras model.
    """
    return load(io.BytesIO(data))


def write(
    path: str | PathLike[str], kind: str, config: Any, arrays: Mapping[str, np.ndarray], graph: bytes | None = None
) -> None:
    """Write any file of this format, whole or not at all.

    :param path: of the file. Its folder is made if need be.
    :param kind: says what it holds.
    :param config: JSON.
    :param arrays: by name.
    :param graph: the model's ONNX export, for `read_graph`.
    """
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary:
        _pack(temporary, kind, config, arrays, graph)


def read(path: File) -> tuple[str, Any, Arrays]:
    """Read any file of this format, without building what it describes.

    :param path: its name, or the open file.
    :return: its kind, its JSON and its arrays.
    """
    with _opened(path) as (archive, metadata):
        arrays = {
            name: np.load(io.BytesIO(archive.read(f"arrays/{index}.npy")), allow_pickle=False)
            for index, name in enumerate(metadata["arrays"])
        }
        kind = str(metadata["kind"])
        return migrations.OLD_KINDS.get(kind, kind), json.loads(archive.read("config.json")), arrays


def read_graph(path: File) -> tuple[Any, bytes | None]:
    """Read what it takes to predict without TensorFlow.

    :param path: a file's name, or the open file.
    :return: its JSON; and its ONNX export, if it has one.
    """
    with _opened(path) as (archive, _):
        graph = archive.read(_GRAPH) if _GRAPH in archive.namelist() else None
        return json.loads(archive.read("config.json")), graph


@contextmanager
def _opened(path: File) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    """The zip and its checked metadata. Whatever is found damaged while it is open becomes a `ValueError`."""
    if isinstance(path, str | PathLike) and Path(path).is_dir():
        raise ValueError(f"{path} is a folder, not a saved model. An export is opened with tf.saved_model.load.")
    try:
        with zipfile.ZipFile(path) as archive:
            metadata = json.loads(archive.read("metadata.json")) if "metadata.json" in archive.namelist() else None
            if not isinstance(metadata, dict) or metadata.get("format") != FORMAT:
                raise ValueError(f"{path} was not saved by mvdgp_tf.")
            if metadata["format_version"] > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {metadata['format_version']}, newer than the {FORMAT_VERSION} that "
                    "this release reads. Upgrade mvdgp_tf."
                )
            yield archive, metadata
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a saved model: {error}.") from error


def _kind(item: Any) -> str:
    kind = type(item)
    if KINDS.get(kind.__name__) != kind.__module__:
        raise TypeError(f"{kind.__name__} can't be saved: a file holds no code, so only mvdgp_tf's own classes can.")
    return kind.__name__


def _pack(file: Any, kind: str, config: Any, arrays: Mapping[str, np.ndarray], graph: bytes | None = None) -> None:
    metadata = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__, "kind": kind}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("metadata.json", json.dumps({**metadata, "arrays": list(arrays)}))
        archive.writestr("config.json", json.dumps(config))
        if graph is not None:
            archive.writestr(_GRAPH, graph)
        for index, array in enumerate(arrays.values()):
            with archive.open(f"arrays/{index}.npy", "w", force_zip64=True) as member:
                # By columns, the points of a sparse view are long runs of one value.
                np.save(member, np.asfortranarray(array) if np.ndim(array) == 2 else array, allow_pickle=False)


def restore(variables: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Assign every variable from the array of its name, or none if one does not fit.

    :param variables: a model's, by name.
    :param arrays: a file's.
    """
    arrays = migrations.under_current_names(arrays, variables)
    for name, variable in variables.items():
        if name not in arrays:
            raise ValueError(f"The file has no variable {name!r}, so it is from a different model.")
        if tuple(variable.shape) != arrays[name].shape:
            raise ValueError(f"{name!r} has shape {arrays[name].shape} in the file, but {variable.shape} in the model.")
    for name, variable in variables.items():
        variable.assign(arrays[name].astype(variable.dtype.as_numpy_dtype))
