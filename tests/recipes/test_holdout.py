from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mvdgp_tf.data.sources import as_source
from mvdgp_tf.recipes.holdout import choose_held


@given(seed=st.integers(0, 99), size=st.integers(0, 30))
def test_held_rows_split_no_group_and_leave_every_class_in_training(seed, size):
    generator = np.random.default_rng(seed)
    groups = generator.integers(25, size=60)
    rows = as_source(np.zeros((60, 1)), groups % 7)
    held = choose_held(replace(rows, groups=groups), groups % 7, size, seed)
    assert held.any() == (size > 0) and not set(groups[held]) & set(groups[~held])
    assert set(groups[~held] % 7) == set(groups % 7)
    assert choose_held(rows, groups % 7, size, seed).sum() == size
