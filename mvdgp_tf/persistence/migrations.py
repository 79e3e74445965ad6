"""Reads what older format versions stored. A pickle carries no version, so each step goes by the names it finds."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

OLD_KINDS = {"SampledMvDGP": "MvDGP"}

_OLD_NAMES = {"concatenate/memory": "gaps/rows", "concatenate/rows_seen": "gaps/rows_seen"}
# Version 1 numbered these groups of variables. Their order has not changed.
_NUMBERED = {"optimizer": ("optimizer/",), "inference": ("natural_gradient/", "chain/")}
_NUMBERED["natural_gradient"] = _NUMBERED["inference"]


def under_current_names(arrays: Mapping[str, np.ndarray], wanted: Iterable[str]) -> dict[str, np.ndarray]:
    """Stored arrays by the names that they have today. `wanted` are the model's own names, in its order."""
    renamed, wanted = {_OLD_NAMES.get(name, name): array for name, array in arrays.items()}, list(wanted)
    for group, prefixes in _NUMBERED.items():
        old = [name for name in arrays if re.fullmatch(rf"{group}/\d+", name)]
        new = [name for name in wanted if name.startswith(prefixes) and name not in arrays]
        renamed |= {name: arrays[source] for name, source in zip(new, old, strict=False)}
    for scaler in [name.removesuffix("row_norm") for name in arrays if name.endswith("/scaler/row_norm")]:
        mean, length = arrays[f"{scaler}offset"], arrays[f"{scaler}row_norm"]
        parts = {"fill": mean, "centre": mean, "shift": 0 * mean, "gain": np.full_like(mean, length**0.5)}
        renamed |= {scaler + name: np.asarray(part) for name, part in (parts | {"softening": 0.1 * length}).items()}
    return renamed
