import os
import re
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from experiments import records
from experiments.leaderboard import __main__ as leaderboard
from experiments.leaderboard import (
    automl,
    automl_worker,
    encoding,
    features,
    logistic,
    methods,
    plot,
    sets,
    stress,
    summary,
    trees,
)


@pytest.mark.usefixtures("eager")
@pytest.mark.skipif("MVDGP_DATA_DIR" not in os.environ, reason="needs the public data sets in MVDGP_DATA_DIR")
def test_the_tables_quick_mode_runs_and_resumes(tmp_path, monkeypatch, capsys):
    from experiments.paper import tables  # imports TensorFlow, which the leaderboard's tests do without

    monkeypatch.setattr(records, "RESULTS", tmp_path)
    command = ["--quick", "--methods", "PreMvDGP", "DNN", "DSVI-DGP-V2", "SGHMC-DGP-Con", "logistic", "RBF SVM"]
    tables.main(command)
    table = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| Cornell")]
    assert len(table) == 6 and table[0].startswith("| Cornell | PreMvDGP | 1 |") and table[0].endswith("| 84.4 |")

    monkeypatch.setattr(tables, "run", lambda *_: pytest.fail("a finished run was repeated"))
    tables.main(command)
    assert capsys.readouterr().out.splitlines()[2:] == table


def test_the_baselines_see_each_view_with_a_mean_squared_row_norm_of_one(views):
    from experiments.paper.methods import concatenation

    views["b"] = np.where(views["b"] > 1, 5.0, 0.0)
    joined = concatenation(views)(views)
    assert [np.square(part).sum(1).mean() for part in np.split(joined, [3], axis=1)] == pytest.approx([1, 1])


def test_every_documented_command_finds_its_script():
    text = "".join(page.read_text(encoding="utf-8") for page in (Path(__file__).parents[1] / "docs").glob("*.md"))
    names = set(re.findall(r"python -m (experiments(?:\.\w+)+)", text))
    assert {"experiments.paper.tables", "experiments.speed.scaling", "experiments.gplvm.mocap"} <= names
    for name in names:
        spec = find_spec(name)
        script = find_spec(f"{name}.__main__") if spec.submodule_search_locations else spec
        assert '__name__ == "__main__"' in Path(script.origin).read_text(encoding="utf-8"), name


def generated(regression=False, rows=75):
    """A view with the signal and some gaps, and a view of counts with none."""
    generator = np.random.default_rng(0)
    y = np.arange(rows) % 3
    signal = 4 * np.eye(3)[y] + generator.standard_normal((rows, 3))
    signal[:2] = np.nan
    views = {"signal": signal, "counts": generator.poisson(0.05, (rows, 4)).astype(np.uint8)}
    return sets.Data(views, np.column_stack([y, -10.0 * y]) if regression else y)


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(sets.Data, "inner_folds", lambda data: data.folds(2))
    monkeypatch.setattr(trees, "TRIAL_TREES", 5)
    monkeypatch.setattr(trees, "TREES", 15)


@pytest.fixture
def board(tmp_path, monkeypatch, hasty):
    """Flags for two sets in a folder, with the class frequencies standing in for our method."""
    monkeypatch.setattr(records, "RESULTS", tmp_path)
    monkeypatch.setattr(methods, "import_tensorflow", lambda: None)
    monkeypatch.delenv(automl.PYTHON_VARIABLE, raising=False)
    for name, data in (("classes", generated()), ("numbers", generated(regression=True))):
        monkeypatch.setitem(methods.BY_TASK[data.task], methods.OURS, methods.no_inputs)
        np.savez(tmp_path / f"{name}.npz", y=data.y, **{f"view_{key}": view for key, view in data.views.items()})
    return ["--data", str(tmp_path), "--sets", "classes", "numbers"]


def test_the_leaderboard_runs_resumes_and_shows_a_loss(board, tmp_path, monkeypatch, capsys):
    command = [*board, "--methods", "MvDGP", "L2 logistic", "ridge"]
    leaderboard.main(command)
    tables = capsys.readouterr().out.partition("###")[2]
    assert len(re.findall(r"\| (classes|numbers) \|.*\| behind \|", tables)) == 3
    assert (tmp_path / "leaderboard.png").exists()

    monkeypatch.setattr(plot, "draw", lambda *_: None)
    monkeypatch.setattr(leaderboard, "score", lambda *_: {"accuracy": 100.0})
    leaderboard.main(command)
    assert capsys.readouterr().out == "###" + tables
    leaderboard.main([*board, "--methods", "MvDGP", "--again", "--folds", "1"])
    assert "| classes | **100.0** |" in capsys.readouterr().out


def test_a_stress_check_fails_a_model_that_ignores_its_inputs(board, monkeypatch, capsys):
    check = stress.CHECKS["few columns"]._replace(
        folds={"classes": 1}, split=stress.plain, reference=("RBF SVM", stress.plain)
    )
    monkeypatch.setitem(stress.CHECKS, "few columns", check)
    stress.main([*board[:2], "--checks", "few columns"])
    assert capsys.readouterr().out.endswith("| no |\n")


@pytest.mark.parametrize("regression", [False, True])
def test_every_baseline_finds_a_plain_signal(regression, hasty):
    train, test = generated(regression).split(0)
    skipped = {methods.OURS, methods.REFERENCE, *methods.SINGLE_TARGET} | (
        set() if find_spec("lightgbm") else {"boosting"}
    )
    for method in methods.methods_for(train).keys() - skipped:
        scores = methods.score(method, train, test)
        assert scores["r2"] > 0.6 if regression else scores["log loss"] < 0.5, method


@pytest.mark.parametrize("l1", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_logistic_solver_agrees_with_scikit_learn(l1, container):
    data = generated().take(np.arange(2, 75))
    x, strength = np.hstack(list(data.views.values())), 0.02
    ours = logistic.Softmax(container(x), data.y, 3, l1).fit(strength, tolerance=1e-7)
    # scikit-learn 1.8 dropped `penalty` in favour of `l1_ratio` alone.
    penalty = {"penalty": "elasticnet"} if LogisticRegression().get_params().get("penalty") == "l2" else {}
    theirs = LogisticRegression(C=1 / strength / len(x), l1_ratio=l1, solver="saga", tol=1e-7, max_iter=9999, **penalty)
    assert softmax(ours.logits(x), axis=1) == pytest.approx(theirs.fit(x, data.y).predict_proba(x), abs=0.01)


@pytest.mark.parametrize("scaling", features.SCALINGS)
def test_new_rows_do_not_move_the_scaling(scaling):
    words = np.random.default_rng(0).poisson(0.1, (30, 100))
    first, second = (features.scale_view(words[:20], new, scaling) for new in (words[20:], 9 + words[20:]))
    assert first[:20] == pytest.approx(second[:20])


@pytest.mark.parametrize("regression", [False, True])
def test_no_fold_splits_a_group(regression):
    data = generated(regression)
    data = sets.Data(data.views, data.y, groups=np.arange(75) // 3)
    for part in (data, data.split(0)[0]):
        for train, test in part.inner_folds():
            assert not set(part.groups[train]) & set(part.groups[test])


def test_the_t_test_allows_for_overlapping_training_rows():
    # The mean is 3 and the variance 2.5, so t = 3 / sqrt(2.5 * (1/5 + 1/4)) = 2.83. The plain test gives p = 0.013.
    assert summary.corrected_t_test(np.arange(1.0, 6.0)) == pytest.approx(0.0474, abs=1e-4)


def test_a_method_is_not_compared_on_a_set_that_it_has_not_finished():
    runs = [("a", "MvDGP", 0, 99), ("a", "boosting", 0, 80), ("a", "boosting", 1, 70)]
    runs += [("b", "MvDGP", 0, 50), ("b", "boosting", 0, 60)]
    table = summary.means(pd.DataFrame(runs, columns=["set", "method", "fold", "accuracy"]), "accuracy")
    assert summary.ranks(table, "accuracy").to_dict("index") == {"b": {"MvDGP": 2, "boosting": 1}}


def saved_cohort(folder, **outcome):
    """60 samples of 20 subjects. The view `lab` is in another order, and lacks the first sample."""
    ids = [f"s{row}" for row in range(60)]
    stage = np.where(np.arange(60) % 2, "None", "late")
    tables = {
        "outcome": pd.DataFrame({"id": ids, "subject": np.arange(60) // 3, "cohort": "a", **outcome}),
        "clinic": pd.DataFrame({"id": ids, "stage": stage, "age": [np.nan, *range(59)], "cohort": "a"}),
        "lab": pd.DataFrame({"id": ids, "level": np.arange(60.0)})[:0:-1],
    }
    folder.mkdir()
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv.gz", index=False)
    return sets.load(folder.name, folder.parent, folder.parent)


def test_a_cohort_is_matched_by_id_and_keeps_its_categories_and_gaps(tmp_path):
    data = saved_cohort(tmp_path / "trial", y=[3, 7] * 30)
    assert {name: list(view) for name, view in data.views.items()} == {"clinic": ["stage", "age"], "lab": ["level"]}
    assert list(data.views["clinic"]["stage"][:2]) == ["late", "None"]
    np.testing.assert_array_equal(data.views["lab"]["level"], [np.nan, *range(1, 60)])
    np.testing.assert_array_equal(data.y, [0, 1] * 30)
    np.testing.assert_array_equal(data.groups, np.arange(60) // 3)


@pytest.mark.parametrize(("name", "events"), [("flchain", [False, True, True]), ("pbc", [False, False, True])])
def test_every_death_is_an_event_and_a_transplant_is_not(name, events, tmp_path):
    data = saved_cohort(tmp_path / name, time=np.arange(1, 61), event=[0, 1, 2] * 20)
    assert list(data.y["event"]) == events * 20


def test_a_cohort_with_a_gap_in_its_outcome_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no gaps"):
        saved_cohort(tmp_path / "trial", y=[np.nan, 1.0] * 30)


def test_our_model_gets_a_cohorts_tables_and_a_baseline_gets_numbers(board, tmp_path, monkeypatch):
    saved_cohort(tmp_path / "trial", y=["no", "yes"] * 30)
    given = []

    def ours(train, new):
        given.extend([train.views["clinic"], new["clinic"]])
        return methods.no_inputs(train, new)

    monkeypatch.setitem(methods.CLASSIFIERS, methods.OURS, ours)
    flags = ["--cohorts", str(tmp_path), "--sets", "trial", "--folds", "1"]
    leaderboard.main([*flags, "--methods", "MvDGP", "L2 logistic"])
    assert [list(table) for table in given] == [["stage", "age"]] * 2
    runs = pd.DataFrame(records.Records("leaderboard").rows).set_index("method")
    assert runs["loss"]["L2 logistic"] < 0.2 < runs["loss"]["MvDGP"]
    assert list(runs["rows"]) == [60, 60]


def test_categories_and_medians_come_from_the_training_rows():
    train = {"a": pd.DataFrame({"dose": [1.0, 3.0, np.nan], "site": ["x", "y", "x"]})}
    new = {"a": pd.DataFrame({"dose": [np.nan, 100.0, np.nan], "site": ["y", "unseen", None]})}
    _, matrices = encoding.matrices(train, new)
    # The columns are the dose, whether it is a gap, site x and site y.
    np.testing.assert_array_equal(matrices["a"], [[2, 1, 0, 1], [100, 0, 0, 0], [np.nan] * 4])
    table = encoding.one_table(train, new)
    np.testing.assert_array_equal(table.new, [[np.nan, 1], [100, np.nan], [np.nan, np.nan]])
    assert list(table.is_category) == [False, True]


def test_the_loss_of_numbers_is_in_the_training_targets_standard_deviations():
    views = {"x": np.zeros((2, 1))}
    train = sets.Data(views, np.array([[-2.0], [2.0]]))
    test = sets.Data(views, np.array([[-6.0], [6.0]]))
    assert methods.score(methods.REFERENCE, train, test)["loss"] == pytest.approx(3)


def test_losses_are_compared_on_shared_folds_and_averaged_geometrically():
    runs = [
        {"set": "small", "method": "MvDGP", "fold": 0, "log loss": 0.1},
        {"set": "small", "method": "MvDGP", "fold": 1, "log loss": 9.0},
        {"set": "small", "method": "AutoGluon", "fold": 0, "loss": 0.8, "rows": 1999},
        {"set": "large", "method": "MvDGP", "fold": 0, "r2": 0.64},
        {"set": "large", "method": "AutoGluon", "fold": 0, "r2": 0.91, "loss": 7.0, "rows": 2000},
    ]
    assert "| AutoGluon | 2.000 (2) | 8.000 (1) | 0.500 (1) |" in next(summary.loss_report(pd.DataFrame(runs)))


@pytest.mark.parametrize("y", [["no", "yes"] * 30, [0.0, 1.0] * 30], ids=["classes", "numbers"])
def test_catboost_reads_a_category(y, tmp_path, monkeypatch):
    pytest.importorskip("catboost")
    monkeypatch.setattr(trees, "CATBOOST_TREES", 100)
    train, test = saved_cohort(tmp_path / "trial", y=y).split(0)
    assert methods.score("CatBoost", train, test)["loss"] < 0.3


def test_autogluon_is_sent_whole_groups_and_its_budget(tmp_path, monkeypatch):
    worker = tmp_path / "worker.py"
    worker.write_text(
        "import sys, numpy as np\n"
        "folder, seconds = sys.argv[1:3]\n"
        "np.save(folder + '/answer.npy', [float(seconds), *np.load(folder + '/problem.npz')['fold']])"
    )
    monkeypatch.setattr(automl, "_WORKER", worker)
    data = saved_cohort(tmp_path / "trial", y=np.arange(60.0))
    seconds, *folds = automl.autogluon(data, data.views, automl.Settings(sys.executable, 12.0))
    assert seconds == 12
    assert len(set(folds)) == automl.BAG_FOLDS
    assert (pd.Series(folds).groupby(data.groups).nunique() == 1).all()


def test_autogluons_clock_follows_cpu_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1000.0)
        patch.setattr(time, "process_time", lambda: 5.0)
        automl_worker.count_cpu_time()
        now = time.time()
    assert now == 1005


def test_asking_for_autogluon_without_its_environment_names_the_flag(board, capsys):
    with pytest.raises(SystemExit):
        leaderboard.main([*board, "--methods", "AutoGluon"])
    assert "AutoGluon cannot run. Name the Python of its environment with --autogluon" in capsys.readouterr().err
