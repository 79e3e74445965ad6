from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from mvdgp_tf.recipes.running.callbacks import CosineRate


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
