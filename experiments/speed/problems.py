"""The shapes that are timed, and the start that the peers get."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans2


@dataclass(frozen=True)
class Problem:
    widths: tuple[int, ...]
    classes: int
    batch_size: int
    num_inducing: int = 128
    view_layers: tuple[int, ...] = (10,)
    shared_layers: tuple[int, ...] = ()
    prediction_samples: int = 32
    is_diagonal: bool = False
    """Whether the peers' q(u) has a diagonal covariance, not a full one."""

    @property
    def outputs(self) -> int:
        return self.classes if self.classes > 2 else 1

    def data(self, rows: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Random rows: the time of a step does not depend on their values."""
        generator = np.random.default_rng(0)
        views = [generator.standard_normal((rows, width)) for width in self.widths]
        return views, generator.integers(self.classes, size=rows)


PROBLEMS = {
    "MFeat": Problem((76, 216, 64, 240, 47, 6), classes=10, batch_size=20),
    "WebKB": Problem((1703, 195), classes=2, batch_size=20),
    "CoverType": Problem((10, 44), classes=2, batch_size=1024),
}


@dataclass(frozen=True)
class LayerStart:
    Z: np.ndarray
    outputs: int
    projection: np.ndarray | None
    """A hidden layer's fixed linear mean, where the peers are given one."""


def peer_start(
    problem: Problem, views: list[np.ndarray], means: bool
) -> tuple[list[list[LayerStart]], list[LayerStart]]:
    """The usual start of a doubly stochastic deep GP: k-means points, carried up through principal projections."""

    def centres(x: np.ndarray) -> np.ndarray:
        distinct = np.random.default_rng(0).permutation(np.unique(x, axis=0))
        return kmeans2(x, distinct[: problem.num_inducing], iter=5, minit="matrix")[0]

    def stack(x: np.ndarray, widths: tuple[int, ...]) -> tuple[list[LayerStart], np.ndarray]:
        layers = []
        for width in widths:
            narrowing = x.shape[1] > width
            projection = np.linalg.svd(x, full_matrices=False)[2][:width].T if narrowing else np.eye(x.shape[1], width)
            layers.append(LayerStart(centres(x), width, projection if means else None))
            x = x @ projection
        return layers, x

    rows = np.random.default_rng(0).permutation(len(views[0]))[: 2048 if means else 256]
    stacks = [stack(view[rows], problem.view_layers) for view in views]
    shared, x = stack(np.hstack([x for _, x in stacks]), problem.shared_layers)
    output = LayerStart(centres(x), problem.outputs, None)
    return [layers for layers, _ in stacks], [*shared, output]
