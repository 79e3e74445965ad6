import numpy as np

from mvdgp_tf.metrics.significance import is_clear_gain


def test_a_gain_is_clear_only_with_enough_rows_that_agree():
    assert is_clear_gain(np.full(20, 0.3)) and not is_clear_gain(np.full(4, 100.0))
    assert not is_clear_gain(np.r_[50.0, np.zeros(99)])
