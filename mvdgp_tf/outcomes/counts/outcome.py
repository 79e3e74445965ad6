"""One count per row, or several. y is [N, T] of whole numbers from 0, and one of several may be NaN."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from mvdgp_tf.data.text import listed
from mvdgp_tf.metrics import regression
from mvdgp_tf.metrics.intervals import Estimate
from mvdgp_tf.outcomes.base import Outputs
from mvdgp_tf.outcomes.conflict import normal_conflict
from mvdgp_tf.outcomes.counts.distribution import nbinom_arguments
from mvdgp_tf.outcomes.numbers.outcome import Numbers
from mvdgp_tf.outcomes.reading import TargetTable
from mvdgp_tf.pages.content import Quality

if TYPE_CHECKING:
    from mvdgp_tf.outcomes.baselines import Baseline

NEGATIVE_BINOMIAL = "negative-binomial"
"""The head's name, which "negative_binomial" finds too. That spelling is left for programs to register, so that a file
never takes their head for this one."""

_SCORED_COVERAGE = 0.95
_LEAST_TAIL = 1e-12  # keeps the normal score of an impossible count finite


class Counts(Numbers, name="counts"):
    """A prediction's mean and variance stand for a negative binomial distribution, whose quantiles bound it."""

    main_score = "log_density"
    effect_name = "rate_ratio"
    default_likelihood = NEGATIVE_BINOMIAL
    likelihood_names = (NEGATIVE_BINOMIAL, "poisson")

    @property
    def words(self) -> str:
        return f"regression on {len(self.names):,} count{'s' * (len(self.names) > 1)}"

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        return super().scores(y, self._with_bounds(outputs))

    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        return super().columns(self._with_bounds(outputs))

    def _with_bounds(self, outputs: Outputs) -> Outputs:
        """With the ends of the model's own 95% intervals, as other numbers have them."""
        lower, upper = self.intervals(outputs, _SCORED_COVERAGE, None)
        return {**outputs, "lower": lower, "upper": upper}

    def nonconformity(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        """The size of the count's quantile residual (Dunn and Smyth, 1996), from the middle of its step.

        A count with a residual within the limit lies between the limit's quantiles, so the guarantee holds.
        """
        from scipy import stats

        predicted = stats.nbinom(*nbinom_arguments(outputs["mean"], outputs["variance"]))
        middle = (predicted.cdf(y - 1) + predicted.cdf(y)) / 2
        return np.abs(ndtri(middle.clip(_LEAST_TAIL, 1 - _LEAST_TAIL)))

    def intervals(self, outputs: Outputs, coverage: float, limits: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        from scipy import stats

        tail = (1 - coverage) / 2 if limits is None else ndtr(-limits)
        predicted = stats.nbinom(*nbinom_arguments(outputs["mean"], outputs["variance"]))
        return np.maximum(predicted.ppf(tail), 0.0), predicted.isf(tail)

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        """On the log scale, where the spread does not grow with the mean."""
        parts = (one, others, nothing)
        variances = [np.log1p(part["variance"] / part["mean"] ** 2) for part in parts]
        means = [np.log(part["mean"]) - variance / 2 for part, variance in zip(parts, variances, strict=True)]
        return normal_conflict(means, variances).sum(1)

    def effect(self, design: regression.Regressors, y: np.ndarray, target: object) -> Estimate:
        return regression.poisson(design, self._marker_target(y, target)).exp()

    def report_section(self, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
        from mvdgp_tf.outcomes.counts.report import section

        return section(self.names.tolist(), y, self._with_bounds(outputs), scores, self.score_table)

    def baseline_outputs(self, baseline: "Baseline", y: np.ndarray, y_new: np.ndarray) -> Outputs:
        from mvdgp_tf.outcomes.counts.baselines import predict_counts

        return predict_counts(baseline, y, y_new)

    @classmethod
    def from_training_table(cls, y: TargetTable, source: str, is_chosen: bool) -> TargetTable:
        cells = y.to_numpy(float)
        others = cells[(cells < 0) | (cells % 1 > 0)]
        if len(others):
            raise ValueError(f"{source} has {others[0]:g}, but counts are whole numbers from 0. Use --task regression.")
        return y

    @classmethod
    def table_words(cls, y: TargetTable) -> str:
        return f"regression on the counts in {listed(list(pd.DataFrame(y).columns), 4)}"
