"""Self-contained HTML pages, from the Jinja2 templates beside this file. Every value is escaped."""

import base64
import io
import warnings
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from mvdgp_tf.data.atomic import atomic_path


class Number(str):
    """A formatted figure, which a table aligns to the right."""


class Bar(NamedTuple):
    """A table's cell: a bar whose `length` lies between -1 and 1, and its text."""

    length: float
    text: str


def number(value: float, digits: int = 3) -> Number:
    if isinstance(value, Integral):
        return Number(f"{value:,}")
    if not np.isfinite(value):
        return Number("n/a")
    return Number(f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:#.{digits}g}")


def percent(share: float) -> Number:
    return Number(f"{share:.1%}" if np.isfinite(share) else "n/a")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def render(template: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "percent": percent, "counted": counted, "data_url": _data_url}
    environment.tests |= {"figure": lambda cell: isinstance(cell, Number), "bar": lambda cell: isinstance(cell, Bar)}
    return environment.get_template(template).render(context)


def write_page(path: str | PathLike[str], template: str, **context: Any) -> None:
    """A failure leaves an existing file whole."""
    with atomic_path(path) as temporary:
        temporary.write_text(render(template, **context), encoding="utf-8", errors="replace")


def _data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    # The browser draws the text, so that scripts which matplotlib's font lacks show too.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mvdgp"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
