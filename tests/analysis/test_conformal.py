import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvdgp_tf.metrics.conformal import limits


@given(st.integers(20, 60), st.floats(0.05, 0.95))
def test_over_every_choice_of_the_new_row_the_coverage_is_at_least_what_was_asked_and_barely_more(count, coverage):
    scores = np.random.default_rng(count).normal(size=(count + 1, 1))
    inside = np.mean([scores[row] <= limits(np.delete(scores, row, 0), coverage) for row in range(count + 1)])
    assert coverage - 1e-9 <= inside <= coverage + 1 / (count + 1)


def test_a_target_with_too_few_known_rows_gets_no_bound():
    scores = np.c_[np.arange(19.0), np.r_[np.arange(5.0), np.full(14, np.nan)]]
    with pytest.warns(UserWarning, match="needs 9 calibration rows, and there are 5"):
        assert limits(scores, 0.9).tolist() == [17, np.inf]
