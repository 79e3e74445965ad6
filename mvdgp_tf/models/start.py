"""Starting values for a GP layer, from a sample of its inputs."""

import warnings
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans2
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import ThreadpoolController

_SAMPLE_CELLS = 8_000_000


def one_blas_thread() -> AbstractContextManager[Any]:
    """For small NumPy work between TensorFlow calls: idle BLAS threads spin, and take the cores from TensorFlow's."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def sample_size(width: int, num_inducing: int) -> int:
    """How many rows to start from: enough to place the inducing points, and few enough to hold densely."""
    return max(min(_SAMPLE_CELLS // width, 4096), num_inducing)


def spread(x: np.ndarray) -> float:
    """The rows' root mean square distance from their mean; 1 if they are all the same."""
    return float(np.sqrt(x.var(0).sum())) or 1.0


def inducing_points(x: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` distinct points among the rows x [N, D], by a few rounds of k-means."""
    generator = np.random.default_rng(seed)
    _, first = np.unique(x @ generator.standard_normal(x.shape[1]), return_index=True)
    points = x[generator.permutation(first)[:count]]
    if len(first) > count:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")  # its centre stays on a row
            return kmeans2(x, points, iter=5, minit="matrix", check_finite=False)[0]
    extra = x[generator.integers(len(x), size=count - len(points))]
    nudge = 0.3 * spread(x) / np.sqrt(x.shape[1]) * generator.standard_normal(extra.shape)
    return np.concatenate([points, extra + nudge])


def principal_map(x: np.ndarray, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A [D, width] and b such that x A + b keeps the most of x, centred and with a mean variance of 1."""
    centred = x - x.mean(0)
    A = np.eye(x.shape[1], width)
    if x.shape[1] > width:
        directions = randomized_svd(centred, width, n_iter=2, random_state=seed % 2**32)[2].T
        A = np.pad(directions, [(0, 0), (0, width - directions.shape[1])])
    A *= np.sqrt(min(x.shape[1], width)) / spread(centred @ A)
    return A, -x.mean(0) @ A
