"""The DNN's outputs are out of sample, and its GP layer is the same function as its members."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from mvdgp_tf import MvDGPRegressor
from mvdgp_tf.learners import LEARNERS
from mvdgp_tf.learners.task import NO_FOLD
from mvdgp_tf.recipes.stacking.layers import build_model
from tests.helpers import force_the_dnn_in, normal_views, targets_for
from tests.recipes.stacking.reference import solve

pytestmark = pytest.mark.usefixtures("eager")

GROUPS = np.arange(60) // 2


@pytest.fixture
def solution(monkeypatch):
    force_the_dnn_in(monkeypatch)
    views = normal_views(60)
    y = targets_for("softmax", views)
    views["a"][::7, 1] = views["b"][::5] = np.nan
    return solve(views, y, groups=GROUPS, dnn_epochs=8, early_stopping=False, dtype="float64")


def test_a_groups_outputs_do_not_depend_on_its_own_targets(solution):
    task, before = solution.task, solution.stack.joint.fit.outputs
    changed = np.where(GROUPS[:, None] == 4, (task.all_rows.y + 1) % 3, task.all_rows.y)
    after = LEARNERS["dnn"].fit(replace(task, all_rows=replace(task.all_rows, y=changed))).outputs
    folds = task.folds_of_all_rows()
    assert folds[8] == folds[9] != NO_FOLD
    is_in_fold = folds[task.places] == folds[8]
    np.testing.assert_array_equal(after[is_in_fold], before[is_in_fold])
    assert (after != before)[~is_in_fold].any(1).all()


def test_the_joint_layers_mean_is_the_members_mean_output(solution):
    joint, present = solution.stack.joint, solution.task.present
    fit = joint.fit
    members = fit.model.member_outputs(np.hstack(fit.features), 1.0 * present).numpy()
    model, _ = build_model(*solution, solution.task.options)
    branch = model.stacks.joint
    mean, variance = branch.layer.predict(branch.network(fit.features, tf.constant(present, tf.float64)))
    np.testing.assert_allclose(mean, joint.scale * (members.mean(0) - joint.centre), atol=1e-10)
    assert joint.scale > 0 and np.all(variance > 0)

    # The whole model, from raw views, has that mean among what it joins.
    joined = model.embed(solution.problem.source)[solution.task.places]
    is_whole = present.all(1)
    np.testing.assert_allclose(joined[is_whole, -mean.shape[1] :], mean[is_whole], atol=1e-8)


@pytest.mark.filterwarnings("ignore:View ")
@pytest.mark.parametrize(("rows", "groups"), [(2, None), (4, None), (12, 2), (20, None)])
def test_few_rows_of_awkward_values_give_finite_answers(rows, groups, monkeypatch):
    force_the_dnn_in(monkeypatch)
    generator = np.random.default_rng(rows)
    views = [generator.choice([0.0, 0.0, 1.0, 1e12, np.nan], (rows, columns)) for columns in (1, 4, 160)]
    views[0][0] = 1.0
    model = MvDGPRegressor(epochs=1, dnn_epochs=2)
    model.fit(views, generator.normal(size=rows), groups=groups and np.arange(rows) % groups)
    assert np.isfinite(model.predict(views, return_std=True)).all()
    assert np.isfinite(model.view_value(views).fillna(0)).all(axis=None)
