"""From files to answers, with tiny models."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import mvdgp_tf
from mvdgp_tf.cli import saved
from mvdgp_tf.data.tables import read_tables

VIEWS = "--view blood.csv --view scan=scan.csv --id id"


@pytest.fixture(scope="module", autouse=True)
def load_each_model_once():
    """Tracing is most of a command's time, and a model that is loaded again traces again."""
    loaded, load = {}, saved.archive.load

    def load_once(path):
        return loaded.get(key := path.resolve()) or loaded.setdefault(key, load(path))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(saved.archive, "load", load_once)
        yield


@pytest.fixture(scope="module")
def classified(shared_patients):
    options = "--text-column blood=ward --holdout 0.25 --out classes.keras"
    return shared_patients, shared_patients.fit(f"{VIEWS} --target outcome.csv {options}")


@pytest.fixture(scope="module")
def regressed(shared_patients):
    x = np.random.default_rng(0).normal(size=(40, 2))
    table = pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "height": 100 + x[:, 0], "weight": x.sum(1)})
    table.to_csv(shared_patients / "all.csv", index=False)
    targets = "--target all.csv --target-column height --target-column weight"
    result = shared_patients.fit(f"--view all.csv {targets} --quiet --set pretrain=false --out values.keras")
    return shared_patients, table, result


def test_fit_tells_what_it_read_and_shows_progress(classified):
    _, result = classified
    for expected in ("text in 'group', 'ward'", "missing in 5 of the rows", "into 3 classes", "Stage 1/3", "Stage 3/3"):
        assert expected in result.err


def test_predictions_are_the_loaded_estimators_and_stay_text(classified):
    folder, _ = classified
    folder.succeed(f"predict classes.keras {VIEWS} --out p.parquet")
    table = pd.read_parquet(folder / "p.parquet")
    files = {"blood": folder / "blood.csv", "scan": folder / "scan.csv"}
    views, _, ids = read_tables(files, id_column="id", categorical={"blood": ["ward"]})
    model = saved.archive.load(folder / "classes.keras")
    assert isinstance(model, mvdgp_tf.MvDGPClassifier) and not model.verbose
    assert list(table["id"]) == ids and ids[7] == "007"
    assert list(table["prediction"]) == list(model.predict(views))
    np.testing.assert_allclose(table[[f"probability_{c}" for c in model.classes_]], model.predict_proba(views))
    np.testing.assert_allclose(table["uncertainty"], model.predict_uncertainty(views).total)

    folder.succeed(f"predict classes.keras {VIEWS} --out p.csv")
    assert set(pd.read_csv(folder / "p.csv", dtype=str)["prediction"]) == {"07", "<script>", "'=1+1"}


def test_columns_match_by_name_and_new_categories_are_announced(classified):
    folder, _ = classified
    (folder / "one.csv").write_text("iron,salt,group,ward\n1.5,0.5,NA,01\n")
    (folder / "other.csv").write_text("ward,note,salt,group,iron\n01,x,0.5,Z,1.5\n")
    folder.succeed("predict classes.keras --view blood=one.csv --out one_p.csv")
    err = folder.succeed("predict classes.keras --view blood=other.csv --out other_p.csv").err
    assert "No file was given for 'scan'" in err and "column 'group': 'Z' not seen" in err
    assert (folder / "one_p.csv").read_text() == (folder / "other_p.csv").read_text()


@pytest.mark.parametrize(
    ("views", "cause"),
    [("--view urine=scan.csv", "no view 'urine'; it has 'blood', 'scan'"), ("--view blood=scan.csv", "no column")],
)
def test_a_failed_prediction_leaves_the_output_whole(classified, views, cause):
    folder, _ = classified
    (folder / "old.csv").write_text("old")
    assert cause in folder.error(f"predict classes.keras {views} --id id --out old.csv")
    assert (folder / "old.csv").read_text() == "old"


def test_evaluate_finds_the_held_out_rows_whatever_the_order_of_the_files(classified):
    folder, fitted = classified
    result = folder.succeed("evaluate classes.keras --view scan.csv --view blood.csv --id id --target outcome.csv")
    assert result.out == fitted.out
    assert "15 of 60 rows" in result.err


def test_evaluate_agrees_with_the_predictions_and_warns_of_training_rows(classified):
    folder, _ = classified
    folder.succeed("predict classes.keras --view blood.csv --id id --out q.parquet")
    table = pd.read_parquet(folder / "q.parquet").merge(pd.read_csv(folder / "outcome.csv", dtype=str))
    result = folder.succeed("evaluate classes.keras --view blood.csv --id id --target outcome.csv --rows all --json")
    scores = json.loads(result.out)
    assert scores["rows"] == 60
    assert scores["accuracy"] == pytest.approx(np.mean(table["prediction"] == table["outcome"]))
    assert scores["log_loss"] == pytest.approx(log_loss(table["outcome"], table.filter(like="probability_")))
    assert "trained on these rows" in result.err


def test_an_unknown_label_and_a_forgotten_id_are_named(classified):
    folder, _ = classified
    (folder / "scan2.csv").write_text("volume\n1\n2\n")
    (folder / "y2.csv").write_text("outcome\n07\n7\n")
    result = folder.run("evaluate classes.keras --view scan=scan2.csv --target y2.csv --rows all")
    assert "fitted with --id id" in result.err and "The label '7' at row 1" in result.err


def test_report_says_which_rows_it_shows(classified):
    folder, _ = classified
    folder.succeed(f"report classes.keras {VIEWS} --target outcome.csv --out r.html")
    page = (folder / "r.html").read_text(encoding="utf-8")
    assert "15 of 60 rows" in page and "&lt;script&gt;" in page and "<script" not in page


def test_several_targets_keep_their_names(regressed):
    folder, table, fitted = regressed
    assert "regression on 'height', 'weight'" in fitted.err and "Stage" not in fitted.err
    folder.succeed("predict values.keras --view all.csv --out v.csv")
    answers = pd.read_csv(folder / "v.csv")
    mean, std = saved.archive.load(folder / "values.keras").predict({"all": table[["u", "v"]]}, return_std=True)
    np.testing.assert_allclose(answers[["prediction_height", "prediction_weight"]], mean)
    np.testing.assert_allclose(answers[["std_height", "std_weight"]], std)

    table[::-1][["weight", "v", "u", "height"]].to_csv(folder / "renamed.csv", index=False)
    line = "evaluate values.keras --view renamed.csv --target renamed.csv"
    swapped = f"{line} --target-column weight --target-column height --json"
    rmse = json.loads(folder.succeed(swapped).out)["rmse"]
    assert rmse["height"] == pytest.approx(np.sqrt(np.mean((table["height"] - mean[:, 0]) ** 2)))
    assert f"{rmse['weight']:.4g}" in folder.succeed(line).out.splitlines()[-1]


def test_export_writes_the_signature_and_replaces_nothing_but_an_export(regressed):
    folder, *_ = regressed
    line, export = "export values.keras --out exports/values/1", folder / "exports/values/1"
    for _ in range(2):
        folder.succeed(line)
    description = json.loads((export / "assets.extra/mvdgp.json").read_text())
    assert description["inputs"]["all"]["columns"] == ["u", "v"]
    for name in ("notes.txt", "assets.extra/tf_serving_warmup_requests"):
        (export / name).write_text("precious")
        assert name in folder.error(line)
        assert (export / name).read_text() == "precious"


def test_a_keras_model_predicts_from_arrays(patients, views, labels, eager):
    model = mvdgp_tf.MvDGP.from_data(views, labels, num_inducing=4)
    model.save(patients / "bare.keras")
    np.savez(patients / "data.npz", y=labels, **views)
    patients.succeed("predict bare.keras --view data.npz --out p.csv")
    np.testing.assert_allclose(pd.read_csv(patients / "p.csv").filter(like="probability"), model.predict(views), 1e-5)
    assert "accuracy" in patients.succeed("evaluate bare.keras --view data.npz --target data.npz").out


def test_a_failed_fit_leaves_the_old_model_whole(patients):
    (patients / "m.keras").write_text("old")
    line = f"fit {VIEWS} --target outcome.csv --out m.keras --set"
    assert "no option 'depth'" in patients.error(f"{line} depth=3")
    assert "kernel must be one of" in patients.error(f"{line} kernel=cubic")
    assert (patients / "m.keras").read_text() == "old"


def test_demo_compares_three_models_with_and_without_a_view(patients, monkeypatch):
    small = partial(mvdgp_tf.MvDGPClassifier, epochs=0, dnn_epochs=0, num_inducing=64, batch_size=512)
    monkeypatch.setattr(mvdgp_tf, "MvDGPClassifier", small)
    header, *rows = patients.succeed("demo").out.splitlines()
    assert "one view missing" in header and [row.split()[0] for row in rows] == ["Multi-view", "Tuned", "Random"]
    assert all(90 < float(row.split()[-2][:-1]) < 100 for row in rows)
