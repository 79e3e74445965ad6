"""Reads what older format versions stored. A pickle carries no version, so each step goes by the names it finds."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mvdgp_tf.metrics.conformal import LimitTable

OLD_KINDS = {"SampledMvDGP": "MvDGP"}

_OLD_VARIABLES = {
    # Version 1.
    "concatenate/memory": "concatenate/memory/rows",
    "concatenate/rows_seen": "concatenate/memory/rows_seen",
    # Version 2.
    "gaps/rows": "concatenate/memory/rows",
    "gaps/rows_seen": "concatenate/memory/rows_seen",
    "gaps/covariance": "concatenate/covariance",
    "gaps/precision": "concatenate/precision",
    "gaps/says": "concatenate/view_weights",
    "gaps/base": "concatenate/intercept",
    "gaps/offset": "concatenate/prior_means",
    "gaps/doubt": "concatenate/swap_odds",
    "gaps/examples": "concatenate/examples",
}
# Version 1 numbered these groups of variables. Their order has not changed.
_NUMBERED = {
    "optimizer": ("optimizer/",),
    "inference": ("natural_gradient/", "chain/"),
    "natural_gradient": ("natural_gradient/", "chain/"),
}
_VERSION_1_SOFTENING = 0.1


def under_current_names(arrays: Mapping[str, np.ndarray], wanted: Iterable[str]) -> dict[str, np.ndarray]:
    """Rename a file's arrays.

    :param arrays: by their stored names.
    :param wanted: the model's own names, in its order.
    :return: the arrays by the names that they have today.
    """
    wanted = list(wanted)
    renamed = {_OLD_VARIABLES.get(name, name): array for name, array in arrays.items()}
    for group, prefixes in _NUMBERED.items():
        old = [name for name in arrays if re.fullmatch(rf"{group}/\d+", name)]
        new = [name for name in wanted if name.startswith(prefixes) and name not in arrays]
        renamed |= {name: arrays[source] for name, source in zip(new, old, strict=False)}
    for name in arrays:
        if name.endswith("/scaler/row_norm"):
            renamed |= _version_1_scaler(arrays, name.removesuffix("row_norm"))
    return renamed


def moved_in_checkpoints() -> dict[str, str]:
    """List the variables that lie elsewhere in TensorFlow's own format than they did.

    :return: each one's name today, by its old key in a checkpoint.
    """
    return {f"{old}/.ATTRIBUTES/VARIABLE_VALUE": new for old, new in _OLD_VARIABLES.items()}


def model_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Bring an `MvDGP`'s description up to date, before it is decoded.

    :param config: as it was stored.
    :return: as `get_config` would give it today.
    """
    likelihood = config["likelihood"]
    if likelihood.get("class") == "heads.survival" and "timeline" not in likelihood["arguments"]:
        # Up to version 2, a curve ran straight from time 0 through the intervals' ends.
        ends = np.atleast_1d(likelihood["arguments"]["ends"]["array"]).tolist()
        start = min(0.0, float(np.nextafter(ends[0], -np.inf)))
        timeline = [[time, due] for due, time in enumerate([start, *ends])]
        likelihood = likelihood | {"arguments": likelihood["arguments"] | {"timeline": timeline}}
    return {"propagation": "samples", **config, "likelihood": likelihood}


def model_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Bring an `MvDGP`'s description up to date, once it is decoded.

    :param options: its constructor's, with the scalers as their descriptions.
    :return: the same, as they are today.
    """
    # Version 1 had two forms of scaling, told by "counts".
    scalers = [{"form": "root" if scaler.get("counts") else "linear", **scaler} for scaler in options["scalers"]]
    return {**options, "scalers": scalers}


def estimator_attributes(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Bring a fitted supervised estimator's attributes up to date.

    :param stored: those of a pickle or a file.
    :return: the same, as they are today.
    """
    attributes = dict(stored)
    label_dtype = attributes.pop("_label_dtype", None)  # which only several labels had
    scores = attributes.pop("_misfits", None)
    defaults = {
        "encoders_": {},
        "_limit_table": None if scores is None else tuple(_limit_table(scores)),
        "_y_dtype": label_dtype,
        "_y_is_vector": False,
        "_offered_configs": [],
        "_fit_facts": None,
        "_quantiles": None,
        "adaptation_": None,
        "_target_names": list(attributes["classes_"]) if label_dtype else None,
    }
    return defaults | attributes


def _limit_table(scores: np.ndarray) -> LimitTable:
    """Version 2 stored each calibration row's scores [N, T]. The table has every coverage at which a limit changes."""
    counts = np.unique(np.sum(~np.isnan(scores), 0))
    return LimitTable.of(scores, np.unique(np.concatenate([np.arange(1, count + 1) / (count + 1) for count in counts])))


def _version_1_scaler(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    mean = arrays[f"{prefix}offset"]
    length = arrays[f"{prefix}row_norm"]
    return {
        f"{prefix}fill": mean,
        f"{prefix}centre": mean,
        f"{prefix}shift": np.zeros_like(mean),
        f"{prefix}gain": np.full_like(mean, length**0.5),
        f"{prefix}softening": np.asarray(_VERSION_1_SOFTENING * length),
    }
