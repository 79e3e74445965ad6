import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvdgp_tf.metrics.conformal import LimitTable, limits
from mvdgp_tf.persistence.migrations import estimator_attributes


@given(st.integers(20, 60), st.floats(0.05, 0.95))
def test_over_every_choice_of_the_new_row_the_coverage_is_at_least_what_was_asked_and_barely_more(count, coverage):
    scores = np.random.default_rng(count).normal(size=(count + 1, 1))
    inside = np.mean([scores[row] <= limits(np.delete(scores, row, 0), coverage) for row in range(count + 1)])
    assert coverage - 1e-9 <= inside <= coverage + 1 / (count + 1)


def test_a_target_with_too_few_known_rows_gets_no_bound():
    scores = np.c_[np.arange(19.0), np.r_[np.arange(5.0), np.full(14, np.nan)]]
    with pytest.warns(UserWarning, match="needs 9 calibration rows, and there are 5"):
        assert limits(scores, 0.9).tolist() == [17, np.inf]


def scores_with_gaps(count, seed):
    scores = np.random.default_rng(seed).exponential(size=(count, 2))
    scores[::3, 1] = np.nan
    return scores


def order_statistics(scores, coverage):
    found = []
    for column in scores.T:
        ordered = [*sorted(column[~np.isnan(column)]), np.inf]
        found.append(next(score for rank, score in enumerate(ordered, 1) if rank / len(ordered) >= coverage - 1e-12))
    return found


@pytest.mark.filterwarnings("ignore:A coverage of")
@pytest.mark.parametrize("count", [2, 19, 99, 1500])
def test_the_table_has_the_order_statistics_and_no_entry_per_row(count):
    scores = scores_with_gaps(count, 0)
    table = LimitTable.of(scores)
    assert len(table.limits) < 70
    for coverage in (0.05, 0.5, 0.57, 0.8, 0.9, 0.95, 0.975, 0.99, 0.999):
        assert table.at(coverage).tolist() == order_statistics(scores, coverage)
    assert table.at(0.9001).tolist() == order_statistics(scores, 0.91)


def test_a_coverage_above_the_table_gets_no_bound():
    with pytest.warns(UserWarning, match=r"is above 0\.999"):
        assert np.isinf(LimitTable.of(np.arange(5000.0)[:, None]).at(0.9995)).all()


@pytest.mark.filterwarnings("ignore:A coverage of")
@given(st.integers(2, 200), st.floats(0.001, 0.999))
def test_the_scores_in_a_file_of_version_2_give_their_limits_at_any_coverage(count, coverage):
    scores = scores_with_gaps(count, count)
    table = LimitTable(*estimator_attributes({"_misfits": scores})["_limit_table"])
    for level in (coverage, 0.9, 1 / (count + 1), count / (count + 1)):
        assert table.at(level).tolist() == order_statistics(scores, level)


def test_a_rare_class_that_common_limits_give_up_on_gets_its_own():
    generator = np.random.default_rng(0)
    codes = (np.arange(21_000) % 50 == 0).astype(int)
    rare = 1 / (1 + 49 * np.exp(0.5 - generator.normal(codes)))  # the true chance of the rare class
    scores = -np.where(codes, rare, 1 - rare)[:, None]
    common = LimitTable.of(scores[:1000]).at(0.9)
    by_class = LimitTable.by_class(scores[:1000], codes[:1000], 2).at(0.9)
    assert by_class[0] == common[0]
    assert np.mean(scores[1000:][codes[1000:] == 1] <= common) == 0
    assert np.mean(scores[1000:][codes[1000:] == 1] <= by_class[1]) > 0.8


def test_rows_that_tuned_the_model_widen_the_limits_only_if_they_are_few():
    table = LimitTable.of(np.arange(1.0, 100)[:, None])
    assert table.allowing_for_tuning(99).at(0.9) == 92
    assert table.allowing_for_tuning(99).at(0.99) == 99
    assert table.allowing_for_tuning(10_000).at(0.9) == 90
