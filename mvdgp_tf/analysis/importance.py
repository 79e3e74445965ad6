"""Which views and columns a fitted model relies on."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.views import Views


def view_importance(model: Any, views: Views, y: Any = None) -> dict[str, float]:
    """For each view of an `MvDGP`, the fall in the rows' mean log density, in nats, when it is treated as missing.

    The other views stand in for a missing one as far as they can, so a view that only repeats them scores near 0.
    """
    source = model.source(views, y)
    whole = model.log_density(source).mean()
    return {
        name: float(whole - model.log_density(source.map(partial(_without_view, index))).mean())
        for index, name in enumerate(model.view_names)
    }


def column_relevance(model: Any) -> dict[str, dict[str, float]]:
    """For each view, each column's share of the inverse ARD lengthscales of the first layer that reads it.

    Lengthscales are on the scaled columns, so they are comparable. A text column adds up its categories, a constant
    one has 0, and a view whose kernel has no lengthscale per column is left out.
    """
    relevance, start = {}, 0
    for scaler, stack, width in zip(model.scalers, model.view_layers.values(), model.layout.view_widths, strict=True):
        layer, columns = (stack[0], slice(None)) if stack else (model.shared_layers[0], slice(start, start + width))
        start += width
        kernel = getattr(layer.kernel, "kernel", None)
        if not hasattr(kernel, "lengthscales") or not kernel.ard or not isinstance(kernel.active_dims, slice):
            continue
        inverse = (scaler.multiplier.numpy() != 0) / kernel.lengthscales.numpy()[columns].astype(float)
        totals = np.sqrt(np.bincount(scaler.sources, inverse**2))
        shares = totals / (totals.sum() or 1.0)
        relevance[scaler.schema.name] = {scaler.schema.column_name(i): float(share) for i, share in enumerate(shares)}
    return relevance


def _without_view(index: int, rows: Rows) -> Rows:
    views = list(rows.views)
    views[index] = np.broadcast_to(np.nan, views[index].shape)
    return replace(rows, views=tuple(views))
