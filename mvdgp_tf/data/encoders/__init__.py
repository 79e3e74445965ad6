"""Encoders turn a view of texts or pictures into numbers. They are frozen, or fitted to the training rows alone."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from mvdgp_tf.data.encoders.ngrams import NGrams
from mvdgp_tf.data.encoders.pretrained import DEFAULT_IMAGE_MODEL, Pretrained
from mvdgp_tf.data.frames import as_cells, column_names, has_default_names, to_native
from mvdgp_tf.data.text import as_text, listed
from mvdgp_tf.data.views import AnyViews, Matrix, has_names

__all__ = ["Encoder", "encoded", "fit_encoders", "parse", "with_cells"]


def parse(choice: object) -> tuple[str, str | None]:
    """The kind, and the pretrained model's name if there is one."""
    kind, colon, name = choice.partition(":") if isinstance(choice, str) else ("", "", "")
    if kind not in ("text", "image") or (colon and not name):
        raise ValueError(f"An encoder is 'text', 'image', 'text:MODEL' or 'image:MODEL', not {choice!r}.")
    return kind, name or (DEFAULT_IMAGE_MODEL if kind == "image" else None)


@dataclass(frozen=True, eq=False)
class Encoder:
    """One view's. `columns` are those of the table that it read in training, if they had names."""

    view: str
    columns: tuple[str, ...] | None
    model: NGrams | Pretrained

    @property
    def kind(self) -> str:
        """Either "text" or "image"."""
        return self.model.kind

    def cells(self, view: Matrix) -> list[Any]:
        return _cells(self.view, self.kind, view, self.columns)

    def transform(self, view: Matrix, verbose: bool = False) -> Matrix:
        """The features of a list or a column of texts or pictures. An empty one gives a row of NaN."""
        try:
            return self.model.transform(self.cells(view), verbose)
        except ValueError as error:
            raise ValueError(f"View {self.view!r}: {error}") from error

    def get_config(self) -> dict[str, Any]:
        """As JSON: the vocabulary, or the pretrained model's name and revision."""
        key = "ngrams" if isinstance(self.model, NGrams) else "pretrained"
        return {"view": self.view, "columns": self.columns, key: asdict(self.model)}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Encoder":
        model = NGrams(**config["ngrams"]) if "ngrams" in config else Pretrained(**config["pretrained"])
        return cls(config["view"], config["columns"] and tuple(config["columns"]), model)


def with_cells(views: AnyViews, names: Mapping[str, object] | None) -> AnyViews:
    """The views, with those that are named as columns whose rows can be matched to the others'."""
    if not names or not has_names(views) or not hasattr(views, "items"):
        return views
    return {name: as_cells(view) if name in names else view for name, view in views.items()}


def fit_encoders(choices: Mapping[str, str] | None, views: Mapping[str, Matrix]) -> dict[str, Encoder]:
    if not isinstance(choices or {}, Mapping):
        raise ValueError(f"encoders must be a dict of view name to kind, like {{'review': 'text'}}, not {choices!r}.")
    if unknown := [name for name in choices or () if name not in views]:
        raise ValueError(f"encoders names the view {listed(unknown)}, but the views are {listed(views)}.")
    encoders = {}
    for view, (kind, name) in {view: parse(choice) for view, choice in (choices or {}).items()}.items():
        cells = _cells(view, kind, views[view], None)
        if all(cell is None for cell in cells):
            raise ValueError(f"View {view!r} is empty in every row, so nothing can be learned from it.")
        columns = None if has_default_names(views[view]) else column_names(views[view])
        encoders[view] = Encoder(view, columns, Pretrained.named(kind, name) if name else NGrams.fitted(cells))
    return encoders


def encoded(views: Mapping[str, Matrix], encoders: Mapping[str, Encoder], verbose: bool = False) -> dict[str, Matrix]:
    return {name: encoders[name].transform(x, verbose) if name in encoders else x for name, x in views.items()}


def _cells(name: str, kind: str, view: Matrix, columns: tuple[str, ...] | None) -> list[Any]:
    """A text or a picture for each row, or None. Several columns of text, such as a title and a body, are joined."""
    table = pd.DataFrame(to_native(as_cells(view)))
    if columns and len(columns) > 1 and set(columns) == set(column_names(table) or ()):
        table = table.set_axis(column_names(table), axis=1)[list(columns)]
    if table.select_dtypes("number").notna().any(axis=None):
        raise ValueError(f"View {name!r} has a {kind} encoder, so it takes raw {kind}s, but it holds numbers.")
    if kind == "image" and table.shape[1] > 1:
        raise ValueError(f"View {name!r} has {table.shape[1]} columns of pictures. Make a view of each.")
    rows = [[cell for cell in row if not _is_empty(cell)] for row in table.astype(object).to_numpy()]
    if kind == "image":
        return [row[0] if row else None for row in rows]
    return [
        "\n".join(cell.decode() if isinstance(cell, bytes) else as_text(cell) for cell in row) or None for row in rows
    ]


def _is_empty(cell: object) -> bool:
    if isinstance(cell, str | bytes):
        return not cell.strip()
    return bool(np.all(pd.isna(cell))) if isinstance(cell, np.ndarray) else pd.isna(cell) is True
