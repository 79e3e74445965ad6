"""From a `DeepGPLVM`'s options to the design of its model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Protocol

import numpy as np

from mvdgp_tf.inference.natural_gradient import check_rate
from mvdgp_tf.models.gplvm import defaults
from mvdgp_tf.models.gplvm.model import Design

_SHAPE_OPTIONS = ("n_components", "hidden_layers", "num_inducing", "covariance")


class LatentOptions(Protocol):
    """The options of a `DeepGPLVM` that shape its fit. That class documents them."""

    n_components: int | None
    hidden_layers: Sequence[int]
    num_inducing: int | None
    covariance: str
    rate: str | float
    learning_rate: float
    local_steps: int
    batch_size: int
    epochs: int | None


def check_options(options: LatentOptions) -> None:
    """Raise a `ValueError` that names the first option that is not valid.

    :param options: The estimator.
    """
    if np.ndim(options.hidden_layers) != 1:
        raise ValueError(f"hidden_layers must be a sequence of widths, such as (10,), not {options.hidden_layers!r}.")
    optional = [(name, getattr(options, name)) for name in ("n_components", "num_inducing", "epochs")]
    counts = [(name, count) for name, count in optional if count is not None]
    counts += [("batch_size", options.batch_size), ("local_steps", options.local_steps)]
    counts += [("A width in hidden_layers", width) for width in options.hidden_layers]
    for name, count in counts:
        if not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be a whole number from 1, not {count!r}.")
    if options.covariance not in ("shared", "full"):
        raise ValueError(f"covariance must be 'shared' or 'full', not {options.covariance!r}.")
    if not isinstance(options.learning_rate, Real) or not 0 <= float(options.learning_rate) < math.inf:
        raise ValueError(f"learning_rate must be a number from 0, not {options.learning_rate!r}.")
    check_rate(options.rate)


def design_for(options: LatentOptions, rows: int, columns: int, seed: int) -> Design:
    """Settle the options that were left open.

    :param options: The estimator.
    :param rows: The number of training rows.
    :param columns: The number of all views' columns.
    :param seed: The fit's seed.
    :return: The model's design.
    """
    components = int(options.n_components or defaults.components(rows, columns))
    return Design(
        num_data=rows,
        n_components=components,
        hidden_layers=tuple(map(int, options.hidden_layers)),
        num_inducing=min(int(options.num_inducing or defaults.inducing_points(rows, components)), rows),
        covariance=options.covariance,
        rate=options.rate if isinstance(options.rate, str) else float(options.rate),
        local_steps=int(options.local_steps),
        seed=seed,
    )


def with_shape_of(options: LatentOptions, earlier: Design, design: Design) -> Design:
    """Give a warm start the shape of the model that it goes on from.

    :param options: The estimator, which must not ask for another shape.
    :param earlier: The design of the fitted model.
    :param design: What `design_for` gave for the new rows.
    :return: That design, with the earlier one's shape.
    """
    shape = {name: getattr(earlier, name) for name in _SHAPE_OPTIONS}
    for name, fitted in shape.items():
        wanted = getattr(options, name)
        # A fit on few rows has no more inducing points than rows.
        capped = name == "num_inducing" and wanted and wanted > fitted >= earlier.num_data
        if wanted is not None and not capped and not np.array_equal(wanted, fitted):
            raise ValueError(f"warm_start goes on from a model with {name}={fitted!r}, so it can't be {wanted!r}.")
    return replace(design, **shape)
