"""Dates, times of day and durations are read as such, in every format, and never as categories."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mvdgp_tf.data.schema import describe, encode
from mvdgp_tf.data.tables import read_tables

DATES = pd.Series(pd.to_datetime(["2024-01-31", None, "2024-02-01"]))
MOMENTS = DATES + pd.Timedelta("14:30:00")
DURATIONS = pd.Series(pd.to_timedelta([30, None, -1.5], "h"))
TIMES_OF_DAY = pd.Series(pd.to_timedelta([14.5, None, 0.25], "h"))


def column(path, **arguments):
    return read_tables({"a": path}, **arguments).views["a"]["when"]


def csv_of(cells):
    return "x,when\n" + "".join(f'1.5,"{cell}"\n' for cell in cells)


def days(cells, schemas=None):
    """As a model gets them: one that has these schemas, or else one that is fitted on the cells."""
    views = {"a": pd.DataFrame({"when": cells})}
    return encode(views, schemas or describe(views))["a"][:, 0]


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
        (["0:00:01,5", "-0:00:01.5"], pd.Series(pd.to_timedelta([1.5, -1.5], "s"))),
    ],
)
def test_each_spelling_in_a_text_file_and_in_a_dataframe(write, cells, expected):
    np.testing.assert_array_equal(days(column(write(csv_of(cells)))), days(expected))
    np.testing.assert_array_equal(days(cells), days(expected))


@pytest.mark.parametrize(("trained", "day"), [("31/01/2024", 19754), ("01/31/2024", 19724)])
def test_a_new_file_is_read_in_the_order_of_the_training_file(write, trained, day):
    schemas = describe({"a": column(write(csv_of([trained]))).to_frame()})

    def read(*cells):
        return days(column(write(csv_of(cells)), columns={"a": ["when"]}), schemas)

    assert read("01/02/2024").tolist() == [day]
    assert read("01/02/2024", trained).tolist() == [day, 19753]
    with pytest.raises(ValueError, match="first, but the column is read with the"):
        read("01/02/2024", "01/31/2024" if trained == "31/01/2024" else "31/01/2024")


def test_other_new_rows_never_settle_the_order(write):
    schemas = describe({"a": DATES.to_frame("when")})
    with pytest.raises(ValueError, match=r"'01/02/2024' at row 1 is ambiguous.*2024-01-31"):
        days(column(write(csv_of(["31/01/2024", "01/02/2024"])), columns={"a": ["when"]}), schemas)


@pytest.mark.parametrize("trained", [DATES, DURATIONS])
@pytest.mark.parametrize("number", [45322, 20240131, 1.5])
def test_a_bare_number_is_refused_in_a_table_and_is_days_in_a_matrix(write, trained, number):
    schemas = describe({"a": trained.to_frame("when")})
    from_file = column(write(csv_of([number])), columns={"a": ["when"]})
    for cells in (from_file, [number], [str(number)], [number, trained[0]]):
        with pytest.raises(ValueError, match=f"column 'when': '{number}' at row 0 is ambiguous: a number.*Write"):
            days(cells, schemas)
    for matrix in (np.array([[number]]), np.array([[number]], object), pd.DataFrame([[number]])):
        assert encode({"a": matrix}, schemas)["a"].tolist() == [[number]]
    assert np.isnan(days([np.nan], schemas)).all()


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
        (["01/31/2024", "31/01/2024"], "'31/01/2024' has the day first, but the column is read with the month"),
        (["2024-01-31", "31/01/24"], "'31/01/24' is ambiguous.*two digits"),
        (["2024-01-31", "2024-02-30"], "'2024-02-30' is not a valid date"),
        (["2024-01-31", "today"], "'today' is not a valid date"),
        (["2024-01-31", "45322"], "'45322' is ambiguous: a number"),
        (["1:02:03", "59:30"], "'59:30' is ambiguous.*minutes and seconds"),
        (["11:40", "11:80"], "'11:80' is not a time"),
    ],
)
def test_a_faulty_or_ambiguous_cell_is_named(write, cells, cause):
    with pytest.raises(ValueError, match=f"row 3, column 'when': {cause}.*--text-column"):
        column(write(csv_of(cells)))
    with pytest.raises(ValueError, match="column 'when': " + cause.replace("' ", "' at row 1 ", 1)):
        days(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["2010-11", "2019-20"],
        ["1 day", "hours", "over a week"],
        ["May", "June"],
        ["1:20", "1:40", "1:80"],
        ["Marker 2020", "Decade 2021"],
    ],
)
def test_categories_that_resemble_times_stay_categories(write, cells):
    assert column(write(csv_of(cells))).tolist() == cells
    assert not describe(pd.DataFrame({"when": cells * 3}))[0].times


def test_a_model_that_was_fitted_on_durations_as_categories_gets_the_same_text(tmp_path):
    pd.DataFrame({"when": DURATIONS}).to_parquet(tmp_path / "a.parquet")
    found = column(tmp_path / "a.parquet", columns={"a": ["when"]}, categorical={"a": ["when"]})
    assert found.dropna().tolist() == ["1 days 06:00:00", "-1 days +22:30:00"]


def test_a_target_counts_days(write):
    path = write("x,stay,left\n1,1 days 06:00:00,03/01/1970\n2,12:00:00,31/12/1969\n")
    y = read_tables({"a": path}, path, target_columns=["stay", "left"], target_type="numbers").y
    assert y.to_dict("list") == {"stay": [1.25, 0.5], "left": [2, -1]}
