"""The measures by which a predicted risk is judged in medicine (Steyerberg et al., 2010). N counts rows."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from mvdgp_tf.metrics import regression
from mvdgp_tf.metrics.intervals import Estimate, proportion

_LEAST_RISK = 1e-6  # keeps the log odds finite
_CASES_PER_BIN = 10  # on average
_BINS = (3, 10)


class Risk(NamedTuple):
    """Something that happened to some rows, and the chance that each was given."""

    name: str
    happened: np.ndarray
    """Boolean, [N]."""
    predicted: np.ndarray  # [N]
    weights: np.ndarray
    """[N]: 0 where it is not known what happened. Under censoring, the other rows make up for those."""

    @property
    def has_both(self) -> bool:
        """Whether some rows are known to have had it, and some not to."""
        return len(np.unique(self.happened[self.weights > 0])) == 2

    @property
    def prevalence(self) -> float:
        """The share of the rows that had it."""
        return float(np.average(self.happened, weights=self.weights))

    def at_threshold(self, threshold: float, groups: np.ndarray) -> dict[str, Estimate]:
        """Judge the rule that calls a row positive from some risk on.

        :param threshold: that risk.
        :param groups: codes from 0, [N].
        :return: the "sensitivity", the "specificity", and the predictive values "ppv" and "npv".
        """
        is_called = self.predicted >= threshold
        is_right = is_called == self.happened
        among = {"sensitivity": self.happened, "specificity": ~self.happened, "ppv": is_called, "npv": ~is_called}
        return {name: proportion(is_right, self.weights * rows, groups) for name, rows in among.items()}

    def calibration(self, groups: np.ndarray) -> tuple[Estimate, Estimate]:
        """Regress what happened on the predicted log odds (Cox, 1958).

        :param groups: codes from 0, [N].
        :return: the slope, which should be 1; and the intercept with the slope held at 1, which should be 0.
        """
        log_odds = logit(self.predicted.clip(_LEAST_RISK, 1 - _LEAST_RISK))
        design = regression.Regressors(log_odds, groups=groups, weights=self.weights)
        return regression.logistic(design, self.happened), regression.logistic_intercept(design, self.happened)

    def binned(self, groups: np.ndarray) -> tuple[np.ndarray, Estimate]:
        """Compare predicted and observed risk in equal bins of the rows, by their prediction.

        :param groups: codes from 0, [N].
        :return: each bin's mean prediction, and its observed risk.
        """
        known = np.flatnonzero(self.weights)
        cases = min(np.sum(self.happened[known]), np.sum(~self.happened[known]))
        count = min(np.clip(cases // _CASES_PER_BIN, *_BINS), len(known))
        bins = np.array_split(known[np.argsort(self.predicted[known], kind="stable")], count)
        predicted = [np.average(self.predicted[rows], weights=self.weights[rows]) for rows in bins]
        observed = [proportion(self.happened[rows], self.weights[rows], groups[rows]) for rows in bins]
        return np.array(predicted), Estimate(*np.transpose(observed))

    def net_benefit(self, thresholds: np.ndarray) -> np.ndarray:
        """Compute the decision curve (Vickers and Elkin, 2006).

        :param thresholds: the risks from which one would act, each below 1.
        :return: for each, the true positives per row, less the false ones times the threshold's odds.
        """
        gains = []
        for threshold in thresholds:
            worth = np.where(self.happened, 1.0, -threshold / (1 - threshold))
            gains.append(np.average(worth * (self.predicted >= threshold), weights=self.weights))
        return np.array(gains)
