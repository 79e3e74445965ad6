"""What a recipe is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mvdgp_tf.data.privacy.lone_rows import without_lone_rows
from mvdgp_tf.engine.strategies import as_strategy
from mvdgp_tf.keras import keras
from mvdgp_tf.metrics.conformal import LimitTable
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.outcomes import Outcome, Outputs
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.options import FitOptions
from mvdgp_tf.recipes.running.runner import History, StageRunner

Callbacks = Sequence[keras.callbacks.Callback]


class Calibration(NamedTuple):
    """Some rows that conformal sets and intervals can rest on."""

    y: np.ndarray
    outputs: Outputs
    """The model's for them, out of sample."""
    tuned_on: int | None = None
    """If they also chose the model's settings, how many independent rows did."""

    def limit_table(self, outcome: Outcome) -> LimitTable | None:
        """Find the conformal limits.

        :param outcome: what the model predicts.
        :return: the table, if that has sets or intervals.
        """
        table = outcome.limit_table(self.y, self.outputs)
        return table if table is None or self.tuned_on is None else table.allowing_for_tuning(self.tuned_on)


class Fitted(NamedTuple):
    """The result of a recipe."""

    model: MvDGP
    history: dict[str, History]
    """Each stage's logs."""
    calibration: Calibration | None
    dnn: keras.Model | None = None


@dataclass(frozen=True)
class Recipe(ABC):
    """A way from a problem to a fitted model."""

    options: FitOptions

    @abstractmethod
    def fit(self, problem: Problem, callbacks: Callbacks = ()) -> Fitted:
        """Build a model and train it.

        :param problem: what to learn from.
        :param callbacks: the user's, for fine-tuning.
        :return: the model, with what the fit found on the way.
        """

    def rows_to_learn_from(self, problem: Problem) -> Problem:
        """Set aside what no model could learn from without showing it, unless the user allows that.

        :param problem: as the user gave it.
        :return: the problem to fit.
        """
        return problem if self.options.keep_rows else replace(problem, source=without_lone_rows(problem.source))

    def stage_runner(self, problem: Problem) -> StageRunner:
        """Set up the logs and the checkpoints of one fit.

        :param problem: what the fit learns from.
        :return: what runs its stages.
        """
        options = self.options
        validation_rows = problem.validation and problem.validation.num_rows
        settings = (options.fingerprint(), problem.head_class.__name__, validation_rows)
        strategy = as_strategy(options.strategy)
        return StageRunner(strategy, problem.source, settings, options.verbose, options.log_dir, options.checkpoint_dir)
