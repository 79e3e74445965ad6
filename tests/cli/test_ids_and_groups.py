"""Ids, groups and categories, as the commands treat them from the fit onwards."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.cli.conftest import Folder

pytestmark = pytest.mark.usefixtures("eager")
FAST = "--set epochs=0 --set pretrain=pooled --quiet"


def test_the_groups_of_a_fit_reach_the_held_out_rows_and_the_report(tmp_path):
    generator, patient, folder = np.random.default_rng(0), np.arange(200) // 5, Folder(tmp_path)
    x = generator.normal(size=(40, 200))[patient] + 0.1 * generator.normal(size=(200, 200))
    ids = [f"visit{row}" for row in range(200)]
    pd.DataFrame(x, ids).add_prefix("c").to_csv(tmp_path / "x.csv", index_label="id")
    y = pd.DataFrame({"id": ids, "ill": patient % 2, "patient": patient})
    y.to_csv(tmp_path / "y.csv", index=False)
    y[["id", "ill"]].to_csv(tmp_path / "bare.csv", index=False)
    fitted = folder.succeed(
        f"fit --view x.csv --target y.csv --id id --groups patient --holdout 0.3 --out m.keras {FAST}"
    )

    y[::-1].to_csv(tmp_path / "y.csv", index=False)
    assert folder.succeed("evaluate m.keras --view x.csv --target y.csv").out == fitted.out
    assert "Give --groups" in folder.error("evaluate m.keras --view x.csv --target bare.csv")
    assert "--no-groups" in folder.error("report m.keras --view x.csv --target bare.csv --out r.html")
    folder.succeed("report m.keras --view x.csv --target y.csv --rows all --out r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "No single column stands out" in page and "flatter" in page and "visit" not in page


def test_a_forgotten_id_is_no_predictor_and_is_stored_nowhere(tmp_path):
    generator, ill, folder = np.random.default_rng(0), np.arange(80) >= 40, Folder(tmp_path)
    plain = pd.DataFrame({"iron": ill + generator.normal(size=80), "salt": generator.normal(size=80), "ill": ill})
    names = [f"ZQX{row:03}" for row in range(80)]
    plain.to_csv(tmp_path / "plain.csv", index=False)
    plain.assign(sample_id=range(1, 81), patient=names).to_csv(tmp_path / "ids.csv", index=False)
    without, with_ids = (
        folder.succeed(f"fit --view a={name} --target {name} --target-column ill --holdout 0.3 --out m.keras {FAST}")
        for name in ("plain.csv", "ids.csv")
    )
    losses = [float(result.out.partition("log loss")[2].split()[0]) for result in (without, with_ids)]
    assert losses[1] == pytest.approx(losses[0], abs=0.03) and with_ids.err.count("looks like an id") == 1
    for name in ("plain.csv", "ids.csv"):
        assert folder.succeed(f"evaluate m.keras --view {name} --target {name}").out == with_ids.out

    tf.config.run_functions_eagerly(False)
    folder.succeed("export m.keras --out m.onnx")
    with zipfile.ZipFile(tmp_path / "m.keras") as archive:
        stored = b"".join(map(archive.read, archive.namelist())) + (tmp_path / "m.onnx").read_bytes()
    assert b"iron" in stored and not any(name.encode() in stored for name in names)


def test_another_spelling_matches_and_a_rare_category_is_no_mistake(tmp_path):
    folder = Folder(tmp_path)
    table = pd.DataFrame({"smokes": np.resize(["True", "False", "unknown"], 60), "salt": np.sin(np.arange(60))})
    table["ward"] = ["north", "south"] * 28 + list("wxyz")
    table.assign(dose=5.0 * (table["smokes"] == "True") + table["salt"]).to_csv(tmp_path / "a.csv", index=False)
    table[:56].replace({"True": "TRUE", "False": "FALSE"}).to_csv(tmp_path / "sheet.csv", index=False)
    said = folder.succeed(
        f"fit --view a.csv --target a.csv --target-column dose --holdout 0.2 --out m.keras {FAST}"
    ).err
    said += folder.succeed("predict m.keras --view a.csv --out first.csv").err
    said += folder.succeed("predict m.keras --view sheet.csv --out second.csv").err
    assert "warning" not in said
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "second.csv"), pd.read_csv(tmp_path / "first.csv")[:56])


@pytest.mark.skipif("MVDGP_DATA_DIR" not in os.environ, reason="needs the public data sets in MVDGP_DATA_DIR")
@pytest.mark.parametrize(
    ("name", "views", "flags", "score", "least"),
    [
        ("labor_onset", ["cytof", "proteome"], "--groups subject", "r2", 0.3),
        ("heart_sites", ["clinical", "exercise", "imaging"], "--task classification", "auc", 0.65),
    ],
)
def test_public_cohorts_go_from_their_files_to_a_report(tmp_path, name, views, flags, score, least):
    cohort, folder = Path(os.environ["MVDGP_DATA_DIR"], "cohorts", name).resolve(), Folder(tmp_path)
    if not cohort.is_dir():
        pytest.skip(f"MVDGP_DATA_DIR has no copy of {name}")
    data = " ".join(f"--view '{cohort / view}.csv.gz'" for view in views) + f" --target '{cohort}/outcome.csv.gz'"
    fitted = folder.succeed(f"fit {data} --id id --target-column y {flags} --holdout 0.3 --out m.keras {FAST}")
    scores = json.loads(folder.succeed(f"evaluate m.keras {data} --json").out)
    assert scores[score] > least and fitted.out.split()[:2] == ["rows", str(scores["rows"])]
    folder.succeed(f"report m.keras {data} --out r.html")
    assert "with the outcome, led by" in (tmp_path / "r.html").read_text(encoding="utf-8")
