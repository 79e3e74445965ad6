"""Starting values for a GP layer, from a sample of its inputs. N counts rows and D columns."""

import warnings
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import ThreadpoolController

from mvdgp_tf.data.privacy.microaggregation import anonymous_points

_SAMPLE_CELLS = 8_000_000
_SAMPLE_ROWS = 4096
_NUDGE = 0.3  # of a column's typical spread: it parts inducing points that must start from the same row


class Projection(NamedTuple):
    """The map x A + b."""

    A: np.ndarray  # [D, width]
    b: np.ndarray  # [width]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Project rows.

        :param x: [N, D].
        :return: [N, width].
        """
        return x @ self.A + self.b


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit NumPy for small work between TensorFlow calls: idle BLAS threads spin, and take TensorFlow's cores.

    :return: a context in which BLAS has one thread.
    """
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def sample_size(columns: int, num_inducing: int) -> int:
    """Choose how many rows to start from.

    :param columns: of all views.
    :param num_inducing: the most of any layer.
    :return: enough rows to place the inducing points, and few enough to hold densely.
    """
    return max(min(_SAMPLE_CELLS // columns, _SAMPLE_ROWS), num_inducing)


def spread(x: np.ndarray) -> float:
    """Measure how far apart rows lie.

    :param x: [N, D].
    :return: their root mean square distance from their mean; 1 if they are all the same.
    """
    return float(np.sqrt(x.var(0).sum())) or 1.0


class Placement(NamedTuple):
    """How inducing points are placed among a sample of rows."""

    seed: int
    keep_rows: bool
    groups: np.ndarray | None = None
    """Of the sample's rows."""

    def inducing_points(self, x: np.ndarray, count: int) -> np.ndarray:
        """Place distinct points.

        :param x: the sample's inputs of a layer, [N, D].
        :param count: of the points.
        :return: [count, D].
        """
        if self.keep_rows:
            return _k_means(x, count, self.seed)
        return anonymous_points(x, self.groups, count, self.seed)

    def of_rows(self, chosen: np.ndarray) -> "Placement":
        """Narrow the sample.

        :param chosen: a mask of its rows.
        :return: the placement among those.
        """
        return self if self.groups is None else self._replace(groups=self.groups[chosen])


def _k_means(x: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A few rounds, from rows. A centre may well stay on its row."""
    generator = np.random.default_rng(seed)
    _, distinct = np.unique(x @ generator.standard_normal(x.shape[1]), return_index=True)
    points = x[generator.permutation(distinct)[:count]]
    if len(distinct) > count:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")  # its centre stays on a row
            return kmeans2(x, points, iter=5, minit="matrix", check_finite=False)[0]
    extra = x[generator.integers(len(x), size=count - len(points))]
    nudge = _NUDGE * spread(x) / np.sqrt(x.shape[1]) * generator.standard_normal(extra.shape)
    return np.concatenate([points, extra + nudge])


def principal_projection(x: np.ndarray, width: int, seed: int) -> Projection:
    """Find the projection that keeps the most of some rows.

    :param x: [N, D].
    :param width: of its result.
    :param seed: of the randomised SVD.
    :return: the projection, whose result is centred and has a mean variance of 1.
    """
    centred = x - x.mean(0)
    A = np.eye(x.shape[1], width)
    if x.shape[1] > width:
        directions = randomized_svd(centred, width, n_iter=2, random_state=seed % 2**32)[2].T
        A = np.pad(directions, [(0, 0), (0, width - directions.shape[1])])
    A *= np.sqrt(min(x.shape[1], width)) / spread(centred @ A)
    return Projection(A, -x.mean(0) @ A)
