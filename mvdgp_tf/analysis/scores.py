"""What each score is called, how it is shown, and what it means."""

from typing import NamedTuple

import numpy as np

_SHARE, _POSITIVE = (0.0, 1.0), (0.0, np.inf)


class Score(NamedTuple):
    words: str
    meaning: str
    higher_is_better: bool
    bounds: tuple[float, float] = _SHARE
    is_percent: bool = False

    @property
    def title(self) -> str:
        return self.words[0].upper() + self.words[1:]

    def show(self, value: float) -> str:
        if not np.isfinite(value):
            return "n/a"
        return f"{value:.1%}" if self.is_percent else f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:#.3g}"


SCORES = {
    "accuracy": Score("accuracy", "the rows with the right answer", True, is_percent=True),
    "balanced_accuracy": Score("balanced accuracy", "the same, if classes were equally common", True, is_percent=True),
    "auc": Score("AUC", "how well the rows are ranked; 0.5 is chance", True),
    "average_precision": Score("average precision", "how pure the top of that ranking is", True),
    "log_loss": Score("log loss", "the error of the probabilities; lower is better", False, _POSITIVE),
    "hamming_loss": Score("Hamming loss", "the single labels that are wrong", False, is_percent=True),
    "calibration_error": Score("calibration error", "the gap between confidence and accuracy", False, is_percent=True),
    "rmse": Score("RMSE", "the typical error, in the target's units", False, _POSITIVE),
    "mae": Score("mean absolute error", "in the target's units", False, _POSITIVE),
    "r2": Score("R²", "the share of the variance that is explained", True, (-np.inf, 1.0)),
    "coverage": Score("coverage", "the rows inside their 95% intervals", True, is_percent=True),
    "log_density": Score("log density", "in nats per row; higher is better", True, (-np.inf, np.inf)),
    "concordance": Score("concordance", "pairs whose events are put in the right order; 0.5 is chance", True),
    "integrated_brier_score": Score("integrated Brier score", "the error of the curves; lower is better", False),
}
