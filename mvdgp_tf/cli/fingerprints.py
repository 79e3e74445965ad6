"""Hashes of rows, and fingerprints that tell whether two tables share many rows without listing any.

A fingerprint is the SimHash of Charikar (2002). Each row votes on every bit by its hash, and the majority wins. So the
bits of unrelated tables agree half the time, and they agree more often the more rows the tables share.
"""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.frames import take_columns
from mvdgp_tf.data.text import as_text
from mvdgp_tf.data.views import Matrix, missing_rows

VALUE_BITS = 1024
"""Of the fingerprint of rows' values. It shows an overlap of about a fifth of the rows."""
LABEL_BITS = 256
"""Of that of ids or groups. These can be guessed, so it is too coarse to tell whether one of them was there."""

_WORD_BITS = 64
_GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)


def text_hashes(texts: Iterable[object]) -> np.ndarray:
    """Hash ids or labels, alike in every version and on every computer.

    :param texts: N values, which are taken as text.
    :return: [N], of 64 bits.
    """
    digests = (hashlib.blake2b(as_text(text).encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def combined(*hashes: np.ndarray) -> np.ndarray:
    """Hash tuples, with the mixing function of SplitMix64 (Steele, Lea and Flood, 2014).

    :param hashes: arrays of 64-bit hashes, which broadcast.
    :return: a hash of each tuple.
    """
    state = np.zeros(1, np.uint64)
    for part in hashes:
        state = state + part + _GOLDEN_STEP
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> 31)
    return state


def row_hashes(view: Matrix) -> np.ndarray:
    """Hash each row's values, whatever kind of file they came from.

    :param view: [N, D].
    :return: [N].
    """
    if sparse.issparse(view):
        cells = view.tocoo()
        filled = cells.data != 0
        hashes = np.zeros(view.shape[0], np.uint64)
        np.add.at(hashes, cells.row[filled], _number_hashes(cells.data[filled], cells.col[filled]))
        return hashes
    table = pd.DataFrame(view)
    is_number = np.array([dtype.kind in "biuf" for dtype in table.dtypes], bool)
    numbers = table.loc[:, is_number].to_numpy(float, na_value=np.nan)
    hashes = np.sum(_number_hashes(numbers, np.flatnonzero(is_number)), 1, where=numbers != 0)
    for place in np.flatnonzero(~is_number):
        codes, values = pd.factorize(table.iloc[:, place].astype(object))
        # A picture's path depends on the folder from which the command was run, and True becomes TRUE in a sheet.
        texts = [value.name if isinstance(value, Path) else as_text(value).strip().casefold() for value in values]
        hashes += combined(text_hashes([*texts, ""])[codes], np.full(1, place, np.uint64))
    return hashes


def _number_hashes(numbers: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Hash numbers in single precision, since files keep different numbers of digits.

    :param numbers: cells.
    :param columns: their columns' positions.
    :return: a hash of each cell.
    """
    with np.errstate(over="ignore"):
        single = np.where(np.isnan(numbers), np.inf, numbers).astype(np.float32)
    return combined(single.view(np.uint32).astype(np.uint64), columns.astype(np.uint64))


def parts(views: Mapping[str, Matrix], *, in_halves: bool) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Cut the data into parts, by any of which its rows can be known again after another was edited or left out.

    :param views: by name.
    :param in_halves: whether a part is every other column of a view, and not a whole view.
    :return: by part, its rows' hashes [N], and a mask [N] of the rows that have it.
    """
    cut: dict[str, Any] = dict(views)
    for name, view in views.items() if in_halves else ():
        for first in range(2 if view.shape[1] > 1 else 0):
            cut[f"{name}[{first}::2]"] = take_columns(view, np.arange(first, view.shape[1], 2))
    return {name: (row_hashes(part), ~missing_rows(part)) for name, part in cut.items()}


def fingerprint(hashes: np.ndarray, bits: int = VALUE_BITS) -> str:
    """Sum up a table, in whatever order its rows are.

    :param hashes: [N], of its rows.
    :param bits: a multiple of 64.
    :return: that many bits, in hexadecimal.
    """
    if len(hashes) % 2 == 0:  # one more voter, who depends on all the others, breaks the ties
        hashes = np.r_[hashes, combined(hashes.sum(keepdims=True))]
    majorities = []
    for word in range(bits // _WORD_BITS):
        votes = np.unpackbits(combined(hashes, np.full(1, word, np.uint64)).astype("<u8").view(np.uint8))
        majorities.append(2 * votes.reshape(len(hashes), _WORD_BITS).sum(0) > len(hashes))
    return np.packbits(majorities).tobytes().hex()


def distance(noted: str, hashes: np.ndarray) -> int:
    """Compare a table with a fingerprint.

    :param noted: the fingerprint.
    :param hashes: [N], of the table's rows.
    :return: the number of bits in which the table's fingerprint differs.
    """
    return (int(noted, 16) ^ int(fingerprint(hashes, _bits(noted)), 16)).bit_count()


def likeness(noted: str, hashes: np.ndarray) -> float:
    """Test whether a table shares rows with the one that left a fingerprint.

    :param noted: the fingerprint.
    :param hashes: [N], of the table's rows.
    :return: a z-score, which is standard normal if they share none.
    """
    return (_bits(noted) - 2 * distance(noted, hashes)) / np.sqrt(_bits(noted))


def likeness_of_subset(noted: str, share: float) -> float:
    """Tell how clearly a part of a table would be known again.

    :param noted: the table's fingerprint.
    :param share: of its rows.
    :return: the expected `likeness`.
    """
    return float(np.sqrt(_bits(noted)) * np.arcsin(np.sqrt(min(share, 1.0))) * 2 / np.pi)


def _bits(noted: str) -> int:
    return 4 * len(noted)
