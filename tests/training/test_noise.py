import pytest

from mvdgp_tf.models.plan import Shape, default_schedule
from mvdgp_tf.training.noisy_targets import for_clean_targets


def schedule_for(rows):
    return default_schedule(Shape(rows, {"x": 8}, 1, is_classification=False))


@pytest.mark.parametrize("rows", [400, 1000, 1900])
def test_clean_targets_get_about_3000_steps_and_a_wider_margin(rows):
    before = schedule_for(rows)
    after = for_clean_targets(before, 0.001, rows)
    assert after.epochs * -(-rows // after.batch_size) == pytest.approx(3000, rel=0.01)
    assert after.kl_weight < before.kl_weight
    assert after.noise_margin > before.noise_margin


@pytest.mark.parametrize(("noise", "rows"), [(0.05, 700), (0.001, 100), (0.001, 5000), (0.0, 700)])
def test_noisy_or_unmeasured_targets_and_other_sizes_keep_their_schedule(noise, rows):
    assert for_clean_targets(schedule_for(rows), noise, rows) == schedule_for(rows)
