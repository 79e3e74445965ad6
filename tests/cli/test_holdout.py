"""Which rows `evaluate` and `report` take for held out, whatever has happened to the files since the fit."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from mvdgp_tf.cli import origin
from mvdgp_tf.cli.cohort import Cohort
from mvdgp_tf.cli.origin import Origin
from mvdgp_tf.cli.selection import rows_to_score
from mvdgp_tf.data.tables import Tables

ROWS = 120


class Study:
    """Twice the rows of a fit, of which the second half is another cohort."""

    def __init__(self, keys, views=("a", "b")):
        generator = np.random.default_rng(0)
        frames = {name: pd.DataFrame(generator.normal(size=(2 * ROWS, 4))).add_prefix(name) for name in views}
        ids = [f"P{row}" for row in range(2 * ROWS)] if keys == "ids" else None
        self.every = Tables(frames, pd.Series((np.arange(2 * ROWS) % 6 == 0).astype(int)), ids)
        self.groups = np.arange(2 * ROWS) // 3 if keys == "groups" else None
        tables, groups = self.take(np.arange(ROWS))
        self.cohort = Cohort.of(tables, {}, groups, tables.y.to_numpy(), 0.3, 0)
        self.held_out = set(np.flatnonzero(self.cohort.held_out(tables, groups)))

    def take(self, rows):
        return origin.take(self.every, rows), None if self.groups is None else self.groups[rows]

    def scored(self, rows, change=lambda tables: tables, wanted=None):
        tables, groups = self.take(rows)
        tables = change(tables)
        chosen = rows_to_score(tables, groups, Origin(cohort=self.cohort), wanted)
        return {rows[tables.ids.index(name) if tables.ids else name - 1] for name in chosen.names}


@pytest.mark.parametrize("keys", ["ids", "groups", "values"])
def test_the_same_rows_are_held_out_after_dropping_adding_reordering_and_relabelling(keys):
    study = Study(keys)
    shuffled = np.random.default_rng(1).permutation(ROWS)
    assert len(study.held_out) == 36
    for rows in (shuffled, shuffled[1:], shuffled[:40], np.r_[shuffled[10:], ROWS : ROWS + 60]):
        assert study.scored(rows) & set(shuffled) == study.held_out & set(rows)
    assert study.scored(shuffled, lambda tables: tables._replace(y=1 - tables.y)) == study.held_out
    assert study.scored(np.array(sorted(study.held_out))) == study.held_out
    assert len(study.scored(np.arange(ROWS, 2 * ROWS))) == ROWS
    with pytest.raises(ValueError, match="None of these 84 rows was held out"):
        study.scored(np.setdiff1d(shuffled, list(study.held_out)))
    with pytest.raises(ValueError, match="--rows all"):
        study.scored(np.arange(ROWS, ROWS + 3))


def test_with_ids_a_view_may_be_edited_or_left_out_but_the_ids_must_stay():
    study = Study("ids")
    rows = np.arange(ROWS)

    def with_views(change):
        return lambda tables: tables._replace(views=change(tables.views))

    assert study.scored(rows, with_views(lambda views: {"b": views["b"]})) == study.held_out
    assert study.scored(rows, with_views(lambda views: views | {"a": views["a"].round(1)})) == study.held_out
    rescaled = with_views(lambda views: {name: 2 * view for name, view in views.items()})
    with pytest.raises(ValueError, match="ids of the fit's rows, but other values"):
        study.scored(rows, rescaled)
    assert study.scored(rows, rescaled, "held-out") == study.held_out
    with pytest.raises(ValueError, match="Give --id"):
        study.scored(rows, lambda tables: tables._replace(ids=None))
    with pytest.raises(ValueError, match="have other ids here"):  # numbered again after a row was deleted
        study.scored(np.delete(rows, 100), lambda tables: tables._replace(ids=study.every.ids[: ROWS - 1]))


@pytest.mark.parametrize("views", ["a", "ab"])
def test_without_ids_an_edited_row_or_a_lacking_view_is_an_error(views):
    study = Study("values", views)

    def edited(tables):
        view = tables.views["a"].copy()
        view.iloc[5, 0] += 1
        return tables._replace(views=tables.views | {"a": view})

    with pytest.raises(ValueError, match="some have changed"):
        study.scored(np.arange(ROWS), edited)
    if "b" in views:
        with pytest.raises(ValueError, match="Give 'b' too"):
            study.scored(np.arange(ROWS), lambda tables: tables._replace(views={"a": tables.views["a"]}))


@pytest.mark.parametrize("sizes", [[60, 40, 1], [10] * 40, [992, 8], [30, *[1] * 15]])
@pytest.mark.parametrize("seed", range(3))
def test_the_split_is_even_over_the_classes_and_leaves_each_a_training_row(sizes, seed):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    tables = Tables({"a": sparse.eye(len(strata), format="csr")}, pd.Series(strata), None)
    held = np.bincount(strata, Cohort.of(tables, {}, None, strata, 0.2, seed).held_out(tables, None))
    assert held.sum() == round(0.2 * len(strata)) and (held < sizes).all()
    assert np.abs(held - 0.2 * np.array(sizes))[np.array(sizes) > 1].max() <= (3 if min(sizes) == 1 else 1)


def test_equal_rows_of_a_discrete_table_are_not_held_out_together():
    x = pd.DataFrame({"sex": np.arange(200) % 2, "ward": pd.Categorical(np.repeat(["A", "B"], 100))})
    tables = Tables({"a": x}, pd.Series(np.arange(200) % 5 == 0), None)
    cohort = Cohort.of(tables, {}, None, tables.y.to_numpy(int), 0.25, 0)
    fitted = x[cohort.held_out(tables, None)].value_counts()
    again = rows_to_score(origin.take(tables, np.arange(200)[::-1]), None, Origin(cohort=cohort), None)
    assert len(fitted) == 4 and again.tables.views["a"].value_counts().to_dict() == fitted.to_dict()


def test_the_note_names_no_row_and_does_not_grow_with_the_rows():
    def note(rows):
        tables = Tables({"a": np.arange(rows)[:, None] / 7}, None, [f"patient{row}" for row in range(rows)])
        return json.dumps(asdict(Cohort.of(tables, {}, None, np.arange(rows) % 2, 0.3, 0)))

    assert len(note(100)) == len(note(900)) and "patient" not in note(100)


def test_a_note_with_places_and_no_rule_knows_its_own_files_and_warns_of_others():
    tables, _ = Study("ids").take(np.arange(20))
    noted = Origin(digests=origin.digests(tables), held_out=[0, 5])
    expected = {tables.ids[row] for row in origin.canonical_order(tables)[[0, 5]]}
    assert set(rows_to_score(origin.take(tables, np.arange(20)[::-1]), None, noted, None).names) == expected
    with pytest.warns(UserWarning, match="fit it again"):
        assert len(rows_to_score(origin.take(tables, np.arange(19)), None, noted, None).names) == 19


@pytest.mark.parametrize(("has_ids", "noise"), [(False, 0.0), (True, 0.0), (False, 0.03), (True, 0.03)])
def test_copies_stay_on_one_side_in_the_fit_and_in_a_reordered_file(has_ids, noise):
    generator = np.random.default_rng(0)
    values = np.tile(generator.normal(size=(100, 8)), (2, 1)) + noise * generator.normal(size=(200, 8))
    ids = [f"P{row}" for row in range(200)] if has_ids else None
    tables = Tables({"a": pd.DataFrame(values).add_prefix("a")}, pd.Series(np.arange(200) % 2), ids)
    cohort = Cohort.of(tables, {}, None, tables.y.to_numpy(), 0.3, 0)
    is_held = cohort.held_out(tables, None)
    assert is_held.sum() == 60
    np.testing.assert_array_equal(is_held[:100], is_held[100:])
    order = generator.permutation(200)
    chosen = rows_to_score(origin.take(tables, order), None, Origin(cohort=cohort), None)
    np.testing.assert_array_equal(chosen.tables.views["a"], values[order][is_held[order]])
