"""Dates, times of day and durations are read as such, in every format, and never as categories."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mvdgp_tf.data.tables import read_tables

DATES = pd.Series(pd.to_datetime(["2024-01-31", None, "2024-02-01"]))
MOMENTS = DATES + pd.Timedelta("14:30:00")
DURATIONS = pd.Series(pd.to_timedelta([30, None, -1.5], "h"))
TIMES_OF_DAY = pd.Series(pd.to_timedelta([14.5, None, 0.25], "h"))


def column(path, **arguments):
    return read_tables({"a": path}, **arguments).views["a"]["when"]


def csv_of(cells):
    return "x,when\n" + "".join(f'1.5,"{cell}"\n' for cell in cells)


def assert_same_times(found, expected):
    assert found.dtype.kind == expected.dtype.kind
    np.testing.assert_array_equal(found.to_numpy(), expected.to_numpy())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-01-31", "", "2024-02-01"], DATES),
        (["2024/1/31", "NA", "2024/2/1"], DATES),
        (["31/01/2024", "NaT", "01/02/2024"], DATES),
        (["1/31/2024", "-", "2/1/2024"], DATES),
        (["31-Jan-2024", "", "01FEB2024"], DATES),
        (["January 31st, 2024", "", "1 Feb 2024"], DATES),
        (["01.02.2024"], DATES[2:]),
        (["2024Q2"], pd.Series(pd.to_datetime(["2024-04-01"]))),
        (["2024-02", "Feb 2024"], DATES[[2, 2]]),
        (["2024-01-31T14:30:00Z", "", "2024-02-01 15:30:00.000+01:00"], MOMENTS),
        (["1/31/2024 2:30 PM", "", "2/1/2024 14:30"], MOMENTS),
        (["9999-12-31", "1600-01-01"], pd.Series(np.array(["9999-12-31", "1600-01-01"], "datetime64[s]"))),
        (["1 days 06:00:00", "", "-1 days +22:30:00"], DURATIONS),
        (["1 day, 6:00:00", "", "-1 day, 22:30:00"], DURATIONS),
        (["30:00", "", "-1:30"], DURATIONS),
        (["P1DT6H", "", "-PT1H30M"], DURATIONS),
        (["1 day", "12 days"], pd.Series(pd.to_timedelta([1, 12], "D"))),
        (["2:30 PM", "", "12:15 am"], TIMES_OF_DAY),
    ],
)
def test_each_spelling_in_a_text_file(write, cells, expected):
    assert_same_times(column(write(csv_of(cells))), expected)


def test_a_file_of_one_column_is_not_split_at_the_spaces_of_its_dates(write):
    assert_same_times(column(write("when\n31 Jan 2024\nNA\n1 Feb 2024\n1 Feb 2024\n"))[:3], DATES)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (MOMENTS, MOMENTS),
        (MOMENTS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), MOMENTS),
        (DATES.dt.date, DATES),
        (DURATIONS, DURATIONS),
        ([datetime.time(14, 30), None, datetime.time(0, 15)], TIMES_OF_DAY),
    ],
)
def test_what_pandas_writes_to_parquet_and_csv(tmp_path, stored, expected):
    frame = pd.DataFrame({"x": 1.5, "when": stored})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv")
    assert_same_times(column(tmp_path / "a.parquet"), expected)
    assert_same_times(column(tmp_path / "a.csv"), expected)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([datetime.date(2024, 1, 31), None, datetime.datetime(2024, 2, 1)], DATES),
        ([datetime.timedelta(hours=30), None, datetime.timedelta(hours=-1.5)], DURATIONS),
        ([datetime.time(14, 30), None, datetime.time(0, 15)], TIMES_OF_DAY),
    ],
)
def test_the_typed_cells_of_a_sheet(tmp_path, cells, expected):
    book = openpyxl.Workbook()
    for row in [["x", "when"], *([1.5, cell] for cell in cells)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert_same_times(column(tmp_path / "a.xlsx"), expected)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/01/2024", "01/02/2024"], "'01/02/2024' is ambiguous: the day or the month.*2024-01-31"),
        (["01/31/2024", "31/01/2024"], "'31/01/2024' has the day first, but '01/31/2024' the month"),
        (["2024-01-31", "31/01/24"], "'31/01/24' is ambiguous.*two digits"),
        (["2024-01-31", "2024-02-30"], "'2024-02-30' is not a valid date"),
        (["2024-01-31", "today"], "'today' is not a valid date"),
        (["2024-01-31", "45322"], "'45322' is not a valid date"),
        (["1:02:03", "59:30"], "'59:30' is ambiguous.*minutes and seconds"),
        (["1:40", "1:80"], "'1:80' is not a time"),
    ],
)
def test_a_faulty_or_ambiguous_cell_is_named(write, cells, cause):
    with pytest.raises(ValueError, match=f"row 3, column 'when': {cause}.*--text-column"):
        column(write(csv_of(cells)))


@pytest.mark.parametrize(
    "cells",
    [["2010-11", "2019-20"], ["1 day", "hours", "over a week"], ["May", "June"], ["Marker 2020", "Decade 2021"]],
)
def test_categories_that_resemble_times_stay_categories(write, cells):
    assert column(write(csv_of(cells))).tolist() == cells


def test_a_model_that_was_fitted_on_durations_as_categories_gets_the_same_text(tmp_path):
    pd.DataFrame({"when": DURATIONS}).to_parquet(tmp_path / "a.parquet")
    found = column(tmp_path / "a.parquet", columns={"a": ["when"]}, categorical={"a": ["when"]})
    assert found.dropna().tolist() == ["1 days 06:00:00", "-1 days +22:30:00"]


def test_a_target_counts_days(write):
    path = write("x,stay,left\n1,1 days 06:00:00,1970-01-03\n2,12:00:00,1969-12-31\n")
    y = read_tables({"a": path}, path, target_columns=["stay", "left"], target_type="numbers").y
    assert y.to_dict("list") == {"stay": [1.25, 0.5], "left": [2, -1]}
