import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mvdgp_tf.data.tables import read_tables, write_table

LABELS = ["=1+1", "@SUM(A1)", "-2+3", "-1", "+", "#N/A"]
FRAME = pd.DataFrame({"=id": ["007", *"abcde"], "prediction": pd.Categorical(LABELS), "mean": np.arange(-3, 3) / 2})


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.tsv", "\t")])
def test_text_files_defuse_formulas_and_nothing_else(tmp_path, name, delimiter):
    write_table(FRAME, tmp_path / name)
    header, *rows = csv.reader((tmp_path / name).read_text().splitlines(), delimiter=delimiter)
    assert header == ["'=id", "prediction", "mean"]
    assert rows[0] == ["007", "'=1+1", "-1.5"]
    assert [row[1] for row in rows] == ["'=1+1", "'@SUM(A1)", "'-2+3", "-1", "+", "#N/A"]
    assert FRAME["prediction"].tolist() == LABELS


def test_a_sheet_has_text_as_text_and_numbers_as_numbers(tmp_path):
    write_table(FRAME, tmp_path / "out.xlsx")
    ids, labels, means = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    assert [cell.value for cell in ids[:2] + labels[1:]] == ["=id", "007", *LABELS]
    assert {cell.data_type for cell in ids + labels} == {"s"}
    assert [cell.value for cell in means[1:]] == FRAME["mean"].tolist()


def test_parquet_is_exact(tmp_path):
    write_table(FRAME, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), FRAME)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_what_is_written_reads_back(tmp_path, suffix):
    frame = pd.DataFrame({"id": ["007", "é, ü"], "label": pd.Categorical(["a;b", None]), "x": [np.nan, -0.25]})
    write_table(frame, tmp_path / f"out.{suffix}")
    views, _, ids = read_tables({"a": tmp_path / f"out.{suffix}"}, id_column="id")
    assert ids == frame.pop("id").tolist()
    pd.testing.assert_frame_equal(views["a"], frame)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text('=@a,;"\t\r\n ', min_size=1, max_size=6))
def test_no_text_breaks_a_row_or_starts_a_formula(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "out.csv"
    write_table(pd.DataFrame({"label": [text], "x": [-1]}), path)
    with path.open(newline="") as file:
        _, (label, x) = csv.reader(file)
    assert label in (text, f"'{text}")
    assert x == "-1"
    assert len(label.strip()) == 1 or not label.strip().startswith(("=", "@"))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    class Unprintable:
        def __str__(self):
            raise OSError("No space left on device")

    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(OSError, match="No space"):
        write_table(pd.DataFrame({"a": ["fine", Unprintable()]}), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("frame", "name", "cause"),
    [
        (FRAME, "out.json", "ends in one of"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "out.csv", "duplicate column names"),
        (pd.DataFrame({"a": ["bell\a"]}), "out.xlsx", "control character"),
        (pd.DataFrame({"a": np.zeros(2**20)}), "out.xlsx", "does not fit"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, frame, name, cause):
    with pytest.raises(ValueError, match=cause):
        write_table(frame, tmp_path / name)
    assert not list(tmp_path.iterdir())
