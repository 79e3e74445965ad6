"""The default recipe, which gives the pooled model: stacked generalisation (Wolpert, 1992) as a two-layer deep GP.

1. Each learner is fitted so that every training row gets an out-of-sample output.
2. Stacking weights say how far to trust each learner and each view.
3. Each view's weighted sum of the learners becomes a GPflow SVGP, whose values are copied into the view's GP layer.
4. The shared layer starts as the weighted sum of the views, and is fine-tuned on their out-of-sample outputs.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.summary import TargetSummary, summarise
from mvdgp_tf.layers.svgp_twin import svgp_parameters
from mvdgp_tf.learners import DEFAULT_LEARNERS, LEARNERS, LearningTask
from mvdgp_tf.outcomes.head import Head
from mvdgp_tf.outcomes.likelihoods import make_likelihood
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.base import Callbacks, Fitted, Recipe
from mvdgp_tf.recipes.holdout import Holdout
from mvdgp_tf.recipes.running.runner import StageRunner
from mvdgp_tf.recipes.stacking import shared_layer
from mvdgp_tf.recipes.stacking.layers import build_model
from mvdgp_tf.recipes.stacking.stack import Stack, stack_learners


class Solution(NamedTuple):
    """The pooled model after the first two steps, before it has any layer."""

    task: LearningTask
    stack: Stack
    targets: TargetSummary
    log_density: np.ndarray
    """Of the raw targets of the task's rows, out of sample."""


@dataclass(frozen=True)
class DefaultRecipe(Recipe):
    """It fits rows in memory, of which the learners take a sample if there are many."""

    learners: tuple[str, ...] = DEFAULT_LEARNERS

    def fit(self, problem: Problem, callbacks: Callbacks = ()) -> Fitted:
        problem = problem.in_memory()
        holdout = Holdout.of(problem, self.options, is_required=True)
        runner = self.stage_runner(problem)
        solution = self.solve(problem, holdout)
        return self.build_and_fine_tune(problem, holdout, solution, runner, callbacks)

    def solve(self, problem: Problem, holdout: Holdout) -> Solution:
        """Fit the learners and weigh them. They use the held-out rows too, since all their outputs are out of sample.

        :param problem: in memory.
        :param holdout: whose rows the learners' sample is to have.
        :return: the values of the model.
        """
        targets = summarise(problem.source).y
        head = _head(problem, targets)
        rows = cast(Rows, problem.source)
        rows = replace(rows, y=head.check_targets(np.asarray(rows.y, float)))
        task = LearningTask.of(rows, head, holdout.is_held, self.options.num_inducing, self.options.seed)

        fits = {LEARNERS[name]: LEARNERS[name].fit(task) for name in self.learners}
        stack = stack_learners(task, head, {learner: terms for learner, terms in fits.items() if terms is not None})
        log_density = stack.log_density + head.log_jacobian(rows.y[task.places]).numpy()
        return Solution(task, stack, targets, log_density)

    def build_and_fine_tune(
        self, problem: Problem, holdout: Holdout, solution: Solution, runner: StageRunner, callbacks: Callbacks
    ) -> Fitted:
        """Copy the solution into GP layers, and train the shared one.

        :param problem: in memory.
        :param holdout: whose rows fine-tuning stops early on.
        :param solution: from `solve`.
        :param runner: of this fit's stages.
        :param callbacks: the user's, for fine-tuning.
        :return: the pooled model.
        """
        task, stack, targets, log_density = solution
        sample = shared_layer.OutOfSample.of(cast(Rows, problem.source), task, stack, holdout)
        model, svgps = build_model(problem, task, stack, targets, sample.view_means, self.options)
        svgp_history = runner.record("svgp", {"loss": [-float(log_density.mean())]}, svgp_parameters(svgps))

        shared_layer.start_fusion(model, stack, sample)
        history = shared_layer.fine_tune(model, sample, problem.validation, holdout, self.options, runner, callbacks)
        return Fitted(model, {"svgp": svgp_history, "fine_tuning": history}, shared_layer.calibration(model, sample))


def _head(problem: Problem, targets: TargetSummary) -> Head:
    """A head for the learners alone. The model gets one of its own, under the user's strategy."""
    likelihood = make_likelihood(problem.likelihood, targets)
    head = problem.head_class(likelihood, problem.head_class.latent_width(likelihood, len(targets.mean)))
    if head.scales_targets:
        head.targets.adapt(targets)
    return head
