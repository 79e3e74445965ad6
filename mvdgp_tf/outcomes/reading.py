"""How the `mvdgp` command reads an outcome's targets from a table. N counts rows."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
import pandas as pd

from mvdgp_tf.data.text import listed

TargetTable: TypeAlias = pd.Series | pd.DataFrame
"""The target's column, or its several columns."""
CellType = Literal["text", "numbers", "events"]


class Reading:
    """The part of `Outcome` that the command uses. By default the targets are columns of numbers."""

    task: ClassVar[str]
    cell_type: ClassVar[CellType] = "numbers"
    """How the training targets are read when the user names the task."""
    field_names: ClassVar[tuple[str, ...] | None] = None
    """If y's columns have fixed roles, the names by which an estimator knows them."""
    likelihood_names: ClassVar[tuple[str, ...]] = ()
    """The heads by which a user asks for it, if its task has another outcome by default. `--task` takes the first."""

    @classmethod
    def from_training_table(cls, y: TargetTable, source: str, is_chosen: bool) -> TargetTable:
        """Check the training targets, before anything slow is done.

        :param y: as it was read.
        :param source: the file, for errors.
        :param is_chosen: whether the user named the task, so that y was read as `cell_type`.
        :return: y as the estimator takes it, with all of an unusable row NaN.
        """
        return y

    @classmethod
    def table_strata(cls, y: TargetTable) -> np.ndarray:
        """Label the rows with what `--holdout` should keep even shares of.

        :param y: from `from_training_table`.
        :return: codes from 0, [N].
        """
        return np.zeros(len(y), int)

    @classmethod
    def table_words(cls, y: TargetTable) -> str:
        """Say what a fit is about to learn.

        :param y: from `from_training_table`.
        :return: such as "regression on 'age'".
        """
        return f"{cls.task} on {listed(list(pd.DataFrame(y).columns), 4)}"

    @classmethod
    def task_words(cls, y: TargetTable, options: Mapping[str, Any]) -> str:
        """Say what a fit is about to learn, where that depends on the outcome's own options, and check those.

        :param y: from `from_training_table`.
        :param options: as `Outcome.options` gives them.
        :return: by default, the `table_words`.
        """
        return cls.table_words(y)

    @property
    def fitted_cell_type(self) -> CellType | None:
        """How targets are read for a fitted model. None lets the cells decide."""
        return self.cell_type

    def from_table(self, y: TargetTable, names: Sequence[str] | None, source: str, is_chosen: bool) -> TargetTable:
        """Match targets to a fitted model.

        :param y: as it was read.
        :param names: of the training targets' columns, if they are known.
        :param source: the file, for errors.
        :param is_chosen: whether the user named y's columns, and so their order.
        :return: y as the model takes it, with all of an unusable row NaN.
        """
        if not isinstance(y, pd.DataFrame) or not names:
            return y
        if set(names) <= set(y.columns):
            return y[list(names)]
        if is_chosen:
            return y
        raise ValueError(
            f"{source} has the columns {listed(list(y.columns))}, but the model predicts {listed(names)}. "
            "Name them, in that order, with --target-column."
        )
