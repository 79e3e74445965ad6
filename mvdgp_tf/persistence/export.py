"""Writes a function of raw views as a SavedModel, which needs nothing but TensorFlow, or as an ONNX file."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import tensorflow as tf

from mvdgp_tf.data.atomic import draft_folder, writing
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.text import listed
from mvdgp_tf.persistence.signature import DESCRIPTION, INPUT_NAME_RULE, input_names, is_onnx

Function = Callable[[list[tf.Tensor]], Mapping[str, tf.Tensor]]
"""From one float64 matrix [N, D] per view to outputs [N, ...] by name."""

_OWN_FILES = re.compile(
    rf"(saved_model|fingerprint)\.pb|variables(/variables\.(index|data-\d+-of-\d+))?|assets(\.extra)?|{DESCRIPTION}"
)


def export_function(
    path: str | PathLike[str], function: Function, schemas: Sequence[ViewSchema], /, **description: Any
) -> None:
    """Save a function of the views. It appears whole or not at all, which matters to a server that watches for it.

    :param path: an ONNX file if it ends in `.onnx`, or else a SavedModel's folder. An earlier export there is replaced.
    :param function: from one float64 matrix [N, D] per view to outputs [N, ...] by name.
    :param schemas: the views, in the order in which `function` takes them.
    :param description: what a reader is told beside the inputs' names and columns. It must be fit for JSON.
    """
    json.dumps(description)  # so that a bad one fails before the slow part

    def describe(names: Sequence[str]) -> str:
        inputs = {name: schema.get_config() for name, schema in zip(names, schemas, strict=True)}
        return json.dumps(description | {"inputs": inputs, "input_name_rule": INPUT_NAME_RULE}, indent=1)

    def of_raw_views(views: list[tf.Tensor]) -> Mapping[str, tf.Tensor]:
        # As in `encode`: an id must not even make a view count as present.
        return function([x * s.mask if s.ignored else x for x, s in zip(views, schemas, strict=True)])

    if not is_onnx(path):
        return _write_saved_model(Path(path), of_raw_views, schemas, describe)
    if not find_spec("tf2onnx") or not find_spec("onnxruntime"):
        raise ImportError('An ONNX export needs tf2onnx. In a checkout of mvdgp_tf, run: pip install ".[onnx]"')
    from mvdgp_tf.persistence.onnx import write_onnx

    return write_onnx(Path(path), of_raw_views, schemas, describe)


def _write_saved_model(
    path: Path, function: Function, schemas: Sequence[ViewSchema], describe: Callable[[Sequence[str]], str]
) -> None:
    _check_replaceable(path)
    names = input_names([schema.name for schema in schemas])
    specs = {}
    for name, schema in zip(names, schemas, strict=True):
        specs[name] = tf.TensorSpec([None, schema.width], tf.float64, name)

    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(function([inputs[name] for name in names]))

    module = tf.Module()
    module.serve = tf.function(serve, autograph=False)
    signature = module.serve.get_concrete_function(**specs)
    module.captured = list(signature.variables)

    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path), draft_folder(path.parent) as workspace:
        draft = workspace / "new"
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        try:
            with _root_logger_left_alone():
                tf.saved_model.save(module, draft, signatures={"serving_default": signature}, options=options)
        except tf.errors.OpError as error:  # how TensorFlow reports a full disk
            raise OSError(error.message) from error
        (draft / DESCRIPTION).parent.mkdir(exist_ok=True)
        (draft / DESCRIPTION).write_text(describe(names), encoding="utf-8")
        if path.exists():
            path.rename(workspace / "old")
        draft.rename(path)


@contextmanager
def _root_logger_left_alone() -> Iterator[None]:
    """TensorFlow logs through absl, which gives a root logger without handlers one for good.

    The user's later `logging.basicConfig` would then do nothing. The stand-in prints warnings, as Python does anyway.
    """
    root = logging.getLogger()
    stand_in = logging.StreamHandler()
    stand_in.setLevel(logging.WARNING)
    if not root.handlers:
        root.addHandler(stand_in)
    try:
        yield
    finally:
        root.removeHandler(stand_in)


def _check_replaceable(path: Path) -> None:
    """An export replaces its folder, so the folder may hold nothing but an earlier export."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not (path / DESCRIPTION).is_file():
        raise ValueError(f"{path} exists and is not an export, so it is left alone. Choose a new folder.")
    inside = sorted(item.relative_to(path).as_posix() for item in path.rglob("*"))
    foreign = [name for name in inside if not _OWN_FILES.fullmatch(name)]
    if foreign:
        raise ValueError(
            f"{path} holds {listed(foreign, 4)}, which a new export would delete. Move them, or choose a new folder."
        )
