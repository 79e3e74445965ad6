"""How an outcome is shown in a report. N counts rows, and y is as `Outcome.targets` returns it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mvdgp_tf.metrics.intervals import Estimate
from mvdgp_tf.metrics.scores import LOG_DENSITY, Score
from mvdgp_tf.outcomes.outputs import Outputs
from mvdgp_tf.pages.content import Columns, Quality, number


class Colouring(NamedTuple):
    """What colours the points on the map of the rows: `labels` [N], or else `values` [N] on a scale called `name`."""

    is_actual: bool
    """Whether they are the targets, and not predictions."""
    labels: np.ndarray | None = None
    values: np.ndarray | None = None
    name: str = ""


class Reporting(ABC):
    """The part of `Outcome` that scores predictions and presents them. Only `columns` has no default."""

    prediction: ClassVar[str]
    """The output that `predict_proba`, or else `predict`, returns."""
    score_table: ClassVar[Mapping[str, Score]] = {"log_density": LOG_DENSITY}
    """Those of `scores` that pages and comparisons show. With "log_density", the outputs to score have each row's."""
    main_score: ClassVar[str] = "log_density"
    """The one of them by which methods are compared."""

    names: np.ndarray

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        """Score predictions.

        :param y: the targets.
        :param outputs: for the same rows.
        :return: each score by name. One that is measured for each of several targets is a dict by target.
        """
        return {"log_density": float(outputs["log_density"].mean())}

    @abstractmethod
    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        """Lay predictions out for a file.

        :param outputs: for some rows.
        :return: the file's columns, [N] each, by name.
        """

    def quality(self, y: np.ndarray, outputs: Outputs, intervals: Mapping[str, Estimate] = {}) -> Quality:
        """Show how good predictions are.

        :param y: the targets.
        :param outputs: for the same rows.
        :param intervals: of the scores, by name.
        :return: the `report_section`, with a card for each score that is one number.
        """
        scores = self.scores(y, outputs)
        section = self.report_section(y, outputs, scores)
        for name, score in self.score_table.items():
            if isinstance(scores.get(name), float):
                ends = " to ".join(map(score.show, intervals[name][1:])) if name in intervals else ""
                section.cards.append((score.title, score.show(scores[name]), ends, score.meaning))
        return section

    def report_section(self, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
        """Put the scores into words, tables and figures. Import what draws them here, since `predict` needs none of it.

        :param y: the targets.
        :param outputs: for the same rows.
        :param scores: theirs.
        :return: the section, without cards.
        """
        main = self.score_table[self.main_score]
        return Quality(f"The model's {main.words} on these rows is {main.show(scores[self.main_score])}.")

    def row_table(self, y: np.ndarray | None, outputs: Outputs) -> tuple[Columns, np.ndarray]:
        """List single rows: what was true, what was predicted, and how sure the model was.

        :param y: the targets, if they are known.
        :param outputs: for the same rows.
        :return: the table; and for each row the place among `names` that it is mainly about, [N].
        """
        count = len(outputs[self.prediction])
        table: Columns = {}
        if y is not None:
            table["Actual"] = [", ".join(map(number, row)) for row in y.reshape(count, -1)]
        for name, column in self.columns(outputs).items():
            table[name] = list(map(number, column)) if column.dtype.kind in "iuf" else list(column)
        return table, np.zeros(count, int)

    def colouring(self, y: np.ndarray | None, outputs: Outputs) -> Colouring:
        """Choose the colours on the map of the rows.

        :param y: the targets, if they are known.
        :param outputs: for the same rows.
        :return: by default, the first column of the targets, or else of the prediction.
        """
        values = outputs[self.prediction] if y is None else y
        first = values.reshape(len(values), -1)[:, 0]
        return Colouring(is_actual=y is not None, values=first, name=str(self.names[0]))
