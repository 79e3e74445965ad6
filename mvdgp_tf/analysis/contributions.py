"""Each view's and each column's part in a prediction.

N counts rows, V views, D a view's columns and C the prediction's.
The views get their Shapley values, where a view that is left out counts as missing. A view's share is then divided
among its columns by their integrated gradients, on the way from the view's average row.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise, permutations
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from mvdgp_tf.analysis.parts import Parts
from mvdgp_tf.data.encoders import Encoder
from mvdgp_tf.data.encoders.ngrams import NGrams
from mvdgp_tf.data.views import AnyViews, Matrix
from mvdgp_tf.models.stacks import through
from mvdgp_tf.outcomes import Outcome

_MOST_SUBSETS, _CLASSES_APART = 32, 3
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(2)


@dataclass(frozen=True, eq=False)
class Explanation:
    """`base` plus the `views` is the prediction, and each view's `columns` add up to that view.

    The units are those of `predict_proba`, or else of `predict`. If that gives one number per row, the last axis C is
    left out.

    Attributes:
        base: [C], the prediction for a row with no view.
        views: [N, C] by view. A missing view adds 0.
        columns: [N, D, C] by view.
        names: By view, the names of its D columns.
        outputs: The names of the C classes, labels or targets.
        words: For each view of n-grams and each row, a dict of its words to what they added, [C]. What the text
            lacks counts too, so the words do not add up to the view.
    """

    base: np.ndarray
    views: dict[str, np.ndarray] = field(repr=False)
    columns: dict[str, np.ndarray] = field(repr=False)
    names: dict[str, list[str]] = field(repr=False)
    outputs: np.ndarray
    words: dict[str, list[dict[str, np.ndarray]]] = field(default_factory=dict, repr=False)

    def with_words(self, encoders: Mapping[str, Encoder], raw: Mapping[str, Matrix]) -> "Explanation":
        """With `words`, from the texts that were encoded."""
        words = {
            view: list(map(encoder.model.by_word, encoder.cells(raw[view]), self.columns[view]))
            for view, encoder in encoders.items()
            if isinstance(encoder.model, NGrams) and view in raw
        }
        return replace(self, words=words)

    def top(self, row: int, count: int = 10, output: object = None) -> pd.DataFrame:
        """The columns, or the words, that moved one row's prediction most, as `view`, `column` and `contribution`.

        :param row: its position.
        :param output: a class, label or target; by default the one that the views raised most.
        """
        change = np.atleast_1d(sum(part[row] for part in self.views.values()))
        if output is not None and output not in (known := self.outputs.tolist()):
            raise ValueError(f"output must be one of {known[:8]}, not {output!r}.")
        place = np.argmax(change + self.base) if output is None else known.index(output)
        tables = []
        for view, columns in self.columns.items():
            named: Mapping[str, Any] = self.words[view][row] if view in self.words else {}
            names, values = (list(named), [*named.values()]) if view in self.words else (self.names[view], columns[row])
            values = np.reshape(values, (len(names), len(change)))[:, place]
            tables.append(pd.DataFrame({"view": view, "column": names, "contribution": values}))
        table = pd.concat([table for table in tables if len(table)] or tables)
        return table.sort_values("contribution", key=lambda x: -abs(x), kind="stable", ignore_index=True)[:count]


def explain(
    network: Any, outcome: Outcome, views: AnyViews, shaped: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Explanation:
    """`shaped` may drop the last axis of each array."""
    by_view, by_column = [], []
    for parts in Parts.of(network, views):
        base, shares = _shapley_values(parts)
        directions, mix = network.head.slopes(base, base + shares.sum(0))
        raw = _integrated_gradients(parts, directions)
        by_view.append(shares)
        by_column.append([_adding_up(own, mix, total) for own, total in zip(raw, shares, strict=True)])
    names, columns = network.view_names, (np.concatenate(batches) for batches in zip(*by_column, strict=True))
    return Explanation(
        shaped(base[0])[()],
        dict(zip(names, shaped(np.concatenate(by_view, 1)), strict=True)),
        dict(zip(names, map(shaped, columns), strict=True)),
        {schema.name: list(map(schema.column_name, range(schema.width))) for schema in network.schemas},
        outcome.names,
    )


def _shapley_values(parts: Parts) -> tuple[np.ndarray, np.ndarray]:
    """[N, C] and [V, N, C]. Exact for a few views; for more, from random orders and their reverses."""
    count = parts.present.shape[1]
    base = np.repeat(parts.take(np.zeros(1, int)).predict(np.zeros(count, bool)), len(parts.present), 0)
    given = cache(lambda views: parts.predict(np.isin(np.arange(count), list(views))) if views else base)
    if 2**count <= _MOST_SUBSETS:
        orders = np.array(list(permutations(range(count))))
    else:
        pairs = max(_MOST_SUBSETS // (2 * count), 1)
        orders = np.random.default_rng(0).permuted(np.tile(np.arange(count), (pairs, 1)), axis=1)
        orders = np.r_[orders, orders[:, ::-1]]
    shares = np.zeros((count, *base.shape))
    for order in orders:
        steps = [given(frozenset(order[:size])) for size in range(count + 1)]
        shares[order] += [after - before for before, after in pairwise(steps)]
    return base, shares / len(orders) * parts.present.T[..., None]


def _integrated_gradients(parts: Parts, directions: np.ndarray) -> list[np.ndarray]:
    """For each view [N, D, J]: what its columns add along `directions` [J, N, Q], if layers pass only means on."""
    layout, dtype = parts.forward.stacks, parts.forward.draws["head"].dtype
    layers = {key: getattr(layer, "mean_only", lambda own=layer: own)() for key, layer in parts.forward.layers.items()}
    means_only = parts.forward._replace(layers=layers, draws={k: 0 * x[:1] for k, x in parts.forward.draws.items()})
    # The scalers centre the training rows, and put a missing cell at that centre.
    scaled = [
        tf.cast(scaler.call(tf.constant(raw)), dtype) for scaler, raw in zip(layout.scalers, parts.raw, strict=True)
    ]
    slopes: list[Any] = [0.0] * len(scaled)
    for node, weight in zip((_NODES + 1) / 2, _WEIGHTS / 2, strict=True):
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(inputs := [node * x for x in scaled])
            stacks = zip(layout.view_keys.values(), inputs, strict=True)
            outputs = [through(keys, x[None], lambda key, x: layers[key](x)[0]) for keys, x in stacks]
            mean = means_only.mean_of(outputs)
        gradients = zip(*(tape.gradient(mean, inputs, tf.cast(along, dtype)) for along in directions), strict=True)
        slopes = [total + weight * np.stack(part, 2) for total, part in zip(slopes, gradients, strict=True)]
    return [
        np.add.reduceat(slope * x.numpy()[..., None], np.unique(scaler.sources, return_index=True)[1], 1)
        for slope, x, scaler in zip(slopes, scaled, layout.scalers, strict=True)
    ]


def _adding_up(columns: np.ndarray, mix: np.ndarray, total: np.ndarray) -> np.ndarray:
    """From [N, D, J] to [N, D, C], which adds up to `total` [N, C].

    The gradients leave out the variances and the other views' say. That rest is spread by the columns' sizes.
    """
    sizes = np.abs(columns, dtype=float) + 1e-200
    rest = total[:, None] - columns.sum(1, keepdims=True) @ mix
    weights = np.concatenate([mix, (mix > 0) * rest], 1) * total.any(1)[:, None, None]
    return np.dstack([columns, sizes / sizes.sum(1, keepdims=True)]) @ weights
