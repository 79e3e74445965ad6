"""Which views and columns a fitted model relies on."""

from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel
from gpflux.layers import GPLayer

from mvdgp_tf.analysis.explaining.shapley import shapley_values, stratified_orders
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.views import AnyViews, PerRow
from mvdgp_tf.engine.prediction import current_posterior
from mvdgp_tf.models.forward import with_means_only
from mvdgp_tf.models.mvdgp import MvDGP

_MAX_ROWS = 4096
_ROWS_PER_ORDER = 100  # at the least; beyond that the orders share the rows out, so the cost is linear in the views
_SLOPE_ROWS = 512


def view_importance(model: MvDGP, views: AnyViews, y: PerRow = None, averaged: bool = True) -> dict[str, float]:
    """Measure how much the rows' mean log density falls when a view is treated as missing.

    :param model: the fitted model.
    :param views: the rows, in any form that it takes.
    :param y: their targets as numbers, unless `views` has them.
    :param averaged: over which other views are present, which estimates Shapley values. With all the others present, a
        view that only repeats them scores 0, just as noise does.
    :return: the fall in nats, by view.
    """
    rows = model.source(views, y).sample(_MAX_ROWS, seed=0)
    if rows.num_rows == 0:
        raise ValueError("There are no rows to measure importance on.")
    count = len(model.view_names)

    if not averaged:
        every = frozenset(range(count))
        whole = _mean_log_density(model, rows, every)
        return {
            name: whole - _mean_log_density(model, rows, every - {view}) for view, name in enumerate(model.view_names)
        }

    size = min(max(rows.num_rows // count, _ROWS_PER_ORDER), rows.num_rows)
    paths = []
    for number, order in enumerate(stratified_orders(count)):
        own_rows = rows.take((number * size + np.arange(size)) % rows.num_rows)
        paths.append((order, partial(_mean_log_density, model, own_rows)))
    return dict(zip(model.view_names, shapley_values(paths).tolist(), strict=True))


def _mean_log_density(model: MvDGP, rows: Rows, kept: frozenset[int]) -> float:
    views = [view if place in kept else np.broadcast_to(np.nan, view.shape) for place, view in enumerate(rows.views)]
    return float(model.log_density(replace(rows, views=tuple(views))).mean())


def column_relevance(model: MvDGP) -> dict[str, dict[str, float]]:
    """Share out the inverse ARD lengthscales of the first layer that reads each view.

    Lengthscales are on the scaled columns, so they are comparable. In the default model, where they are equal on
    wide views, it is the model's response to each column instead.

    :param model: the fitted model.
    :return: by view, each column's share. A text column adds up its categories, a constant one has 0, and a view whose
        kernel has no lengthscale per column is left out.
    """
    relevance = {}
    start = 0
    slopes = _mean_slopes(model) if model.propagation == "moments" else None
    views = zip(model.scalers, model.view_layers.values(), model.stacks.view_widths, strict=True)
    for place, (scaler, stack, width) in enumerate(views):
        layer = stack[0] if stack else model.shared_layers[0]
        columns = slice(None) if stack else slice(start, start + width)
        start += width
        by_input = slopes[place] if slopes else _inverse_lengthscales(layer)
        if by_input is None:
            continue
        varies = scaler.multiplier.numpy() != 0
        by_input = varies * by_input[columns].astype(float)
        totals = np.sqrt(np.bincount(scaler.sources, by_input**2))
        shares = totals / (totals.sum() or 1.0)
        relevance[scaler.schema.name] = {scaler.schema.column_name(i): float(share) for i, share in enumerate(shares)}
    return relevance


def _inverse_lengthscales(layer: GPLayer) -> np.ndarray | None:
    """[D]; None if the kernel has no lengthscale for each input."""
    kernel: Kernel = getattr(layer.kernel, "kernel", None)
    if not hasattr(kernel, "lengthscales") or not kernel.ard or not isinstance(kernel.active_dims, slice):
        return None
    return 1.0 / kernel.lengthscales.numpy()


def _mean_slopes(model: MvDGP) -> list[np.ndarray]:
    """The typical change of f per standard deviation of each scaled column, at the views' inducing points; [D] each."""
    generator = np.random.default_rng(0)
    points = [stack[0].Z.numpy() for stack in model.view_layers.values()]
    spreads = list(model.column_spreads or [Z.std(0) for Z in points])
    rows = [generator.permutation(Z)[np.arange(_SLOPE_ROWS) % len(Z)] for Z in points]
    views = len(rows)
    for view, features in enumerate(model.stacks.joint.network.features if model.stacks.joint else []):
        columns, spread = features.typical_columns(rows[view], spreads[view])
        rows.append(columns)
        spreads.append(spread)

    inputs = [tf.constant(part) for part in rows]
    forward = with_means_only(current_posterior(model))
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(inputs)
        mean = forward.mean_of(inputs[:views], inputs[views:])
    # Random signs on the outputs give every output's squared slope, on average, from one gradient.
    slopes = tape.gradient(mean, inputs, tf.constant(generator.choice([-1.0, 1.0], mean.shape)))
    changes = [slope.numpy() * spread for slope, spread in zip(slopes, spreads, strict=True)]
    return [np.sqrt(np.mean(np.square(sum(changes[view::views])), 0)) for view in range(views)]
