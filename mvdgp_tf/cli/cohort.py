"""What a model's file notes about the rows of its fit, by which later commands tell them from new ones."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from mvdgp_tf.cli import fingerprints, holdout
from mvdgp_tf.data.frames import column_names, take_columns
from mvdgp_tf.data.tables import Tables
from mvdgp_tf.data.text import listed

_CLEAR = 4.0  # a z-score that unrelated tables reach once in 30,000 times
_DOUBTFUL = 3.0  # once in 700 times
_SURELY_SEEN = 5.5  # an expected z-score that falls short of doubtful once in 160 times
_MOST_COPIES_OF_A_CLASS = 3  # rows, if they are its only ones
_DISTINCT = 0.975  # of a part's rows; with more repeats, another cohort has many of the same rows by chance


class UnknownRowsError(ValueError):
    """It can't be told which of some rows were held out. The message is the cause."""


@dataclass(frozen=True)
class Cohort:
    """The rows that `mvdgp fit` read. Its size does not depend on their number, and it lists none of them."""

    rows: int
    views: list[str]
    skipped: dict[str, list[str]]
    """By view, the columns that are no part of a row's values, since the model ignores them."""
    values: dict[str, str]
    """A fingerprint of each part of the data whose rows differ from each other."""
    key_kind: holdout.KeyKind | None = None
    """None if no rows were held out, and then the fields below are empty."""
    share: float = 0.0
    seed: int = 0
    salts: str = ""
    keys: str = ""
    """The fingerprint of the keys."""
    keyed_values: dict[str, str] = field(default_factory=dict)
    """As `values`, but of each row together with its key."""
    joins_copies: bool = False
    """Whether copies had keys of their own, so that they must be found again to apply the rule."""

    @classmethod
    def of(
        cls,
        tables: Tables,
        skipped: dict[str, list[str]],
        groups: np.ndarray | None,
        strata: np.ndarray,
        share: float | None,
        seed: int,
    ) -> "Cohort":
        """Note the rows of a fit, and choose those to hold out.

        :param tables: all the rows.
        :param skipped: by view, the columns that the model ignores.
        :param groups: [N], if rows belong together.
        :param strata: [N], what the held-out rows should have even shares of.
        :param share: to hold out, or None.
        :param seed: of that choice.
        :return: the note.
        """
        tables = _without(tables, skipped)
        parts = {
            name: (hashes, present)
            for name, (hashes, present) in fingerprints.parts(tables.views, in_halves=len(tables.views) == 1).items()
            if len(np.unique(hashes[present])) > _DISTINCT * present.sum()
        }
        values = {name: fingerprints.fingerprint(hashes[present]) for name, (hashes, present) in parts.items()}
        cohort = cls(len(strata), list(tables.views), skipped, values)
        if share is None:
            return cohort
        copies = holdout.copy_groups(tables, groups)
        if copies is not None and _are_the_classes(copies, strata):
            copies = None
        kind = holdout.key_kind(tables, groups, copies is not None)
        own_keys = holdout.row_keys(kind, tables, groups)
        assert own_keys is not None
        keys = holdout.shared_keys(own_keys, copies)
        bits = fingerprints.LABEL_BITS if kind in ("groups", "ids") else fingerprints.VALUE_BITS
        return replace(
            cohort,
            key_kind=kind,
            joins_copies=not np.array_equal(keys, own_keys),
            share=share,
            seed=seed,
            salts=holdout.choose_salts(keys, strata, share, seed, "groups" if kind == "groups" else "rows"),
            keys=fingerprints.fingerprint(np.unique(keys), bits),
            keyed_values={
                name: fingerprints.fingerprint(fingerprints.combined(keys, hashes)[present])
                for name, (hashes, present) in parts.items()
            },
        )

    def held_out(self, tables: Tables, groups: np.ndarray | None) -> np.ndarray:
        """Apply the rule, taking it on trust that the rows have the keys that they had in the fit.

        :param tables: some rows.
        :param groups: theirs, or None.
        :return: a mask [N].
        """
        return holdout.is_held_out(self._row_keys(tables, groups), self.share, self.seed, self.salts)

    def shares_rows_with(self, tables: Tables) -> bool:
        """Look for the fit's rows by their values.

        :param tables: some rows.
        :return: whether they clearly include rows of the fit.
        """
        parts = self._parts(tables).items()
        return any(fingerprints.likeness(self.values[name], hashes[kept]) > _CLEAR for name, (hashes, kept) in parts)

    def is_all_of(self, tables: Tables) -> bool:
        """Look for an unchanged copy of the fit's rows.

        :param tables: some rows.
        :return: whether they are those and no others, as far as their fingerprints show.
        """
        parts = self._parts(tables).items()
        return {fingerprints.distance(self.values[name], hashes[kept]) for name, (hashes, kept) in parts} == {0}

    def recognise(self, tables: Tables, groups: np.ndarray | None) -> Literal["same", "new"]:
        """Tell an edited copy of the fit's files from another cohort.

        :param tables: some rows.
        :param groups: theirs, or None.
        :return: "same" if the rule holds for these rows, and "new" if none of the fit's shows among them.
        :raises UnknownRowsError: if neither is clear.
        """
        parts = self._parts(tables)
        if self.shares_rows_with(tables):
            self._check_keys_are_unchanged(parts, self._row_keys(tables, groups))
            return "same"
        evidence = [(self.values[name], hashes[present]) for name, (hashes, present) in parts.items()]
        try:
            keys = np.unique(self._row_keys(tables, groups))
        except UnknownRowsError:
            if not evidence:
                raise
        else:
            if fingerprints.likeness(self.keys, keys) > _CLEAR:
                if evidence and self.key_kind in ("groups", "ids"):
                    raise UnknownRowsError(f"they have {self.key_kind} of the fit's rows, but other values")
                return "same"
            evidence.append((self.keys, keys))
        if any(fingerprints.likeness(noted, hashes) > _DOUBTFUL for noted, hashes in evidence):
            raise UnknownRowsError("some of them seem to be rows of the fit")
        power = max(fingerprints.likeness_of_subset(noted, len(hashes) / self.rows) for noted, hashes in evidence)
        if power < _SURELY_SEEN:
            raise UnknownRowsError(f"they are too few to be told from a part of the fit's {self.rows:,} rows")
        return "new"

    def _parts(self, tables: Tables) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        parts = fingerprints.parts(_without(tables, self.skipped).views, in_halves=len(self.views) == 1)
        return {name: part for name, part in parts.items() if name in self.values and part[1].any()}

    def _row_keys(self, tables: Tables, groups: np.ndarray | None) -> np.ndarray:
        """The keys [N] of the rows in `tables`, which have these `groups`. An error names what they lack."""
        if self.key_kind is None:
            raise ValueError("The model was fitted without --holdout, so no rows were held out.")
        lacking = [name for name in self.views if name not in tables.views]
        if lacking and self.key_kind in ("values", "counts"):
            raise UnknownRowsError(
                f"the fit had no ids, so it chose them by their values in all views. Give {listed(lacking)} too"
            )
        if lacking and self.joins_copies:
            raise UnknownRowsError(f"the fit kept copies of a row together, by all views. Give {listed(lacking)} too")
        tables = _without(tables, self.skipped)
        keys = holdout.row_keys(self.key_kind, tables, groups)
        if keys is None:
            flag = {"groups": "--groups", "ids": "--id"}.get(self.key_kind, "--target")
            raise UnknownRowsError(f"the fit chose them by what {flag} gives, which these files lack. Give {flag}")
        return holdout.shared_keys(keys, holdout.copy_groups(tables, groups) if self.joins_copies else None)

    def _check_keys_are_unchanged(self, parts: dict[str, tuple[np.ndarray, np.ndarray]], keys: np.ndarray) -> None:
        """Object if rows of the fit have come back under other keys, for which the rule is a new toss of the coin.

        Dropping or adding a row moves a part's fingerprint as far with the keys as without. A new key moves only one.

        :param parts: from `_parts`.
        :param keys: [N].
        """
        for name, (hashes, present) in parts.items():
            plain = fingerprints.distance(self.values[name], hashes[present])
            keyed = fingerprints.distance(self.keyed_values[name], fingerprints.combined(keys, hashes)[present])
            if keyed - plain > _CLEAR * np.sqrt(keyed + plain):  # each is about a Poisson count
                raise UnknownRowsError(
                    f"rows of the fit have other {self.key_kind} here. Give them those that they had"
                    if self.key_kind in ("groups", "ids")
                    else "the fit had no ids, so it chose them by their values, and some have changed. Fit with --id"
                )


def _are_the_classes(copies: np.ndarray, strata: np.ndarray) -> bool:
    """Whether the rows of some class are all so alike that they could not be split."""
    pairs = np.unique(np.c_[strata, copies], axis=0)
    return bool(np.any((np.bincount(pairs[:, 0]) == 1) & (np.bincount(strata) > _MOST_COPIES_OF_A_CLASS)))


def _without(tables: Tables, skipped: dict[str, list[str]]) -> Tables:
    """Leave columns out.

    :param tables: which need not have them.
    :param skipped: their names, by view.
    :return: the rest. A view that has no other column is left with one of zeros.
    """
    views = dict(tables.views)
    for name, view in tables.views.items():
        if skipped.get(name):
            kept = np.flatnonzero(~np.isin(column_names(view) or (), skipped[name]))
            views[name] = take_columns(view, kept) if len(kept) else np.zeros((view.shape[0], 1))
    return tables._replace(views=views)
