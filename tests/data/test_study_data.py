import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mvdgp_tf import within_groups
from mvdgp_tf.data.alignment import Alignment, training_quantiles
from mvdgp_tf.data.panel import check_budget, choose_columns, narrowed
from mvdgp_tf.data.schema import encode
from mvdgp_tf.data.sources import Rows


def quantiles_of(x):
    rows = Rows.for_training({"x": x})
    return training_quantiles(rows, rows.schemas, 0)["x"]


@given(st.integers(0, 99), st.integers(10, 300), st.floats(0.01, 100), st.floats(-1e3, 1e3))
def test_aligning_undoes_a_change_of_units_and_keeps_the_order_and_the_gaps(seed, rows, factor, offset):
    x = np.random.default_rng(seed).normal(size=(rows, 3))
    alignment = Alignment.between(factor * x + offset, None, quantiles_of(x))
    line = np.tile(np.r_[np.linspace(-1, 1, 9), np.nan][:, None], 3)
    found = alignment.apply(factor * (np.median(x, 0) + 0.2 * line) + offset)
    np.testing.assert_allclose(found, np.median(x, 0) + 0.2 * line, atol=1e-6)
    assert (np.diff(alignment.apply(factor * 9 * line[:-1] + offset), axis=0) >= 0).all()


def test_aligning_undoes_a_logarithm_but_leaves_codes_and_zeros_alone():
    generator = np.random.default_rng(0)

    def cohort(share_of_men):
        abundance = generator.exponential(size=2000) * (generator.random(2000) < 0.5)
        return np.c_[generator.lognormal(size=2000), generator.random(2000) < share_of_men, abundance]

    training, new = cohort(0.2), cohort(0.8)
    measured = np.c_[np.log(new[:, 0]), new[:, 1], 100 * new[:, 2]]
    found = Alignment.between(measured, None, quantiles_of(training)).apply(measured)
    assert np.median(np.abs(found[:, 0] / new[:, 0] - 1)) < 0.08
    np.testing.assert_array_equal(found[:, 1], new[:, 1])
    assert not found[new[:, 2] == 0, 2].any() and found[:, 2].mean() == pytest.approx(new[:, 2].mean(), rel=0.15)


@pytest.mark.parametrize("rows", [10, 14, 27, 200])
def test_neither_cohorts_furthest_row_shows_in_an_alignment(rows):
    x = np.random.default_rng(0).normal(size=(200, 300))
    far = np.r_[1000 * x[:1], x[1:rows]]
    stored = [quantiles_of(far), Alignment.between(far, None, quantiles_of(x)).knots]
    assert max(np.abs(values).max() for values in stored) < 5
    assert Alignment.between(far, np.arange(rows) % 9, quantiles_of(x)) is None


def test_a_panel_finds_skewed_columns_categories_and_one_that_matters_only_beside_another():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(300, 400))
    table = pd.DataFrame({"ward": generator.choice(list("abc"), 300), "empty": np.nan, "age": x[:, 9]})
    y = x[:, 0] + x[:, 1] + 2 * (table["ward"] == "b").to_numpy() + 0.3 * generator.normal(size=300)
    x[:, 0] = np.exp(3 * x[:, 0])
    x[:, 1] += x[:, 2]
    rows = Rows.for_training({"genes": x, "clinic": table, "words": sparse.random(300, 50, 0.1, "csr", random_state=0)})
    chosen = choose_columns(rows, y[:, None], 4, 0)
    assert {view: list(own) for view, own in chosen.items()} == {"genes": [0, 1, 2], "clinic": [0]}
    by_view = choose_columns(rows, y[:, None], {"genes": 2, "words": 1}, 0)
    assert list(map(len, by_view.values())) == [2, 3, 1]

    panel = narrowed(rows, chosen)
    for views in ({"genes": x, "clinic": table}, {"genes": x[:, :3], "clinic": table[["ward"]]}):
        for ours, expected in zip(encode(views, panel.schemas).values(), panel.views, strict=True):
            np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize(
    ("budget", "words"), [(0, "whole number"), (2.5, "whole"), (True, "whole"), ({"c": 1}, "'c'"), (3, "texts")]
)
def test_a_budget_that_cannot_be_met_is_refused(budget, words):
    with pytest.raises(ValueError, match=words):
        check_budget(budget, ["a", "note"], ["note"])


def test_within_groups_takes_out_each_subjects_mean_by_the_rows_labels():
    table = pd.DataFrame({"x": [1, 3, 10, 16, 5], "sex": list("ffmmf"), "age": [0.1] * 5}, list("abcde"))
    subjects = pd.Series([2, 1, 1, 0, 0], list("edcba"))
    with pytest.warns(UserWarning, match="1 group.s. have only one row"):
        result = within_groups({"t": table}, subjects)["t"]
    expected = table.assign(x=[-1, 1, -3, 3, np.nan], age=[0, 0, 0, 0, np.nan])
    pd.testing.assert_frame_equal(result, expected)
    np.testing.assert_array_equal(within_groups(np.array([[1], [2]]), [7, 7]), [[-0.5], [0.5]])
    with pytest.raises(ValueError, match="No group has two rows"):
        within_groups(table, range(5))
