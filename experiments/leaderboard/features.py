"""The matrices that the baselines read. Every statistic comes from the training rows."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from scipy import sparse

from experiments.leaderboard.sets import Views

Matrix: TypeAlias = np.ndarray | sparse.csr_array
SCALINGS = ("balanced", "whole", "columns")


def scale_view(train: np.ndarray, new: np.ndarray, scaling: str) -> np.ndarray:
    """The training rows above the new ones, with gaps at the mean. Nothing is centred, so that zeros stay zeros.

    - "balanced": standardised columns, or tf-idf for word counts, and then a total variance of 1 for the view.
    - "whole": a total variance of 1 for the view, whose columns keep their relative sizes.
    - "columns": standardised columns, so that a wide view counts for more.
    """
    x = np.vstack([train, new]).astype(float)
    rows = len(train)
    present = ~np.isnan(x).any(1)
    seen = np.flatnonzero(present[:rows])
    if not len(seen):
        return np.zeros_like(x)
    is_words = x.shape[1] >= 100 and x[seen].min() >= 0 and np.mean(x[seen] == 0) > 0.7
    if scaling == "balanced" and is_words:
        x = np.sqrt(np.abs(x)) * (1 + np.log((1 + len(seen)) / (1 + np.count_nonzero(x[seen], axis=0))))
        x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12)
    elif scaling != "whole":
        x /= np.where(np.ptp(x[seen], axis=0) > 0, x[seen].std(0), np.inf)
    if scaling != "columns":
        x /= np.sqrt(x[seen].var(0).sum()) or 1.0
    x[~present] = x[seen].mean(0)
    return x


def scaled(train: Views, new: Views, scalings: Sequence[str] = SCALINGS) -> Iterator[tuple[Matrix, Matrix]]:
    """For each scaling that gives something new, the views side by side with a total variance of 1."""
    rows = len(next(iter(train.values())))
    earlier: list[np.ndarray] = []
    for scaling in scalings:
        x = np.hstack([scale_view(view, new[name], scaling) for name, view in train.items()])
        x /= np.sqrt(x[:rows].var(0).sum()) or 1.0
        if not any(np.allclose(x[:20], other) for other in earlier):
            earlier.append(x[:20].copy())
            yield _cut(x, rows)


def unscaled(train: Views, new: Views) -> tuple[Matrix, Matrix]:
    """The views side by side as they are, gaps included: trees need no more."""
    x = np.hstack([np.vstack([view, new[name]]).astype(np.float32) for name, view in train.items()])
    return _cut(x, len(next(iter(train.values()))))


def dense(x: Matrix) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()


def principal_axes(x: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both on the thin SVD's axes. An L2 penalty gives the same fit there, from fewer and uncorrelated columns."""
    mean = x.mean(0)
    x = x - mean
    new = new - mean
    is_wide = x.shape[1] > len(x)
    values, vectors = np.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    kept = values >= 1e-13 * values[-1]
    axes = x.T @ vectors[:, kept] / np.sqrt(values[kept]).clip(1e-30) if is_wide else vectors[:, kept]
    return x @ axes, new @ axes


def squared_distances(x: Matrix, new: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Among the training rows [N, N], and from the new rows to them [N', N]."""
    norms = (x * x).sum(1)
    new_norms = (new * new).sum(1)
    return (
        (norms[:, None] + norms - 2 * dense(x @ x.T)).clip(0),
        (new_norms[:, None] + norms - 2 * dense(new @ x.T)).clip(0),
    )


def _cut(x: np.ndarray, rows: int) -> tuple[Matrix, Matrix]:
    if np.count_nonzero(x) < 0.1 * x.size and not np.isnan(x).any():
        return sparse.csr_array(x[:rows]), sparse.csr_array(x[rows:])
    return x[:rows], x[rows:]
