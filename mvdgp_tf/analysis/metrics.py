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

__all__ = [
    "Reliability",
    "calibration_error",
    "classification_scores",
    "coverage",
    "ranking_scores",
    "regression_scores",
    "rejection_curve",
    "reliability",
]
