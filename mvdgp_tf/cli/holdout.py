"""The rows that `mvdgp fit --holdout` keeps out of training, as a rule that lists none of them.

Each row has a key: the hash of its group, else of its id, else of its values. Copies of a row share their lowest
key. A salted hash of the key says whether the row is held out. The rule reads neither the row's place nor its target,
so it holds in any edited copy of the files. The split is still even over the classes, because the fit searches for
salts that make it so.
"""

from typing import Literal

import numpy as np
import pandas as pd

from mvdgp_tf.cli.fingerprints import combined, row_hashes, text_hashes
from mvdgp_tf.data.copies import groups_of_copies
from mvdgp_tf.data.tables import Tables
from mvdgp_tf.data.targets import as_groups

KeyKind = Literal["groups", "ids", "values", "counts"]

_FEWEST_SALTS = 8  # and two for each stratum: a salt, of 8 bits, can put about that much imbalance right
_KEYS_PER_SALT = 3  # at the least, so that no salt stands for one row
_SALT_VALUES = 256
_MOST_SWEEPS = 5  # the search seldom improves after its second
_FEW_PATTERNS = 0.5  # distinct rows per row, below which equal rows are separate samples and not duplicates


def key_kind(tables: Tables, groups: np.ndarray | None, has_copies: bool) -> KeyKind:
    """Choose what tells the rows apart.

    :param tables: those of the fit.
    :param groups: [N], if rows belong together.
    :param has_copies: whether some rows are more alike than chance allows.
    :return: the best that there is. "counts" is for a table of a few discrete columns, whose rows often are equal.
    """
    if groups is not None:
        return "groups"
    if tables.ids is not None:
        return "ids"
    values = _value_hashes(tables)
    return "values" if has_copies or len(np.unique(values)) > _FEW_PATTERNS * len(values) else "counts"


def row_keys(kind: KeyKind, tables: Tables, groups: np.ndarray | None) -> np.ndarray | None:
    """Give each row its key. Rows with one key are held out together.

    :param kind: from `key_kind`.
    :param tables: with all the fit's views, if the keys are made of values.
    :param groups: [N], or None.
    :return: [N], or None if the tables lack what the keys are made of.
    """
    if kind == "values":
        return _value_hashes(tables)
    if kind == "counts":
        if tables.y is None:
            return None
        # Rows that are equal in the target too can stand for each other, so they are only counted.
        whole = combined(_value_hashes(tables), row_hashes(pd.DataFrame(tables.y)))
        return combined(whole, pd.Series(whole).groupby(whole).cumcount().to_numpy(np.uint64))
    labels = groups if kind == "groups" else tables.ids
    return None if labels is None else text_hashes(labels)


def copy_groups(tables: Tables, groups: np.ndarray | None) -> np.ndarray | None:
    """Find the copies, by the views alone.

    :param tables: with all the fit's views.
    :param groups: [N], or None.
    :return: codes [N] that join the groups and the copies; or None if there are no copies.
    """
    return groups_of_copies(tables.views, None, as_groups(groups), None)


def shared_keys(keys: np.ndarray, copies: np.ndarray | None) -> np.ndarray:
    """Give copies one key.

    :param keys: [N].
    :param copies: from `copy_groups`.
    :return: [N].
    """
    return keys if copies is None else pd.Series(keys).groupby(copies).transform("min").to_numpy(np.uint64)


def _value_hashes(tables: Tables) -> np.ndarray:
    return combined(*(row_hashes(tables.views[name]) for name in sorted(tables.views)))


def is_held_out(keys: np.ndarray, share: float, seed: int, salts: str) -> np.ndarray:
    """Apply the rule.

    :param keys: [N].
    :param share: the chance that a key is held out.
    :param seed: the fit's.
    :param salts: from `choose_salts`.
    :return: a mask [N].
    """
    values = np.frombuffer(bytes.fromhex(salts), np.uint8)
    seeded = combined(keys, np.full(1, seed, np.uint64))
    return _tossed(seeded, values[seeded % len(values)], share)


def _tossed(seeded: np.ndarray, salts: np.ndarray, share: float) -> np.ndarray:
    return combined(seeded, salts.astype(np.uint64)) / 2.0**64 < share


def choose_salts(keys: np.ndarray, strata: np.ndarray, share: float, seed: int, unit: str) -> str:
    """Search for a rule that holds out an even share of each stratum, and leaves each a key for training.

    The keys fall into a few buckets. Each bucket in turn takes the salt that brings the counts nearest to their goals.

    :param keys: [N].
    :param strata: [N], codes from 0. A key whose rows lie in several belongs to the rarest.
    :param share: of the distinct keys.
    :param seed: of the rule.
    :param unit: what the keys stand for, for the error.
    :return: a byte for each bucket, in hexadecimal.
    """
    rarest_first = np.lexsort([strata, np.bincount(strata)[strata]])
    distinct, first = np.unique(keys[rarest_first], return_index=True)
    own = np.unique(strata[rarest_first[first]], return_inverse=True)[1]
    sizes = np.bincount(own)
    total = round(share * len(distinct))
    if not 0 < total <= len(distinct) - max(len(sizes), 2):
        raise ValueError(f"{len(distinct)} {unit} are too few for --holdout {share}.")
    goals = (sizes - 1) * total / (sizes - 1).sum()

    def costs(counts: np.ndarray) -> np.ndarray:
        is_fatal = (counts >= sizes).sum(1) + (counts.sum(1) == 0)
        return np.square(counts - goals).sum(1) + np.square(counts.sum(1) - total) + len(distinct) ** 2 * is_fatal

    seeded = combined(distinct, np.full(1, seed, np.uint64))
    count = max(min(max(_FEWEST_SALTS, 2 * len(sizes)), len(distinct) // _KEYS_PER_SALT), 1)
    buckets = [np.flatnonzero(seeded % count == bucket) for bucket in range(count)]
    salts = np.zeros(count, np.uint8)
    held = np.bincount(own, _tossed(seeded, salts[:1], share))
    for _ in range(_MOST_SWEEPS):
        before = salts.copy()
        for bucket, members in enumerate(buckets):
            tosses = (_tossed(seeded[members], np.full(1, salt), share) for salt in range(_SALT_VALUES))
            options = np.array([np.bincount(own[members], tossed, len(sizes)) for tossed in tosses])
            outcomes = held - options[salts[bucket]] + options  # [salt values, strata]
            salts[bucket] = costs(outcomes).argmin()
            held = outcomes[salts[bucket]]
        if np.array_equal(salts, before):
            break
    return salts.tobytes().hex()
