"""xlsx, Parquet, npz and MATLAB files, and the size limit."""

import datetime
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
from scipy import sparse

from mvdgp_tf.data.tables import ReadOptions, read_tables

FRAME = pd.DataFrame(
    {"id": ["007", "008", "010"], "x": [1.234, np.nan, -3.0], "on": [True, False, True], "colour": ["red", None, "Na"]}
)
A, B, LABELS = np.arange(15.0).reshape(5, 3), np.arange(10.0).reshape(5, 2), np.array([1, 2, 1, 2, 3])


def cells(*items):
    array = np.empty((1, len(items)), dtype=object)
    for index, item in enumerate(items):
        array[0, index] = item
    return array


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.xlsx", lambda path: FRAME.to_excel(path, index=False)),
        ("index.xlsx", FRAME.to_excel),
        ("offset.xlsx", lambda path: FRAME.to_excel(path, index=False, startrow=3, startcol=2)),
        ("text.xlsx", lambda path: FRAME.assign(x=["1,2340", "NA", "-3"]).to_excel(path, index=False)),
        ("a.parquet", FRAME.to_parquet),
        ("index.parquet", FRAME.set_index("id").to_parquet),
        ("shuffled.parquet", FRAME.set_axis([7, 2, 5]).to_parquet),
        ("nullable.parquet", FRAME.convert_dtypes().to_parquet),
    ],
)
def test_every_table_format_reads_as_the_csv(tmp_path, name, save):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    save(tmp_path / name)
    views, _, ids = read_tables({"csv": tmp_path / "a.csv", "other": tmp_path / name}, id_column="id")
    pd.testing.assert_frame_equal(views["other"], views["csv"])
    assert views["other"]["on"].tolist() == [1, 0, 1]
    assert ids == ["007", "008", "010"]


def test_a_sheet_is_read_as_it_looks(tmp_path):
    book = workbook([["Survey"], [], ["id", "site", "x"], [7, "Ghent", 1.234], [], [8, None, "0,5"], [9.0, "Lyon", 2]])
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("B4:B6")
    book.active["A4"].number_format = "000"
    book.active["A5"], book.active["C5"] = "x1", 3
    book.save(tmp_path / "a.xlsx")
    views, _, ids = read_tables({"a": tmp_path / "a.xlsx"}, id_column="id")
    assert ids == ["007", "x1", "8", "9"]
    assert views["a"].to_dict("list") == {"site": ["Ghent", "Ghent", "Ghent", "Lyon"], "x": [1.234, 3, 0.5, 2]}


def test_one_of_several_sheets_must_be_chosen(tmp_path):
    book, path = workbook([["a"], [1]]), tmp_path / "book.xlsx"
    book.create_sheet("Blank")
    book.save(path)
    assert read_tables({"a": path}).views["a"].to_dict("list") == {"a": [1]}

    other = book.create_sheet("Labels")
    other["A1"], other["A2"] = "y", "cat"
    book.save(path)
    assert read_tables({"a": f"{path}:Sheet"}, f"{path}:Labels").y.tolist() == ["cat"]
    with pytest.raises(ValueError, match="several sheets: 'Sheet', 'Labels'"):
        read_tables({"a": path})
    with pytest.raises(ValueError, match="no sheet 'Other'"):
        read_tables({"a": f"{path}:Other"})


def test_a_formula_gives_its_saved_result(tmp_path):
    workbook([["a", "b"], [1, "=A2+1"]]).save(tmp_path / "raw.xlsx")
    with pytest.raises(ValueError, match="cell B2: the formula has no saved result"):
        read_tables({"a": tmp_path / "raw.xlsx"})

    with zipfile.ZipFile(tmp_path / "raw.xlsx") as raw, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as saved:
        for name in raw.namelist():
            saved.writestr(name, raw.read(name).replace(b"<v />", b"<v></v>").replace(b"<v></v>", b"<v>2</v>"))
    assert read_tables({"a": tmp_path / "saved.xlsx"}).views["a"].to_dict("list") == {"a": [1], "b": [2]}


@pytest.mark.parametrize("value", ["oops", "#DIV/0!", datetime.date(2024, 3, 1)])
def test_a_stray_cell_in_a_sheet_is_named(tmp_path, value):
    workbook([["Title"], ["a", "b"], [1, 2], [3, value], [5, 6]]).save(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match=rf"a\.xlsx, row 4, column 'b': '{value}"):
        read_tables({"a": tmp_path / "a.xlsx"})


def test_parquet_keeps_categories_long_ids_and_a_named_range_index(tmp_path):
    frame = pd.DataFrame({"code": [2**60 + 1, 2**60 + 2], "grade": pd.Categorical(["1", "2"])}).rename_axis("row")
    frame.to_parquet(tmp_path / "a.parquet")
    views, _, ids = read_tables({"a": tmp_path / "a.parquet"}, id_column="code")
    assert ids == [str(2**60 + 1), str(2**60 + 2)]
    assert views["a"]["grade"].tolist() == ["1", "2"]
    assert read_tables({"a": tmp_path / "a.parquet"}, id_column="row").ids == ["0", "1"]


def test_an_empty_row_of_parquet_is_a_sample(tmp_path):
    frame = pd.DataFrame({"x": [1, np.nan, 3, np.nan]})
    frame.to_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(read_tables({"a": tmp_path / "a.parquet"}).views["a"], frame)


def test_an_npz_holds_views_labels_and_ids(tmp_path):
    path = tmp_path / "all.npz"
    np.savez(path, words=A, links=B, y=["a", "b", "a", "b", "c"], id=np.arange(5))
    views, y, ids = read_tables({"all": path}, path, id_column="id")
    np.testing.assert_equal(views, {"words": A, "links": B})
    assert (y.tolist(), ids) == (list("ababc"), list("01234"))
    np.testing.assert_equal(read_tables({"other": f"{path}:links"}).views, {"other": B})
    np.testing.assert_equal(read_tables({"links": path}).views, {"links": B})
    with pytest.raises(ValueError, match="Two files hold a view called 'words', 'links'"):
        read_tables({"one": path, "two": path})


def test_scipys_sparse_npz_stays_sparse(tmp_path):
    sparse.save_npz(tmp_path / "a.npz", sparse.csc_matrix(A))
    np.testing.assert_array_equal(read_tables({"a": tmp_path / "a.npz"}).views["a"].toarray(), A)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([[{}]], dtype=object), "pickled"),
        (np.ones((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.array([[1, 2], [np.inf, 3]]), "infinite in sample 2, column 1"),
        (np.array([["a"]]), "no matrix"),
    ],
)
def test_an_unusable_array_is_refused(tmp_path, array, cause):
    np.savez(tmp_path / "a.npz", x=array)
    with pytest.raises(ValueError, match=rf"a\.npz.*{cause}"):
        read_tables({"a": tmp_path / "a.npz"})


@pytest.mark.parametrize(
    "variables",
    [
        {"X": cells(A, B), "Y": LABELS[:, None]},
        {"X": cells(A.T, B.T).T, "gt": LABELS[None, :]},
        {"fea": cells(A.T, sparse.csc_matrix(B)), "gnd": LABELS.astype(np.uint8), "names": cells("one", "two")},
        {"data": cells(A.T, B.T), "truelabel": cells(LABELS, LABELS)},
        {"set": {"X": cells(A, B), "y": LABELS}},
        {"view0": A.T, "view1": B.T, "labels": LABELS, "classes": 3},
    ],
    ids=["rows", "columns", "mixed and sparse", "labels per view", "struct", "plain matrices"],
)
def test_the_layouts_of_matlab_files(tmp_path, variables):
    path = tmp_path / "data.mat"
    scipy.io.savemat(path, variables, do_compression=True)
    views, y, _ = read_tables({"data": path}, path)
    dense = {name: view.toarray() if sparse.issparse(view) else view for name, view in views.items()}
    np.testing.assert_equal(dense, {"view0": A, "view1": B})
    assert y.tolist() == LABELS.tolist()
    assert read_tables({"b": f"{path}:view1"}).views["b"].shape == B.shape


def test_matlab_orientation_is_never_guessed(tmp_path, write):
    path, square = tmp_path / "data.mat", np.arange(25.0).reshape(5, 5)
    scipy.io.savemat(path, {"X": cells(A.T, A.T)})
    with pytest.raises(ValueError, match="rows or the columns"):
        read_tables({"data": path})
    assert read_tables({"data": path}, options=ReadOptions(samples="columns")).views["view0"].shape == (5, 3)
    assert read_tables({"data": path}, write("y\n1\n2\n1\n2\n1\n")).views["view0"].shape == (5, 3)

    scipy.io.savemat(path, {"X": cells(A.T, square.T)})
    np.testing.assert_array_equal(read_tables({"data": path}).views["view1"], square)
    scipy.io.savemat(path, {"X": cells(A, np.ones((4, 2)))})
    with pytest.raises(ValueError, match="share no number of samples"):
        read_tables({"data": path})


def test_a_sparse_view_gets_nan_rows_for_ids_it_lacks(tmp_path, write):
    path = tmp_path / "data.mat"
    scipy.io.savemat(path, {"X": sparse.csc_matrix(B.T), "id": cells("p0", "p1", "p2", "p3", "p4")})
    views, _, ids = read_tables({"a": write("id,x\nnew,1\np4,2\n"), "b": path}, id_column="id")
    assert ids[:3] == ["new", "p4", "p0"]
    np.testing.assert_array_equal(views["b"].toarray()[:3], [[np.nan, np.nan], B[4], B[0]])


def test_a_field_of_a_struct_is_chosen_by_its_path(tmp_path):
    path = tmp_path / "corn.mat"
    structs = {name: {"name": name, "data": data, "include": np.arange(5)} for name, data in (("m5", A), ("props", B))}
    scipy.io.savemat(path, structs | {"lab": {"notes": "none", "run": {"ash": B[:, 0] + 0.5}}})
    views, y, _ = read_tables({"a": f"{path}:m5", "b": f"{path}:props.data"}, f"{path}:lab")
    np.testing.assert_equal(views, {"a": A, "b": B})
    np.testing.assert_array_equal(y, B[:, 0] + 0.5)
    np.testing.assert_array_equal(read_tables({"a": f"{path}:m5"}, f"{path}:props").y, B)
    with pytest.warns(UserWarning, match=r"only the first of 'm5\.data', 'props\.data'"):
        read_tables({"a": path}, f"{path}:lab")
    with pytest.raises(ValueError, match=r"no matrix 'm6'.*'m5\.data'"):
        read_tables({"a": f"{path}:m6"})


def test_matlab_73_reads_as_earlier_formats_do(tmp_path):
    def store(group, name, values, kind="double", **attributes):
        item = group.create_dataset(name, data=values.T)  # MATLAB's arrays are column-major
        item.attrs.update(MATLAB_class=np.bytes_(kind), **attributes)
        return item.ref

    path = tmp_path / "data.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        hidden, struct = file.create_group("#refs#"), file.create_group("set")
        struct.attrs["MATLAB_class"] = np.bytes_("struct")
        store(file, "X", np.array([[store(hidden, "a", A), store(hidden, "b", B.T)]], h5py.ref_dtype), "cell")
        ids = [store(hidden, f"p{row}", np.array([[112, 48 + row]], np.uint16), "char") for row in range(5)]
        store(file, "id", np.array([ids], h5py.ref_dtype), "cell")
        store(struct, "gt", LABELS[:, None].astype(float))
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    views, y, ids = read_tables({"data": path}, path, id_column="id")
    np.testing.assert_equal(views, {"view0": A, "view1": B})
    assert (y.tolist(), ids) == (LABELS.tolist(), ["p0", "p1", "p2", "p3", "p4"])


def test_a_format_far_below_a_small_table_is_not_part_of_it(tmp_path):
    book = workbook([list("abc"), [1, 2, 3]])
    book.active["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    assert read_tables({"a": tmp_path / "a.xlsx"}).views["a"].to_dict("list") == {"a": [1], "b": [2], "c": [3]}


def test_parquet_keeps_integer_categories_and_gives_its_index_as_ids(tmp_path):
    frame = pd.DataFrame({"site": pd.Categorical([7, None, 3]), "ion": ["Na", "K", "Na"]}, ["p", "q", "r"])
    for index in (None, "patient"):
        frame.rename_axis(index).to_parquet(tmp_path / "a.parquet")
        views, _, ids = read_tables({"a": tmp_path / "a.parquet"})
        expected = {"site": pd.Categorical(["7", None, "3"]), "ion": pd.Categorical(frame["ion"].tolist())}
        pd.testing.assert_frame_equal(views["a"], pd.DataFrame(expected))
        assert ids == ["p", "q", "r"]


def test_a_parquet_folder_is_one_table(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "_SUCCESS").touch()
    for part in range(12):
        pd.DataFrame({"x": [2.0 * part, 2.0 * part + 1]}).to_parquet(tmp_path / "parts" / f"part.{part}.parquet")
    assert read_tables({"a": tmp_path / "parts"}).views["a"].to_dict("list") == {"x": list(range(24))}

    FRAME.assign(colour=["red", "blue", "red"]).to_parquet(tmp_path / "a.parquet", partition_cols=["colour"])
    views, _, ids = read_tables({"a": tmp_path / "a.parquet"}, id_column="id")
    assert dict(zip(ids, views["a"]["colour"], strict=True)) == {"007": "red", "008": "blue", "010": "red"}


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip", ".zst"])
def test_a_compressed_table_reads_as_the_plain_one_under_the_same_limit(tmp_path, suffix):
    plain, packed = tmp_path / "a.csv", tmp_path / f"a.csv{suffix}"
    frame = pd.DataFrame({"x": [0.5] * 5000})
    frame.to_csv(plain, index=False)
    if suffix == ".zst":
        with pa.output_stream(packed) as stream:
            stream.write(plain.read_bytes())
    else:
        frame.to_csv(packed, index=False)
    pd.testing.assert_frame_equal(read_tables({"a": packed}).views["a"], frame)
    with pytest.raises(ValueError, match=rf"a\.csv\{suffix} is too large.*when decompressed"):
        read_tables({"a": packed}, options=ReadOptions(max_bytes=10_000))
    packed.write_bytes(packed.read_bytes()[:-12])
    with pytest.raises(ValueError, match=rf"a\.csv\{suffix} is damaged"):
        read_tables({"a": packed})


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.npz", "a.mat", "a.xls", "a.h5ad", "a.h5mu"])
@pytest.mark.parametrize("content", ["", "a,b\n1,2\n" * 40], ids=["empty", "csv"])
def test_a_file_that_is_not_what_its_suffix_says(write, name, content):
    with pytest.raises(ValueError, match=f"{name} is (damaged|not a file of a known type)"):
        read_tables({"a": write(content, name)})


@pytest.mark.parametrize(
    ("name", "save", "state"),
    [
        ("a.csv", lambda path: path.write_text("a\n" + "1\n" * 60_000), "on disk"),
        ("a.csv", lambda path: path.write_text("a\n" + "1\n" * 20_000), "as a matrix"),
        ("a.npz", lambda path: np.savez_compressed(path, x=np.zeros((200, 200))), "when decompressed"),
        ("a.npz", lambda path: sparse.save_npz(path, sparse.coo_matrix((10**9, 10**9))), "as a matrix"),
        (
            "a.mat",
            lambda path: scipy.io.savemat(path, {"X": cells(np.zeros((200, 200)))}, do_compression=True),
            "when decompressed",
        ),
        ("a.xlsx", lambda path: workbook([[f"{row}" + "x" * 30_000] for row in range(9)]).save(path), "when decomp"),
        ("a.xlsx", lambda path: workbook([["a"], {"XFD": 1}]).save(path), "as a matrix"),
        ("a.parquet", pd.DataFrame({"a": np.zeros(20_000)}).to_parquet, "as a matrix"),
        ("a.parquet", pd.DataFrame({"a": ["x" * 1000] * 200}).to_parquet, "when decompressed"),
    ],
)
def test_input_past_the_limit_is_refused(tmp_path, name, save, state):
    save(tmp_path / name)
    with pytest.raises(ValueError, match=f"too large.*{state}.*100,000"):
        read_tables({"a": tmp_path / name}, options=ReadOptions(max_bytes=100_000))


def test_text_in_a_format_with_types_is_never_a_gap(tmp_path):
    regions = ["NA", "EU", "null", "?", "#REF!"]
    frame = pd.DataFrame({"region": regions, "other": [*regions[:4], None], "x": ["1.5", "NA", "2", "3", "4"]})
    frame.to_parquet(tmp_path / "a.parquet")
    np.savez(tmp_path / "y.npz", y=regions)
    views, y, _ = read_tables({"a": tmp_path / "a.parquet"}, tmp_path / "a.parquet", target_columns=["region"])
    assert y.tolist() == read_tables({"a": tmp_path / "a.parquet"}, tmp_path / "y.npz").y.tolist() == regions
    assert views["a"]["other"].tolist() == [*regions[:4], np.nan]
    np.testing.assert_array_equal(views["a"]["x"], [1.5, np.nan, 2, 3, 4])


def test_a_parquet_folder_has_the_columns_and_the_types_of_all_its_parts(tmp_path):
    first = {"whole": pd.array([1], "Int64"), "empty": [None], "gap": [np.nan], "early": [7.0], "kind": ["a"]}
    later = {"whole": [0.5], "empty": [2.0], "gap": ["red"], "late": [3], "kind": pd.Categorical(["b"])}
    pd.DataFrame(first, ["p"]).to_parquet(tmp_path / "part.0.parquet")
    pd.DataFrame(later, ["q"]).to_parquet(tmp_path / "part.1.parquet")
    views, _, ids = read_tables({"a": tmp_path})
    expected = {"whole": [1, 0.5], "empty": [np.nan, 2], "gap": pd.Categorical([None, "red"]), "early": [7, np.nan]}
    expected |= {"kind": pd.Categorical(["a", "b"]), "late": [np.nan, 3]}
    pd.testing.assert_frame_equal(views["a"], pd.DataFrame(expected))
    assert ids == ["p", "q"]


@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#VALUE!", "#SPILL!"])
def test_the_error_of_a_formula_is_never_a_category_a_class_or_an_id(tmp_path, write, error):
    sheet = tmp_path / "a.xlsx"
    workbook([["x", "site"], [1, "Ghent"], [2, error], [3, "#N/A"]]).save(sheet)
    for path in (sheet, write(f"x,site\n1,Ghent\n2,{error}\n3,#N/A\n")):
        for use in ({}, {"id_column": "site"}, {"target": path, "target_columns": ["site"]}):
            with pytest.raises(ValueError, match=r"row 3, column 'site': '#.*' is the error of a formula"):
                read_tables({"a": path}, **use)
    assert list(read_tables({"a": sheet}, drop=["site"]).views["a"]) == ["x"]
    fitted = read_tables({"a": sheet}, columns={"a": ["site"]}, categorical={"a": ["site"]})
    assert fitted.views["a"]["site"].tolist() == ["Ghent", error, np.nan]
