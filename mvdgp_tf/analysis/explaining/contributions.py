"""Each view's and each column's part in a prediction.

N counts rows, V views, D a view's columns and C the prediction's.
The views get their Shapley values, where a view that is left out counts as missing. A view's share is then divided
among its columns by their integrated gradients (Sundararajan, Taly and Yan, 2017), from the view's average row.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from mvdgp_tf.analysis.explaining.parts import Parts
from mvdgp_tf.analysis.explaining.shapley import antithetic_orders, shapley_values
from mvdgp_tf.data.encoders import Encoder
from mvdgp_tf.data.encoders.ngrams import NGrams
from mvdgp_tf.data.views import AnyViews, Matrix
from mvdgp_tf.models.forward import with_means_only
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.outcomes import Outcome

_LEAST_SIZE = 1e-200  # columns that all add nothing then share the rest evenly
# Of the integral along the way. A DNN's slopes change more abruptly than a GP's.
_NODES = 2
_NODES_WITH_A_DNN = 6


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
        """Add the contributions of words.

        :param encoders: the estimator's, by view.
        :param raw: the views as they were before they were encoded.
        :return: the explanation with its `words`.
        """
        words = {
            view: list(map(encoder.model.by_word, encoder.cells(raw[view]), self.columns[view]))
            for view, encoder in encoders.items()
            if isinstance(encoder.model, NGrams) and view in raw
        }
        return replace(self, words=words)

    def top(self, row: int, count: int = 10, output: object = None) -> pd.DataFrame:
        """List the columns, or the words, that moved one row's prediction most.

        :param row: its position.
        :param count: how many to list.
        :param output: a class, label or target; by default the one that is predicted highest.
        :return: a table of `view`, `column` and `contribution`.
        """
        change = np.atleast_1d(sum(part[row] for part in self.views.values()))
        known = self.outputs.tolist()
        if output is not None and output not in known:
            raise ValueError(f"output must be one of {known[:8]}, not {output!r}.")
        place = np.argmax(change + self.base) if output is None else known.index(output)
        tables = []
        for view, columns in self.columns.items():
            if view in self.words:
                names = list(self.words[view][row])
                values = np.array(list(self.words[view][row].values()))
            else:
                names = self.names[view]
                values = columns[row]
            values = np.reshape(values, (len(names), len(change)))[:, place]
            tables.append(pd.DataFrame({"view": view, "column": names, "contribution": values}))
        table = pd.concat([table for table in tables if len(table)] or tables)
        return table.sort_values("contribution", key=lambda x: -abs(x), kind="stable", ignore_index=True)[:count]


def explain(
    network: MvDGP, outcome: Outcome, views: AnyViews, shaped: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Explanation:
    """Divide each row's prediction among its views and their columns.

    :param network: the fitted model.
    :param outcome: what it predicts.
    :param views: the rows, in any form that it takes.
    :param shaped: may drop the last axis of each array.
    :return: the contributions.
    """
    by_view = []
    by_column = []
    for parts in Parts.of(network, views):
        base, shares = _shapley_values(parts)
        directions, mix = network.head.slopes(base, base + shares.sum(0))
        raw = _integrated_gradients(parts, directions)
        by_view.append(shares)
        by_column.append([_adding_up(own, mix, total) for own, total in zip(raw, shares, strict=True)])
    names = network.view_names
    columns = (np.concatenate(batches) for batches in zip(*by_column, strict=True))
    return Explanation(
        shaped(base[0])[()],
        dict(zip(names, shaped(np.concatenate(by_view, 1)), strict=True)),
        dict(zip(names, map(shaped, columns), strict=True)),
        {schema.name: list(map(schema.column_name, range(schema.width))) for schema in network.schemas},
        outcome.names,
    )


def _shapley_values(parts: Parts) -> tuple[np.ndarray, np.ndarray]:
    """The prediction from no view, [N, C], and each view's share of the way from there, [V, N, C]."""
    rows, count = parts.present.shape
    from_no_view = parts.take(np.zeros(1, int)).predict(np.zeros(count, bool))
    base = np.repeat(from_no_view, rows, 0)

    @cache
    def prediction(views: frozenset[int]) -> np.ndarray:
        return parts.predict(np.isin(np.arange(count), list(views))) if views else base

    shares = shapley_values((order, prediction) for order in antithetic_orders(count))
    return base, shares * parts.present.T[..., None]


def _integrated_gradients(parts: Parts, directions: np.ndarray) -> list[np.ndarray]:
    """For each view [N, D, J]: what its columns add along `directions` [J, N, Q], if layers pass only means on."""
    forward = parts.forward
    scalers = forward.stacks.scalers
    dtype = forward.draws["head"].dtype
    means_only = with_means_only(forward)

    # The scalers centre the training rows. A missing or wild cell stands at that centre, so it gets no credit.
    raw = forward.stacks.aligned([tf.constant(view) for view in parts.raw])
    if parts.network.propagation == "moments":
        for place, screen in enumerate(forward.stacks.screens):
            raw[place] = tf.where(screen.arrays.wild_cells(parts.raw[place]), np.float64(np.nan), raw[place])
    scaled = [tf.cast(scaler.call(view), dtype) for scaler, view in zip(scalers, raw, strict=True)]
    ends = [*scaled, *forward.stacks.dnn_columns(raw, scaled)]  # a DNN reads each view's columns in its own way
    views = len(scaled)
    added: list[Any] = [0.0] * views
    nodes, weights = np.polynomial.legendre.leggauss(_NODES_WITH_A_DNN if forward.stacks.joint else _NODES)
    for node, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        inputs = [node * x for x in ends]
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            mean = means_only.mean_of(inputs[:views], inputs[views:])
        by_direction = [tape.gradient(mean, inputs, tf.cast(direction, dtype)) for direction in directions]
        for place, gradients in enumerate(zip(*by_direction, strict=True)):
            added[place % views] += weight * np.stack(gradients, 2) * ends[place].numpy()[..., None]

    by_column = []
    for of_view, scaler in zip(added, scalers, strict=True):
        starts = np.unique(scaler.sources, return_index=True)[1]  # a text column's categories lie side by side
        by_column.append(np.add.reduceat(of_view, starts, 1))
    return by_column


def _adding_up(columns: np.ndarray, mix: np.ndarray, total: np.ndarray) -> np.ndarray:
    """From [N, D, J] to [N, D, C], which adds up to `total` [N, C].

    The gradients leave out the variances and the other views' say. That rest is spread by the columns' sizes.
    """
    sizes = np.abs(columns, dtype=float) + _LEAST_SIZE
    rest = total[:, None] - columns.sum(1, keepdims=True) @ mix
    weights = np.concatenate([mix, (mix > 0) * rest], 1) * total.any(1)[:, None, None]
    return np.dstack([columns, sizes / sizes.sum(1, keepdims=True)]) @ weights
