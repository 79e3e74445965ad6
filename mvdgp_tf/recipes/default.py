"""The default recipe, which pools the learners: stacked generalisation (Wolpert, 1992) as a two-layer deep GP.

0. Each view is screened for wild cells and gaps, and the head chooses the scale of the targets.
1. Each learner, the DNN among them, is fitted so that every training row gets an out-of-sample output.
2. Stacking weights say how far to trust each learner and each view.
3. Each view's weighted sum of the learners becomes a GPflow SVGP, and so does the DNN's readout of its hidden
   activations. Their values are copied into GP layers.
4. The shared layer starts as the weighted sum of those layers, and is fine-tuned on their out-of-sample outputs.
"""

import warnings
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from tqdm.auto import tqdm

from mvdgp_tf.data.copies import Copies
from mvdgp_tf.data.screening.training_rows import ScreenedRows
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.summary import TargetSummary, summarise
from mvdgp_tf.engine.tracing import no_garbage_collection
from mvdgp_tf.layers.svgp_twin import svgp_parameters
from mvdgp_tf.learners import DEFAULT_LEARNERS, LEARNERS, JointFit, LearningTask
from mvdgp_tf.learners.pilot import Pilot
from mvdgp_tf.learners.task import sample_size
from mvdgp_tf.outcomes.choosing import Judge, RowTrust
from mvdgp_tf.outcomes.head import HEADS, Head
from mvdgp_tf.outcomes.likelihoods import make_likelihood
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.base import Callbacks, Fitted, Recipe
from mvdgp_tf.recipes.holdout import Holdout
from mvdgp_tf.recipes.options import FitOptions
from mvdgp_tf.recipes.stacking import shared_layer
from mvdgp_tf.recipes.stacking.layers import build_model
from mvdgp_tf.recipes.stacking.stack import stack_learners

_MOST_JUDGED_CELLS = 2e8  # the pilot reads a sparse view densely
_NAMED = 5  # wild targets in a warning


@dataclass(frozen=True)
class DefaultRecipe(Recipe):
    """The GP learners take a sample of the rows if there are many, and the others take all that fit in memory."""

    learners: tuple[str, ...] = DEFAULT_LEARNERS

    def fit(self, problem: Problem, callbacks: Callbacks = ()) -> Fitted:
        options = self.options
        problem = self.rows_to_learn_from(_in_memory(problem, options))
        holdout = Holdout.of(problem, options, is_required=True)
        runner = self.stage_runner(problem)
        given = ScreenedRows.of(cast(Rows, problem.source), options.seed)

        targets = summarise(given.rows).y
        head = _head(problem, targets)
        y = head.check_targets(np.asarray(given.rows.y, float))
        trust = _choose_scale(head, y, given, options.seed)
        rows = replace(given.rows, weights=given.rows.weights * trust.factors)

        # The learners use the held-out rows too, since all their outputs are out of sample.
        task = LearningTask.of(given._replace(rows=replace(rows, y=y)), head, holdout.is_held, options, runner)
        names = tqdm(self.learners, desc="Learners", unit="learner", leave=False, disable=not runner.verbose)
        fits = {LEARNERS[name]: LEARNERS[name].fit(task) for name in names}
        stack = stack_learners(task, {learner: fit for learner, fit in fits.items() if fit is not None})

        with no_garbage_collection():
            model, svgps = build_model(problem, task, stack, targets, options)
        log_density = stack.log_density + head.log_jacobian(y[task.places]).numpy()
        runner.record("svgp", {"loss": [-float(log_density.mean())]}, svgp_parameters(svgps))

        sample = shared_layer.OutOfSample.of(rows, task, stack, holdout)
        shared_layer.start_fusion(model, stack, sample)
        shared_layer.fine_tune(model, sample, problem.validation, holdout, options, runner, callbacks)
        dnn = next((fit.model for fit in fits.values() if isinstance(fit, JointFit)), None)
        return Fitted(model, runner.histories, shared_layer.calibrate(model, sample, given, trust.is_wild), dnn)


def _in_memory(problem: Problem, options: FitOptions) -> Problem:
    """The problem as this recipe takes it, with the head that may choose its own likelihood."""
    stand_ins = (name for name, head in HEADS.items() if head.stands_in_for == problem.likelihood)
    if options.chooses_likelihood:
        problem = replace(problem, likelihood=next(stand_ins, problem.likelihood))
    if isinstance(problem.source, Rows):
        return problem
    # Only now can a stream be searched for copies.
    problem = problem.in_memory(options.seed)
    rows = cast(Rows, problem.source)
    copies = Copies.among(rows, problem.head_class.holdout_strata(rows.y))
    return problem if copies is None else replace(problem, source=copies.merged(rows))


def _choose_scale(head: Head, y: np.ndarray, given: ScreenedRows, seed: int) -> RowTrust:
    """Let the head choose, and name the targets that it finds wild."""
    count = int(_MOST_JUDGED_CELLS / sum(schema.width for schema in given.rows.schemas))
    judged = np.sort(np.random.default_rng(seed).permutation(len(y))[: max(count, sample_size(given.rows))])
    sample = given.rows if len(judged) == len(y) else given.rows.take(judged)
    judge = Judge(Pilot(sample, given.screens, seed).tuned_to, sample.weights, sample.group_numbers())
    descriptors = sum(screen.descriptor_count for screen in given.screens)
    trust = RowTrust(np.ones(len(y)), np.zeros(y.shape, bool))
    trust.factors[judged], trust.is_wild[judged] = head.choose_scale(y[judged], judge, descriptors)

    rows, targets = np.nonzero(trust.is_wild)
    if len(rows):
        named = [f"{y[cell]:g} in row {given.rows.names[cell[0]]}" for cell in zip(rows, targets, strict=True)]
        warnings.warn(
            f"{len(rows):,} target(s) lie far from what the other rows predict, and count for little: "
            f"{', '.join(named[:_NAMED])}{', ...' * (len(rows) > _NAMED)}.",
            stacklevel=4,
        )
    return trust


def _head(problem: Problem, targets: TargetSummary) -> Head:
    """A head for the learners alone. The model gets one of its own, under the user's strategy."""
    likelihood = make_likelihood(problem.likelihood, targets)
    head = problem.head_class(likelihood, problem.head_class.latent_width(likelihood, len(targets.mean)))
    if head.scales_targets:
        head.targets.adapt(targets)
    return head
