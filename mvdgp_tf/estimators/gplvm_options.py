"""From a `DeepGPLVM`'s options to the design of its model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from numbers import Integral, Real
from os import PathLike
from typing import Protocol

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.text import listed
from mvdgp_tf.estimators.gplvm_inputs import check_support, observed_values
from mvdgp_tf.inference.natural_gradient import check_rate
from mvdgp_tf.models.gplvm import defaults
from mvdgp_tf.models.gplvm.likelihoods import LIKELIHOODS
from mvdgp_tf.models.gplvm.model import Design

_SHAPE_OPTIONS = ("n_components", "hidden_layers", "num_inducing", "covariance")
_MOST_HELD_OUT = 0.5
_SAMPLE_ROWS = 500


class LatentOptions(Protocol):
    """The options of a `DeepGPLVM` that shape its fit. That class documents them."""

    n_components: int | None
    hidden_layers: Sequence[int] | str
    likelihoods: Mapping[str, str] | str | None
    validation_fraction: float
    num_inducing: int | None
    covariance: str
    rate: str | float
    learning_rate: float
    local_steps: int
    batch_size: int
    epochs: int | None
    strategy: tf.distribute.Strategy | str | None
    log_dir: str | PathLike[str] | None
    checkpoint_dir: str | PathLike[str] | None
    verbose: bool


def check_options(options: LatentOptions) -> None:
    """Raise a `ValueError` that names the first option that is not valid.

    :param options: The estimator.
    """
    widths = options.hidden_layers
    if isinstance(widths, str) and widths == "auto":
        widths = ()
    if np.ndim(widths) != 1:
        raise ValueError(f"hidden_layers must be 'auto' or a sequence of widths, such as (10,), not {widths!r}.")
    optional = [(name, getattr(options, name)) for name in ("n_components", "num_inducing", "epochs")]
    counts = [(name, count) for name, count in optional if count is not None]
    counts += [("batch_size", options.batch_size), ("local_steps", options.local_steps)]
    counts += [("A width in hidden_layers", width) for width in widths]
    for name, count in counts:
        if not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be a whole number from 1, not {count!r}.")
    if options.covariance not in ("shared", "full"):
        raise ValueError(f"covariance must be 'shared' or 'full', not {options.covariance!r}.")
    if not isinstance(options.learning_rate, Real) or not 0 <= float(options.learning_rate) < math.inf:
        raise ValueError(f"learning_rate must be a number from 0, not {options.learning_rate!r}.")
    fraction = options.validation_fraction
    if not isinstance(fraction, Real) or not 0 <= float(fraction) <= _MOST_HELD_OUT:
        raise ValueError(f"validation_fraction must be a number from 0 to {_MOST_HELD_OUT}, not {fraction!r}.")
    check_rate(options.rate)


def design_for(options: LatentOptions, rows: Rows, seed: int) -> Design:
    """Settle the options that were left open.

    :param options: The estimator.
    :param rows: The training rows, with their covariates as targets.
    :param seed: The fit's seed.
    :return: The design of the deepest model to try.
    """
    count = rows.num_rows
    components = int(options.n_components or defaults.components(count, sum(view.width for view in rows.schemas)))
    widths = (defaults.hidden_width(components),) if isinstance(options.hidden_layers, str) else options.hidden_layers
    return Design(
        num_data=count,
        n_components=components,
        hidden_layers=tuple(map(int, widths)),
        num_inducing=min(int(options.num_inducing or defaults.inducing_points(count, components)), count),
        covariance=options.covariance,
        rate=options.rate if isinstance(options.rate, str) else float(options.rate),
        local_steps=int(options.local_steps),
        seed=seed,
        likelihoods=_likelihoods(options.likelihoods, rows),
        given_width=rows.y.shape[1],
        residual=True,
    )


def _likelihoods(wanted: Mapping[str, str] | str | None, rows: Rows) -> tuple[str, ...]:
    names = [schema.name for schema in rows.schemas]
    chosen = dict.fromkeys(names, wanted) if isinstance(wanted, str) else wanted or {}
    if not isinstance(chosen, Mapping) or any(name not in list(LIKELIHOODS) for name in chosen.values()):
        raise ValueError(
            f"likelihoods must be one of {listed(LIKELIHOODS)}, or a dict of them by view, not {wanted!r}."
        )
    unknown = [name for name in chosen if name not in names]
    if unknown:
        raise ValueError(f"likelihoods names {listed(unknown)}, but the modelled views are {listed(names)}.")
    views = zip(names, rows.views, rows.sample(_SAMPLE_ROWS, 0).dense().views, strict=True)
    settled = tuple(chosen.get(name) or defaults.likelihood(observed_values(view), few) for name, view, few in views)
    check_support(rows, settled)
    return settled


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
        is_open = wanted is None or (name == "hidden_layers" and isinstance(wanted, str))
        if not is_open and not capped and not np.array_equal(wanted, fitted):
            raise ValueError(f"warm_start goes on from a model with {name}={fitted!r}, so it can't be {wanted!r}.")
    if options.likelihoods is not None and any(
        new != old for new, old in zip(design.likelihoods, earlier.likelihoods or repeat("gaussian"), strict=False)
    ):
        raise ValueError(f"warm_start goes on with the likelihoods that were fitted, not {options.likelihoods!r}.")
    return replace(design, **shape, likelihoods=earlier.likelihoods, residual=earlier.residual)
