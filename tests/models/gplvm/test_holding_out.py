import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.estimators.gplvm_stages import _is_better
from mvdgp_tf.models.gplvm.calibration import GapTrial
from mvdgp_tf.models.gplvm.holding_out import held_out_rows, with_groups


def groups_in(x, groups=None):
    return with_groups(Rows.for_training(x, groups=groups)).groups


def test_recordings_and_copies_become_groups_and_independent_rows_do_not():
    generator, clips = np.random.default_rng(0), np.arange(600) // 30
    frames = generator.normal(size=(20, 12))[clips] + 0.05 * generator.normal(size=(600, 12)).cumsum(0)
    assert adjusted_rand_score(clips, groups_in(frames)) > 0.7
    assert adjusted_rand_score(clips // 2, groups_in(frames, clips // 2)) == 1

    rows, originals = generator.normal(size=(100, 12)), generator.permutation(300) // 3
    assert len(set(groups_in(rows))) == 100
    assert adjusted_rand_score(originals, groups_in(rows[originals] + 0.01 * generator.normal(size=(300, 12)))) == 1


@given(sizes=st.lists(st.integers(1, 30), min_size=1, max_size=40), fraction=st.floats(0, 0.5))
def test_whole_groups_are_held_out_and_never_most_of_the_rows(sizes, fraction):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    held = held_out_rows(groups, fraction, 0)
    assert not set(groups[held]) & set(groups[~held])
    assert held.sum() <= 1.5 * fraction * len(groups) and not 0 < held.sum() < 8


def test_a_deeper_model_must_gain_in_many_groups():
    groups, errors = np.arange(100) // 2, np.full(100, 10.0)
    shallow = GapTrial([], errors, 1000, groups)
    assert _is_better(shallow._replace(errors=0.9 * errors), shallow)
    assert not _is_better(shallow._replace(errors=np.where(groups < 3, 0, errors)), shallow)
    assert not _is_better(shallow._replace(errors=1.1 * errors), shallow)
