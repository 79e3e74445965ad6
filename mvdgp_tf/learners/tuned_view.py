"""A view with the scaling and the GP prior that suit it, which all learners share.

N counts the task's rows, n those that have the view, M its inducing points, D its scaled columns and Q the outputs.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS, anonymous_points
from mvdgp_tf.data.scaling import Scaling
from mvdgp_tf.learners.gp.hyperparameters import search_rows, tune_view
from mvdgp_tf.learners.gp.prior import Coefficients, LayerPrior
from mvdgp_tf.learners.gp.regression import FeatureRegression, fitc_noises
from mvdgp_tf.learners.targets import TargetRows

_LEAST_SCALE = 1e-8  # for targets that are fitted without error
# Random points around each cluster's centre let the kernel bend there. They are added up to these limits.
_POINTS_PER_CLUSTER = 4
_MOST_POINTS_WITH_RANDOM = 1024
_MOST_CELLS_WITH_RANDOM = 500_000


@dataclass(frozen=True)
class TunedView(LayerPrior):
    """Its x is scaled, and has only the rows that have the view."""

    rows: np.ndarray  # [n], ascending numbers among the task's rows
    scaling: Scaling

    @classmethod
    def of(
        cls, raw: np.ndarray, targets: TargetRows, num_views: int, max_inducing: int, keep_rows: bool, seed: int
    ) -> "TunedView":
        """Tune a view's GP on its own.

        :param raw: the view, [N, D], in random order. A row of NaN lacks it.
        :param targets: of all N rows.
        :param num_views: how many views share the time for tuning.
        :param max_inducing: the most inducing points.
        :param keep_rows: take the first rows as inducing points, in place of averages of rows.
        :param seed: of the inducing points.
        :return: the view.
        """
        rows = np.flatnonzero(~np.isnan(raw).all(1))
        observed = raw[rows]
        searched = rows[: search_rows(len(targets), num_views)]
        scaling, kernel, noise = tune_view(observed, targets[searched])
        x = scaling.apply(observed)
        Z = x[:max_inducing]
        if not keep_rows:
            # Columns that never varied get no random numbers, so that they change nothing.
            varies = x.any(0) if x.any() else slice(None)
            u = (x / kernel.lengthscales)[:, varies]
            points = anonymous_points(u, targets.groups[rows], min(_anonymous_count(*u.shape), max_inducing), seed)
            Z = np.zeros((len(points), x.shape[1]))
            Z[:, varies] = points * kernel.lengthscales[varies]
        return cls(x, targets[rows], kernel, noise, Z, keep_rows, rows, scaling)

    @cached_property
    def regression(self) -> tuple[np.ndarray, Coefficients]:
        """The view's GP by least squares: its leave-one-out means [n, Q], and its function for new rows."""
        features = self.features()
        regression = FeatureRegression(features.matrix)
        w = np.zeros((features.matrix.shape[1], self.targets.y.shape[1]))
        mean = np.zeros_like(self.targets.y)
        for outputs, known in self.targets.by_known_rows():
            fit = regression.leave_one_out(known, fitc_noises(features.unexplained, self.noise, known.weights))
            w[:, outputs] = fit.w
            mean[:, outputs] = fit.mean
        return mean, self.coefficients(features, w)

    @property
    def variance_scale(self) -> float:
        """The factor on the kernel and the noise at which the leave-one-out variances fit the residuals."""
        mean, _ = self.regression
        variance = self.variance + self.noise / self.targets.weights
        return np.nanmean(np.square(self.targets.y - mean) / variance[:, None]) + _LEAST_SCALE


def _anonymous_count(rows: int, columns: int) -> int:
    clusters = max(rows // CLUSTER_ROWS, 1)
    with_random = min(_POINTS_PER_CLUSTER * clusters, _MOST_POINTS_WITH_RANDOM, _MOST_CELLS_WITH_RANDOM // columns)
    return max(clusters, with_random)
