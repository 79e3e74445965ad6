"""What an estimator makes of users' frames, containers and weights, short of a fit."""

import anndata
import mudata
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.model_selection import GroupKFold, permutation_test_score

from mvdgp_tf.data.container import Views
from mvdgp_tf.data.intake import Intake, training_data
from mvdgp_tf.data.sources import as_source
from mvdgp_tf.data.targets import in_order_of

IDS = list("pqrst")
A = pd.DataFrame({7157: np.arange(5.0), 672: np.arange(5.0) + 10}, IDS)
B = pd.DataFrame({"site": [0.0, 1, 0, 2, 1], "age": np.arange(5.0) + 20}, IDS)
SITES = pd.DataFrame({"site": list("xyz") * 3, "age": np.arange(9.0) + 20})
CODED = np.column_stack([[0, 1, 2] * 3, SITES["age"]])
Y = pd.Series(np.arange(5.0) + 30, IDS)

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::FutureWarning")


def cells(rows):
    return np.column_stack([*rows.dense().views, rows.y, rows.weights])


def later(training, *arguments, view_columns=None):
    """The rows that a model which was fitted on `training` gets for these arguments."""
    schemas = training.source.schemas
    intake = Intake("Model", schemas, view_columns, **training.features)
    return as_source(*intake.match(*arguments)[:3], schemas=schemas)


CLEAN = training_data({"a": A, "b": B}, Y)


@given(
    orders=st.lists(st.permutations(IDS), min_size=4, max_size=4),
    a=st.permutations(list(A)),
    b=st.permutations(list(B)),
)
def test_the_order_of_labelled_rows_and_columns_changes_nothing(orders, a, b):
    weights, groups = Y / 30, pd.Series(list("uuvvw"), IDS)
    expected = training_data({"a": A, "b": B}, Y, weights, groups).source
    y, shuffled = Y[orders[0]], weights[orders[1]]
    rows = training_data({"a": A, "b": B.loc[orders[2]]}, y, shuffled, groups[orders[3]]).source
    np.testing.assert_array_equal(cells(rows), cells(expected))
    assert rows.groups.tolist() == [0, 0, 1, 1, 2]

    rows = later(CLEAN, {"b": B.loc[orders[2], b], "a": A.loc[orders[3], a]}, y, shuffled)
    np.testing.assert_array_equal(cells(rows), cells(expected)[A.index.get_indexer(orders[2])])


@given(places=st.lists(st.integers(0, 5), min_size=1, max_size=4), wild=st.sampled_from([-9999, np.nan, np.inf]))
def test_rows_of_weight_0_change_nothing(places, wild):
    b = pd.DataFrame(np.insert(B.to_numpy(object), places, ["elsewhere", "<LOD"], 0), columns=B.columns)
    views = {"a": sparse.csr_matrix(np.insert(A.to_numpy(), places, wild, 0)), "b": b}
    rows = training_data(views, np.insert(Y.to_numpy(), places, wild), np.insert(np.ones(5), places, 0)).source
    np.testing.assert_array_equal(cells(rows), cells(CLEAN.source))
    assert rows.schemas[1] == CLEAN.source.schemas[1]


def test_a_label_that_a_view_lacks_is_a_missing_view_and_one_that_y_lacks_is_left_out():
    with pytest.warns(UserWarning, match="1 sample.* no target.*'r'"):
        rows = training_data({"a": A[1:], "b": B[::-1]}, pd.concat([Y.drop("r"), pd.Series({"absent": 0.0})])).source
    np.testing.assert_array_equal(rows.views[0][:, 0], [1, 3, 4, np.nan])
    np.testing.assert_array_equal([rows.views[1][:, 1], rows.y[:, 0]], [[21, 23, 24, 20], [31, 33, 34, 30]])


def test_what_has_no_index_follows_the_first_that_has_one():
    rows = training_data({"a": A, "b": B[::-1], "c": pl.DataFrame({"c": Y.tolist()})}, Y.tolist()).source
    np.testing.assert_array_equal([rows.views[1][:, 1] + 10, rows.views[2][:, 0], rows.y[:, 0]], [Y] * 3)


@pytest.mark.parametrize(
    ("index", "cause"),
    [(list("ppqrs"), "repeated"), (list("vwxyz"), "shares no label"), (range(5), "only counts the rows")],
)
def test_ambiguous_indexes_are_paired_by_position_with_one_warning(index, cause):
    b = B.set_axis(index)
    with pytest.warns(UserWarning, match=f"by position.*({cause}|shares no label)") as caught:
        rows = training_data({"b": b, "a": A}, Y).source
    assert len(caught) == 1 and cause in str(caught[0].message)
    np.testing.assert_array_equal(rows.views[0], CLEAN.source.views[1])
    assert training_data({"b": b, "a": A.set_axis(index)}, Y.set_axis(index)).source.num_rows == 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (({"a": A, "b": B.rename({"p": "P"})}, Y), "'P' where .* 'p'"),
        (({"a": A[1:], "b": B}, Y.to_numpy()), "y has no index.*4 rows of view 'a'"),
        ((A, Y, Y[1:]), "sample_weight has no value.*'p'"),
        ((A, Y, np.zeros(5)), "zero for every row"),
        ((A, Y, None, [1, 2]), "groups has 2 rows"),
        ((A, Y, None, [1, 2, None, 1, 1]), "groups is empty at row 2"),
        ((A, "age"), "Only an AnnData or a MuData takes a name"),
    ],
)
def test_what_cannot_be_matched_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        training_data(*arguments)


def test_weights_that_sum_to_1_draw_a_warning():
    with pytest.warns(UserWarning, match="sums to 1 over 5 rows.*Divide"):
        training_data(A, Y, np.full(5, 0.2))


def test_groups_go_along_with_their_rows():
    rows = training_data(A, Y, [1, 1, 0, 1, 1], ["u", "v", "gone", "u", "w"]).source
    assert rows.take(np.array([3, 1])).append(rows.take(slice(2, 3))).groups.tolist() == [2, 1, 0]
    assert CLEAN.source.append(CLEAN.source).groups is None


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy().cast({"site": pl.Categorical}),
        lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"site": pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))}),
    ],
    ids=["polars", "lazy polars", "Arrow", "pandas on Arrow", "Arrow dictionary"],
)
def test_every_kind_of_frame_has_names_and_categories(convert):
    training = training_data(convert(SITES), pl.Series(range(9)))
    assert training.source.schemas[0].categories == {0: ("x", "y", "z")}
    assert training.features["feature_names_in_"].tolist() == ["site", "age"] and training.y_is_vector
    np.testing.assert_array_equal(later(training, convert(SITES[["age", "site"]])).views[0], CODED)


def test_numbers_are_names_too_unless_nobody_chose_them():
    cut = {"first": [0], "second": [1]}
    training = training_data(A, Y, view_columns=cut)
    for X in (A[[672, 7157]], A.to_numpy(), pd.DataFrame(A.to_numpy())):
        np.testing.assert_array_equal(np.hstack(later(training, X, view_columns=cut).views), A)
    with pytest.raises(ValueError, match=r"lacks 1 column.*'672'"):
        later(CLEAN, {"a": A.rename(columns={672: 675})})
    unnamed = pd.DataFrame(A.to_numpy())
    np.testing.assert_array_equal(later(training_data(unnamed, Y.tolist()), A).views[0], A)
    with pytest.warns(UserWarning, match="taken by position"):
        later(training_data(unnamed, Y.tolist()), unnamed[[1, 0]])


@pytest.mark.parametrize(
    "values", [[1, 2, 3] * 3, [0.5, 2, 2] * 3, list("xyz") * 3, [True, False, True] * 3, [5] * 6 + [6, 7, 8]]
)
def test_an_array_holds_the_values_of_categories(values):
    frame = SITES.assign(site=pd.Categorical(values))
    training = training_data(frame, range(9))
    np.testing.assert_array_equal(later(training, frame.to_numpy()[:6]).views[0], training.source.views[0][:6])


def test_an_array_of_numbers_holds_the_codes_of_words():
    np.testing.assert_array_equal(later(training_data(SITES, range(9)), CODED).views[0], CODED)


@pytest.mark.parametrize(
    "column",
    [
        *([mark] * 3 + ["1.2", "30.5"] for mark in ("<LOD", "<0.5", "ND", "70 kg", "too low")),
        ["<LOD"] * 4 + [12],
        ["70 kg", "82 kg", "65 kg", "70 kg", "91 kg"],
    ],
)
def test_measurements_with_marks_do_not_become_categories(column):
    with pytest.raises(ValueError, match=rf"row 0, column 'iron'.*{column[0]}.*'category'"):
        training_data(B.assign(iron=column), Y)
    declared = pd.DataFrame({"iron": pd.Categorical(map(str, column * 3))})
    assert 0 in training_data(declared, range(15)).source.schemas[0].categories


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix])
def test_an_anndata_is_a_view_with_names_and_its_target(store):
    data = anndata.AnnData(store(A.to_numpy()), pd.DataFrame({"y": Y, "w": 2.0}), {"var_names": ["u", "v"]})
    training = training_data(data, "y", "w")
    np.testing.assert_array_equal(cells(training.source), np.column_stack([A, Y, [2] * 5]))
    np.testing.assert_array_equal(later(training, data[::-1, ["v", "u"]], Y).dense().views[0], A[::-1])


def test_a_mudata_is_its_modalities_matched_by_name():
    a = A.rename(columns=str).set_axis(list("01234"))
    first = anndata.AnnData(a, pd.DataFrame({"y": ["u", "v", None, "u", "v"]}, a.index))
    data = mudata.MuData({"rna": first, "protein": anndata.AnnData(a[:0:-1].add_prefix("p"))})
    with pytest.warns(UserWarning, match="1 sample.* no target"):
        rows = training_data(data, "y").source
    assert [schema.name for schema in rows.schemas] == ["rna", "protein"] and rows.y[:, 0].tolist() == list("uvuv")
    np.testing.assert_array_equal([view[:, 0] for view in rows.views], [[0, 1, 3, 4], [np.nan, 1, 3, 4]])


def test_views_keep_the_row_names_of_a_sparse_anndata():
    data = anndata.AnnData(sparse.csr_matrix(A.to_numpy()), pd.DataFrame(index=IDS))
    views = Views({"a": data, "b": data[::-1]})
    assert views.index.tolist() == Views(mudata.MuData({"a": data[:2, :1], "b": data[:, 1:]})).index.tolist() == IDS
    np.testing.assert_array_equal(cells(training_data(views, Y[::-1]).source), np.column_stack([A, A, Y, [1] * 5]))
    np.testing.assert_array_equal(training_data(views[[3, 0]], Y).source.y, [[33], [30]])


def test_a_modality_without_a_matrix_is_named():
    empty = anndata.AnnData(
        obs=pd.DataFrame(index=IDS), layers={"counts": A.to_numpy()}, var=pd.DataFrame(index=[*"uv"])
    )
    with pytest.raises(ValueError, match=r"View 'atac' has no matrix X.*\['counts'\].*to_df"):
        training_data(mudata.MuData({"atac": empty}), Y)


class Matcher(BaseEstimator):
    """Takes its rows in as the estimators do, and scores how often y is the first column."""

    def fit(self, X, y):
        return self

    def score(self, X, y):
        rows = training_data(X, y).source
        return np.mean(rows.views[0][:, 0] == rows.y[:, 0])


@pytest.mark.parametrize("wrap", [lambda frame: frame, lambda frame: Views({"a": frame})], ids=["frame", "Views"])
@pytest.mark.parametrize("options", [{"cv": 2}, {"cv": GroupKFold(2), "groups": np.arange(40) // 10}])
def test_matching_by_index_cannot_undo_a_permutation_test(wrap, options):
    y = pd.Series(np.linspace(0, 1, 40), [f"p{row}" for row in range(40)])
    with pytest.raises(ValueError, match=r"index of y differs.*to_numpy"):
        permutation_test_score(Matcher(), wrap(y.to_frame()), y, n_permutations=2, **options)
    score, permuted, _ = permutation_test_score(
        Matcher(), wrap(y.to_frame()), y.to_numpy(), n_permutations=2, **options
    )
    assert score == 1 and permuted.max() < 0.3


def test_targets_are_matched_by_name():
    for y in (B[["age", "site"]], pl.from_pandas(B[["age", "site"]]), B.assign(other=0)):
        np.testing.assert_array_equal(in_order_of(y, ["site", "age"]), B)
    assert in_order_of(B, ["u", "v"]) is B
    with pytest.raises(ValueError, match="lacks 'height'"):
        in_order_of(B, ["height", "age"])
