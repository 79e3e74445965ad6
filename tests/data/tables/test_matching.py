"""Rows across files, and targets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mvdgp_tf.data.tables import ReadOptions, infer_task, read_tables
from mvdgp_tf.data.tables.targets import could_be_counts


def test_ids_match_in_any_order_and_a_lacking_one_is_a_missing_view(write):
    a, b = write("id,x\n007,1\nNA,2\n", "a.csv"), write("colour,id,z\nred,c,3\nblue,007,4\n", "b.csv")
    views, y, ids = read_tables({"a": a, "b": b}, write("id,y\nc,no\nNA,=1+1\n007,yes\n", "y.csv"), id_column="id")
    assert ids == ["007", "NA", "c"]
    assert y.tolist() == ["yes", "=1+1", "no"]
    pd.testing.assert_frame_equal(views["a"], pd.DataFrame({"x": [1, 2, np.nan]}))
    expected = pd.DataFrame({"colour": pd.Categorical(["blue", None, "red"]), "z": [4, np.nan, 3]})
    pd.testing.assert_frame_equal(views["b"], expected)


@pytest.mark.filterwarnings("ignore:.*shares no id")
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 9), min_size=1, unique=True), min_size=1, max_size=3))
def test_every_value_stays_with_its_id(tmp_path_factory, files):
    paths = {f"v{index}": tmp_path_factory.getbasetemp() / f"v{index}.csv" for index in range(len(files))}
    for path, keys in zip(paths.values(), files, strict=True):
        path.write_text("id,x\n" + "".join(f"{key:03d},{key}\n" for key in keys))
    views, _, ids = read_tables(paths, id_column="id")
    assert sorted(map(int, ids)) == sorted(set().union(*files))
    for view, keys in zip(views.values(), files, strict=True):
        np.testing.assert_array_equal(view["x"], [int(key) if int(key) in keys else np.nan for key in ids])


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("id,z\np,1\nq,2\np,3\nq,4\n", r"duplicate ids: 'p', 'q' \(the first in rows 2, 4\)"),
        ("id,z\n100,1\n,2\n", "row 3, column 'id': the id is empty"),
        ("id,z\n7,1\n100,2\n", "'7' where another file has '007'"),
        ("id,z\n007,1\n100.0,2\n", "'100.0' where another file has '100'"),
        ("key,z\n007,1\n", "no column 'id'; it has 'key', 'z'"),
        ("id\n007\n", "no columns of data"),
    ],
)
def test_faulty_ids_are_named(write, other, cause):
    with pytest.raises(ValueError, match=rf"b\.csv.*{cause}"):
        read_tables({"a": write("id,x\n007,1\n100,2\n"), "b": write(other, "b.csv")}, id_column="id")


def test_files_without_a_common_id_draw_a_warning(write):
    with pytest.warns(UserWarning, match="shares no id"):
        read_tables({"a": write("id,x\np1,1\n"), "b": write("id,x\nS-1,1\n", "b.csv")}, id_column="id")


@pytest.mark.filterwarnings("ignore:.*named like the target")
def test_without_ids_the_lengths_tell_spacing_from_missing_views(write):
    views = {"a": write("x,y\n1,1\n,\n3,3\n", "a.csv"), "b": write('z\n""\n2\n3\n', "b.csv")}
    gaps = read_tables(views, write("y\n0\n1\n0\n", "y.csv")).views
    np.testing.assert_array_equal([gaps["a"]["x"], gaps["b"]["z"]], [[1, np.nan, 3], [np.nan, 2, 3]])
    spacing = read_tables(views, write("y\n0\n1\n", "y.csv")).views
    np.testing.assert_array_equal([spacing["a"]["x"], spacing["b"]["z"]], [[1, 3], [2, 3]])

    with pytest.raises(ValueError, match="empty rows in different places"):
        read_tables(views)
    with pytest.raises(ValueError, match=r"a\.csv has 2.*y\.csv has 4"):
        read_tables(views, write("y\n0\n1\n0\n1\n", "y.csv"))


@pytest.mark.parametrize(
    ("content", "target_type", "expected"),
    [
        ("y\n1\n-1\n1.0\n", None, [1, -1, 1]),
        ("y\n1,5\n2\n3\n", None, [1.5, 2.0, 3.0]),
        ("y\n01\n10\n01\n", None, ["01", "10", "01"]),
        ("y\nTRUE\nFALSE\nTRUE\n", None, ["TRUE", "FALSE", "TRUE"]),
        ("y\nNone\n<script>\n-\n", None, ["None", "<script>", "-"]),
        ("y\n1\n2\n3+\n", "text", ["1", "2", "3+"]),
        ("y\n01\n10\n01\n", "numbers", [1, 10, 1]),
        ("cat,dog\n1,0\n0,1\n1,0\n", None, ["cat", "dog", "cat"]),
    ],
)
def test_labels_keep_their_spelling_and_numbers_their_type(write, content, target_type, expected):
    y = read_tables({"a": write("x\n1\n2\n3\n")}, write(content, "y.csv"), target_type=target_type).y.tolist()
    assert y == expected
    assert type(y[0]) is type(expected[0])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,y\nq,NA\np,1\nr,2\n", "row 2, column 'y': the target is missing"),
        ("id,y\np,a\nq,b\nr,\n", "row 4, column 'y': the target is missing"),
        ("id,y\nq,1\n", "missing for the ids 'p', 'r'"),
        ("id,y\np,1\nq,2\nr,high\n", "row 4, column 'y': 'high'"),
        ("id,y,note\np,1,a\nq,2,b\nr,3,c\n", "several target columns.*'note'"),
    ],
)
def test_a_faulty_target_is_named(write, content, cause):
    with pytest.raises(ValueError, match=rf"y\.csv.*{cause}"):
        read_tables({"a": write("id,x\np,1\nq,2\nr,3\n")}, write(content, "y.csv"), id_column="id")


def test_a_blank_line_among_labels_is_a_missing_target(write):
    with pytest.raises(ValueError, match="row 3, column 'y': the target is missing"):
        read_tables({"a": write("x\n1\n2\n3\n")}, write("y\ncat\n\ndog\n", "y.csv"))


def test_a_target_in_a_views_file_does_not_leak_into_the_view(write):
    path = write("x,u,v\n1,2.5,3\n4,5,6\n")
    views, y, _ = read_tables({"a": path}, path, target_columns=["v", "u"])
    assert list(views["a"]) == ["x"]
    assert y.to_numpy().tolist() == [[3, 2.5], [6, 5]]
    with pytest.raises(ValueError, match="Name the target's columns"):
        read_tables({"a": path}, path)


def test_a_copy_of_the_target_in_another_file_is_left_out_or_named(write):
    target = write("id,Outcome\nq,well\np,ill\n", "y.csv")
    with pytest.warns(UserWarning, match=r"view\.csv: column 'outcome' is left out"):
        views, *_ = read_tables({"a": write("id,x,outcome\np,1,ill\nq,2,well\n")}, target, id_column="id")
    assert list(views["a"]) == ["x"]
    with pytest.warns(UserWarning, match=r"'outcome' is named like the target.*--drop"):
        read_tables({"a": write("id,x,outcome\np,1,1\nq,2,0\n")}, target, id_column="id")


def test_a_shared_column_of_ids_is_not_passed_over(write):
    def files(ids, name="patient"):
        other = write(f"{name},z\n" + "".join(f"{key},0.5\n" for key in ids[::-1]), "b.csv")
        return {"a": write("patient,x\n" + "".join(f"{key},0.5\n" for key in ids)), "b": other}

    for name in ("patient", "Sample ID", ""):
        with pytest.raises(ValueError, match=r"'patient', but not row for row.*--id"):
            read_tables(files(["p1", "p2", "p3"], name))
    with pytest.warns(UserWarning, match=r"'patient', but not row for row.*--id"):
        read_tables(files(range(101, 108)))


@pytest.mark.parametrize(
    "content",
    ['"x"\n"q" 2\n"p" 1\n', "x\nq\t2\np\t1\n", '"","x"\n"q",2\n"p",1\n', "Unnamed: 0,x\nq,2\np,1\n"],
    ids=["write.table", "with tabs", "write.csv", "pandas"],
)
def test_row_names_are_ids(write, content):
    for header, id_column in ((",y", None), ("patient,y", "patient")):
        target = write(f"{header}\np,one\nq,two\n", "y.csv")
        views, y, ids = read_tables({"a": write(content, "a.txt")}, target, id_column=id_column)
        assert (ids, views["a"].to_dict("list"), y.tolist()) == (["q", "p"], {"x": [2, 1]}, ["two", "one"])


def test_row_numbers_are_not_ids_and_a_file_without_names_follows_with_a_warning(write):
    target = write("y\none\ntwo\n", "y.csv")
    assert read_tables({"a": write('"x"\n"1" 5\n"2" 6\n')}, target).ids is None
    with pytest.warns(UserWarning, match=r"y\.csv has no row names"):
        views, y, _ = read_tables({"a": write(",x\nq,2\np,1\n"), "b": write(",z\np,1\nq,2\n", "b.csv")}, target)
    assert (views["b"]["z"].tolist(), y.tolist()) == ([2, 1], ["one", "two"])


def test_samples_without_a_label_can_be_left_out_with_a_count(write):
    view, target = write("id,x\np,1\nq,2\nr,3\ns,4\n"), write("id,y\ns,0\nq,\np,1\n", "y.csv")
    with pytest.warns(UserWarning, match=r"2 of the 4 samples have no label.*'q', 'r'"):
        views, y, ids = read_tables({"a": view}, target, id_column="id", skip_unlabelled=True)
    assert (ids, views["a"]["x"].tolist(), y.tolist(), y.dtype) == (["p", "s"], [1, 4], [1, 0], np.int64)
    with pytest.raises(ValueError, match="missing for every sample"):
        read_tables({"a": view}, write("id,y\np,NA\n", "y.csv"), id_column="id", skip_unlabelled=True)


def test_mistaken_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        read_tables({"a": tmp_path / "absent.csv"})
    with pytest.raises(ValueError, match="at least one view"):
        read_tables({})
    with pytest.raises(ValueError, match="samples must be 'rows' or 'columns'"):
        ReadOptions(samples="cols")


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (pd.Series(["a", "b"]), "classification"),
        ([True, False], "classification"),
        ([-1.0, 1.0], "classification"),
        ([10, 20, 30] * 4, "classification"),
        (np.repeat(np.arange(1, 103), 8), "classification"),
        ([0.5, 1.5] * 9, "regression"),
        ([120, 95, 143, 101], "regression"),
        (np.repeat(np.arange(18, 80), 8), "regression"),
        (np.ones((4, 2)), "regression"),
    ],
)
def test_infer_task(y, task):
    assert infer_task(y) == task


@pytest.mark.parametrize(
    ("y", "could_be"),
    [
        (np.random.default_rng(0).negative_binomial(3, 0.5, 300), True),
        (np.repeat(np.arange(3, 10), [20, 163, 1457, 2198, 880, 175, 5]), True),
        (np.arange(200) % 10, False),
        (np.repeat(np.arange(6), [300, 20, 200, 30, 100, 10]), False),
        (np.repeat(np.arange(3), [100, 40, 5]), False),
    ],
    ids=["counts", "ratings", "digits", "uneven classes", "few classes"],
)
def test_counts_and_grades_are_told_from_the_codes_of_classes(y, could_be):
    assert could_be_counts(y) == could_be
