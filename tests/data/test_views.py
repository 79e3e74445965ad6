import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mvdgp_tf.data.schema import ViewSchema, describe, encode
from mvdgp_tf.data.sources import as_source
from mvdgp_tf.data.views import as_views, split_columns

X = np.arange(12.0).reshape(4, 3)
FRAME = pd.DataFrame(X, columns=["p", "q", "r"])


@pytest.mark.parametrize(
    ("views", "shapes"),
    [
        (X, {"view0": (4, 3)}),
        (X.tolist(), {"view0": (4, 3)}),
        (list(X), {"view0": (4, 3)}),
        ([X, X[:, :1].tolist()], {"view0": (4, 3), "view1": (4, 1)}),
        ([X.tolist(), sparse.coo_matrix(X)], {"view0": (4, 3), "view1": (4, 3)}),
        ({"a": FRAME, "b": FRAME["p"], "c": None}, {"a": (4, 3), "b": (4, 1)}),
    ],
)
def test_every_form_of_views_is_named(views, shapes):
    assert {name: view.shape for name, view in as_views(views).items()} == shapes


def with_cell(value, dtype=float):
    changed = X.astype(dtype)
    changed[2, 1] = value
    return changed


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({"a": X, "b": X[:3]}, "'a' has 4, 'b' has 3"),
        ({"a": X, "c": X}, "Unknown view 'c'"),
        ({"a": X, "b": X[:, :2]}, "'b' has 2 columns, but the model expects 3"),
        ({"b": with_cell(np.inf)}, "'b' holds infinity at row 2, column '1'"),
        ({"b": sparse.csr_matrix(with_cell(-np.inf))}, "'b' holds infinity at row 2"),
        ({"b": with_cell("n/a", object)}, "'b' holds text .* row 2, column '1'"),
        ({"a": pd.DataFrame(with_cell("?", object), columns=FRAME.columns)}, "'a' holds text .* row 2, column 'q'"),
        ({"a": FRAME.rename(columns={"q": "z"})}, r"'a' lacks 1 column.*\['q'\]"),
        ({"a": FRAME.assign(q=pd.Timestamp(0))}, "'q' of view 'a' has dtype datetime"),
        ({"b": [[1, 2, 3], [1]]}, "view 'b' have different lengths"),
        ({}, "No view"),
        (X, "1 unnamed view.*model has 2"),
    ],
)
def test_bad_views_are_refused_by_name_and_cause(views, message):
    with pytest.raises(ValueError, match=message):
        encode(views, describe({"a": FRAME, "b": X}))


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        ([1, 2, 3], None, "y has 3 rows, but the views have 4"),
        ([1, np.nan, 3, 4], None, "y is NaN at row 1"),
        (["a", "b", np.nan, "a"], None, "y is NaN at row 2"),
        ([1, 2, 3, np.inf], None, "infinity at row 3"),
        ([1, 2, 3, 4], [1, -1, 1, 1], "sample_weight .* row 1"),
    ],
)
def test_bad_targets_and_weights_name_the_row(y, weights, message):
    with pytest.raises(ValueError, match=message):
        as_source(X, y, weights)


@given(order=st.permutations(["p", "q", "r"]))
def test_columns_are_matched_by_name(order):
    np.testing.assert_array_equal(encode(FRAME[list(order)], describe(FRAME))["view0"], X)


def test_a_view_that_is_left_out_is_nan_rows():
    assert np.isnan(encode({"a": X}, describe({"a": X, "b": X}))["b"]).all()


def test_categories_keep_their_codes_through_a_config_and_through_gaps():
    (schema,) = describe(pd.DataFrame({"site": pd.Categorical([7, 3] * 3)}))
    restored = ViewSchema.from_config(schema.get_config())
    codes = encode(pd.DataFrame({"site": [7, np.nan, 3, 5]}), [restored])["view0"]
    np.testing.assert_array_equal(codes.ravel(), [1, np.nan, 0, np.nan])


def test_view_columns_take_slices_positions_masks_and_names():
    views = split_columns(FRAME, {"a": slice(0, 2), "b": [2], "c": [True, False, True], "d": ["r", "p"]})
    assert ["".join(view.columns) for view in views.values()] == ["pq", "r", "pr", "rp"]
    with pytest.raises(ValueError, match=r"view_columns\['a'\] does not fit X, which has 3 columns"):
        split_columns(X, {"a": slice(0, 5)})


@given(rows=st.integers(1, 50), batch_size=st.integers(1, 60), seed=st.integers(0, 9))
def test_a_shuffled_pass_has_every_row_once_with_its_target(rows, batch_size, seed):
    source = as_source(sparse.csr_matrix(np.arange(rows)[:, None]), np.arange(rows))
    batches = list(source.batches(batch_size, [seed]))
    assert len(batches) == source.num_batches(batch_size)
    assert all((batch.views[0] == batch.y).all() for batch in batches)
    assert sorted(np.concatenate([batch.y for batch in batches]).ravel()) == list(range(rows))
