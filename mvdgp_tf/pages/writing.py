"""Self-contained HTML pages, from the Jinja2 templates beside this file. Every value is escaped."""

import base64
import io
import warnings
from os import PathLike
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from mvdgp_tf.data.atomic import atomic_path
from mvdgp_tf.pages.content import Bar, Number, counted, number, percent


def write_page(path: str | PathLike[str], template: str, **context: Any) -> None:
    """Write a page. A failure leaves an existing file whole.

    :param path: the HTML file.
    :param template: its file's name in `templates/`.
    :param context: the values that it reads.
    """
    with atomic_path(path) as temporary:
        temporary.write_text(_render(template, **context), encoding="utf-8", errors="replace")


def _render(template: str, **context: Any) -> str:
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


def _data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    # The browser draws the text, so that scripts which matplotlib's font lacks show too.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mvdgp"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
