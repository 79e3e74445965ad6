"""GP regression on features, with what it would predict for each row had it not seen that row's group.

y = Phi w + noise, with w ~ N(0, I). It is solved among the rows or among the features, whichever are fewer (Rasmussen
and Williams, 2006, section 2.1). N counts rows, P features and Q outputs.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, cho_solve, lapack

from mvdgp_tf.learners.gp.leave_one_out import ExactGP, cholesky
from mvdgp_tf.learners.targets import TargetRows

_LEAST_UNEXPLAINED = 1e-4  # of the largest: it keeps the weights of rows that are inducing points finite


class LeaveOneOut(NamedTuple):
    """A fit, whose mean at new rows is Phi w."""

    w: np.ndarray  # [P, Q]
    mean: np.ndarray  # [N, Q], of each training row given the other groups
    variance: np.ndarray  # [N], of Phi w likewise
    terms: list[np.ndarray]
    """[N, Q] each: the parts of that mean that come from some spans of the features."""


class FeatureRegression:
    """Each row may have a noise of its own.

    :param features: Phi, [N, P].
    """

    def __init__(self, features: np.ndarray) -> None:
        self.features = features
        self._has_fewer_rows = len(features) <= features.shape[1]

    @cached_property
    def _kernel(self) -> np.ndarray:
        return self.features @ self.features.T

    def fitted(self, y: np.ndarray, noises: np.ndarray) -> np.ndarray:
        """Compute the posterior mean at the training rows, in sample.

        :param y: [N, Q].
        :param noises: their variances, [N].
        :return: Phi w, [N, Q].
        """
        if self._has_fewer_rows:
            return self._kernel @ cho_solve((cholesky(self._kernel, noises), True), y, check_finite=False)
        weighted, L = self._weighted_features(noises)
        moment = weighted.T @ (y / np.sqrt(noises)[:, None])
        return self.features @ cho_solve((L, True), moment, check_finite=False)

    def leave_one_out(self, targets: TargetRows, noises: np.ndarray, spans: Sequence[slice] = ()) -> LeaveOneOut:
        """Fit the targets, and leave each group out in closed form.

        :param targets: without gaps. Their weights are not used.
        :param noises: their variances, [N].
        :param spans: that part the features among them, if their parts of the mean are wanted.
        :return: the fit.
        """
        if self._has_fewer_rows:
            by_span = [self.features[:, span] @ self.features[:, span].T for span in spans]
            kernel = sum(by_span[1:], by_span[0]) if spans else self._kernel
            gp = ExactGP(kernel, 1.0, TargetRows(targets.y, 1 / noises, targets.groups))
            terms = list(map(gp.term_left_out, by_span))
            variance = gp.group_covariance.diagonal() - noises
            return LeaveOneOut(self.features.T @ gp.alpha, targets.y - gp.residuals, variance, terms)

        root_noises = np.sqrt(noises)[:, None]
        y = targets.y / root_noises
        weighted, L = self._weighted_features(noises)
        L_inverse = lapack.dtrtri(L, lower=True, overwrite_c=True)[0]
        A = blas.dtrmm(1.0, L_inverse, weighted.T, lower=True, overwrite_b=True).T  # the hat matrix H is A A^T
        coefficients = A.T @ y
        inflation = targets.block_diagonal(  # (I - H_gg)^-1
            lambda g: np.linalg.inv(np.eye(g.shape[1]) - A[g] @ A[g].swapaxes(1, 2))
        )
        residuals = inflation @ (y - A @ coefficients)
        w = L_inverse.T @ coefficients

        terms = []
        for span in spans:  # without the group g, w is less by influence_g^T residuals_g
            influence = A[:, span.start :] @ L_inverse[span.start :, span]  # above that, the triangle is zero
            features = self.features[:, span]
            terms.append(features @ w[span] - targets.group_products(features, influence) @ residuals)
        return LeaveOneOut(w, targets.y - root_noises * residuals, (inflation.diagonal() - 1) * noises, terms)

    def _weighted_features(self, noises: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features over the noises' roots, and the Cholesky factor of the posterior precision of w."""
        weighted = self.features / np.sqrt(noises)[:, None]
        return weighted, cholesky(weighted.T @ weighted, np.ones(weighted.shape[1]))


def fitc_noises(unexplained: np.ndarray, noise: float, weights: np.ndarray) -> np.ndarray:
    """Add to each row's noise the prior variance that the features leave unexplained (Snelson and Ghahramani, 2006).

    :param unexplained: that variance, [N].
    :param noise: the variance of a row of weight 1.
    :param weights: [N].
    :return: [N].
    """
    return noise / weights + unexplained + _LEAST_UNEXPLAINED * unexplained.max()
