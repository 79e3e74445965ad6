import numpy as np
import pytest

from mvdgp_tf.analysis import metrics


def test_classification_scores_by_hand_with_a_class_that_has_no_rows():
    probabilities = [[0.75, 0.25, 0], [0.75, 0.2, 0.05], [0, 1, 0], [0.45, 0.3, 0.25]]
    assert metrics.classification_scores([0, 1, 1, 0], probabilities) == pytest.approx(
        {
            "accuracy": 0.75,
            "log_loss": -np.log([0.75, 0.2, 1, 0.45]).mean(),
            "calibration_error": (2 * 0.25 + 0 + 0.55) / 4,
        }
    )


def test_calibration_error_vanishes_only_for_true_probabilities():
    generator = np.random.default_rng(0)
    truth = generator.uniform(size=50_000)
    codes = generator.uniform(size=len(truth)) < truth
    assert metrics.calibration_error(codes, np.column_stack([1 - truth, truth])) < 0.01
    assert metrics.calibration_error(codes, np.eye(2)[truth.round().astype(int)]) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_true_intervals_cover_their_level(level):
    generator = np.random.default_rng(0)
    mean, std = generator.normal(size=50_000), generator.uniform(1, 5, 50_000)
    assert metrics.coverage(generator.normal(mean, std), mean, std, level) == pytest.approx(level, abs=0.01)


def test_regression_scores_by_hand():
    scores = metrics.regression_scores([0, 4], [1, 1], [1, 1])
    assert scores == pytest.approx({"rmse": 5**0.5, "mae": 2, "r2": 1 - 10 / 8, "coverage": 0.5})
    assert np.isnan(metrics.regression_scores([1], [2], [1])["r2"])


def test_rejection_sets_the_least_certain_aside_first_and_shares_ties():
    shares, errors = metrics.rejection_curve([0, 1, 0, 1], [0.1, 0.9, 0.5, 0.5])
    np.testing.assert_allclose(shares, [0, 0.25, 0.5, 0.75])
    np.testing.assert_allclose(errors, [0.5, 1 / 3, 0.25, 0])


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        (metrics.coverage, ([1, 2], [[1], [2]], [1, 1]), "one shape"),
        (metrics.coverage, ([1], [1], [1], 95), "between 0 and 1"),
        (metrics.regression_scores, [np.ones((3, 2))] * 3, "one target at a time"),
        (metrics.calibration_error, (["a"], [[0.5, 0.5]]), "codes must be 0 to 1"),
        (metrics.calibration_error, ([1, 2], np.eye(2)), "codes must be 0 to 1"),
        (metrics.calibration_error, ([0, 1], [0.2, 0.7]), r"probabilities \[N, C\]"),
        (metrics.rejection_curve, ([], []), "at least one row"),
    ],
)
def test_input_that_would_give_a_wrong_score_is_refused(function, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        function(*arguments)
