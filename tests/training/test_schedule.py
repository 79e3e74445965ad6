from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mvdgp_tf.models.plan import Shape, default_schedule
from mvdgp_tf.training.callbacks import CosineRate


def rates(callback, epochs, steps):
    rate, seen = tf.Variable(0.0), []
    callback.set_model(SimpleNamespace(optimizer=SimpleNamespace(learning_rate=rate)))
    callback.set_params({"epochs": epochs, "steps": steps})
    for epoch in range(epochs):
        callback.on_epoch_begin(epoch)
        for batch in range(steps):
            callback.on_train_batch_begin(batch)
            seen.append(rate.numpy())
    return np.array(seen)


def test_the_rate_rises_for_a_tenth_of_the_fit_then_falls_to_a_hundredth():
    seen = rates(CosineRate(0.5), epochs=4, steps=100)
    assert (np.diff(seen[:41]) > 0).all() and (np.diff(seen[41:]) < 0).all()
    assert (seen.max(), seen[-1]) == pytest.approx((0.5, 0.005), rel=0.03)


@given(
    rows=st.integers(1000, 10**6) | st.sampled_from([20_000, 100_000]),
    columns=st.integers(1, 10**4),
    classes=st.booleans(),
)
def test_one_percent_more_rows_change_no_rate_or_weight_by_much(rows, columns, classes):
    before, after = (asdict(default_schedule(Shape(n, {"x": columns}, 1, classes))) for n in (rows, round(1.01 * rows)))
    for name in (name for name, value in before.items() if isinstance(value, float)):
        assert after[name] == pytest.approx(before[name], rel=0.05)
