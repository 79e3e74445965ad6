"""How each kind of outcome is scored and shown, from the outputs that a model or its export gives. No TensorFlow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mvdgp_tf.analysis.kinds.base import Kind, Outputs
from mvdgp_tf.analysis.kinds.classes import Classes
from mvdgp_tf.analysis.kinds.labels import Labels
from mvdgp_tf.analysis.kinds.numbers import Numbers
from mvdgp_tf.analysis.kinds.survival import Survival

__all__ = ["Classes", "Kind", "Labels", "Numbers", "Outputs", "Survival", "kind_of"]


def kind_of(description: Mapping[str, Any], target_names: Sequence[object] | None = None) -> Kind:
    """From a head's description, as an export has it. `target_names` are used if there is one for each target."""
    if description["outcome"] == "survival":
        return Survival(np.array(["risk"]), np.array(description["times"]))
    if description["outcome"] != "numbers":
        return (Classes if description["outcome"] == "classes" else Labels)(np.asarray(description["classes"]))
    units = np.array(description["units"])
    names = target_names if target_names is not None and len(target_names) == len(units) else range(len(units))
    return Numbers(np.array(list(map(str, names))), units)
