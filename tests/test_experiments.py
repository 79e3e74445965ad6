import os
import re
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
from experiments.leaderboard import features, logistic, methods, plot, sets, stress, summary, trees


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
    assert {"experiments.tables", "experiments.scaling", "experiments.mocap"} <= names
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
    for name, data in (("classes", generated()), ("numbers", generated(regression=True))):
        monkeypatch.setitem(methods.methods_for(data), methods.OURS, methods.no_inputs)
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
    skipped = {methods.OURS, methods.REFERENCE} | (set() if find_spec("lightgbm") else {"boosting"})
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
