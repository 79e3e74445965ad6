"""The default recipe, which pools the learners: stacked generalisation (Wolpert, 1992) as a two-layer deep GP.

1. Each learner, the DNN among them, is fitted so that every training row gets an out-of-sample output.
2. Stacking weights say how far to trust each learner and each view.
3. Each view's weighted sum of the learners becomes a GPflow SVGP, and so does the DNN's readout of its hidden
   activations. Their values are copied into GP layers.
4. The shared layer starts as the weighted sum of those layers, and is fine-tuned on their out-of-sample outputs.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.summary import TargetSummary, summarise
from mvdgp_tf.layers.svgp_twin import svgp_parameters
from mvdgp_tf.learners import DEFAULT_LEARNERS, LEARNERS, JointFit, LearningTask
from mvdgp_tf.outcomes.head import Head
from mvdgp_tf.outcomes.likelihoods import make_likelihood
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.base import Callbacks, Fitted, Recipe
from mvdgp_tf.recipes.holdout import Holdout
from mvdgp_tf.recipes.stacking import shared_layer
from mvdgp_tf.recipes.stacking.layers import build_model
from mvdgp_tf.recipes.stacking.stack import stack_learners


@dataclass(frozen=True)
class DefaultRecipe(Recipe):
    """The GP learners take a sample of the rows if there are many, and the others take all that fit in memory."""

    learners: tuple[str, ...] = DEFAULT_LEARNERS

    def fit(self, problem: Problem, callbacks: Callbacks = ()) -> Fitted:
        options = self.options
        problem = self.rows_to_learn_from(problem.in_memory(options.seed))
        rows = cast(Rows, problem.source)
        holdout = Holdout.of(problem, options, is_required=True)
        runner = self.stage_runner(problem)

        # The learners use the held-out rows too, since all their outputs are out of sample.
        targets = summarise(rows).y
        head = _head(problem, targets)
        checked = replace(rows, y=head.check_targets(np.asarray(rows.y, float)))
        task = LearningTask.of(checked, head, holdout.is_held, options, runner)
        fits = {LEARNERS[name]: LEARNERS[name].fit(task) for name in self.learners}
        stack = stack_learners(task, {learner: fit for learner, fit in fits.items() if fit is not None})

        model, svgps = build_model(problem, task, stack, targets, options)
        log_density = stack.log_density + head.log_jacobian(checked.y[task.places]).numpy()
        runner.record("svgp", {"loss": [-float(log_density.mean())]}, svgp_parameters(svgps))

        sample = shared_layer.OutOfSample.of(rows, task, stack, holdout)
        shared_layer.start_fusion(model, stack, sample)
        shared_layer.fine_tune(model, sample, problem.validation, holdout, options, runner, callbacks)
        dnn = next((fit.model for fit in fits.values() if isinstance(fit, JointFit)), None)
        return Fitted(model, runner.histories, shared_layer.calibration(model, sample), dnn)


def _head(problem: Problem, targets: TargetSummary) -> Head:
    """A head for the learners alone. The model gets one of its own, under the user's strategy."""
    likelihood = make_likelihood(problem.likelihood, targets)
    head = problem.head_class(likelihood, problem.head_class.latent_width(likelihood, len(targets.mean)))
    if head.scales_targets:
        head.targets.adapt(targets)
    return head
