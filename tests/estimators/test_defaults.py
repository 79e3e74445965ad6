"""What the default settings learn. The full figures come from experiments/."""

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_digits

from experiments.paper import jumps
from mvdgp_tf import MvDGPClassifier


def test_a_jump_is_modelled_better_than_by_an_exact_gp_from_60_rows():
    result = jumps.compare("step", 60, seed=0)
    assert result["mean"] > result["GP's mean"] and result["coverage"] >= 0.9
    assert min(result["median"], result["median as a Gaussian"]) > result["GP's median"]


@pytest.fixture(scope="module")
def digits():
    """Four unequal classes, as the halves of each image and a view of noise; a fifth digit is never seen."""
    X, y = load_digits(return_X_y=True)
    generator = np.random.default_rng(0)
    views = {"top": X[:, :32], "bottom": X[:, 32:], "noise": generator.normal(size=(len(y), 10))}
    draw = generator.random(len(y))
    train, test = (y < 4) & (draw < np.where(y == 0, 0.6, 0.3)), (y < 4) & (draw > 0.6)

    def rows(chosen):
        return {name: view[chosen] for name, view in views.items()}

    model = MvDGPClassifier().fit(rows(train), y[train])
    return model, rows(test), y[test], rows(y == 4), np.bincount(y[train]) / train.sum()


def test_uncertainty_rises_as_views_are_taken_away_and_for_an_unseen_class(digits):
    model, views, y, unseen, _ = digits
    nothing = {"noise": np.full_like(views["noise"], np.nan)}
    stages = [views, {"top": views["top"]}, nothing]
    totals = [model.predict_uncertainty(stage).total for stage in stages]
    assert totals[0].mean() < totals[1].mean() < totals[2].mean()
    assert model.score(views, y) > 0.95 and model.score(stages[1], y) > 0.8
    ranks = stats.mannwhitneyu(model.predict_uncertainty(unseen).total, totals[0]).statistic
    assert ranks / len(y) / len(unseen["top"]) > 0.9


def test_a_row_with_no_view_gets_about_the_class_frequencies(digits):
    model, *_, frequencies = digits
    np.testing.assert_allclose(model.predict_proba({"top": np.full((1, 32), np.nan)})[0], frequencies, atol=0.05)


def test_a_view_of_noise_ranks_last_and_a_constant_column_has_no_relevance(digits):
    model, views, y, *_ = digits
    importance = model.view_importance(views, y)
    assert min(importance, key=importance.get) == "noise"
    without_top = model.log_density({name: views[name] for name in ("bottom", "noise")}, y).mean()
    fall = model.log_density(views, y).mean() - without_top
    assert model.view_importance(views, y, averaged=False)["top"] == pytest.approx(fall)
    relevance = model.column_relevance()["top"]
    assert relevance["0"] == 0 and sum(relevance.values()) == pytest.approx(1)


def test_a_nan_row_is_the_same_as_a_view_left_out_and_changes_no_other_row(digits):
    model, views, *_ = digits
    gappy = {**views, "bottom": views["bottom"].copy()}
    gappy["bottom"][::2] = np.nan
    probabilities, without = model.predict_proba(gappy), {name: views[name] for name in ("top", "noise")}
    np.testing.assert_allclose(probabilities[::2], model.predict_proba(without)[::2], atol=1e-9)
    np.testing.assert_allclose(probabilities[1::2], model.predict_proba(views)[1::2], atol=1e-9)


def test_pre_training_alone_gives_a_usable_model():
    X, y = load_digits(n_class=3, return_X_y=True)
    model = MvDGPClassifier(epochs=0, pretrain="closed_form").fit([X[::2, :32], X[::2, 32:]], y[::2])
    assert model.history_["fine_tuning"] == {"loss": []}
    assert model.score([X[1::2, :32], X[1::2, 32:]], y[1::2]) > 0.9
