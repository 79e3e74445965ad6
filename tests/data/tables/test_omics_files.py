"""Features in rows, columns chosen by pattern, and the field's containers."""

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from mvdgp_tf.data.tables import ReadOptions, read_tables
from tests.omics import write_study

IDS = ["007", "p2", "p3"]
GENES = pd.DataFrame([[1.5, 2], [np.nan, 4], [5, 6.25]], IDS, ["TP53", "672"])
TURNED = ReadOptions(samples="columns")

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def assert_is_genes(tables):
    assert tables.ids == IDS
    pd.testing.assert_frame_equal(tables.views["a"], GENES.reset_index(drop=True), check_column_type=False)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", GENES.T.to_csv),
        ("a.tsv.gz", lambda path: GENES.T.to_csv(path, sep="\t", index_label="gene")),
        ("a.txt", lambda path: GENES.T.to_csv(path, sep=" ", index_label=False, quoting=2, na_rep="NA")),
        ("a.csv", lambda path: GENES.T.to_csv(path, sep=";", decimal=",")),
        ("a.xlsx", GENES.T.to_excel),
        ("a.parquet", GENES.T.to_parquet),
        ("a.parquet", GENES.T.reset_index(names="gene").to_parquet),
    ],
)
@pytest.mark.parametrize("id_column", [None, "patient"])
def test_features_in_rows_read_as_their_transpose(tmp_path, name, save, id_column):
    save(tmp_path / name)
    assert_is_genes(read_tables({"a": tmp_path / name}, id_column=id_column, options=TURNED))


def test_numbers_can_name_both_samples_and_features(write):
    views, _, ids = read_tables({"a": write("gene,101,17\n7157,1,2\n672,3,4\n")}, id_column="id", options=TURNED)
    assert (ids, views["a"].to_dict("list")) == (["101", "17"], {"7157": [1, 2], "672": [3, 4]})


def test_a_first_column_of_measurements_is_a_sample(write):
    views, _, ids = read_tables({"a": write("p,q\n1.5,2\n0.5,4\n2.5,6\n")}, options=TURNED)
    assert (ids, views["a"].to_dict("list")) == (["p", "q"], {"x0": [1.5, 2], "x1": [0.5, 4], "x2": [2.5, 6]})


def test_the_features_names_need_not_come_first(write):
    views, _, ids = read_tables({"a": write("p,q,gene\n1.5,2,TP53\n0.5,4,MYC\n2.5,6,RB1\n")}, options=TURNED)
    assert (ids, views["a"].to_dict("list")) == (["p", "q"], {"TP53": [1.5, 2], "MYC": [0.5, 4], "RB1": [2.5, 6]})


def test_a_wrong_orientation_and_ids_that_r_has_changed_are_named(write):
    genes, target = write(",P-1,P-2\nTP53,1,2\nMYC,3,4\n"), write("patient,y\nP-2,a\nP-1,b\n", "y.csv")
    with pytest.raises(ValueError, match=r"view\.csv has the ids of .* --samples VIEW=columns"):
        read_tables({"a": genes}, target, id_column="patient")
    with pytest.raises(ValueError, match=r"'P-2' where another file has 'P\.2'"):
        read_tables({"a": write(",P.1,P.2\nTP53,1,2\n")}, target, id_column="patient", options=TURNED)


def test_annotations_and_repeated_genes_are_named_and_can_be_dropped(write):
    path = write("gene,about,007,p2,p3\nTP53,guardian,1.5,,5\nY,a,0,0,0\n672,repair,2,4,6.25\nY,b,1,1,1\n")
    with pytest.raises(ValueError, match=r"duplicate row names: 'Y'.*--drop"):
        read_tables({"a": path}, options=TURNED)
    with pytest.raises(ValueError, match=r"row 'TP53', column 'about': 'guardian'.*--drop"):
        read_tables({"a": path}, drop=["Y"], options=TURNED)
    assert_is_genes(read_tables({"a": path}, drop=["Y", "about"], options=TURNED))


def test_patterns_cut_one_table_into_views(write):
    path = write("id,g1,dose [mg],g2,when,y\np,1,2,3,2024-01-31,a\nq,4,5,6,2024-02-01,b\n")
    patterns = {"genes": ["g*"], "dose": ["dose [mg]"]}
    files = dict.fromkeys(["genes", "dose", "rest"], path)
    views, *_ = read_tables(files, path, id_column="id", target_columns=["y"], patterns=patterns, drop=["wh?n"])
    assert [list(view) for view in views.values()] == [["g1", "g2"], ["dose [mg]"], ["g1", "dose [mg]", "g2"]]


@settings(max_examples=12)
@given(rows=st.permutations(IDS), columns=st.permutations(list(GENES)), turned=st.booleans())
def test_the_order_of_a_files_rows_and_columns_changes_nothing(tmp_path_factory, rows, columns, turned):
    folder, shuffled = tmp_path_factory.getbasetemp(), GENES.loc[rows, columns]
    GENES.to_csv(folder / "first.csv")
    (shuffled.T if turned else shuffled).to_csv(folder / "second.csv")
    files = {"first": folder / "first.csv", "a": folder / "second.csv"}
    options = ReadOptions(samples={"a": "columns" if turned else "rows"})
    assert_is_genes(read_tables(files, columns={"a": list(GENES)}, options=options))


@pytest.fixture
def study(tmp_path):
    obs = pd.DataFrame({"ill": ["yes", None, "no"], "barcode": ["c", "b", "a"]}, IDS)
    protein = sparse.csr_matrix([[0, 3.0], [1, 0]]), ["p3", "007"], ["u", "v"]
    return write_study(tmp_path / "rna.h5ad", obs, rna=GENES), write_study(
        tmp_path / "study.h5mu", obs, rna=GENES, protein=protein
    )


def test_an_h5ad_is_a_view_with_ids(study, write):
    path, _ = study
    assert_is_genes(read_tables({"a": path}))
    assert read_tables({"a": path}, write("barcode,y\na,1\nb,2\nc,3\n"), id_column="barcode").y.tolist() == [3, 2, 1]
    assert list(read_tables({"a": path}, patterns={"a": ["TP*"]}).views["a"]) == ["TP53"]
    with pytest.raises(ValueError, match=r"--target-column.*'ill', 'barcode'"):
        read_tables({"a": path}, path)
    with pytest.raises(ValueError, match=r"rna\.h5ad: obs has no column 'sick'"):
        read_tables({"a": path}, f"{path}:sick")


def test_an_h5mu_gives_its_modalities_and_the_target(study):
    _, path = study
    with pytest.warns(UserWarning, match="1 of the 3 samples have no label"):
        views, y, ids = read_tables({"study": path}, path, target_columns=["ill"], skip_unlabelled=True)
    assert (list(views), ids, y.tolist()) == (["rna", "protein"], ["007", "p3"], ["yes", "no"])
    assert views["protein"].toarray().tolist() == [[1, 0], [0, 3]]
    fitted = read_tables({"study": path}, columns={"protein": ["v", "u"]}).views["protein"]
    np.testing.assert_array_equal(fitted.toarray(), [[0, 1], [np.nan, np.nan], [3, 0]])
    assert_is_genes(read_tables({"a": f"{path}:rna"}))
    with pytest.raises(ValueError, match="no modality 'atac'"):
        read_tables({"a": f"{path}:atac"})


@pytest.fixture(scope="module")
def layered(tmp_path_factory):
    """An h5ad file with every kind of part, and an h5mu file that has it beside a modality with no X."""
    folder = tmp_path_factory.mktemp("layered")
    with pd.option_context("future.infer_string", False):
        rna = anndata.AnnData(np.full((3, 3), 9.0), {"obs_names": IDS}, {"var_names": ["TP53", "MYC", "RB1"]})
        rna.raw = rna
        rna = rna[:, :2].copy()
        rna.X = np.ones((3, 2))
        rna.layers["counts"] = sparse.csr_matrix(np.full((3, 2), 2.0))
        rna.obsm["X_pca"] = np.full((3, 1), 3.0)
        rna.obsm["clinic"] = pd.DataFrame({"age": [4, 4, 4], "site": pd.Categorical(["NA", "EU", "NA"])}, IDS)
        atac = anndata.AnnData(None, {"obs_names": IDS}, {"var_names": ["peak"]}, layers={"cuts": np.full((3, 1), 5.0)})
        study = mudata.MuData({"rna": rna, "atac": atac})
        study.obsm["X_mofa"] = np.full((3, 1), 6.0)
        rna.write(folder / "rna.h5ad")
        study.write(folder / "study.h5mu")
    return folder


@pytest.mark.parametrize(
    ("address", "first_row"),
    [
        ("rna.h5ad:X", {"TP53": 1, "MYC": 1}),
        ("rna.h5ad:layers.counts", {"TP53": 2, "MYC": 2}),
        ("rna.h5ad:layers/counts", {"TP53": 2, "MYC": 2}),
        ("rna.h5ad:raw", {"TP53": 9, "MYC": 9, "RB1": 9}),
        ("rna.h5ad:obsm.X_pca", {"X_pca_0": 3}),
        ("rna.h5ad:obsm.clinic", {"age": 4, "site": "NA"}),
        ("study.h5mu:rna.raw", {"TP53": 9, "MYC": 9, "RB1": 9}),
        ("study.h5mu:rna.obsm.X_pca", {"X_pca_0": 3}),
        ("study.h5mu:atac.layers.cuts", {"peak": 5}),
        ("study.h5mu:obsm.X_mofa", {"X_mofa_0": 6}),
    ],
)
def test_a_layer_raw_or_obsm_is_chosen_after_the_files_name(layered, address, first_row):
    views, _, ids = read_tables({"a": f"{layered}/{address}"})
    view = views["a"]
    values = view.toarray() if sparse.issparse(view) else view.to_numpy()
    assert dict(zip(view.columns, values[0], strict=True)) == first_row
    assert ids == IDS


def test_a_modality_without_x_and_an_unknown_part_are_named_with_the_choices(layered):
    with pytest.raises(ValueError, match=r"modality 'atac' has no matrix X.*study\.h5mu:atac\.layers\.cuts"):
        read_tables({"study": layered / "study.h5mu"})
    with pytest.raises(ValueError, match=r"no matrix 'counts'.*'X', 'layers\.counts', 'raw\.X', 'obsm\.X_pca'"):
        read_tables({"a": f"{layered}/rna.h5ad:counts"})
