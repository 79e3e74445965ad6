"""A picture of a latent space."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

_MAX_CLASSES = 10


def plot_latent_space(latents: np.ndarray, relevance: Mapping[str, np.ndarray], labels: Any = None) -> Figure:
    """The rows in the two most relevant dimensions, beside each view's relevances.

    :param latents: [N, Q].
    :param relevance: [Q] for each view.
    :param labels: [N]. Numbers with more than ten values get a colour bar, and anything else a legend.
    """
    if labels is not None and np.shape(labels) != (len(latents),):
        raise ValueError(f"labels must have one value per row, shape {(len(latents),)}, not {np.shape(labels)}.")
    figure = Figure(figsize=(9, 4), layout="constrained")
    points, bars = figure.subplots(1, 2, width_ratios=(5, 4))

    first, *others = np.argsort(-np.mean(list(relevance.values()), 0), kind="stable")
    x, y = latents[:, first], latents[:, others[0]] if others else np.arange(len(latents))
    points.set(xlabel=f"dimension {first}", ylabel=f"dimension {others[0]}" if others else "row")
    style: dict[str, Any] = {"s": np.clip(10_000 / len(latents), 1, 20), "linewidths": 0}
    codes, classes = pd.factorize(np.asarray([] if labels is None else labels), sort=True, use_na_sentinel=False)
    if labels is None:
        points.scatter(x, y, **style)
    elif len(classes) > _MAX_CLASSES and classes.dtype.kind in "iuf":
        figure.colorbar(points.scatter(x, y, c=labels, **style))
    else:
        for code, name in enumerate(classes):
            points.scatter(x[codes == code], y[codes == code], label=str(name), **style)
        points.legend(markerscale=2, ncols=-(-len(classes) // _MAX_CLASSES))

    width, dimensions = 0.8 / len(relevance), np.arange(latents.shape[1])
    for place, (name, shares) in enumerate(relevance.items()):
        bars.bar(dimensions + (place + 0.5) * width - 0.4, shares, width, label=name)
    bars.set(xlabel="dimension", ylabel="relevance", xticks=dimensions[:: len(dimensions) // 16 + 1])
    if len(relevance) > 1:
        bars.legend()
    return figure
