"""Survival, several labels, groups and texts, from files."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from mvdgp_tf import load
from mvdgp_tf.outcomes import baselines
from tests.cli.conftest import Folder
from tests.helpers import censored_times, normal_views, reviews, run_python, several_labels

pytestmark = pytest.mark.usefixtures("eager")
FAST = "--epochs 1 --quiet"
QUICKEST = "--set epochs=0 --quiet"
VIEWS = "--view a.csv --view b.csv --id id"


@pytest.fixture
def cohort(tmp_path):
    views = normal_views(80)
    targets = censored_times(views).set_axis(["days", "died"], axis=1).assign(clinic=np.arange(80) // 2)
    targets.loc[3, "days"] = np.nan
    tables = views | {"follow_up": targets, "labels": pd.DataFrame(several_labels(views), columns=list("xyz"))}
    for name, table in tables.items():
        pd.DataFrame(table).rename(columns={0: "p", 1: "q", 2: "r"}).to_csv(tmp_path / f"{name}.csv", index_label="id")
    return Folder(tmp_path)


def test_survival_from_files_to_curves_and_scores(cohort):
    target = "--target follow_up.csv --time days --event died"
    said = cohort.succeed(f"fit {VIEWS} {target} --groups clinic --holdout 0.25 --out m.keras {FAST}")
    assert "1 sample(s) lack the time or the event" in said.err and "Task: survival" in said.err
    scores = json.loads(cohort.succeed(f"evaluate m.keras {VIEWS} --target follow_up.csv --json").out)
    assert scores["rows"] in (19, 20) and scores["concordance"] > 0.7
    cohort.succeed(f"predict m.keras {VIEWS} --out p.csv")
    table = pd.read_csv(cohort / "p.csv")
    views = {name: pd.read_csv(cohort / f"{name}.csv", index_col="id") for name in "ab"}
    np.testing.assert_allclose(table["risk"], (model := load(cohort / "m.keras")).predict(views))
    np.testing.assert_allclose(table["survival_0"], model.predict_survival(views, [0])[:, 0])
    np.testing.assert_allclose(table[["conflict_a", "conflict_b"]], model.view_conflict(views))
    assert "both --time and --event" in cohort.error(f"fit {VIEWS} --target follow_up.csv --time days --out m.keras")
    assert "has a column 'ward'" in cohort.error(f"fit {VIEWS} {target} --groups ward --out m.keras")


def test_a_matrix_of_labels_with_gaps_is_told_from_the_file(cohort):
    assert "labels 'x', 'y', 'z'" in cohort.succeed(f"fit {VIEWS} --target labels.csv --out m.keras {FAST}").err
    assert json.loads(cohort.succeed(f"evaluate m.keras {VIEWS} --target labels.csv --json").out)["rows"] == 80
    cohort.succeed("predict m.keras --view a.csv --id id --out p.csv")
    table, first = pd.read_csv(cohort / "p.csv"), pd.read_csv(cohort / "a.csv")["p"]
    assert np.mean(table["prediction_x"] == (first > 0)) > 0.9


def test_compare_keeps_groups_together_and_out_of_the_views(tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "_TREES", 25)
    generator, groups = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    x = generator.normal(size=(30, 8))[groups] + 0.05 * generator.normal(size=(120, 8))
    table = pd.DataFrame(x).add_prefix("c").assign(patient=groups, ill=groups >= 15)
    table.to_csv(tmp_path / "all.csv", index=False)
    line = f"compare --view all.csv --target all.csv --target-column ill --groups patient --cv 2 {FAST}"
    result = Folder(tmp_path).succeed(f"{line} --json --out r.html --predictions p.csv")
    found = json.loads(result.out)
    assert "8 columns" in result.err and not found["beats_chance"] and found["scores"]["MvDGP"]["accuracy"] < 0.7
    assert "or any row of its group" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert len(pd.read_csv(tmp_path / "p.csv")) == 120


def test_one_table_of_reviews_gives_a_model_and_another_process_predicts_the_same_without_tensorflow(tmp_path):
    (frame, y), folder = reviews(60), Folder(tmp_path)
    frame.loc[4, "body"], frame.loc[5, "body"] = "", "007"
    frame.assign(liked=y).to_csv(tmp_path / "shop.csv", index=False)
    columns = "--columns review=title --columns review=body --columns table=age --encode review=text"
    folder.succeed(f"fit --view shop.csv {columns} --target shop.csv --target-column liked --out m.keras {FAST}")
    folder.succeed("predict m.keras --view shop.csv --out first.csv")
    expected = load(tmp_path / "m.keras").predict_proba({"review": frame[["title", "body"]], "table": frame[["age"]]})
    np.testing.assert_allclose((first := pd.read_csv(tmp_path / "first.csv"))["probability_yes"], expected[:, 1])
    folder.succeed("report m.keras --view shop.csv --target shop.csv --show-rows --out r.html")
    assert "review: awful" in (tmp_path / "r.html").read_text(encoding="utf-8")

    tf.config.run_functions_eagerly(False)
    assert "takes the encoded features of 'review'" in folder.succeed("export m.keras --out m.onnx").err
    arguments = ["predict", "m.onnx", "--view", "shop.csv", "--out", "second.csv"]
    code = f"import sys, mvdgp_tf.cli; print(mvdgp_tf.cli.main({arguments}), 'tensorflow' in sys.modules)"
    assert run_python("-c", code, cwd=tmp_path).split() == ["0", "False"]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "second.csv"), first, atol=1e-4)


@pytest.fixture
def clinic(cohort):
    first = pd.read_csv(cohort / "a.csv")["p"].to_numpy()
    generator = np.random.default_rng(0)
    outcomes = {
        "visits": generator.poisson(np.exp(0.7 + first / 2)),
        "stage": np.array(["I", "IIa, early", "=III"])[np.digitize(first, [-0.5, 0.5])],
        "years": generator.exponential(np.exp(-first)),
        "status": generator.choice(["well", "death", "=relapse"], 80),
    }
    pd.DataFrame(outcomes).to_csv(cohort / "y.csv", index_label="id")
    return cohort


def test_a_column_that_could_be_counts_or_classes_is_asked_about(clinic):
    line = f"fit {VIEWS} --target y.csv --out m.keras {QUICKEST} --target-column"
    assert "could be counts, grades or classes" in clinic.error(f"{line} visits")
    assert "regression on the counts in 'visits'" in clinic.succeed(f"{line} visits --task counts").err
    assert load(clinic / "m.keras").outcome_.name == "counts"
    assert "counts are whole numbers" in clinic.error(f"{line} years --task counts")
    assert "does not go with 'regression'" in clinic.error(f"{line} stage --task regression --ordered I,II")
    assert "needs --time and --event" in clinic.error(f"{line} years --horizons 1")


def test_grades_from_files_keep_their_order(clinic):
    line = f"fit {VIEWS} --target y.csv --target-column stage --out m.keras {QUICKEST}"
    assert "order is not known" in clinic.error(f"{line} --task grades")
    said = clinic.succeed(f"""{line} --ordered 'I,"IIa, early",=III' --holdout 0.25""")
    assert "from the lowest up: 'I', 'IIa, early', '=III'" in said.err and "weighted kappa" in said.out
    assert load(clinic / "m.keras").classes_.tolist() == ["I", "IIa, early", "=III"]


def test_causes_in_words_reach_the_predictions_with_their_groups_and_horizons(clinic):
    line = f"fit {VIEWS} --target y.csv --time years --event status --out m.keras {QUICKEST}"
    assert "none is known to mean censored" in clinic.error(line)
    assert "of 'death'" in clinic.succeed(f"{line} --censored well --horizons 0.5,1 --risk-groups 2").err
    assert "auc_at_0.5" in clinic.succeed(f"evaluate m.keras {VIEWS} --target y.csv").out
    clinic.succeed(f"predict m.keras {VIEWS} --out p.csv")
    table = pd.read_csv(clinic / "p.csv")
    assert set(table["risk_group_death"]) <= {"low", "high"}
    assert (table["risk_by_1_=relapse"] > table["risk_by_0.5_=relapse"]).all()
