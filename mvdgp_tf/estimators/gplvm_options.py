"""From a `DeepGPLVM`'s options to the design of its model."""

import math
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from mvdgp_tf.inference.natural_gradient import check_rate
from mvdgp_tf.models.gplvm import defaults
from mvdgp_tf.models.gplvm.model import Design

_SHAPE_OPTIONS = ("n_components", "hidden_layers", "num_inducing", "covariance")


def check_options(lvm: Any) -> None:
    if np.ndim(lvm.hidden_layers) != 1:
        raise ValueError(f"hidden_layers must be a sequence of widths, such as (10,), not {lvm.hidden_layers!r}.")
    optional = [(name, getattr(lvm, name)) for name in ("n_components", "num_inducing", "epochs")]
    counts = [(name, count) for name, count in optional if count is not None]
    counts += [("batch_size", lvm.batch_size), ("local_steps", lvm.local_steps)]
    for name, count in (*counts, *(("A width in hidden_layers", width) for width in lvm.hidden_layers)):
        if not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be a whole number from 1, not {count!r}.")
    if lvm.covariance not in ("shared", "full"):
        raise ValueError(f"covariance must be 'shared' or 'full', not {lvm.covariance!r}.")
    if not isinstance(lvm.learning_rate, Real) or not 0 <= float(lvm.learning_rate) < math.inf:
        raise ValueError(f"learning_rate must be a number from 0, not {lvm.learning_rate!r}.")
    check_rate(lvm.rate)


def design_for(lvm: Any, rows: int, columns: int, seed: int) -> Design:
    components = int(lvm.n_components or defaults.components(rows, columns))
    return Design(
        num_data=rows,
        n_components=components,
        hidden_layers=tuple(map(int, lvm.hidden_layers)),
        num_inducing=min(int(lvm.num_inducing or defaults.inducing_points(rows, components)), rows),
        covariance=lvm.covariance,
        rate=lvm.rate if isinstance(lvm.rate, str) else float(lvm.rate),
        local_steps=int(lvm.local_steps),
        seed=seed,
    )


def with_shape_of(lvm: Any, earlier: Design, design: Design) -> Design:
    """For a warm start, whose options must not ask for another shape."""
    shape = {name: getattr(earlier, name) for name in _SHAPE_OPTIONS}
    for name, fitted in shape.items():
        wanted = getattr(lvm, name)
        # A fit on few rows has no more inducing points than rows.
        capped = name == "num_inducing" and wanted and wanted > fitted >= earlier.num_data
        if wanted is not None and not capped and not np.array_equal(wanted, fitted):
            raise ValueError(f"warm_start goes on from a model with {name}={fitted!r}, so it can't be {wanted!r}.")
    return replace(design, **shape)
