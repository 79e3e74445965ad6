"""Which views and columns a fitted model relies on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.layers.kernels import LinearPlusMatern

_MAX_ROWS = 4096
_ROWS_PER_ORDER = 100
_SLOPE_ROWS = 512


def view_importance(model: Any, views: AnyViews, y: Any = None, averaged: bool = True) -> dict[str, float]:
    """For each view of an `MvDGP`, the fall in the rows' mean log density, in nats, when it is treated as missing.

    With every other view present, one that only repeats them scores 0, just as noise does. So the fall is `averaged`
    over which of the others are present, by taking the views away in random orders: an estimate of Shapley values.
    """
    source, count = model.source(views, y), len(model.view_names)
    rows = source.sample(_MAX_ROWS, seed=0)
    if rows.num_rows == 0:
        raise ValueError("There are no rows to measure importance on.")

    def density(part: Rows, missing: Sequence[int]) -> float:
        return float(model.log_density(_without(part, missing)).mean())

    if not averaged:
        whole = density(rows, [])
        return {name: whole - density(rows, [index]) for index, name in enumerate(model.view_names)}

    falls, generator = np.zeros(count), np.random.default_rng(0)
    size = min(max(rows.num_rows // count, _ROWS_PER_ORDER), rows.num_rows)
    # The last view to go loses the most, so each view is last in exactly one order.
    for last in range(count):
        order = [*generator.permutation(np.delete(np.arange(count), last)), last]
        part = rows.take((last * size + np.arange(size)) % rows.num_rows)
        falls[order] -= np.diff([density(part, order[:gone]) for gone in range(count + 1)])
    return dict(zip(model.view_names, (falls / count).tolist(), strict=True))


def column_relevance(model: Any) -> dict[str, dict[str, float]]:
    """For each view, each column's share of the inverse ARD lengthscales of the first layer that reads it.

    Lengthscales are on the scaled columns, so they are comparable. A text column adds up its categories, a constant
    one has 0, and a view whose kernel has no lengthscale per column is left out. In the pooled model,
    whose lengthscales are equal on wide views, it is the share of the layer's response to the column instead.
    """
    relevance, start = {}, 0
    for scaler, stack, width in zip(model.scalers, model.view_layers.values(), model.stacks.view_widths, strict=True):
        layer, columns = (stack[0], slice(None)) if stack else (model.shared_layers[0], slice(start, start + width))
        start += width
        kernel: Any = getattr(layer.kernel, "kernel", None)
        if not hasattr(kernel, "lengthscales") or not kernel.ard or not isinstance(kernel.active_dims, slice):
            continue
        inverse = _mean_slopes(layer) if isinstance(kernel, LinearPlusMatern) else 1.0 / kernel.lengthscales.numpy()
        inverse = (scaler.multiplier.numpy() != 0) * inverse[columns].astype(float)
        totals = np.sqrt(np.bincount(scaler.sources, inverse**2))
        shares = totals / (totals.sum() or 1.0)
        relevance[scaler.schema.name] = {scaler.schema.column_name(i): float(share) for i, share in enumerate(shares)}
    return relevance


def _mean_slopes(layer: GPLayer) -> np.ndarray:
    """The typical change of a layer's mean per standard deviation of each input, at its inducing points; [D]."""
    Z, generator = layer.Z.numpy(), np.random.default_rng(0)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x := tf.constant(Z[np.arange(_SLOPE_ROWS) % len(Z)]))
        mean = layer.predict(x)[0]
    # Random signs on the outputs give every output's squared slope, on average, from one gradient.
    slopes = tape.gradient(mean, x, tf.constant(generator.choice([-1.0, 1.0], mean.shape))).numpy()
    return np.sqrt(np.mean(slopes**2, 0)) * Z.std(0)


def _without(rows: Rows, missing: Sequence[int]) -> Rows:
    views = [np.broadcast_to(np.nan, view.shape) if index in missing else view for index, view in enumerate(rows.views)]
    return replace(rows, views=tuple(views))
