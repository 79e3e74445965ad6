"""Self-contained HTML pages, from the Jinja2 templates beside this file. Every value is escaped."""

import base64
import io
import re
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from mvdgp_tf.data.atomic import atomic_path
from mvdgp_tf.data.tables import write_table
from mvdgp_tf.pages.content import Bar, Columns, Number, counted, number, percent

_LONGEST_NAME = 40


def write_page(
    path: str | PathLike[str], template: str, *, files: str | PathLike[str] | None = None, **context: Any
) -> None:
    """Write a page. A failure leaves an existing file whole.

    :param path: the HTML file.
    :param template: its file's name in `templates/`.
    :param files: a folder in which to save each figure as SVG too, and each table as CSV.
    :param context: the values that it reads.
    """
    exhibits = _Exhibits()
    page = _render(template, exhibits, context)
    if files is not None:
        exhibits.save(Path(files))
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


class _Exhibits:
    """A page's figures and tables by the names of their files, as the template comes to them."""

    def __init__(self) -> None:
        self.figures: dict[str, bytes] = {}
        self.tables: dict[str, Columns] = {}

    def data_url(self, figure: Figure, caption: str) -> str:
        svg = _as_svg(figure)
        self.figures[_file_name("figure", len(self.figures), caption, ".svg")] = svg
        return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"

    def note_table(self, columns: Columns, caption: str) -> str:
        self.tables[_file_name("table", len(self.tables), caption or " ".join(map(str, columns)), ".csv")] = columns
        return ""

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, svg in self.figures.items():
            with atomic_path(folder / name) as temporary:
                temporary.write_bytes(svg)
        for name, columns in self.tables.items():
            cells = pd.DataFrame({heading: list(map(_as_text, own)) for heading, own in columns.items()})
            write_table(cells, folder / name)


def _as_text(cell: object) -> str:
    return cell.text if isinstance(cell, Bar) else str(cell)


def _file_name(kind: str, count: int, caption: str, suffix: str) -> str:
    """Only letters and digits come from the caption, which may hold users' text."""
    words = re.findall("[a-z0-9]+", re.split("[.,:(]", caption.lower())[0])
    return "-".join([kind, f"{count + 1:02}", *words])[:_LONGEST_NAME].rstrip("-") + suffix


def _render(template: str, exhibits: _Exhibits, context: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "percent": percent, "counted": counted}
    environment.filters |= {"data_url": exhibits.data_url, "note_table": exhibits.note_table}
    environment.tests |= {"figure": lambda cell: isinstance(cell, Number), "bar": lambda cell: isinstance(cell, Bar)}
    return environment.get_template(template).render(context)


def _as_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    # The browser draws the text, so that scripts which matplotlib's font lacks show too.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mvdgp"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
