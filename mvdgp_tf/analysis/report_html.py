"""The report's markup. Every string is escaped unless it is `Html`, which only this module makes."""

import base64
import io
import warnings
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from numbers import Integral

import matplotlib
import numpy as np
from matplotlib.figure import Figure

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MAX_CELL = 120
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2329; background: #fff; max-width: 1000px; margin: 0 auto;
  padding: 24px 20px 60px; }
h1 { font-size: 26px; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 19px; margin: 36px 0 8px; padding-bottom: 4px; border-bottom: 1px solid #d9dee3; }
p, figcaption { color: #505a64; margin: 6px 0 12px; overflow-wrap: anywhere; }
figcaption, .card span { font-size: 13px; }
figure { margin: 8px 0; }
img { max-width: 100%; }
.notice { background: #fdf3e1; border-left: 4px solid #d9741c; color: #1d2329; padding: 8px 12px; }
.grid, .tables { display: grid; gap: 8px 28px; align-items: start; }
.grid { grid-template-columns: repeat(auto-fill, minmax(min(100%, 400px), 1fr)); }
.tables { grid-template-columns: repeat(auto-fill, minmax(min(100%, 290px), 1fr)); }
.cards { display: flex; flex-wrap: wrap; gap: 12px; margin: 12px 0; }
.card { flex: 1 1 150px; background: #f3f6f9; border-radius: 6px; padding: 10px 14px; }
.card b { display: block; font-size: 24px; }
.card span { display: block; color: #505a64; }
.scroll { overflow-x: auto; margin: 8px 0 16px; }
table { border-collapse: collapse; width: 100%; font-size: 14px; }
caption { text-align: left; font-weight: 600; padding: 4px 8px; overflow-wrap: anywhere; }
th, td { text-align: left; padding: 4px 8px; border-bottom: 1px solid #e6eaee; }
td { overflow-wrap: anywhere; min-width: 4em; unicode-bidi: isolate; }
th { color: #505a64; font-weight: 600; vertical-align: bottom; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
td.number, .share { white-space: nowrap; }
.bar { display: inline-block; height: 9px; margin-right: 6px; background: #2a6fb0; }
@media print { figure, tr { break-inside: avoid; } h2 { break-after: avoid; } }
"""


class Html(str):
    """Markup that is safe as it is."""


class Number(Html):
    """A formatted figure, which a table aligns to the right."""


def number(value: float, digits: int = 3) -> Number:
    if isinstance(value, Integral):
        return Number(f"{value:,}")
    if not np.isfinite(value):
        return Number("n/a")
    return Number(f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:#.{digits}g}")


def percent(share: float) -> Number:
    return Number(f"{share:.1%}")


def bar(share: float, largest: float) -> Html:
    width = 60 * share / (largest or 1)
    mark = Html(f'<span class="bar" style="width:{width:.0f}px"></span>')
    return element("span", mark, f"{share:.{1 if largest > 0.01 else 3}%}", kind="share")


def element(tag: str, *children: object, kind: str = "") -> Html:
    content = "".join(child if isinstance(child, Html) else escape(str(child)) for child in children)
    attribute = f' class="{kind}"' if kind else ""
    return Html(f"<{tag}{attribute}>{content}</{tag}>")


def section(title: str, *children: object) -> Html:
    return element("section", element("h2", title), *children)


def cards(items: Iterable[tuple[str, Number, str]]) -> Html:
    """Headline figures, each with a name and a line of explanation."""
    boxes = (
        element("div", name, element("b", value), element("span", note), kind="card") for name, value, note in items
    )
    return element("div", *boxes, kind="cards")


def table(columns: Mapping[str, Sequence[object]], caption: str = "") -> Html:
    """Cells are `Number`s or users' text."""
    kinds = ["number" if isinstance(next(iter(cells), None), Number) else "" for cells in columns.values()]

    def row(tag: str, cells: Iterable[object]) -> Html:
        return element("tr", *(element(tag, _short(cell), kind=kind) for cell, kind in zip(cells, kinds, strict=True)))

    head = element("thead", row("th", columns))
    body = element("tbody", *(row("td", cells) for cells in zip(*columns.values(), strict=True)))
    return element("div", element("table", caption and element("caption", caption), head, body), kind="scroll")


def picture(figure: Figure, caption: str) -> Html:
    buffer = io.BytesIO()
    # The browser draws the text, so that scripts which matplotlib's font lacks show too.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mvdgp"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    image = Html(f'<img alt="{escape(caption.split(". ")[0])}" src="{source}">')
    return element("figure", image, element("figcaption", caption))


def page(title: str, *children: object) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{element('title', title)}<style>{_STYLE}</style></head>\n"
        f"{element('body', element('h1', title), *children)}</html>\n"
    )


def _short(cell: object) -> object:
    return cell if isinstance(cell, Html) or len(str(cell)) <= _MAX_CELL else f"{str(cell)[: _MAX_CELL - 1]}…"
