"""CSV and TSV as people save them: the clean file's result, or a message that names the cause."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mvdgp_tf.data.tables import ReadOptions, read_tables

CLEAN = "id,height,income,colour\n007,1.75,52000.5,grün\n008,-0.5,1234,dark blue\n010,,310000,grün\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = pd.DataFrame(
    {
        "height": [1.75, -0.5, np.nan],
        "income": [52000.5, 1234, 310000],
        "colour": pd.Categorical(["grün", "dark blue", "grün"]),
    }
)


def each_line(pattern, text=CLEAN):
    return "".join(pattern.format(line, row - 1 if row else "") + "\n" for row, line in enumerate(text.splitlines()))


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": SEMICOLONS,
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "quoted decimal commas": each_line('"{}"', SEMICOLONS).replace(";", '","'),
    "spaces and quotes": CLEAN.replace("dark blue", '"dark blue"').replace(",,", ",NA,").replace(",", " "),
    "R's row names": CLEAN.removeprefix("id,").replace(",", "\t"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n008", "\n,,,\n008") + ",,,\n,,,\n",
    "title": "Survey of 2024\n\n" + CLEAN,
    "title with commas": "Survey, wave 2, Ghent\n" + CLEAN,
    "padded titles": "Survey;;;\nExported:;1 May;;\n;;;\n" + SEMICOLONS,
    "spaces": CLEAN.replace(",", " , "),
    "empty columns": each_line(",{},,"),
    "pandas index": each_line("{1},{0}"),
    "pandas index twice saved": "Unnamed: 0" + each_line("{1},{0}"),
    "thousands": CLEAN.replace("52000.5", '"52,000.5"').replace("1234", '"1,234"'),
    "thousands with points": SEMICOLONS.replace("52000", "52.000").replace("1234", "1.234"),
    "thousands with spaces": SEMICOLONS.replace("52000", "52\u202f000").replace("1234", "1 234"),
    "exponents and signs": CLEAN.replace("1234", "+1.234E+03").replace("-0.5", "\u2212.5"),
    "split accents": unicodedata.normalize("NFD", CLEAN),
    **{f"gap as {gap}": CLEAN.replace(",,", f",{gap},") for gap in ("NA", "n/a", "NaN", "NULL", "#N/A", "?", "-")},
}


def read(path, id_column=None, **options):
    return read_tables({"a": path}, id_column=id_column, options=ReadOptions(**options)).views["a"]


@pytest.mark.filterwarnings("ignore:.*(is read as data|empty rows were skipped)")
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_file(write, variant):
    path = write(VARIANTS[variant])
    views, _, ids = read_tables({"a": path}, id_column="id")
    pd.testing.assert_frame_equal(views["a"], EXPECTED)
    assert ids == ["007", "008", "010"]
    pd.testing.assert_frame_equal(read(path).drop(columns="id", errors="ignore"), EXPECTED)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b\n,\n", "no rows"),
        ("a,b\n1,grün\n".encode("cp1252"), r"not UTF-8 text \(line 2\).*--encoding.*cp1252"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8.*--encoding.*utf-16"),
        ("a,b\n1,2\n".encode("utf-16-le"), "not UTF-8"),
        ("Title\n\na,b\n1,2\n\n3,oops\n5,6\n", "row 6, column 'b': 'oops'"),
        ("a,b\n1,2\n3,#DIV/0!\n", "row 3, column 'b': '#DIV/0!'"),
        ("a,b\ncm,kg\n1,2\n3,4\n", "row 2, column 'a': 'cm'"),
        ("a,b\n-,-\n1,2\n3,4\n", "row 2 has only dashes"),
        ("a,b\n1,inf\n", "column 'b': 'inf'"),
        ("a,b\n1,1e999\n", "'1e999' is not a finite"),
        ("a,b\n1,5%\n2,7%\n", "'5%' is not a plain number"),
        ("a,b\n1,$5.50\n2,$7\n", "5.50' is not a plain number"),
        ("a,b\n1,<LOD\n2,<LOD\n3,<LOD\n4,1.2\n5,30.5\n", "row 2, column 'b': '<LOD'.*--text-column"),
        ("a,b\n1,12\n2,ND\n3,ND\n4,ND\n", "row 3, column 'b': 'ND'"),
        ("a,b\n1,<0.5\n2,<0.5\n3,7\n", "row 2, column 'b': '<0.5'"),
        ("a,b\n1,70 kg\n2,82 kg\n3,65 kg\n", "row 2, column 'b': '70 kg'"),
        ("a,b,a\n1,2,3\n", "duplicate column names: 'a'"),
        ("a,,c\n1,2,3\n", "column 2 has values but no name"),
        (",b\n0.5,2\n0.7,3\n", "first column has values but no name"),
        ("1.5,2\n3,4\n", "row 1 looks like data"),
        ("p1,2,NA\np2,4,5\n", "row 1 looks like data"),
        ("0,1\n1,1\n0,0\n", "row 1 looks like data"),
        ("cat\ndog\ncat\n", "row 1 looks like data"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "row 3 has 2 cells"),
        ("a,b\n1,2\n1,234.5,3\n4,5\n", "row 3 has 3 cells"),
        ("a,b\n1,5,2\n3,25,4\n", "row 2 has 3 cells"),
        (",b\n7,2\n8,3\n7,4\n", "first column has values but no name"),
        ("a,b\n1,2,\n3,4,\n", "row 2 has 3 cells"),
        ('a,b\n1,"open\n2,x\n', "row 2.*quotation marks"),
        ("a,b\nx,y\na,b\nz,w\n", "looks like data|repeats the header"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "row 4.*total"),
        ("a,b\nx,1\ny,2\n,\nSource: our survey,\n", "row 5.*note"),
        ("a;b\n1,5;2\n3;4.5\n", "'1,5' has a decimal comma.*'4.5'"),
        ("a;b\n1.234;2\n", "'1.234' is ambiguous"),
        ('a,b\n"1,234",2\n', "'1,234' is ambiguous"),
    ],
)
def test_a_fault_is_named_in_one_line(write, content, cause):
    with pytest.raises(ValueError, match=rf"view\.csv.*({cause})") as error:
        read(write(content))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a;b\n1.234;2\n", {"decimal": ","}, {"a": [1234], "b": [2]}),
        ("a;b\n1.234;2\n", {"decimal": "."}, {"a": [1.234], "b": [2]}),
        ("a\tb\n1.234\t0,5\n", {}, {"a": [1234], "b": [0.5]}),
        ('a,b\n0.5,"1,234"\n', {}, {"a": [0.5], "b": [1234]}),
        ("a,b\n1.234,2\n", {}, {"a": [1.234], "b": [2]}),
        ("1.5,2\n3,4\n", {"header": False}, {"x0": [1.5, 3], "x1": [2, 4]}),
        ("400,402\n3,4\n", {"header": True}, {"400": [3], "402": [4]}),
        ("age,2019\n3,4\n", {}, {"age": [3], "2019": [4]}),
        ("0,1\n0.5,4\n", {}, {"0": [0.5], "1": [4]}),
        (",0\n0,5\n1,6\n", {}, {"0": [5, 6]}),
        ("a\n1,5\n2\n-3,25\n", {}, {"a": [1.5, 2, -3.25]}),
        ("a,b\n1,x;y\n2,y;z\n", {}, {"a": [1, 2], "b": ["x;y", "y;z"]}),
        ("a,b\nTRUE,None\nfalse,-\n", {}, {"a": [1, 0], "b": ["None", "-"]}),
        ("Survey\n\na\n1\n2\n", {}, {"a": [1, 2]}),
        ("a b\n1.5 -2\n3 4e-3\n", {}, {"a": [1.5, 3], "b": [-2, 0.004]}),
        (
            "  a   b\n1.5  -2 \n  3  NA\n",
            {"decimal": "."},
            {"a": [1.5, 3], "b": [-2, pytest.approx(np.nan, nan_ok=True)]},
        ),
        ("tumour stage\nStage 1\nStage 2\nStage 2\n", {}, {"tumour stage": ["Stage 1", "Stage 2", "Stage 2"]}),
        ("income\n1 234\n5 678\n", {}, {"income": [1234, 5678]}),
        ("ion,b\nNa,1\nK,2\nNan,3\n", {}, {"ion": ["Na", "K", "Nan"], "b": [1, 2, 3]}),
        ("age\n<40\n40 to 60\n>60\n", {}, {"age": ["<40", "40 to 60", ">60"]}),
        ("dose,b\n" + "5 mg,1\n10 mg,1\n" * 2, {}, {"dose": ["5 mg", "10 mg"] * 2, "b": [1] * 4}),
        ('a,b\n1,"two\nlines"\n2,"say ""x"", y"\n', {}, {"a": [1, 2], "b": ["two\nlines", 'say "x", y']}),
        ("a,b\n1,grün\n".encode("cp1252"), {"encoding": "cp1252"}, {"a": [1], "b": ["grün"]}),
        ("a\tb\n1\tgrün\n".encode("utf-16"), {"encoding": "utf-16"}, {"a": [1], "b": ["grün"]}),
        ("dose\n1\nlow\nhigh\n", {}, {"dose": ["1", "low", "high"]}),
    ],
)
def test_options_and_unusual_tables(write, content, options, expected):
    assert read(write(content), **options).to_dict("list") == expected


@pytest.mark.parametrize("style", [{}, {"delimiter": ","}, {"header": "x0 x1 x2"}])
def test_what_savetxt_writes_comes_back_exactly(tmp_path, style):
    values = np.random.default_rng(0).normal(size=(6, 3))
    values[0, 1] = np.nan
    np.savetxt(tmp_path / "x.txt", values, **style)
    np.savetxt(tmp_path / "y.txt", np.arange(6) % 2)
    views, y, _ = read_tables({"a": tmp_path / "x.txt"}, tmp_path / "y.txt")
    pd.testing.assert_frame_equal(views["a"], pd.DataFrame(values, columns=["x0", "x1", "x2"]), check_exact=True)
    assert y.tolist() == [0, 1] * 3


def test_text_far_down_a_table_changes_how_its_first_rows_are_read(write):
    assert read(write("a\tb\n" + "1.234\t1\n" * 150 + "2\t0,5\n"))["a"][0] == 1234
    assert read(write("a,b\n" + "01,1\n" * 150 + "low,2\nhigh,2\n" * 100))["a"][0] == "01"


def test_a_declared_decimal_mark_is_enforced(write):
    with pytest.raises(ValueError, match=r"'1\.5' is not a finite number with the decimal mark ','"):
        read(write("a;b\n1.5;2\n"), decimal=",")


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("ID,b\n1,2\n", "'ID' is read as data"),
        ("a,b\nr1,1,2\nr2,3,4\n", "one cell short"),
        (",b\n,1\nnote,2\n,3\n", "some rows have no name"),
        ("a\nred\nRED\n", "'RED', 'red' look alike"),
        ("a,b\n1,2\n,\n3,4\n", "empty rows were skipped"),
    ],
)
def test_a_doubtful_reading_is_announced(write, content, warning):
    with pytest.warns(UserWarning, match=warning):
        read(write(content))


def test_columns_keep_their_fitted_types(write):
    path = write("note,empty,size,grade,weight\n5%,,1,01,\n7%,NA,2,02,\n")
    fitted = {"columns": {"a": ["grade", "size", "empty", "weight"]}, "categorical": {"a": ["grade", "empty"]}}
    view = read_tables({"a": path}, **fitted).views["a"]
    assert view.dtypes.astype(str).tolist() == ["category", "float64", "category", "float64"]
    assert view["grade"].tolist() == ["01", "02"]
    assert view[["empty", "weight"]].isna().all(axis=None)

    with pytest.raises(ValueError, match="row 2, column 'size': 'big'"):
        read_tables({"a": write("grade,size,empty,weight\n1,big,,\n")}, **fitted)
    with pytest.raises(ValueError, match="no column 'empty', 'weight'"):
        read_tables({"a": write("grade,size\n1,2\n")}, **fitted)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    rows=st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), max_size=5),
    dialect=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ",")]),
    index=st.booleans(),
)
def test_numbers_survive_every_dialect_exactly(tmp_path_factory, rows, dialect, index):
    frame = pd.DataFrame([*rows, (0.5, 2.0)], columns=["a", "b"])
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], index=index)
    pd.testing.assert_frame_equal(read(path), frame, check_exact=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*',,;\t\n\n\n" .-01a', "NA", "true"]), max_size=25).map("".join))
def test_any_text_gives_a_typed_table_or_an_error_that_names_the_file(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    try:
        view = read(path)
    except ValueError as error:
        assert "any.csv" in str(error)
    else:
        assert len(view) > 0
        assert set(view.dtypes.astype(str)) <= {"float64", "category"}
