"""Keeps the pooled model unless rows that the paper's model has not seen show that one to be clearly better.

The pooled model adds up what each view says alone, so it can't learn from views that matter only together.
"""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.strategies import from_chief
from mvdgp_tf.learners.significance import is_clear_gain
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.base import Callbacks, Fitted, Recipe
from mvdgp_tf.recipes.default import DefaultRecipe, Solution
from mvdgp_tf.recipes.holdout import Holdout
from mvdgp_tf.recipes.paper import PaperRecipe


@dataclass(frozen=True)
class Contest(Recipe):
    """Each of the two recipes builds its own model, and neither goes further than the choice between them needs."""

    def fit(self, problem: Problem, callbacks: Callbacks = ()) -> Fitted:
        problem = problem.in_memory()
        holdout = Holdout.of(problem, self.options, is_required=True)
        runner = self.stage_runner(problem)
        default = DefaultRecipe(self.options)
        solution = default.solve(problem, holdout)

        # The paper's DNN is cheap, and tells whether the rest of that recipe is worth running.
        paper = PaperRecipe(self.options)
        stages = paper.start(problem, holdout, runner)
        dnn = stages.result.dnn
        if is_clear_gain(_gains(dnn, problem, holdout, solution) + _gain_from_fine_tuning(problem.num_rows)):
            fitted = paper.finish(stages, holdout, callbacks)
            gains = _gains(fitted.model, problem, holdout, solution)
            # A tie goes to the pooled model, unless that has seen only a sample of the rows.
            is_sample = len(solution.task.places) < problem.num_rows
            if is_clear_gain(gains) or (is_sample and not is_clear_gain(-gains)):
                return fitted

        pooled = default.build_and_fine_tune(problem, holdout, solution, runner, callbacks)
        return pooled._replace(history={"dnn": stages.result["dnn"], **pooled.history}, dnn=dnn)


def _gains(model: ViewModel, problem: Problem, holdout: Holdout, solution: Solution) -> np.ndarray:
    """How much higher each held-out row's log density is under this model than under the pooled one."""
    is_held = holdout.is_held[solution.task.places]
    rows = cast(Rows, problem.source).take(solution.task.places[is_held])
    gains = model.log_density(rows) - solution.log_density[is_held]
    return from_chief(model.distribute_strategy, [gains])[0]  # so that all workers choose alike


def _gain_from_fine_tuning(rows: int) -> float:
    """The nats per row by which the paper's model may end ahead of its DNN. It needs many rows to gain anything."""
    return min(0.1 * math.log1p((rows / 5000) ** 2), 0.15)
