"""Tells ids from predictors, by a column's name and its values.

A model that reads an id learns the order of a file, or who is who. That scores well on held-out rows and means nothing.
"""

import re

import numpy as np
import pandas as pd

_SUBJECT = (
    "sample|specimen|subject|subj|patient|participant|person|individual|respondent|donor|case|record"
    "|animal|mouse|customer|client|user|student|employee|passenger|member"
)
_SHORT_SUBJECT = "pat|pt|row|obs"  # alone, these may be a prothrombin time or a plate's row
_ID = "id|uid|uuid|guid|identifier"
_NUMBER = "no|nr|num|number|code|key|name|index|idx"
# Names are matched as lower-case words, with one space between them.
_NAMES_A_SUBJECT = re.compile(
    rf"(?:{_SUBJECT}|{_SHORT_SUBJECT}) ?(?:{_ID}|ids|{_NUMBER})"
    rf"|(?:{_ID}) ?(?:{_SUBJECT}|{_NUMBER})?|.* (?:{_SUBJECT}) (?:{_ID})"
    r"|mrn|usubjid|pid|eid|seqn|barcode|accession|unnamed 0(?: \d+)?|level 0|index level 0"
)
_MAY_NAME_A_SUBJECT = re.compile(_SUBJECT)
_NAMES_A_KEY = re.compile(rf"(?:.* )?(?:{_ID})(?: [\dxy])?|(?:{_ID}) \D.*")
_MAY_NAME_A_KEY = re.compile(rf"(?:.* )?(?:{_NUMBER}|serial|row|obs)|")
_NAMES_A_QUANTITY = re.compile(
    r"\b(?:year|yr|age|dose|dosage|day|week|month|quarter|hour|minute|min|second|sec|time|timepoint|date|duration|step"
    r"|cycle|period|epoch|count|total|amount|score|rank|level|size|length|width|height|weight|mass|depth|distance|area"
    r"|volume|speed|rate|price|cost|income|temp|temperature|pressure|concentration|conc|percent|pct|position|angle"
    r"|degree|wavelength|frequency|mg|kg|ml|mm|cm|km)s?\d*\b|^(?:n|num|number of) |^[txyz]$"
)
_HASH = re.compile(r"(?=.*\d)[0-9a-fA-F-]{16,}")

_FEWEST_SUBJECTS = 3  # a `patient` with two values is a flag
_MOST_GROUPS = 10  # a `site_id` with no more values than this is a category
_MANY_CODES = 20
_MOST_ROWS_PER_CODE = 10  # codes that more rows share are sites, batches or diagnoses
_NEARLY_ALL = 0.9
_MOST_SPACING = 4  # a hold-out or a fold leaves at least one in so many of a count
_FALSE_ALARMS = 1e-4  # per view: the chance that some measurement passes for a count
_YEARS = (1800, 2100)
_PROBED_ROWS = 16


def is_named_like_an_id(name: str) -> bool:
    """Tell cheaply whether `is_named_id` could be true.

    :param name: A column's name.
    :return: Whether some values would make it an id.
    """
    words = _words(name)
    patterns = (_NAMES_A_SUBJECT, _MAY_NAME_A_SUBJECT, _NAMES_A_KEY, _MAY_NAME_A_KEY)
    return any(pattern.fullmatch(words) for pattern in patterns)


def is_named_id(name: str, values: pd.Series) -> bool:
    """Tell whether a column's name says that it is an id, and its values agree.

    :param name: The column's name.
    :param values: Its filled cells, as numbers or as text.
    :return: Whether it is an id, of rows or of subjects that have several.
    """
    is_numeric = values.dtype.kind in "iuf"
    counts = values.value_counts()
    if len(counts) < _FEWEST_SUBJECTS or (is_numeric and not _are_whole(values.to_numpy(float)).all()):
        return False
    words = _words(name)
    is_spread = 2 * counts.max() <= len(values)  # unlike the counts of the word "patient" in texts
    is_unique = len(counts) >= _NEARLY_ALL * len(values)
    if _NAMES_A_SUBJECT.fullmatch(words):
        return bool(is_spread)
    if _MAY_NAME_A_SUBJECT.fullmatch(words):
        # A `subject` may also be history, and a `sample` blood.
        is_numbered = is_numeric or counts.index.str.contains(r"\d").all()
        return bool(is_spread and (len(counts) >= _MANY_CODES or (is_numbered and len(counts) > _FEWEST_SUBJECTS)))
    if _NAMES_A_KEY.fullmatch(words):
        return is_unique or (len(counts) > _MOST_GROUPS and not _NAMES_A_QUANTITY.search(words))
    # A `copy_number` or a `heat_index` is a measurement, so numbers need the bare word.
    is_bare = " " not in words
    return bool(_MAY_NAME_A_KEY.fullmatch(words)) and is_unique and (is_bare or not is_numeric)


def are_serial_codes(name: str, texts: pd.Series) -> bool:
    """Tell whether a text column holds codes such as P001, P002, ..., or hashes, with a few rows for each.

    :param name: The column's name.
    :param texts: Its filled cells.
    :return: Whether they are ids.
    """
    distinct = texts.drop_duplicates()
    if len(distinct) < max(_MANY_CODES, len(texts) / _MOST_ROWS_PER_CODE) or _NAMES_A_QUANTITY.search(_words(name)):
        return False
    templates = distinct.str.replace(r"\d+", "0", regex=True)
    is_serial = templates.nunique() == 1 and re.fullmatch(r"[^\W\d]+[-_ ]?0(?:[-_]0)*", templates.iloc[0]) is not None
    return is_serial or all(map(_HASH.fullmatch, distinct))


def find_counters(names: list[str], numbers: np.ndarray) -> list[int]:
    """Find the columns that count the rows, in any order and with gaps, though their names do not say so.

    :param names: The names of D columns.
    :param numbers: Their values, [N, D], with one row for each subject.
    :return: The positions of the counters among them.
    """
    # A few rows rule out nearly every column of a wide table.
    probe = np.sort(numbers[:_PROBED_ROWS], axis=0)
    is_possible = (_are_whole(probe) | np.isnan(probe)).all(0) & (np.diff(probe, axis=0) != 0).all(0)
    return [
        int(position)
        for position in np.flatnonzero(is_possible)
        if _is_count(numbers[:, position], _FALSE_ALARMS / len(names))
        and not _NAMES_A_QUANTITY.search(_words(names[position]))
    ]


def _is_count(column: np.ndarray, chance: float) -> bool:
    """Whether whole numbers lie so close that measurements would have repeated: the birthday problem."""
    values = np.sort(column[~np.isnan(column)])
    steps = np.sort(np.diff(values))
    if len(values) < _FEWEST_SUBJECTS or steps[0] != 1 or not _are_whole(values).all():
        return False
    if _YEARS[0] <= values[0] and values[-1] <= _YEARS[1]:
        return False
    # The longest steps are left out, since each site or class may have its own block of numbers.
    spacing = steps[: int(np.ceil(_NEARLY_ALL * len(steps)))].mean()
    log_chance_of_no_repeat = np.log1p(-np.arange(len(values)) / (spacing * len(values))).sum()
    return spacing <= _MOST_SPACING and log_chance_of_no_repeat < np.log(chance)


def _are_whole(numbers: np.ndarray) -> np.ndarray:
    return np.isfinite(numbers) & (numbers == np.round(numbers))


def _words(name: str) -> str:
    """`PatientID` as "patient id". R calls a column of row numbers X, and pandas calls it `Unnamed: 0`."""
    if name == "X":
        return ""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))
