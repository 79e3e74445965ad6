"""One study from files to its report: a panel, a second cohort, and the page in a browser. All share one fit."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline

from mvdgp_tf import MvDGPClassifier, cross_validate, load
from mvdgp_tf.estimators import panel
from mvdgp_tf.outcomes import baselines
from mvdgp_tf.persistence import archive
from tests import stored
from tests.cli.conftest import Folder

FIRST = "--view clinic.csv --view genes.csv --view noise.csv --target y.csv --id id"
SECOND = "--view clinic=clinic2.csv --view genes=genes2.csv --id id"
FORMULA = "=HYPERLINK(1)<script>"


def cohort(rows, seed):
    generator = np.random.default_rng(seed)
    index = pd.Index([f"P{seed}x{row}" for row in range(rows)], name="id")
    genes = pd.DataFrame(generator.normal(size=(rows, 40)), index).add_prefix("g")
    clinic = pd.DataFrame({"age": generator.normal(60, 10, rows), "sex": generator.choice([FORMULA, "f"], rows)}, index)
    log_odds = 2.5 * (genes["g3"] - genes["g7"]) + (clinic["age"] - 60) / 4 + generator.logistic(size=rows)
    views = {"clinic": clinic, "genes": genes, "noise": pd.DataFrame({"n": generator.normal(size=rows)}, index)}
    return views, pd.Series(np.where(log_odds > 0, "yes", "no"), index, name="y")


VIEWS, Y = cohort(160, 0)
NEW, NEW_Y = cohort(150, 1)
SHIFTED = {"clinic": NEW["clinic"], "genes": 50 * np.exp(NEW["genes"] / 2)}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("study"))
    tables = VIEWS | {"y": Y, "y2": NEW_Y[:40]} | {f"{name}2": view for name, view in SHIFTED.items()}
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(panel, "_ENOUGH_ROWS", 1)
        folder.fitted = folder.succeed(f"fit {FIRST} --max-columns 3 --holdout 0.3 --set epochs=0 --out m.keras")
    folder.model = load(folder / "m.keras")
    return folder


@pytest.fixture(scope="module")
def page(study):
    options = "--given clinic --subgroup sex --threshold 0.2 --files exhibits"
    assert "held out" in study.succeed(f"report m.keras {FIRST} {options} --out r.html").err
    return study / "r.html"


@pytest.mark.usefixtures("eager")
def test_a_panel_needs_only_its_columns_and_may_be_told_to_do_without_one(study):
    model = study.model
    assert model.selected_columns_ == {"clinic": ["age"], "genes": ["g3", "g7"]} and "'g3', 'g7'" in study.fitted.err
    own = {view: NEW[view][columns] for view, columns in model.selected_columns_.items()}
    expected = model.predict_proba(NEW)
    np.testing.assert_array_equal(model.predict_proba(own), expected)
    np.testing.assert_array_equal(model.predict_proba([view.to_numpy() for view in NEW.values()]), expected)
    assert len(model.column_importance(NEW, NEW_Y)) == 43  # a test of only the chosen ones would flatter them

    lacking = own | {"genes": NEW["genes"].drop(columns="g7")}
    with pytest.raises(ValueError, match="allow_missing_columns=True"):
        model.predict(lacking)
    with pytest.warns(UserWarning, match="lacks 1 of the model's 2 columns"):
        found = load(study / "m.keras").set_params(allow_missing_columns=True).predict_proba(lacking)
    np.testing.assert_array_equal(found, model.predict_proba(own | {"genes": own["genes"].assign(g7=np.nan)}))

    lacking["genes"].to_csv(study / "few.csv")
    NEW_Y.to_csv(study / "all.csv")
    line = "evaluate m.keras --view genes=few.csv --view clinic=clinic2.csv --target all.csv --id id --json"
    assert "--allow-missing-columns" in study.error(line)
    scores = json.loads(study.succeed(f"{line} --allow-missing-columns").out)
    lower, upper = scores["intervals"]["accuracy"]
    assert lower < scores["accuracy"] == np.mean((found[:, 1] > 0.5) == (NEW_Y == "yes")) < upper


def test_an_adapted_panel_recovers_and_its_file_gives_the_same_answers_without_tensorflow(study, recwarn, monkeypatch):
    monkeypatch.setattr(archive, "MOST_BYTES_WITH_GRAPH", 10**7)
    assert "Aligned 'clinic', 'genes'" in study.succeed(f"adapt m.keras {SECOND} --target y2.csv --out a.keras").err
    assert archive.read_graph(study / "a.keras")[1]
    local = load(study / "a.keras")
    assert local.adaptation_["labelled_rows"] == 40 and local.adaptation_["rows"] == 150
    assert local.score(SHIFTED, NEW_Y) > study.model.score(NEW, NEW_Y) - 0.05
    assert not [warning for warning in recwarn if "shifted" in str(warning.message)]
    assert study.model.score(SHIFTED, NEW_Y) < 0.75

    gappy = SHIFTED | {"genes": SHIFTED["genes"].assign(g3=SHIFTED["genes"]["g3"].where(np.arange(150) % 7 > 0))}
    gappy["genes"].to_csv(study / "gappy.csv")
    result = study.succeed(f"predict a.keras {SECOND.replace('genes2', 'gappy')} --view noise.csv --out p.csv")
    table = pd.read_csv(study / "p.csv")
    np.testing.assert_allclose(table["probability_yes"], local.predict_proba(gappy)[:, 1], atol=1e-6)
    np.testing.assert_allclose(table["novelty_genes"], local.novelty(gappy)["genes"], atol=1e-6)
    assert "warning" not in result.err
    assert not [array.shape for array in stored.in_pickle(local) if {40, 150} & set(array.shape)]


@pytest.mark.usefixtures("eager")
def test_labels_refuse_an_alignment_that_harms_and_a_prevalence_sets_the_mean(study):
    # Nearly all are cases, so aligning makes them look like the training rows, of which half were.
    views, y = cohort(900, 2)
    rows = np.r_[np.flatnonzero(y == "yes")[:190], np.flatnonzero(y == "no")[:10]]
    views = {name: view.iloc[rows] for name, view in views.items()}
    before = study.model.predict_proba(views)
    local = study.model.adapt(views, prevalence=0.95)
    assert local.predict_proba(views)[:, 1].mean() == pytest.approx(0.95, abs=1e-3)
    np.testing.assert_array_equal(study.model.predict_proba(views), before)
    with pytest.raises(ValueError, match="adapted already"):
        local.adapt(views)
    with pytest.raises(ValueError, match="nothing to adapt by"):
        study.model.adapt({name: view[:9] for name, view in views.items()})

    narrow = NEW | {"clinic": NEW["clinic"].assign(age=60 + np.random.default_rng(0).normal(0, 0.01, 150))}
    truth = np.where(NEW["genes"]["g3"] > NEW["genes"]["g7"], "yes", "no")
    assert "clinic" not in study.model.adapt(narrow, truth).adaptation_["aligned_views"]


def test_the_report_has_what_a_reviewer_asks_for_and_saves_its_exhibits_as_text(page, study):
    text = page.read_text(encoding="utf-8")
    wanted = ["Table 1", "ROC curve", "Precision-recall", "positive predictive value", "Calibration slope"]
    wanted += ["Decision curve", "Scores by subgroup", "Shift from", "adjusted for clinic", "Odds ratio", "seed was 0"]
    assert [words for words in wanted if words not in text] == []
    assert f"numpy {np.__version__}" in text and "P0x" not in text and "<script>" not in text
    files = sorted((study / "exhibits").iterdir())
    assert [file.suffix for file in files] == [".svg"] * text.count("<img") + [".csv"] * text.count("<table")
    subgroups = pd.read_csv(next(file for file in files if "scores-by-subgroup" in file.name))
    assert subgroups["Subgroup"].tolist() == [f"sex: {FORMULA}", "sex: f"] and subgroups["Rows"].sum() == 48


def test_a_browser_draws_every_figure_and_nothing_overflows_a_narrow_screen(page, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs Chromium on the PATH")
    # The page's own policy allows no script, so a frame around it takes the measurements.
    (tmp_path / "frame.html").write_text(f"""<iframe width="360" src="{page.as_uri()}" onload="
        const inner = this.contentDocument;
        const drawn = [...inner.images].filter(image => image.naturalWidth > 0).length;
        const overflow = inner.documentElement.scrollWidth - inner.documentElement.clientWidth;
        document.title = [drawn, overflow].join()"></iframe>""")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-quic"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    result = subprocess.run([*command, (tmp_path / "frame.html").as_uri()], capture_output=True, text=True, timeout=120)
    assert re.findall("<title>(.*)</title>", result.stdout) == [f"{page.read_text(encoding='utf-8').count('<img')},0"]


@pytest.fixture
def small_baselines(monkeypatch):
    monkeypatch.setattr(baselines, "_TREES", 10)
    monkeypatch.setattr(baselines, "_INNER_FOLDS", 2)
    monkeypatch.setattr(panel, "_ENOUGH_ROWS", 1)


@pytest.mark.usefixtures("eager", "small_baselines")
def test_compare_gives_the_added_value_of_a_panel_site_by_site(study):
    pd.DataFrame({"y": Y, "site": np.resize(["north", "south"], 160)}).to_csv(study / "sites.csv")
    data = "--view clinic.csv --view genes.csv --target sites.csv --id id --sites site --given clinic"
    options = "--max-columns genes=2 --no-views-alone --set epochs=0 --json"
    result = json.loads(study.succeed(f"compare {data} {options}").out)
    assert 0 < result["added_value"]["lower"] < result["added_value"]["gain"] and "improves" in result["findings"][0]
    assert {row["column"]: row["frequency"] for row in result["selection"]} == dict.fromkeys(
        ["age", "sex", "g3", "g7"], 1
    )
    assert result["panel_sizes"]["4"]["log_loss"] < result["panel_sizes"]["3"]["log_loss"]
    assert [site["rows"] for site in result["site_scores"].values()] == [80, 80]


@pytest.mark.usefixtures("eager", "small_baselines")
def test_a_pipelines_steps_see_only_training_rows_and_pairs_are_compared_with_themselves():
    generator = np.random.default_rng(0)
    subjects, y = np.arange(60) // 2, np.arange(60) % 2
    x = (
        10 * generator.normal(size=(30, 20))[subjects]
        + generator.normal(size=(60, 20))
        + 4 * np.outer(y, np.arange(20) == 5)
    )
    seen = []

    def best_correlation(x, y):
        seen.append(len(x))
        return np.abs(np.corrcoef(x.T, y)[-1, :-1])

    pipeline = make_pipeline(SelectKBest(best_correlation, k=1), MvDGPClassifier(epochs=0))
    result = cross_validate(pipeline, x, y, groups=subjects, paired=True, cv=2, verbose=False)
    assert seen == [30, 30] and result.scores["accuracy"].iloc[0] > 0.9
