"""Chooses a panel's columns among those of all views, by the multi-task lasso (Obozinski et al., 2010).

Columns are read as normal scores of their ranks, so that a skewed one has its chance and no outlier decides.
N counts rows, D columns and Q outputs.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from mvdgp_tf.data.one_hot import one_hot, source_columns
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import Matrix, as_dense

Budget = int | Mapping[str, int]
"""The most columns in all; or by view, where a view that is not named is kept whole."""

_MOST_ROWS = 10_000
_CELLS_AT_ONCE = 2_000_000
_FEWEST_CANDIDATES = 1000  # of a view, by their correlation with the outcome
_CANDIDATES_PER_PLACE = 5
_LASSO_SHARE = 0.95  # of the penalty. The rest is a ridge, which keeps the path steady among near copies.
_STEP = 0.9  # from one penalty to the next
_MOST_STEPS = 50
_ROOM = 2.5  # the path runs until so many times the panel's columns are in it
_TOLERANCE = 1e-3


class _Candidates(NamedTuple):
    """Standardised columns, of which a category has one for each value."""

    x: np.ndarray  # [N, D]
    views: np.ndarray  # [D], the name of each one's view
    positions: np.ndarray  # [D], that of its raw column there


def check_budget(budget: object, views: Sequence[str], encoded: Sequence[str]) -> None:
    """Refuse a `max_columns` that can't be met.

    :param budget: the user's.
    :param views: the names of all.
    :param encoded: those of the views that have an encoder.
    """
    by_view = budget if isinstance(budget, Mapping) else dict.fromkeys(views, budget)
    if not by_view or not all(isinstance(n, int | np.integer) and n is not True and n > 0 for n in by_view.values()):
        raise ValueError(f"max_columns must be a whole number from 1, or a dict of them by view, not {budget!r}.")
    unknown = [name for name in by_view if name not in views]
    if unknown:
        raise ValueError(f"max_columns names the view {listed(unknown)}, but the views are {listed(views)}.")
    if set(encoded) & set(by_view):
        raise ValueError(
            f"The view {listed(encoded)} holds texts or pictures, which have no columns to choose from. Give "
            "max_columns as a dict by view, without it, and it is kept whole."
        )


def choose_columns(rows: Rows, codes: np.ndarray, budget: Budget, seed: int) -> dict[str, np.ndarray]:
    """Choose the columns with the largest coefficients in a lasso that has room for more.

    At the penalty that admits only just enough, the columns that matter beside the strongest have not yet entered.

    :param rows: the training rows.
    :param codes: their outcome as numbers, [N, Q], which may be NaN.
    :param budget: as `check_budget` has passed it.
    :param seed: of the sample that is read, if the rows are many.
    :return: ascending positions by view. A view that has none is left out.
    """
    if rows.num_rows > _MOST_ROWS:
        sample = np.random.default_rng(seed).permutation(rows.num_rows)[:_MOST_ROWS]
        return choose_columns(rows.take(sample), codes[sample], budget, seed)
    whole = [schema for schema in rows.schemas if isinstance(budget, Mapping) and schema.name not in budget]
    count = sum(budget.values()) if isinstance(budget, Mapping) else budget
    root_weights = np.sqrt(rows.weights / rows.weights.mean())[:, None]
    targets = _standardised(codes, root_weights)
    most = max(_FEWEST_CANDIDATES, _CANDIDATES_PER_PLACE * count)
    parts = [_candidates(*pair, targets, root_weights, most) for pair in zip(rows.schemas, rows.views, strict=True)]
    candidates = _Candidates(*map(np.hstack, zip(*parts, strict=True)))
    if not len(candidates.positions):
        raise ValueError("No column varies, so there is none to choose for max_columns.")

    is_counted = ~np.isin(candidates.views, [schema.name for schema in whole])
    order = _by_lasso(candidates.x, targets, is_counted, _ROOM * count)
    ranked = pd.DataFrame({"view": candidates.views, "position": candidates.positions}).iloc[order].drop_duplicates()
    if isinstance(budget, Mapping):
        ranked = ranked[ranked.groupby("view").cumcount() < ranked["view"].map(budget)]
    else:
        ranked = ranked[:count]
    chosen = {name: np.sort(own["position"].to_numpy(int)) for name, own in ranked.groupby("view")}
    chosen |= {schema.name: np.arange(schema.width) for schema in whole}
    return {schema.name: chosen[schema.name] for schema in rows.schemas if schema.name in chosen}


def narrowed(rows: Rows, chosen: Mapping[str, np.ndarray]) -> Rows:
    """Keep only some columns.

    :param rows: with all of them.
    :param chosen: as `choose_columns` gives them.
    :return: the rows, without the views that have none.
    """
    schemas = []
    views = []
    for schema, view in zip(rows.schemas, rows.views, strict=True):
        if schema.name in chosen:
            is_whole = len(chosen[schema.name]) == schema.width
            schemas.append(schema if is_whole else schema.narrowed(chosen[schema.name].tolist()))
            views.append(view if is_whole else as_dense(view[:, chosen[schema.name]]))
    return replace(rows, schemas=tuple(schemas), views=tuple(views))


def _candidates(
    schema: ViewSchema, view: Matrix, targets: np.ndarray, root_weights: np.ndarray, most: int
) -> _Candidates:
    """The `most` columns of a view that are most correlated with the targets, best first (Fan and Lv, 2008)."""
    if schema.categories:
        view = one_hot(schema, as_dense(view))
    view = view.tocsc() if sparse.issparse(view) else view
    size = max(_CELLS_AT_ONCE // len(targets), 1)
    strengths = []
    for start in range(0, view.shape[1], size):
        x = _normal_scores(as_dense(view[:, start : start + size]), root_weights)
        strengths.append(np.where(x.any(0), np.linalg.norm(x.T @ targets, axis=1), -1.0))
    strength = np.concatenate(strengths)
    best = np.argsort(-strength, kind="stable")[: min(most, np.sum(strength >= 0))]
    x = x[:, best] if len(strengths) == 1 else _normal_scores(as_dense(view[:, best]), root_weights)
    return _Candidates(x, np.full(len(best), schema.name, object), source_columns(schema)[best])


def _normal_scores(x: np.ndarray, root_weights: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(x).rank().to_numpy()
    return _standardised(special.ndtri(ranks / (np.sum(~np.isnan(x), 0) + 1)), root_weights)


def _standardised(x: np.ndarray, root_weights: np.ndarray) -> np.ndarray:
    """With gaps at 0, and times the weights' roots. The scale is that of the known cells, so gaps weaken a column."""
    weights = np.where(np.isnan(x), 0.0, root_weights**2)
    totals = np.maximum(weights.sum(0), np.finfo(float).tiny)
    centred = np.nan_to_num(x - np.nansum(weights * x, 0) / totals)
    std = np.sqrt(np.sum(weights * centred**2, 0) / totals)
    varies = np.fmax.reduce(x, 0) > np.fmin.reduce(x, 0)
    return root_weights * np.divide(centred, std, out=np.zeros_like(centred), where=varies)


def _by_lasso(x: np.ndarray, targets: np.ndarray, is_counted: np.ndarray, room: float) -> np.ndarray:
    """Order the columns by their coefficients once `room` of those that count have one, and then by their gradients."""
    from sklearn.linear_model import MultiTaskElasticNet

    penalty = np.linalg.norm(x.T @ targets, axis=1).max() / len(x) / _LASSO_SHARE
    lasso = MultiTaskElasticNet(l1_ratio=_LASSO_SHARE, fit_intercept=False, tol=_TOLERANCE, warm_start=True)
    x = np.asfortranarray(x)
    # A lasso that nearly interpolates its rows no longer says which columns matter.
    room = min(room, len(x) / 2, (is_counted.sum() + room / _ROOM) / 2)
    for _ in range(_MOST_STEPS):
        penalty *= _STEP
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the order needs no exact optimum
            sizes = np.linalg.norm(lasso.set_params(alpha=penalty).fit(x, targets).coef_, axis=0)
        if np.count_nonzero(sizes[is_counted]) >= room:
            break
    gradients = np.linalg.norm(x.T @ (targets - lasso.predict(x)), axis=1)
    return np.lexsort([-gradients, -sizes])
