"""A quick GP on all views, whose residuals let a head choose its likelihood before the learners are fitted.

N counts rows and T targets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvdgp_tf.data.one_hot import one_hot
from mvdgp_tf.data.screening.screen import MOST_DESCRIBED_COLUMNS, Screen
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.views import dense_chunks
from mvdgp_tf.learners.gp.hyperparameters import tune_view
from mvdgp_tf.learners.gp.leave_one_out import ExactGP
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.outcomes.choosing import Smoother

_SEARCH_ROWS = 250
_FITTED_ROWS = 800
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Pilot:
    """It reads a narrow view's columns, and a wide view's leading components. Nothing is computed until it is asked."""

    rows: Rows
    screens: Sequence[Screen]
    seed: int

    def tuned_to(self, y: np.ndarray, weights: np.ndarray) -> Smoother:
        """Choose the kernel and the noise.

        :param y: standardised targets of all rows, [N, T], with NaN where unknown.
        :param weights: [N].
        :return: what predicts any targets out of sample with those settings.
        """
        order = np.random.default_rng(self.seed).permutation(self.rows.num_rows)
        fitted = order[:_FITTED_ROWS]
        others = order[_FITTED_ROWS:]
        groups = np.unique(self.rows.group_numbers()[fitted], return_inverse=True)[1]
        searched = TargetRows(y[fitted], weights[fitted] / weights[fitted].mean(), groups, are_separate=True)
        scaling, kernel, noise = tune_view(self._inputs[fitted], searched[:_SEARCH_ROWS])
        x = scaling.apply(self._inputs[fitted])
        K = kernel(x)

        def predict(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
            predicted = np.zeros_like(y)
            alpha = np.zeros((len(fitted), y.shape[1]))
            for outputs, known in TargetRows(y[fitted], weights[fitted] / weights.mean(), groups).by_known_rows():
                gp = ExactGP(K, noise, known)
                predicted[np.ix_(fitted, outputs)] = known.y - gp.residuals
                alpha[:, outputs] = gp.alpha
            for start in range(0, len(others), _ROWS_AT_ONCE):
                chunk = others[start : start + _ROWS_AT_ONCE]
                predicted[chunk] = kernel(scaling.apply(self._inputs[chunk]), x) @ alpha
            return predicted

        return predict

    @cached_property
    def _inputs(self) -> np.ndarray:
        parts = []
        for screen, schema, view in zip(self.screens, self.rows.schemas, self.rows.views, strict=True):
            chunks = (raw for _, raw in dense_chunks(view))
            if len(screen.centre) <= MOST_DESCRIBED_COLUMNS:
                parts.append(np.concatenate([one_hot(schema, raw) for raw in chunks]))
            else:
                count = screen.descriptor_count // 2
                parts.append(np.concatenate([screen.read(schema, raw).components[:, :count] for raw in chunks]))
        return np.hstack(parts)
