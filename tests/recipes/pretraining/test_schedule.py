from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvdgp_tf.models.defaults import DataShape
from mvdgp_tf.outcomes.likelihoods import head_class
from mvdgp_tf.recipes.pretraining.schedule import Schedule


@given(
    rows=st.integers(1000, 10**6) | st.sampled_from([20_000, 100_000]),
    columns=st.integers(1, 10**4),
    classes=st.booleans(),
)
def test_one_percent_more_rows_change_no_rate_or_weight_by_much(rows, columns, classes):
    head = head_class("bernoulli" if classes else "gaussian")
    before, after = (asdict(Schedule.default(DataShape(n, [columns], 1, head))) for n in (rows, round(1.01 * rows)))
    for name in (name for name, value in before.items() if isinstance(value, float)):
        assert after[name] == pytest.approx(before[name], rel=0.05)
