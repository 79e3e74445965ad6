"""The description of one view, which is stored with a model and with its exports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ViewSchema:
    """How each column of a view becomes a number. A column that is listed nowhere here is one already.

    :param name: The view's name.
    :param width: The number of its columns, with those that are ignored.
    :param columns: The columns' names as text, where the view came with names.
    :param categories: For each text column, by position, its values in the order of their codes.
    :param times: For each column of dates or durations, by position, its form: one of `times.FORMS`.
    :param ignored: The positions of the columns that have no effect: ids, and those that had nothing to learn from.
    :param positions: For a panel, where its columns lie in the whole view from which they were chosen.
    :param whole_width: For a panel, the number of that view's columns.
    """

    name: str
    width: int
    columns: tuple[str, ...] | None = None
    categories: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    times: Mapping[int, str] = field(default_factory=dict)
    ignored: tuple[int, ...] = ()
    positions: tuple[int, ...] = ()
    whole_width: int = 0

    def narrowed(self, positions: Sequence[int]) -> "ViewSchema":
        """Describe a panel of this view.

        :param positions: Of the columns that it keeps, none of which is ignored.
        :return: The schema of those columns.
        """
        places = list(enumerate(positions))
        return ViewSchema(
            name=self.name,
            width=len(positions),
            columns=self.columns and tuple(self.columns[position] for position in positions),
            categories={new: self.categories[old] for new, old in places if old in self.categories},
            times={new: self.times[old] for new, old in places if old in self.times},
            positions=tuple(positions),
            whole_width=self.width,
        )

    @property
    def labels(self) -> Sequence[str | int]:
        """What a user calls the columns: their names, or else their positions in the whole view."""
        return self.columns or self.positions or range(self.width)

    def column_name(self, position: int) -> str:
        """What a column is called in messages and tables.

        :param position: The column's position, from 0.
        :return: Its name, or its position as text if the view has no names.
        """
        return str(self.labels[position])

    @property
    def takes_text(self) -> bool:
        """Whether some column may hold other things than numbers."""
        return bool(self.categories or self.times or self.ignored)

    @property
    def mask(self) -> np.ndarray:
        """The factors that blank the ignored columns, [D]: NaN for those, and 1 for the others.

        If all are ignored the factors are 0, since a view that is missing in every row could not be fitted.
        """
        factors = np.ones(self.width)
        factors[list(self.ignored)] = np.nan if len(self.ignored) < self.width else 0.0
        return factors

    def get_config(self) -> dict[str, Any]:
        """Describe the view for a file.

        :return: The fields, as JSON holds them.
        """
        return {
            "name": self.name,
            "width": self.width,
            "columns": self.columns and list(self.columns),
            "categories": {str(position): list(values) for position, values in self.categories.items()},
            "times": {str(position): form for position, form in self.times.items()},
            "ignored": list(self.ignored),
            "positions": list(self.positions),
            "whole_width": self.whole_width,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "ViewSchema":
        """Read a view's description from a file.

        :param config: What `get_config` gave. Files before format 3 have only the first four fields.
        :return: The schema.
        """
        return cls(
            name=config["name"],
            width=config["width"],
            columns=config["columns"] and tuple(config["columns"]),
            categories={int(position): tuple(values) for position, values in config["categories"].items()},
            times={int(position): form for position, form in config.get("times", {}).items()},
            ignored=tuple(config.get("ignored", ())),
            positions=tuple(config.get("positions", ())),
            whole_width=config.get("whole_width", 0),
        )
