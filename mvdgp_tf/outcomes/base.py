"""What every kind of outcome provides, and the register of them. N counts rows, V views and T the columns of y."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mvdgp_tf.data.sources import Source
from mvdgp_tf.data.targets import as_names
from mvdgp_tf.data.views import PerRow
from mvdgp_tf.outcomes.comparing import Comparing
from mvdgp_tf.outcomes.covering import Covering
from mvdgp_tf.outcomes.outputs import Outputs
from mvdgp_tf.outcomes.reading import Reading
from mvdgp_tf.outcomes.reporting import Reporting
from mvdgp_tf.outcomes.studying import Studying

TINY = 1e-300
"""Keeps a division or a logarithm finite in float64, and changes nothing else."""

OUTCOMES: dict[str, type["Outcome"]] = {}
"""By name, in the order in which they were defined."""

_ENOUGH_TARGETS = 100_000  # of a stream, to say what its targets are


@dataclass(frozen=True, eq=False)
class Outcome(Reporting, Covering, Comparing, Reading, Studying):
    """A kind of y, with what one model knows of it. Unless a method says otherwise, y is as `targets` returns it.

    A class statement registers a subclass: `class Grades(Outcome, name="grades")`. It must set `task` and
    `prediction`, and define `from_targets`, `targets`, `default_likelihood`, `words` and `columns`. All else has a
    default, here or in the five base classes, or refuses with the outcome's name.
    """

    name: ClassVar[str]
    task: ClassVar[str]
    """Which estimator serves it: "classification", "regression" or "survival"."""
    option_names: ClassVar[tuple[str, ...]] = ()
    """The estimator's options that are about this outcome alone. To give one is to ask for it."""

    names: np.ndarray
    """Of the prediction's columns: classes, labels or targets."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            cls.name = name
            OUTCOMES[name] = cls

    # From a user's y.

    @classmethod
    def recognises(cls, y: PerRow) -> bool:
        """Tell whether y is of this kind, when the user has named the task but no likelihood.

        :param y: as the user gave it.
        :return: False leaves it to an outcome of the same task that was defined earlier.
        """
        return False

    @classmethod
    def options(cls, y: PerRow, params: Mapping[str, Any]) -> dict[str, Any]:
        """Gather what a user has said about y beyond its values.

        :param y: as the user gave it, or None for a stream.
        :param params: the estimator's.
        :return: those of `option_names` that were given, by name.
        """
        return {name: params[name] for name in cls.option_names if params.get(name) is not None}

    @classmethod
    def read(cls, y: PerRow) -> PerRow:
        """Bring y into a form whose rows can be matched to the views.

        :param y: as the user gave it.
        :return: a vector or a matrix, with its index if it has one.
        """
        return y

    @classmethod
    def check_choice(cls, y: PerRow, is_chosen: bool) -> None:
        """Warn of, or refuse, training targets that were probably meant as another kind.

        :param y: as the user gave it.
        :param is_chosen: whether the user named a likelihood.
        """

    @classmethod
    @abstractmethod
    def from_targets(cls, y: np.ndarray, column_names: Sequence[object] | None) -> "Outcome":
        """Learn what the targets are.

        :param y: [N, T], of their own dtype.
        :param column_names: of y, if it has any.
        :return: the outcome.
        """

    @classmethod
    def from_batches(cls, batches: Iterable[np.ndarray], column_names: Sequence[object] | None) -> "Outcome":
        """Learn what the targets are, reading no more of them than that takes.

        :param batches: of targets, [N, T] each.
        :param column_names: of y, if it has any.
        :return: the outcome.
        """
        return cls.from_targets(enough_targets(batches), column_names)

    @classmethod
    def from_training(
        cls, batches: Iterable[np.ndarray], column_names: Sequence[object] | None, options: Mapping[str, Any]
    ) -> "Outcome":
        """Learn what the targets are, as a fit does. Without `option_names`, `from_batches` is enough.

        :param batches: of targets, [N, T] each.
        :param column_names: of y, if it has any.
        :param options: as `options` gives them.
        :return: the outcome.
        """
        return cls.from_batches(batches, column_names)

    @abstractmethod
    def targets(self, y: np.ndarray) -> np.ndarray:
        """Check targets, and turn them into numbers.

        :param y: [N, T], of their own dtype.
        :return: class codes [N], or numbers [N, T].
        """

    @property
    @abstractmethod
    def default_likelihood(self) -> str:
        """The name of the head that serves it unless the user chooses another."""

    def likelihood_for(self, source: Source) -> str:
        """Choose the head, where the user has not.

        :param source: the training rows, with their targets as numbers.
        :return: its name: `default_likelihood`, unless the rows call for another.
        """
        return self.default_likelihood

    def class_weights(self, choice: Mapping[Any, float] | str, source: Source) -> np.ndarray:
        """Turn an estimator's `class_weight` into numbers.

        :param choice: the option's value.
        :param source: the training rows, with their targets as numbers.
        :return: a factor for each of `names`.
        """
        raise ValueError("class_weight is for one class per row. To favour a rare label, lower its threshold.")

    def with_target_names(self, names: Sequence[object]) -> "Outcome":
        """Call the targets as a user does, if `names` stands for y's columns and not for its values.

        :param names: of y's columns.
        :return: the outcome.
        """
        return self

    # In an export.

    def description(self) -> dict[str, Any]:
        """Say what an export's outputs mean.

        :return: JSON for `from_description`.
        """
        return {"outcome": self.name, "classes": as_names(self.names)}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Outcome":
        """Read an export's description.

        :param description: as `description` gives it.
        :return: the outcome.
        """
        return cls(np.asarray(description["classes"]))

    # Of predictions.

    @property
    @abstractmethod
    def words(self) -> str:
        """What the model does, such as "classification into 3 classes"."""

    def decide(self, prediction: np.ndarray, dtype: str) -> np.ndarray:
        """Turn a prediction into the answers that a classifier's `predict` gives.

        :param prediction: the output that `prediction` names.
        :param dtype: of the training targets, if they were numbers.
        :return: answers in the form of the user's y.
        """
        return prediction

    def score(self, y: np.ndarray, prediction: np.ndarray, weights: np.ndarray) -> float:
        """Compute the one score that an estimator's `score` gives. Higher is better.

        :param y: the targets.
        :param prediction: the output that `prediction` names.
        :param weights: [N].
        :return: the score.
        """
        raise TypeError(f"The outcome {self.name!r} has no single score. Use evaluate.")

    def uncertainty(self, outputs: Outputs) -> np.ndarray:
        """Say how unsure each prediction is, to rank the rows by.

        :param outputs: for some rows.
        :return: [N].
        """
        return _row_means(outputs["aleatoric"] + outputs["epistemic"])

    def uncertainty_columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        """Lay the uncertainty and its two parts out for a file.

        :param outputs: for some rows.
        :return: three columns, [N] each, by name.
        """
        parts = {name: _row_means(outputs[name]) for name in ("aleatoric", "epistemic")}
        return {"uncertainty": self.uncertainty(outputs), **parts}

    # For explanations.

    def marker_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Express the outcome as numbers on which a column's slope means something.

        :param y: the targets.
        :return: those numbers, [N, Q]; and their names, [Q].
        """
        return y, self.names

    def coordinates(self, outputs: Outputs) -> np.ndarray:
        """Place the rows so that those with like predictions lie close together.

        :param outputs: for some rows.
        :return: [N, any number of dimensions].
        """
        prediction = outputs[self.prediction]
        return prediction.reshape(len(prediction), -1)

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        """Compute the log Bayes factor for two different samples: -log sum_y p(y | one) p(y | others) / p(y).

        :param one: the outputs from one view.
        :param others: those from the rows' other views.
        :param nothing: those from no view.
        :return: [N]; NaN if this outcome has no such measure.
        """
        return np.full(len(one[self.prediction]), np.nan)

    def conflicts(self, answer: Callable[[np.ndarray], Outputs], present: np.ndarray) -> np.ndarray:
        """Compute each view's `conflict` with the others.

        :param answer: gives the rows' outputs from the views that are chosen, [V].
        :param present: which views each row has, [N, V].
        :return: [N, V], with NaN where there is nothing to compare.
        """
        alone = np.eye(present.shape[1], dtype=bool)
        is_comparable = present & (present.sum(1, keepdims=True) > 1)
        nothing = answer(np.zeros(len(alone), bool))
        scores = np.full(present.shape, np.nan)
        for view in np.flatnonzero(is_comparable.any(0)):
            scores[:, view] = self.conflict(answer(alone[view]), answer(~alone[view]), nothing)
        return np.where(is_comparable, scores, np.nan)


def enough_targets(batches: Iterable[np.ndarray]) -> np.ndarray:
    """Read as much of a stream as it takes to say what its targets are.

    :param batches: of targets, [N, T] each.
    :return: the first of them, end to end.
    """
    read = []
    for batch in batches:
        read.append(batch)
        if sum(map(len, read)) >= _ENOUGH_TARGETS:
            break
    return np.concatenate(read)


def outcome_asked_for(params: Mapping[str, Any]) -> type[Outcome] | None:
    """Tell whether a user's options name an outcome, whatever y looks like.

    :param params: an estimator's, or some of them.
    :return: the outcome that one of them is about, if any.
    """
    likelihood = params.get("likelihood")
    name = plain_name(likelihood) if isinstance(likelihood, str) else ""
    for outcome in OUTCOMES.values():
        if outcome.options(None, params) or name in map(plain_name, outcome.likelihood_names):
            return outcome
    return None


def plain_name(likelihood: str) -> str:
    """Leave out what does not matter in a head's name.

    :param likelihood: the name.
    :return: it in small letters, without hyphens or underscores.
    """
    return re.sub("[-_]", "", likelihood.lower())


def outcome_for(task: str, y: PerRow) -> type[Outcome]:
    """Tell what kind of outcome y is.

    :param task: "classification", "regression" or "survival".
    :param y: as the user gave it.
    :return: the latest of the task's outcomes that recognises y, or else its first.
    """
    first, *others = [outcome for outcome in OUTCOMES.values() if outcome.task == task]
    return next((outcome for outcome in reversed(others) if outcome.recognises(y)), first)


def outcome_from_description(description: Mapping[str, Any]) -> Outcome:
    """Read what an export's outputs mean.

    :param description: the export's.
    :return: its outcome.
    """
    if description["outcome"] not in OUTCOMES:
        raise ValueError(
            f"The model's outcome is {description['outcome']!r}, but only {list(OUTCOMES)} are known. "
            "If it is one of your own, import its module first."
        )
    return OUTCOMES[description["outcome"]].from_description(description)


def _row_means(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1).mean(1)
