"""What `mvdgp fit` notes in a model's file about the tables it read, for the commands that follow."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.cli.cohort import Cohort
from mvdgp_tf.data.frames import take_rows
from mvdgp_tf.data.tables import Tables
from mvdgp_tf.data.views import Matrix
from mvdgp_tf.persistence import archive

if TYPE_CHECKING:  # these import TensorFlow, which must first be started quietly
    from mvdgp_tf.estimators.wrapper import ModelWrapper

_KEY = "origin"


@dataclass(frozen=True)
class Origin:
    """Empty for a model that was saved from Python."""

    id_column: str | None = None
    target_columns: list[str] | None = None
    """As `--target-column` gave them."""
    target_names: list[str] | None = None
    is_one_table: bool = False
    """Whether `--columns` cut all the views from one file."""
    digests: dict[str, int] = field(default_factory=dict)
    """Of each view's rows, in any order. A file has these and `held_out` only if it has no `cohort`."""
    held_out: list[int] = field(default_factory=list)
    """Places in `canonical_order`, which the order of the files and of their rows does not change."""
    groups_column: str | None = None
    is_paired: bool = False
    """Whether the model reads the differences within those groups."""
    cohort: Cohort | None = None

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Origin":
        """Read the note.

        :param config: of a model's file, or an export's description.
        :return: what it has, with the defaults for the rest.
        """
        noted = config.get(_KEY, {})
        given: dict[str, Any] = {item.name: noted[item.name] for item in fields(cls) if item.name in noted}
        if given.get("cohort"):
            given["cohort"] = Cohort(**given["cohort"])
        return cls(**given)

    def as_notes(self) -> dict[str, Any]:
        """Make the note for an export.

        :return: how to read tables, and nothing about the training rows.
        """
        return {_KEY: asdict(replace(self, digests={}, held_out=[], cohort=None))} if self.target_names else {}

    def save_with(self, estimator: "ModelWrapper", path: Path) -> None:
        """Write an ordinary model file: `mvdgp_tf.load` passes over the note.

        :param estimator: fitted.
        :param path: the file.
        """
        archive.save(estimator, path, {_KEY: asdict(self)})


def digests(tables: Tables) -> dict[str, int]:
    """Sum up each view's rows, in whatever order they are.

    :param tables: some rows.
    :return: a hash for each view.
    """
    return {name: int(_row_hashes(view).sum()) for name, view in tables.views.items()}


def canonical_order(tables: Tables) -> np.ndarray:
    """Order the rows by their values. Those that tie are equal in the target too, so either may stand for the other.

    :param tables: some rows.
    :return: their positions in that order.
    """
    keys = [_row_hashes(tables.views[name]) for name in sorted(tables.views)]
    return np.lexsort(keys if tables.y is None else [_row_hashes(tables.y), *keys])


def take(tables: Tables, rows: np.ndarray) -> Tables:
    """Choose rows.

    :param tables: all of them.
    :param rows: the positions of some.
    :return: the tables of those.
    """
    views = {name: take_rows(view, rows) for name, view in tables.views.items()}
    ids = tables.ids and [tables.ids[row] for row in rows]
    return Tables(views, None if tables.y is None else take_rows(tables.y, rows), ids)


def _row_hashes(values: Matrix) -> np.ndarray:
    if sparse.issparse(values):
        values = values @ np.sqrt(np.arange(2, values.shape[1] + 2))
    table = pd.DataFrame(values)
    if table.dtypes.eq(object).all():  # a picture's path depends on the folder from which the command was run
        table = table.map(lambda cell: cell.name if isinstance(cell, Path) else cell)
    return pd.util.hash_pandas_object(table, index=False).to_numpy()
