import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn.metrics import roc_auc_score

from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, MvDGPSurvival
from mvdgp_tf.outcomes.conflict import normal_conflict
from tests.helpers import POOLED, QUICK, censored_times, normal_views, several_labels

pytestmark = pytest.mark.usefixtures("eager")


@pytest.mark.parametrize(
    ("model", "outcome"),
    [
        (MvDGPClassifier(**POOLED), several_labels),
        (MvDGPSurvival(**POOLED), censored_times),
        (MvDGPClassifier(**QUICK), lambda views: np.digitize(views["a"][:, 0], [-1, -0.5, 0, 0.5, 1])),
        (MvDGPRegressor(**QUICK, likelihood="poisson"), lambda views: np.floor(np.exp(views["a"][:, 0]))),
    ],
    ids=["labels", "survival", "six classes", "counts"],
)
def test_contributions_add_up_and_a_missing_view_adds_nothing(views, model, outcome):
    model.fit(views, outcome(views))
    predict = getattr(model, "predict_proba", model.predict)
    views["b"][:5] = np.nan
    explanation = model.explain(views)
    np.testing.assert_allclose(explanation.base + sum(explanation.views.values()), predict(views), atol=1e-8)
    for name, alone in model.predict_by_view(views).items():
        np.testing.assert_allclose(explanation.columns[name].sum(1), explanation.views[name], atol=1e-8)
        np.testing.assert_allclose(alone, predict({name: views[name]}), atol=1e-8)
    assert not explanation.columns["b"][:5].any()
    one = model.explain({name: view[7:8] for name, view in views.items()})
    np.testing.assert_allclose(one.columns["a"][0], explanation.columns["a"][7], atol=1e-8)
    assert model.view_value(views).notna().sum().tolist() == [0, 5]
    assert model.view_conflict(views).isna().sum().tolist() == [5, 5]


def test_a_linear_truth_is_recovered_column_by_column():
    views = normal_views(150)
    frame = pd.DataFrame(views["b"], columns=["salt", "iron"]).assign(ward=np.resize(list("ABC"), 150))
    terms = np.c_[3 * views["a"][:, 0], -2 * frame["iron"], 4 * (frame["ward"] == "B")]
    model = MvDGPRegressor(**POOLED).fit(given := {"a": views["a"], "b": frame}, 50 + terms.sum(1))
    explanation = model.explain(given)
    found = np.c_[explanation.columns["a"], explanation.columns["b"]]
    assert np.abs(found[:, [0, 4, 5]] - terms + terms.mean(0)).mean() < 0.25
    assert np.abs(found[:, 1:4]).mean() < 0.1
    sizes = np.abs(terms - terms.mean(0))
    row = int(np.argmax(sizes[:, 1] - sizes[:, [0, 2]].max(1)))
    assert explanation.top(row, 1).iloc[0, :2].tolist() == ["b", "iron"]
    assert set(model.column_importance(given, terms.sum(1)).query("selected")["column"]) == {0, "iron", "ward"}


@pytest.mark.parametrize("keep_rows", [False, True])
def test_a_swapped_view_is_noticed_and_outvoted_and_the_view_that_settles_the_doubt_is_asked_for(keep_rows):
    """The view "half" tells 0 and 1 from 2 and 3; "low" parts the first pair and "high" the second."""
    generator, y = np.random.default_rng(0), np.arange(400) % 4
    centres = {"half": [-1, -1, 1, 1], "low": [-1, 1, 0, 0], "high": [0, 0, -1, 1], "all": [-3, -1, 1, 3]}
    views = {name: np.array(at)[y, None] + 0.2 * generator.normal(size=(400, 1)) for name, at in centres.items()}
    train, new = ({name: view[rows] for name, view in views.items()} for rows in (slice(200), slice(200, None)))
    model = MvDGPClassifier(**POOLED, keep_rows=keep_rows).fit(train, y[:200])

    swapped = new | {"half": np.roll(new["half"], 2, 0)}
    scores = np.r_[model.view_conflict(new)["half"], model.view_conflict(swapped)["half"]]
    assert roc_auc_score(np.repeat([0, 1], 200), scores) > 0.99 and model.score(swapped, y[200:]) > 0.9
    value = model.view_value({"half": pd.DataFrame(new["half"], index=np.arange(200) + 1000)})
    assert value.index[0] == 1000 and value["half"].isna().all()
    assert np.mean((value["low"] > value["high"]) == (y[200:] < 2)) > 0.95


def test_the_conflict_of_normal_answers_is_its_integral():
    means, variances = np.array([1.0, -0.5, 0.2]), np.array([0.3, 0.8, 2.0])
    one, others, nothing = map(stats.norm, means, np.sqrt(variances))
    integral = integrate.quad(lambda y: one.pdf(y) * others.pdf(y) / nothing.pdf(y), -15, 15)[0]
    assert normal_conflict(means, variances) == pytest.approx(-np.log(integral))
