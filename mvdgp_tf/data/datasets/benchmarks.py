"""The classification and regression tables. `docs/datasets.md` has their credits and licences."""

from functools import partial
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mvdgp_tf.data.datasets.sources import check_choice, read_source


class Dataset(NamedTuple):
    """A public data set.

    :param views: matrices [N, D] by name.
    :param y: the target, [N].
    """

    views: dict[str, np.ndarray]
    y: np.ndarray


_WEBKB_WORDS = 1703
_MFEAT_WIDTHS = {"fou": 76, "fac": 216, "kar": 64, "pix": 240, "zer": 47, "mor": 6}
_MFEAT_ROWS_PER_DIGIT = 200
_ADS_WIDTHS = {"url": 457, "origurl": 495, "ancurl": 472, "alt": 111, "caption": 19}
_ADS_GEOMETRY_COLUMNS = 4  # height, width, aspect ratio and "local" come first, and are in no view
_OIL_FLOW_FILES = {"train": "DataTrn", "validation": "DataVdn", "test": "DataTst"}
# Rows, input columns and the folder upstream.
_REGRESSION_FILES = {
    "concrete": (1030, 8, "concrete"),
    "energy": (768, 8, "energy"),
    "kin8nm": (8192, 8, "kin8nm"),
    "power": (9568, 4, "power-plant"),
    "protein": (45730, 9, "protein-tertiary-structure"),
}

WEBKB_SITES = ("cornell", "texas", "washington", "wisconsin")
REGRESSION_SETS = tuple(_REGRESSION_FILES)


def load_webkb(site: str) -> Dataset:
    """Load one university's web pages.

    :param site: one of `WEBKB_SITES`.
    :return: the views "words" [N, 1703] and "links" [N, N], symmetrised; y is 1 for a student's page.
    """
    check_choice("WebKB site", site, WEBKB_SITES)
    urls, words, y = read_source("webkb", f"{site}.content", _parse_pages)
    links = read_source("webkb", f"{site}.cites", partial(_parse_links, urls=urls))
    return Dataset({"words": words, "links": links}, y)


def load_mfeat() -> Dataset:
    """Load 2,000 handwritten digits.

    :return: the views fou, fac, kar, pix, zer and mor; y is the digit, in ascending order.
    """
    y = np.repeat(np.arange(10), _MFEAT_ROWS_PER_DIGIT)
    views = {
        name: read_source("mfeat", f"mfeat-{name}", partial(_parse_matrix, rows=len(y), columns=width))
        for name, width in _MFEAT_WIDTHS.items()
    }
    return Dataset(views, y)


def load_ads() -> Dataset:
    """Load the descriptions of 3,279 images on web pages.

    :return: the 0/1 views url, origurl, ancurl, alt and caption; y is 1 for an advertisement.
    """
    terms, y = read_source("ads", "ad.data", _parse_ads)
    blocks = np.split(terms, np.cumsum(list(_ADS_WIDTHS.values()))[:-1], axis=1)
    return Dataset({name: block.astype(np.float64) for name, block in zip(_ADS_WIDTHS, blocks, strict=True)}, y)


def load_covertype() -> Dataset:
    """Load 581,012 forest plots.

    :return: the views "real" [N, 10] as float32 and "binary" [N, 44] as uint8; y is the type of cover, 1 to 7.
    """
    table = read_source("covertype", "covtype.data", partial(_parse_matrix, columns=55, delimiter=",", dtype=np.int16))
    real = table[:, :10].astype(np.float32)
    binary = table[:, 10:54].astype(np.uint8)
    return Dataset({"real": real, "binary": binary}, table[:, 54].astype(np.int64))


def load_regression(name: str) -> Dataset:
    """Load a regression table of the UCI repository.

    :param name: one of `REGRESSION_SETS`.
    :return: the single view "x", and a target in its original units.
    """
    check_choice("regression set", name, REGRESSION_SETS)
    rows, inputs, upstream_folder = _REGRESSION_FILES[name]
    parse = partial(_parse_matrix, rows=rows, columns=inputs + 1)
    table = read_source("uci_regression", f"{name}.txt", parse, upstream_name=f"{upstream_folder}/data/data.txt")
    return Dataset({"x": table[:, :-1].copy()}, table[:, -1].copy())


def load_oil_flow(split: str = "train") -> Dataset:
    """Load a part of the oil flow data.

    :param split: "train", "validation" or "test".
    :return: the view "x" [1000, 12]; y is the flow's regime, 0 to 2.
    """
    check_choice("split", split, _OIL_FLOW_FILES)
    stem = _OIL_FLOW_FILES[split]
    x = read_source("oil_flow", f"{stem}.txt", partial(_parse_matrix, rows=1000, columns=12))
    one_hot = read_source("oil_flow", f"{stem}Lbls.txt", partial(_parse_matrix, rows=1000, columns=3))
    return Dataset({"x": x}, one_hot.argmax(axis=1))


def _parse_matrix(
    stream: IO[bytes],
    *,
    columns: int,
    rows: int | None = None,
    delimiter: str | None = None,
    dtype: DTypeLike = np.float64,
) -> np.ndarray:
    matrix = np.loadtxt(stream, delimiter=delimiter, dtype=dtype, ndmin=2)
    expected = (rows or len(matrix), columns)
    if matrix.shape != expected:
        raise ValueError(f"expected a table of shape {expected}, found {matrix.shape}")
    return matrix


def _split_lines(stream: IO[bytes], fields: int, delimiter: str | None = None) -> list[list[str]]:
    lines = [line.split(delimiter) for line in stream.read().decode().splitlines() if line.strip()]
    if {len(line) for line in lines} != {fields}:
        raise ValueError(f"expected lines of {fields} fields")
    return lines


def _parse_pages(stream: IO[bytes]) -> tuple[list[str], np.ndarray, np.ndarray]:
    pages = _split_lines(stream, _WEBKB_WORDS + 2)
    words = np.array([page[1:-1] for page in pages], dtype=np.float64)
    return [page[0] for page in pages], words, np.array([page[-1] == "student" for page in pages], dtype=np.int64)


def _parse_links(stream: IO[bytes], urls: list[str]) -> np.ndarray:
    row_of = {url: row for row, url in enumerate(urls)}
    links = np.zeros((len(urls), len(urls)))
    for source, target in _split_lines(stream, 2):
        if source not in row_of or target not in row_of:
            raise ValueError(f"the link from {source} to {target} names an unknown page")
        links[row_of[source], row_of[target]] = 1
    return np.maximum(links, links.T)


def _parse_ads(stream: IO[bytes]) -> tuple[np.ndarray, np.ndarray]:
    images = _split_lines(stream, _ADS_GEOMETRY_COLUMNS + sum(_ADS_WIDTHS.values()) + 1, ",")
    terms = np.array([image[_ADS_GEOMETRY_COLUMNS:-1] for image in images], dtype=np.uint8)
    return terms, np.array([image[-1].strip() == "ad." for image in images], dtype=np.int64)
