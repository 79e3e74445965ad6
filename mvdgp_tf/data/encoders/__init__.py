"""Encoders turn a view of texts or pictures into numbers. They are frozen, or fitted to the training rows alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from mvdgp_tf.data.encoders.ngrams import NGrams
from mvdgp_tf.data.encoders.pretrained import DEFAULT_IMAGE_MODEL, Pretrained
from mvdgp_tf.data.frames import as_cells, column_names, has_default_names, to_native
from mvdgp_tf.data.targets import as_groups
from mvdgp_tf.data.text import as_text, listed
from mvdgp_tf.data.views import AnyViews, Matrix, PerRow, has_names

__all__ = ["Encoder", "encoded", "fit_encoders", "parse", "with_cells"]


def parse(choice: object) -> tuple[str, str | None]:
    """Read a user's choice of encoder.

    :param choice: "text", "image", "text:MODEL" or "image:MODEL".
    :return: the kind, and the pretrained model's name, which is None for n-grams.
    """
    kind, colon, name = (choice if isinstance(choice, str) else "").partition(":")
    if kind not in ("text", "image") or (colon and not name):
        raise ValueError(f"An encoder is 'text', 'image', 'text:MODEL' or 'image:MODEL', not {choice!r}.")
    return kind, name or (DEFAULT_IMAGE_MODEL if kind == "image" else None)


@dataclass(frozen=True, eq=False)
class Encoder:
    """The fitted encoder of one view.

    :param view: the view's name.
    :param columns: the columns of the table that it read in training, if they had names.
    :param model: what makes the features.
    """

    view: str
    columns: tuple[str, ...] | None
    model: NGrams | Pretrained

    @property
    def kind(self) -> str:
        """Either "text" or "image"."""
        return self.model.kind

    def cells(self, view: Matrix) -> list[Any]:
        """Take a view apart into what is encoded.

        :param view: a list or a table of texts or pictures.
        :return: a text or a picture for each row, or None for an empty one.
        """
        return _cells(self.view, self.kind, view, self.columns)

    def transform(self, view: Matrix, verbose: bool = False) -> Matrix:
        """Turn raw rows into numbers.

        :param view: a list or a table of N texts or pictures.
        :param verbose: whether a pretrained model shows its progress.
        :return: [N, features], with a row of NaN for an empty cell.
        """
        with _naming_view(self.view):
            return self.model.transform(self.cells(view), verbose)

    def get_config(self) -> dict[str, Any]:
        """Describe the encoder for a saved file.

        :return: JSON values: the vocabulary, or the pretrained model's name, revision and settings.
        """
        key = "ngrams" if isinstance(self.model, NGrams) else "pretrained"
        return {"view": self.view, "columns": self.columns, key: asdict(self.model)}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Encoder":
        """Restore a saved encoder.

        :param config: what `get_config` gave.
        :return: the encoder.
        """
        model = NGrams(**config["ngrams"]) if "ngrams" in config else Pretrained(**config["pretrained"])
        return cls(config["view"], config["columns"] and tuple(config["columns"]), model)


def with_cells(views: AnyViews, names: Mapping[str, object] | None) -> AnyViews:
    """Make columns of the raw views, so that their rows can be matched to the other views'.

    :param views: the views as the user gave them.
    :param names: a mapping whose keys are the views that have an encoder.
    :return: the views, with a column of objects for each list or array of texts or pictures among those.
    """
    if not names or not has_names(views) or not hasattr(views, "items"):
        return views
    return {name: as_cells(view) if name in names else view for name, view in views.items()}


def fit_encoders(
    choices: Mapping[str, str] | None, views: Mapping[str, Matrix], groups: PerRow = None
) -> dict[str, Encoder]:
    """Fit the encoders that the user chose.

    :param choices: by view, a choice that `parse` reads.
    :param views: the training rows.
    :param groups: a label for each row, such as its patient. A word that few groups have is not stored.
    :return: an encoder for each view in `choices`.
    """
    choices = choices or {}
    if not isinstance(choices, Mapping):
        raise ValueError(f"encoders must be a dict of view name to kind, like {{'review': 'text'}}, not {choices!r}.")
    unknown = [name for name in choices if name not in views]
    if unknown:
        raise ValueError(f"encoders names the view {listed(unknown)}, but the views are {listed(views)}.")
    parsed = {view: parse(choice) for view, choice in choices.items()}  # all of them, before any slow work
    encoders = {}
    for view, (kind, name) in parsed.items():
        cells = _cells(view, kind, views[view], None)
        if all(cell is None for cell in cells):
            raise ValueError(f"View {view!r} is empty in every row, so nothing can be learned from it.")
        columns = None if has_default_names(views[view]) else column_names(views[view])
        with _naming_view(view):
            model = Pretrained.fitted(kind, name, cells) if name else NGrams.fitted(cells, as_groups(groups))
        encoders[view] = Encoder(view, columns, model)
    return encoders


def encoded(views: Mapping[str, Matrix], encoders: Mapping[str, Encoder], verbose: bool = False) -> dict[str, Matrix]:
    """Apply the encoders.

    :param views: by name, raw views and numeric ones.
    :param encoders: by view, the fitted encoders.
    :param verbose: whether a pretrained model shows its progress.
    :return: all the views, with features in place of each that has an encoder.
    """
    return {name: encoders[name].transform(x, verbose) if name in encoders else x for name, x in views.items()}


@contextmanager
def _naming_view(view: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"View {view!r}: {error}") from error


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
    return ["\n".join(map(_decoded, row)) or None for row in rows]


def _decoded(cell: object) -> str:
    return cell.decode() if isinstance(cell, bytes) else as_text(cell)


def _is_empty(cell: object) -> bool:
    if isinstance(cell, str | bytes):
        return not cell.strip()
    if isinstance(cell, np.ndarray):
        return bool(np.all(pd.isna(cell)))
    return pd.isna(cell) is True
