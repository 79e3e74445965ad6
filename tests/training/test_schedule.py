from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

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


@pytest.mark.parametrize(("warm_up", "rising_steps"), [(20, 20), (500, 41)])
def test_the_rate_rises_for_the_warm_up_or_a_tenth_of_the_fit_then_falls_to_a_hundredth(warm_up, rising_steps):
    seen = rates(CosineRate(0.5, warm_up), epochs=4, steps=100)
    assert seen.argmax() + 1 == rising_steps
    assert (np.diff(seen[:rising_steps]) > 0).all() and (np.diff(seen[rising_steps:]) < 0).all()
    assert (seen.max(), seen[-1]) == pytest.approx((0.5, 0.005), rel=0.03)


@pytest.mark.parametrize(("rows", "warm_up"), [(1000, 100), (100_000, 100), (100_001, 500)])
def test_the_default_warm_up_is_longer_above_100_000_rows(rows, warm_up):
    assert default_schedule(Shape(rows, {"x": 8}, 1, is_classification=True)).warm_up == warm_up
