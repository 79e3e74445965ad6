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
    return fspath(path).lower().endswith(".onnx")


def input_names(view_names: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    """The signature's name for each view, by `INPUT_NAME_RULE`."""
    names = {name.lower(): name for name in taken}
    for view in view_names:
        base = re.sub(r"[^A-Za-z0-9_]", "_", view)
        if not base[:1].isalpha() or keyword.iskeyword(base) or base == "self":
            base = f"view_{base}"
        name, number = base, 1
        while name.lower() in names:
            number += 1
            name = f"{base}_{number}"
        names[name.lower()] = name
    return list(names.values())[len(taken) :]
