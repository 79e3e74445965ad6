"""A view with the scaling and the GP prior that suit it, which all learners share.

N counts the task's rows, n those that have the view, M its inducing points, D its scaled columns and Q the outputs.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mvdgp_tf.data.scaling import Scaling
from mvdgp_tf.layers.kernels import ViewKernel
from mvdgp_tf.learners.gp.hyperparameters import search_rows, tune_view
from mvdgp_tf.learners.gp.leave_one_out import LeaveOneOut, leave_one_out
from mvdgp_tf.learners.targets import TargetRows

_LEAST_SCALE = 1e-8  # for targets that are fitted without error


@dataclass(frozen=True)
class TunedView:
    """The first M of the rows that have the view are its inducing points."""

    rows: np.ndarray  # [n], ascending numbers among the task's rows
    x: np.ndarray  # [n, D], scaled
    targets: TargetRows  # of those rows
    scaling: Scaling
    kernel: ViewKernel
    noise: float
    Kuu: np.ndarray  # [M, M]

    @classmethod
    def of(cls, raw: np.ndarray, targets: TargetRows, num_views: int, max_inducing: int) -> "TunedView":
        """Tune a view's GP on its own.

        :param raw: the view, [N, D], in random order. A row of NaN lacks it.
        :param targets: of all N rows.
        :param num_views: how many views share the time for tuning.
        :param max_inducing: the most inducing points.
        :return: the view.
        """
        rows = np.flatnonzero(~np.isnan(raw).all(1))
        observed = raw[rows]
        searched = rows[: search_rows(len(targets), num_views)]
        scaling, kernel, noise = tune_view(observed, targets[searched])
        x = scaling.apply(observed)
        return cls(rows, x, targets[rows], scaling, kernel, noise, kernel(x[:max_inducing]))

    @property
    def num_inducing(self) -> int:
        """M."""
        return len(self.Kuu)

    @property
    def Z(self) -> np.ndarray:
        """The inducing points, [M, D]."""
        return self.x[: self.num_inducing]

    def Kfu(self) -> np.ndarray:
        """Evaluate the kernel between the rows and the inducing points. It is not kept, since it can take 160 MB.

        :return: [n, M].
        """
        further = self.x[self.num_inducing :]
        return np.r_[self.Kuu, self.kernel(further, self.Z)] if len(further) else self.Kuu

    @cached_property
    def regression(self) -> LeaveOneOut:
        """The view's GP by least squares. Its variances are those of the view's layer, whatever the learners add."""
        Kfu = self.Kfu()
        Kff_diagonal = self.kernel.diagonal(self.x)
        alpha = np.zeros((self.num_inducing, self.targets.y.shape[1]))
        mean = np.zeros_like(self.targets.y)
        for outputs, known in self.targets.by_known_rows():
            fit = leave_one_out(Kfu, Kff_diagonal, self.noise, known)
            alpha[:, outputs] = fit.alpha
            mean[:, outputs] = fit.mean
        if np.isnan(self.targets.y).any():  # the layer's outputs share one variance: that given all the rows
            fit = leave_one_out(Kfu, Kff_diagonal, self.noise, replace(self.targets, y=mean[:, :1]))
        return LeaveOneOut(alpha, mean, np.maximum(fit.variance, 0.0))

    @property
    def variance_scale(self) -> float:
        """The factor on the kernel and the noise at which the leave-one-out variances fit the residuals."""
        variance = self.regression.variance + self.noise / self.targets.weights
        return np.nanmean(np.square(self.targets.y - self.regression.mean) / variance[:, None]) + _LEAST_SCALE
