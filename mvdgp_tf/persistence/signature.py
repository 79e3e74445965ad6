"""What an export calls its inputs, and where it says what they mean. A reader needs no TensorFlow for this."""

import keyword
import re
from collections.abc import Sequence
from os import PathLike, fspath

DESCRIPTION = "assets.extra/mvdgp.json"
"""The description's file in a SavedModel."""
DESCRIPTION_KEY = "mvdgp"
"""Its key in an ONNX file's metadata."""
INPUT_NAME_RULE = (
    "Characters other than ASCII letters, digits and _ become _. A name that then does not start with a letter, or is "
    "a Python keyword or 'self', gets view_ in front. One that is taken, ignoring case, gets _2, _3, ... behind."
)


def is_onnx(path: str | PathLike[str]) -> bool:
    """Tell an export's format from its name.

    :param path: of an export, which need not exist.
    :return: True for an ONNX file, and False for a SavedModel.
    """
    return fspath(path).lower().endswith(".onnx")


def input_names(view_names: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    """Name an export's inputs, by `INPUT_NAME_RULE`.

    :param view_names: the model's views, in order.
    :param taken: names that no input may have.
    :return: a distinct name for each view.
    """
    used = {name.lower() for name in taken}
    names = []
    for view in view_names:
        base = re.sub(r"[^A-Za-z0-9_]", "_", view)
        if not base[:1].isalpha() or keyword.iskeyword(base) or base == "self":
            base = f"view_{base}"
        name = base
        number = 1
        while name.lower() in used:
            number += 1
            name = f"{base}_{number}"
        used.add(name.lower())
        names.append(name)
    return names
