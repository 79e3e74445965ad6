import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, train_test_split

from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, MvDGPSurvival, Views, cross_validate
from mvdgp_tf.analysis.comparing.answers import OURS, Answers
from mvdgp_tf.analysis.comparing.comparison import Comparison
from mvdgp_tf.outcomes import Classes, baselines
from mvdgp_tf.outcomes.baselines import CHANCE, FOREST, LINEAR
from tests.helpers import POOLED, censored_times, normal_views, several_labels

pytestmark = pytest.mark.usefixtures("eager")
FAST = POOLED | {"epochs": 0}
BRIEF = {"cv": 2, "views_alone": False, "verbose": False}


@pytest.fixture(autouse=True)
def small_baselines(monkeypatch):
    monkeypatch.setattr(baselines, "_TREES", 25)
    monkeypatch.setattr(baselines, "_INNER_FOLDS", 2)


def test_views_are_split_by_scikit_learn_with_their_forms_and_labels():
    frame = pd.DataFrame({"x": np.arange(10.0)}, index=list("abcdefghij"))
    views = Views({"frame": frame, "words": sparse.eye(10, format="csr"), "photo": np.zeros((10, 4, 4, 3))})
    train, test, _, y = train_test_split(views, np.arange(10), test_size=3, random_state=0)
    assert (len(train), len(test), list(test.keys())) == (7, 3, ["frame", "words", "photo"])
    assert test["frame"]["x"].tolist() == test["words"].indices.tolist() == y.tolist()
    assert test.index.equals(frame.index[y]) and test["photo"][0, 0].shape == (4, 4, 3)


def test_the_predictions_and_scores_are_those_of_scikit_learns_own_cross_validation(tmp_path, capsys):
    views = normal_views(80)
    y, folds = np.where(views["a"][:, 0] > 0.5, "<b>", "no"), KFold(2, shuffle=True, random_state=1)
    y[0] = "once"
    result = cross_validate(model := MvDGPClassifier(**FAST), views, y, cv=folds)
    with pytest.warns(RuntimeWarning, match="Number of classes"):
        theirs = cross_val_predict(model, Views(views), y, cv=folds, method="predict_proba")
    np.testing.assert_allclose(result.predictions, theirs, atol=0.02)  # but for the class that a fold lacks
    assert list(result.scores.index) == [OURS, CHANCE, LINEAR, FOREST, "MvDGP on a alone", "MvDGP on b alone"]
    assert result.scores["log_loss"][OURS] == pytest.approx(metrics.log_loss(y, result.predictions))
    assert result.scores["auc"][CHANCE] == 0.5 and result.scores["accuracy"].iloc[-2:].diff().iloc[1] < -0.1
    assert ((result.lower <= result.scores) & (result.scores <= result.upper)).all(axis=None) and result.beats_chance
    assert "12/12" in capsys.readouterr().err and not hasattr(model, "model_")
    result.write_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "the best baseline" in page and "<td>&lt;b&gt;</td>" in page


def test_a_grid_search_takes_named_views(views, labels):
    search = GridSearchCV(MvDGPClassifier(**FAST), {"num_inducing": [8]}, cv=2, refit=False).fit(Views(views), labels)
    assert search.best_score_ > 0.7


def test_near_copies_with_labels_by_group_are_chance_whether_or_not_the_groups_are_given():
    generator, groups = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    x, y = generator.normal(size=(30, 8))[groups] + 0.05 * generator.normal(size=(120, 8)), groups % 2
    found, honest = (cross_validate(MvDGPClassifier(**FAST), x, y, groups=g, **BRIEF) for g in (None, groups))
    assert not found.beats_chance and not honest.beats_chance and "chance" in honest.findings[0]
    assert honest.scores["log_loss"][OURS] == pytest.approx(np.log(2), abs=0.06)
    with pytest.raises(ValueError, match="on both sides"):
        cross_validate(MvDGPClassifier(), x, y, groups=groups, cv=[(np.arange(118), np.arange(118, 120))])
    with pytest.raises(ValueError, match="from 2 to the 30 groups"):
        cross_validate(MvDGPClassifier(), x, y, groups=groups, cv=31)


@pytest.mark.parametrize(
    ("make", "outcome", "score", "least"),
    [
        (MvDGPSurvival, censored_times, "concordance", 0.65),
        (MvDGPClassifier, several_labels, "auc", 0.75),
        (MvDGPRegressor, lambda views: views["a"][:, 0] + 0.1 * views["b"][:, 0], "r2", 0.5),
    ],
)
def test_every_method_finds_a_plain_signal_in_every_outcome(make, outcome, score, least):
    y = outcome(views := normal_views(100))
    result = cross_validate(make(**FAST), views, y, **BRIEF, repeats=1 + (make is MvDGPRegressor))
    assert (result.scores[score].drop(CHANCE) > least).all() and result.scores[score][CHANCE] <= 0.5
    assert result.predictions.shape == ((100, 3) if score == "auc" else (100,)) and len(result.to_frame()) == 100


@pytest.mark.parametrize(
    ("ours", "verdict", "words"), [(0.9, "better", "beat"), (0.71, "tie", "can't be told"), (0.55, "worse", "lost to")]
)
def test_the_verdict_follows_the_size_of_the_gap(ours, verdict, words):
    generator, y = np.random.default_rng(0), np.arange(300) % 2

    def right_with(chance, spread=0.05):
        p = np.clip(np.where(y, chance, 1 - chance) + spread * generator.normal(size=300), 0.01, 0.99)
        return {"probabilities": np.c_[1 - p, p]}

    outputs = {OURS: right_with(ours), CHANCE: right_with(0.5, 0), LINEAR: right_with(0.6), FOREST: right_with(0.7)}
    answers = Answers(Classes(np.arange(2)), y, np.arange(300), np.arange(300), outputs, 1.25)
    result = Comparison.of(answers, "log_loss", 5, True, pd.RangeIndex(300))
    assert (result.verdict, result.best_baseline) == (verdict, FOREST) and words in result.findings[0]


def test_the_names_of_a_sparse_anndatas_rows_and_of_the_targets_are_kept(tmp_path):
    anndata = pytest.importorskip("anndata")
    x, names = normal_views(60)["a"], pd.Index([f"cell{row}" for row in range(60)])
    cells = anndata.AnnData(sparse.csr_matrix(x), pd.DataFrame(index=names))
    y = pd.DataFrame({"height": x[:, 0], "weight": x[:, 1]}, names)
    with pytest.warns(UserWarning, match="3 sample"):
        result = cross_validate(MvDGPRegressor(**FAST), Views({"rna": cells}), y[:2:-1], **BRIEF)
    table = result.to_frame()
    assert table.index.equals(names[3:]) and metrics.r2_score(y["weight"][3:], table["prediction_weight"]) > 0.8
    result.write_report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<td>height</td>" in page and not any(name in page for name in names)
