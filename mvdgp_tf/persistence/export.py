"""Writes a function of raw views as a SavedModel that needs nothing but TensorFlow."""

import json
import keyword
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import tensorflow as tf

from mvdgp_tf.data.atomic import writing
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.text import listed

DESCRIPTION = "assets.extra/mvdgp.json"
"""Where an export says what its inputs and outputs mean."""
INPUT_NAME_RULE = (
    "Characters other than ASCII letters, digits and _ become _. A name that then does not start with a letter, or is "
    "a Python keyword or 'self', gets view_ in front. One that is taken, ignoring case, gets _2, _3, ... behind."
)
_OWN_FILES = re.compile(
    rf"(saved_model|fingerprint)\.pb|variables(/variables\.(index|data-\d+-of-\d+))?|assets(\.extra)?|{DESCRIPTION}"
)


def input_names(view_names: Sequence[str]) -> list[str]:
    """The signature's name for each view, by `INPUT_NAME_RULE`."""
    names: dict[str, str] = {}
    for view in view_names:
        base = re.sub(r"[^A-Za-z0-9_]", "_", view)
        if not base[:1].isalpha() or keyword.iskeyword(base) or base == "self":
            base = f"view_{base}"
        name, number = base, 1
        while name.lower() in names:
            number += 1
            name = f"{base}_{number}"
        names[name.lower()] = name
    return list(names.values())


def export_function(
    path: str | PathLike[str],
    function: Callable[[list[tf.Tensor]], Mapping[str, tf.Tensor]],
    schemas: Sequence[ViewSchema],
    **description: Any,
) -> None:
    """Save `function`, of one float64 matrix per view, as the signature `serving_default`.

    The folder appears whole or not at all, which matters to a server that watches for new versions.
    """
    path, names = Path(path), input_names([schema.name for schema in schemas])
    _check_replaceable(path)

    specs = {name: tf.TensorSpec([None, s.width], tf.float64, name) for name, s in zip(names, schemas, strict=True)}
    module = tf.Module()
    module.serve = tf.function(lambda **inputs: dict(function([inputs[name] for name in names])), autograph=False)
    signature = module.serve.get_concrete_function(**specs)
    module.captured = list(signature.variables)
    description |= {
        "inputs": {name: schema.get_config() for name, schema in zip(names, schemas, strict=True)},
        "input_name_rule": INPUT_NAME_RULE,
    }

    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path), tempfile.TemporaryDirectory(dir=path.parent, prefix=".exporting-") as workspace:
        draft = Path(workspace, "new")
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        try:
            tf.saved_model.save(module, draft, signatures={"serving_default": signature}, options=options)
        except tf.errors.OpError as error:  # how TensorFlow reports a full disk
            raise OSError(error.message) from error
        (draft / DESCRIPTION).parent.mkdir(exist_ok=True)
        (draft / DESCRIPTION).write_text(json.dumps(description, indent=1), encoding="utf-8")
        if path.exists():
            path.rename(Path(workspace, "old"))
        draft.rename(path)


def _check_replaceable(path: Path) -> None:
    """An export replaces its folder, so the folder may hold nothing but an earlier export."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not (path / DESCRIPTION).is_file():
        raise ValueError(f"{path} exists and is not an export, so it is left alone. Choose a new folder.")
    inside = sorted(item.relative_to(path).as_posix() for item in path.rglob("*"))
    if foreign := [name for name in inside if not _OWN_FILES.fullmatch(name)]:
        raise ValueError(
            f"{path} holds {listed(foreign, 4)}, which a new export would delete. Move them, or choose a new folder."
        )
