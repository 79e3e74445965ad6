import anndata
import numpy as np
import pandas as pd
import pytest

from mvdgp_tf import load
from tests.cli.conftest import Folder

VIEWS = "--view genes.csv --view '$<b>$=lipids.csv' --id id"


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Two views of one cause, in different orders; the first five ids have no lipids."""
    folder, generator = Folder(tmp_path_factory.mktemp("cohort")), np.random.default_rng(0)
    cause, ids = generator.normal(size=(40, 1)), pd.Index([f"{number:03}" for number in range(40)], name="id")
    genes, lipids = (cause * [1, -1, 2] + 0.1 * generator.normal(size=(40, 3)) for _ in range(2))
    pd.DataFrame(genes, ids, ["<script>", "=1+1", "g"]).to_csv(folder / "genes.csv")
    pd.DataFrame(lipids, ids, ["x", "y", "z"])[5:][::-1].to_csv(folder / "lipids.csv")
    samples = pd.DataFrame({"=age": 50 + 10 * cause[:, 0], "<i>": np.where(cause[:, 0] > 0, "<u>", "$low$")}, ids)
    samples.assign(patient=np.arange(40) // 2)[:0:-1].to_csv(folder / "samples.csv")
    folder.cause = cause[:, 0]
    outputs = "--out filled.csv --std std.csv --report filled.html --save lvm.keras"
    folder.succeed(f"impute {VIEWS} {outputs} --components 2 --set epochs=4 --set num_inducing=8")
    return folder


def read(path):
    return pd.read_csv(path, dtype={"id": str}, index_col="id").sort_index()


def test_impute_fills_a_missing_view_and_keeps_what_was_given(cohort):
    filled, std = read(cohort / "filled.csv"), read(cohort / "std.csv")
    assert list(filled) == ["<script>", "'=1+1", "g", "x", "y", "z"]
    pd.testing.assert_frame_equal(filled[["x", "y", "z"]][5:], read(cohort / "lipids.csv"))
    np.testing.assert_allclose(filled.z[:5], 2 * cohort.cause[:5], atol=0.4)
    assert (std > 0).sum().tolist() == [0, 0, 0, 5, 5, 5]


def test_the_report_leads_with_the_finding_and_keeps_names_as_text(cohort):
    page = (cohort / "filled.html").read_text(encoding="utf-8")
    assert page.index("The views share 1 dimension, and have none") < page.index("The filled cells")
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>$" not in page


def test_embed_places_rows_from_one_view_with_a_saved_model(cohort):
    cohort.succeed("embed --view genes.csv --id id --model lvm.keras --out factors.csv --report factors.html")
    factors, strongest = read(cohort / "factors.csv"), load(cohort / "lvm.keras").variance_explained_.sum().idxmax()
    assert list(factors) == ["dimension_0", "dimension_1"]
    assert abs(np.corrcoef(factors.iloc[:, strongest], cohort.cause)[0, 1]) > 0.98
    assert "The filled cells" not in (cohort / "factors.html").read_text(encoding="utf-8")


def test_embed_writes_what_explains_the_factors_and_tests_them_against_the_samples(cohort):
    genes = anndata.AnnData(read(cohort / "genes.csv")[::-1].rename_axis(None))
    genes.write_h5ad(cohort / "genes.h5ad")
    tables = "--loadings loadings.csv --variance variance.csv --associations tests.csv --annotated copy.h5ad"
    line = f"embed --view genes.h5ad --id id --model lvm.keras --out f.csv {tables} --metadata samples.csv"
    assert "--metadata lacks 1 sample(s): '000'" in cohort.succeed(f"{line} --report f.html --colour-by '<i>'").err

    lvm, (loadings, variance, tests) = (
        load(cohort / "lvm.keras"),
        (pd.read_csv(cohort / f"{name}.csv") for name in ("loadings", "variance", "tests")),
    )
    assert list(loadings.column) == ["<script>", "'=1+1", "g", "x", "y", "z"]
    np.testing.assert_allclose(loadings.dimension_0, pd.concat(lvm.loadings_)[0])
    np.testing.assert_allclose(variance.explained_genes, lvm.variance_explained_.loc["genes"])
    assert list(tests.column[tests.q_value < 0.01]) == ["'=age", "<i>"] and (tests.rows == 39).all()
    copy = anndata.read_h5ad(cohort / "copy.h5ad")
    np.testing.assert_allclose(copy.obsm["X_gplvm"], read(cohort / "f.csv").loc[copy.obs_names])
    np.testing.assert_allclose(copy.varm["gplvm_loadings"], lvm.loadings_["genes"])
    page = (cohort / "f.html").read_text(encoding="utf-8")
    assert "&lt;i&gt;" in page and "<i>" not in page and page.count("<img") == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{VIEWS} --out genes.csv", "one of the input files"),
        (f"{VIEWS} --out a.csv --std a.csv", "its own file"),
        (f"{VIEWS} --out a.csv --loadings a.csv", "its own file"),
        (f"{VIEWS} --out samples.csv --metadata samples.csv", "one of the input files"),
        (f"{VIEWS} --out a.csv --associations b.csv", "Name it with --metadata"),
        (f"{VIEWS} --out a.csv --metadata samples.csv --report a.html --colour-by sex", "no column 'sex'"),
        (f"{VIEWS} --out a.csv --metadata samples.csv --groups patient", "groups is empty"),
        (f"{VIEWS} --out a.csv --annotated a.h5ad", "there are 0"),
        (f"{VIEWS} --out a.csv --stability 2", "--variance"),
        (f"{VIEWS} --out a.csv --given batch", "--given names 'batch'"),
        (f"{VIEWS} --out a.csv --report a.pdf", "ends in .html"),
        (f"{VIEWS} --out a.csv --set depth=2", "no option 'depth'"),
        (f"{VIEWS} --out a.csv --model lvm.keras --components 3", "does not go with --components"),
        ("--view genes.csv --view other=lipids.csv --id id --out a.csv --model lvm.keras", "no view 'other'"),
    ],
)
def test_a_mistake_is_named(cohort, line, message):
    assert message in cohort.error(f"embed {line}")


def test_a_column_of_text_is_named_with_the_way_out(patients):
    error = patients.error("impute --view blood.csv --id id --out a.csv")
    assert "'group'" in error and "--drop" in error
