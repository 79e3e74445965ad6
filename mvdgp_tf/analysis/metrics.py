"""Scores of predictions and of their uncertainty. Classes are given as codes: columns of the probabilities."""

from mvdgp_tf.metrics.predictions import (
    Reliability,
    calibration_error,
    classification_scores,
    coverage,
    ranking_scores,
    regression_scores,
    rejection_curve,
    reliability,
)
from mvdgp_tf.metrics.survival import (
    aalen_johansen,
    brier_scores,
    concordance,
    hazard_ratios,
    integrated_brier_score,
    log_rank,
    time_dependent_auc,
)

__all__ = [
    "Reliability",
    "aalen_johansen",
    "brier_scores",
    "calibration_error",
    "classification_scores",
    "concordance",
    "coverage",
    "hazard_ratios",
    "integrated_brier_score",
    "log_rank",
    "ranking_scores",
    "regression_scores",
    "rejection_curve",
    "reliability",
    "time_dependent_auc",
]
