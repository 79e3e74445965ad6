"""Which values of a text column a model keeps, and which of them a cell means."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.text import BOOLEANS, as_text

RARE = "(rare)"
"""The last category of a column whose rare values were pooled. New values count as it too."""

FEWEST_HOLDERS = 3
"""A value that fewer rows or subjects have could identify them, so it is not stored."""

_FEW_GROUPS = 10  # so few are sites or batches, and a value that two of them share identifies nobody
_INVISIBLE = re.compile("[\u200b\u2060\ufeff\u00ad]")
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+", re.IGNORECASE)  # AA, Aa and aa differ
_SYMBOL = re.compile(r"[A-Za-z]{1,2}")  # and so may Co and CO
_SHORT_WORDS = frozenset({"no", "ja", "si", "ok", "y", "n", "t", "f", "m"})


def as_texts(column: pd.Series) -> pd.Series:
    """Spell a column's cells. A gap turns a column of integers into floats, which must not change its categories.

    :param column: Cells of any type.
    :return: The filled cells as text, indexed by their rows' positions.
    """
    filled = column.reset_index(drop=True).dropna()
    return pd.Series([as_text(cell) for cell in filled], filled.index, dtype=object)


def find_common(occurrences: sparse.csr_matrix, groups: np.ndarray | None) -> np.ndarray:
    """Tell which values, such as categories or words, enough rows and subjects have for a model to store them.

    :param occurrences: How often each row has each value, [N, V].
    :param groups: Each row's subject as a code from 0, [N], or None if each row is its own.
    :return: A mask, [V].
    """
    is_common = occurrences.getnnz(axis=0) >= FEWEST_HOLDERS
    if groups is None:
        return is_common
    group_count = groups.max() + 1
    fewest_groups = FEWEST_HOLDERS if group_count >= _FEW_GROUPS else min(group_count, 2)
    members = _ones_at(groups, np.arange(len(groups)), (group_count, len(groups)))  # [G, N]
    holders = (members @ occurrences).getnnz(axis=0)
    return is_common & (holders >= fewest_groups)


def learn_categories(texts: pd.Series, groups: np.ndarray | None) -> tuple[str, ...]:
    """Choose the categories of a training column.

    :param texts: What `as_texts` gave for it.
    :param groups: Each row's subject as a code from 0, [N], or None if each row is its own.
    :return: The common values in their commonest spellings, sorted; then `RARE`, if enough rows have other values.
    """
    keys = texts.map({text: _plain(text) for text in texts.unique()})
    codes, distinct = pd.factorize(keys)
    row_count = texts.index.max() + 1 if groups is None else len(groups)
    occurrences = _ones_at(texts.index.to_numpy(), codes, (row_count, len(distinct)))
    is_common = find_common(occurrences, groups)

    spellings = texts[is_common[codes]].value_counts()
    commonest: dict[str, str] = {}
    for text in sorted(spellings.index, key=lambda text: (-spellings[text], text)):
        commonest.setdefault(_plain(text), text)
    common = tuple(sorted(set(commonest.values()) - {RARE}))
    rare_rows = np.count_nonzero(find_codes(texts, common) < 0)
    return (*common, RARE) if rare_rows >= FEWEST_HOLDERS else common


def find_codes(texts: pd.Series, categories: Sequence[str]) -> np.ndarray:
    """Match cells to categories: as they are spelled, or else by the closest spelling that fits only one.

    :param texts: What `as_texts` gave for a column.
    :param categories: The column's categories.
    :return: For each cell its category's position, or -1 if it has none.
    """
    places, distinct = pd.factorize(texts)
    codes = np.full(len(distinct), -1)
    for spell in (str, _plain, _loose):
        unmatched = np.flatnonzero(codes < 0)
        if len(unmatched):
            known = _codes_by_spelling(categories, spell)
            codes[unmatched] = [known.get(spell(text), -1) for text in distinct[unmatched]]
    return codes[places]


def _ones_at(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), shape)


def _codes_by_spelling(categories: Sequence[str], spell: Callable[[str], str]) -> dict[str, int]:
    codes: dict[str, int] = {}
    for code, category in enumerate(categories):
        spelling = spell(category)
        codes[spelling] = -1 if spelling in codes else code
    return codes


def _plain(text: str) -> str:
    """The text without what never tells two values apart: spacing, Unicode forms, a closing .0 and mostly case."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    text = " ".join(text.split())
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", text)
    folded = text.casefold()
    case_may_matter = _GENOTYPE.fullmatch(text) or (_SYMBOL.fullmatch(text) and folded not in _SHORT_WORDS)
    return text if case_may_matter else folded


def _loose(text: str) -> str:
    """Also without what seldom does: a symbol's case, and the way in which a number or a truth value is written."""
    text = _plain(text)
    if _GENOTYPE.fullmatch(text):
        return text
    if re.fullmatch(r"[-+]?\d{0,15}\.?\d{1,15}", text):  # longer numbers would be rounded
        return as_text(float(text))
    return as_text(BOOLEANS.get(text, text.casefold()))
