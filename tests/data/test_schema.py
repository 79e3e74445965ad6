"""What each column is taken for: an id, categories, a date, or nothing."""

import datetime
import json
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mvdgp_tf.data.intake import Intake, training_data
from mvdgp_tf.data.schema import ViewSchema, describe, encode
from mvdgp_tf.data.schema.categories import RARE
from mvdgp_tf.data.sources import as_source
from mvdgp_tf.data.summary import summarise

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = 60
GENERATOR = np.random.default_rng(0)
COUNT = np.arange(ROWS)
IRON = GENERATOR.normal(size=ROWS)
SUBJECTS = COUNT // 3


def table(**columns):
    return pd.DataFrame({**columns, "iron": IRON})


def fitted(frame, **options):
    """The schema, as a file gives it back, and the first column of the training rows."""
    rows = training_data(frame, IRON[: len(frame)], **options).source
    return ViewSchema.from_config(json.loads(json.dumps(rows.schemas[0].get_config()))), rows.views[0][:, 0]


def read(schema, cells, **options):
    frame = pd.DataFrame({schema.columns[0]: cells, "iron": 0.0})
    return encode(frame, [schema], **options)["view0"][:, 0]


IDS = {
    "sample_id": COUNT + 1,
    "PatientID": GENERATOR.choice(10**9, ROWS),
    "Unnamed: 0": COUNT % 30,
    "index": COUNT[::-1] * 1.0,
    "subject": SUBJECTS,
    "patient_no": COUNT // 15,
    "id": [f"{row}ab" for row in COUNT],
    "donor": [f"D{subject}" for subject in COUNT // 10],
    "order_id": pd.Categorical(COUNT // 4),
    "who": [f"P-{subject:03}" for subject in SUBJECTS],
    "token": [str(uuid.UUID(int=7**40 * (int(subject) + 1))) for subject in SUBJECTS],
    "Probe": COUNT + 1,
    "after a hold-out": GENERATOR.choice(100, ROWS, replace=False),
    "in blocks": np.r_[1001:1031, 5001:5031],
    "as text": [f"{row:04}" for row in COUNT],
}
PREDICTORS = {
    "year": COUNT + 1960,
    "Jahr": COUNT + 1960,
    "age": COUNT + 20,
    "dose_mg": COUNT + 1,
    "glucose": COUNT * 5,
    "pulse": GENERATOR.integers(50, 110, ROWS),
    "reads": GENERATOR.choice(10**5, ROWS, replace=False),
    "ID1": GENERATOR.poisson(300, ROWS),
    "ID": GENERATOR.normal(size=ROWS),
    "patient": COUNT % 2,
    "sample": GENERATOR.poisson(0.4, ROWS),
    "site_id": COUNT % 4,
    "PT": COUNT % 7 + 10,
    "row": COUNT % 8,
    "arm": np.resize(["3 days", "7 days", "control"], ROWS),
    "copy_number": GENERATOR.choice(10**4, ROWS, replace=False),
    "subject": np.resize(["art", "law", "history", "physics", "music"], ROWS),
    "batch": [f"batch{row % 6}" for row in COUNT],
}


@pytest.mark.parametrize("name", IDS)
def test_an_id_is_blank_and_not_stored(name):
    with pytest.warns(UserWarning, match=f"'{name}' looks like an id.*keep_columns"):
        schema, column = fitted(table(**{name: IDS[name]}))
    assert (schema.ignored, schema.categories) == ((0,), {})
    assert np.isnan(column).all() and np.isnan(read(schema, ["new", 7, np.inf])).all()


@pytest.mark.parametrize("name", PREDICTORS)
def test_a_real_column_is_no_id(name):
    schema, column = fitted(table(**{name: PREDICTORS[name]}))
    assert schema.ignored == () and not np.isnan(column).any()


def test_a_counter_is_kept_on_request_alone_among_ranks_or_without_names():
    ranks = pd.DataFrame({name: GENERATOR.permutation(ROWS) for name in "abcd"})
    np.testing.assert_array_equal(fitted(table(sample_id=COUNT), keep_columns=["sample_id"])[1], COUNT)
    for view in (pd.DataFrame({"probe": COUNT}), ranks, np.c_[COUNT, IRON], pd.DataFrame(np.c_[COUNT, IRON])):
        assert describe(view)[0].ignored == ()


def test_with_groups_a_count_of_the_subjects_is_an_id():
    with pytest.warns(UserWarning, match="'who' looks like an id"):
        assert fitted(table(who=SUBJECTS), groups=SUBJECTS)[0].ignored == (0,)


@pytest.mark.parametrize("view_columns", [None, {"all": [0, 1]}])
def test_new_rows_need_no_id(view_columns):
    frame = table(sample_id=COUNT)
    with pytest.warns(UserWarning, match="looks like an id"):
        training = training_data(frame, IRON, view_columns=view_columns)
    schemas = training.source.schemas
    intake = Intake("Model", schemas, view_columns, **training.features)
    for X in (frame[["iron"]], frame.to_numpy(), frame.assign(sample_id="new").to_numpy()):
        np.testing.assert_array_equal(as_source(intake.match(X).views, schemas=schemas).views, training.source.views)


def test_rare_values_are_pooled_and_not_stored():
    jobs = ["nurse"] * 30 + ["cook"] * 26 + ["astronaut", "astronaut", "bishop", "mayor"]
    schema, column = fitted(table(job=pd.Categorical(jobs, [*set(jobs), "unused"])))
    assert schema.categories == {0: ("cook", "nurse", RARE)}
    np.testing.assert_array_equal(column, [1] * 30 + [0] * 26 + [2] * 4)
    np.testing.assert_array_equal(read(schema, ["bishop", "pilot", None], report=None), [2, 2, np.nan])


def test_the_warning_is_true_of_a_value_that_was_pooled():
    schema, _ = fitted(table(job=["nurse"] * 30 + ["cook"] * 27 + ["astronaut", "bishop", "mayor"]))
    with pytest.warns(UserWarning, match="'bishop' not seen in training, or too rare there.*as the rare values were"):
        np.testing.assert_array_equal(read(schema, ["bishop"]), [2])


def test_two_rare_rows_are_gaps():
    schema, column = fitted(table(job=["nurse"] * 30 + ["cook"] * 28 + ["bishop"] * 2))
    assert schema.categories == {0: ("cook", "nurse")} and np.isnan(column[-2:]).all()


def test_a_value_of_one_subjects_many_rows_is_rare():
    frame = table(town=["Leeds"] * 27 + ["York"] * 27 + ["Tiny"] * 6)
    assert "Tiny" in fitted(frame)[0].categories[0]
    assert fitted(frame, groups=SUBJECTS)[0].categories[0] == ("Leeds", "York", RARE)
    assert fitted(table(sex=["F", "M"] * 30), groups=COUNT // 30)[0].categories[0] == ("F", "M")


def test_a_column_of_only_rare_values_is_ignored():
    with pytest.warns(UserWarning, match="'surname' is ignored"):
        schema, _ = fitted(table(surname=["".join(GENERATOR.choice(list("abcdefgh"), 9)) for _ in COUNT]))
    assert (schema.ignored, schema.categories) == ((0,), {})


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (["No", "Yes"], ["no", " YES "]),
        (["False", "True"], [False, True]),
        (["False", "True"], [0.0, 1.0]),
        ([False, True], ["FALSE", "True"]),
        (pd.Categorical([False, True]), ["false", "TRUE"]),
        (pd.Categorical([1, 2]), ["1.0", np.float32(2)]),
        (pd.Categorical([0.5, 7]), ["0.50", "07"]),
        (["caf\u00e9", "tea cup"], ["cafe\u0301", "\uff54ea\u00a0 cup\u200b"]),
        (["CA", "NY"], ["ca", "ny"]),
    ],
)
def test_another_spelling_is_the_same_category(trained, given):
    schema, _ = fitted(table(answer=pd.Series(trained).take(COUNT % 2).array))
    np.testing.assert_array_equal(read(schema, given), [0, 1])


def test_spellings_are_merged_in_training_unless_case_is_the_point():
    schema, column = fitted(table(answer=["Yes", "Yes", "yes ", "No", "No", "NO"] * 10))
    assert schema.categories == {0: ("No", "Yes")}
    np.testing.assert_array_equal(column, [1, 1, 1, 0, 0, 0] * 10)
    for values in (["AA", "Aa", "aa"], ["CO", "Co", "Ni"], ["CD4", "CD4+", "CD4-"]):
        assert fitted(table(kind=values * 20))[0].categories == {0: tuple(values)}


def test_a_new_category_is_reported():
    schema, _ = fitted(table(answer=["No", "Yes"] * 30))
    with pytest.warns(UserWarning, match="column 'answer': 'maybe' not seen in training"):
        np.testing.assert_array_equal(read(schema, ["maybe", "yes", None]), [np.nan, 1, np.nan])


DATES = pd.Series(pd.date_range("2021-03-04", periods=ROWS))
DAYS = 18690.0 + COUNT
WRITTEN_DATES = {
    "datetime64": DATES,
    "seconds": DATES.astype("datetime64[s]"),
    "zone": DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "date objects": DATES.dt.date,
    "periods": DATES.dt.to_period("D"),
    "Arrow": DATES.astype("date32[pyarrow]"),
    "categorical": DATES.astype(str).astype("category"),
    **{
        form: DATES.dt.strftime(form)
        for form in ("%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%dT02:00:00+02:00", "%d %b %Y", "%B %d, %Y", "%d.%m.%Y", "%m/%d/%Y")
    },
}


@pytest.mark.parametrize("form", WRITTEN_DATES)
def test_a_date_is_a_number_of_days(form):
    schema, column = fitted(table(visit=WRITTEN_DATES[form]))
    np.testing.assert_array_equal(column, DAYS)
    # One row alone does not show the order of day and month.
    np.testing.assert_array_equal(read(schema, WRITTEN_DATES[form][:1]), DAYS[:1])
    mixed = ["2021-03-04", datetime.datetime(2021, 3, 4, 12), "", pd.NaT, "9999-12-31"]
    np.testing.assert_array_equal(read(schema, mixed), [18690, 18690.5, np.nan, np.nan, 2932896])


SPANS = pd.Series(pd.to_timedelta(COUNT * 6, "h"))


@pytest.mark.parametrize(
    "spans", [SPANS, SPANS.astype(str), SPANS.astype(object), [f"{hours}:00:00" for hours in COUNT * 6]]
)
def test_a_duration_is_a_number_of_days(spans):
    schema, column = fitted(table(stay=spans))
    np.testing.assert_array_equal(column, COUNT / 4)
    np.testing.assert_array_equal(read(schema, [datetime.time(6), "6:00 pm", "2 days", None]), [0.25, 0.75, 2, np.nan])


def test_dates_in_polars_and_in_an_array():
    np.testing.assert_array_equal(fitted(pl.from_pandas(table(visit=DATES)).cast({"visit": pl.Date}))[1], DAYS)
    np.testing.assert_array_equal(fitted(DATES.to_numpy("datetime64[D]")[:, None])[1], DAYS)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["03/04/2021", "05/06/2021"], "ambiguous: the day or the month"),
        (["03/04/21", "25/06/21"], "its year has only two digits"),
        (["25/04/2021", "04/25/2021"], "has the month first, but the column is read with the day first"),
        (["2021-03-04", "2021-03-05", "soon"], "'soon' at row 2 is not a valid date"),
        (["2021-03-04", "2021-02-30"], "'2021-02-30' at row 1"),
    ],
)
def test_a_date_that_cannot_be_read_for_sure_is_refused(cells, cause):
    with pytest.raises(ValueError, match=f"column 'visit'.*{cause}"):
        fitted(table(visit=np.resize(cells, ROWS)))


def test_a_released_schema_keeps_its_dates_and_ids_as_categories():
    config = {"name": "view0", "width": 2, "columns": ["id", "iron"], "categories": {"0": ["2021-03-04", "No", "no"]}}
    np.testing.assert_array_equal(read(ViewSchema.from_config(config), ["no", "No", "2021-03-04"]), [2, 1, 0])


@pytest.mark.parametrize("cells", [None, np.nan, pd.NaT, "", "same", ["same"] * 58 + ["odd"] * 2])
def test_a_column_with_nothing_to_learn_is_blank_whatever_it_holds_later(cells):
    schema, column = fitted(table(note=cells))
    assert np.isnan(column).all()
    assert np.isnan([read(schema, later) for later in (["text"], [1e9], DATES[:1])]).all()


@pytest.mark.parametrize(
    "values", [[0.3, 0.1 + 0.2], [0.0, 0.1 + 0.2 - 0.3], [1.0, np.nextafter(np.float32(1), np.float32(2))]]
)
def test_rounding_errors_are_no_spread(values):
    source = as_source(np.c_[np.resize(values, ROWS), 1e12 + COUNT % 2, 1e-20 * IRON], IRON)
    np.testing.assert_allclose(summarise(source).views[0].std, [0, 0.5, 1e-20 * IRON.std()])
