"""The statistics of a study, from made-up predictions, so that no model is fitted."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import roc_auc_score

from mvdgp_tf.analysis.comparing.added_value import REFERENCE_BASELINES, AddedValue, Split
from mvdgp_tf.analysis.comparing.answers import OURS, Answers
from mvdgp_tf.analysis.comparing.jackknife import Jackknife
from mvdgp_tf.analysis.comparing.sites import Sites
from mvdgp_tf.analysis.scoring import Predicted
from mvdgp_tf.analysis.tripod import cohort, performance, subgroups
from mvdgp_tf.metrics.regression import Regressors
from mvdgp_tf.outcomes import Classes, Counts, Grades, Labels, Numbers, Survival
from mvdgp_tf.outcomes.baselines import PLAIN

GENERATOR = np.random.default_rng(0)
A, B = GENERATOR.normal(size=(2, 400))
Y = (GENERATOR.random(400) < special.expit(1.5 * A + 1.5 * B)).astype(int)
TWO = Classes(np.array(["no", "yes"]))
EACH = np.arange(400)


def chances(log_odds):
    return {"probabilities": special.expit(np.c_[-log_odds, log_odds])}


ROWS = Predicted(TWO, Y, chances(1.1 * A), EACH)


@pytest.mark.parametrize(("ours", "words"), [(1.5 * A + 1.5 * B, "improves"), (1.1 * A + 0.02 * B, "is not shown")])
def test_the_added_value_is_over_the_best_known_model_and_not_over_our_own_weak_one(ours, words):
    split = Split(("clinical",), ("genes",))
    outputs = {split.reference(method): chances(0.1 * A) for method in (OURS, *REFERENCE_BASELINES)}
    outputs |= {OURS: chances(ours), split.reference(PLAIN): ROWS.outputs}
    jackknife = Jackknife.of(Answers(TWO, Y, EACH, EACH, outputs, 1.25))
    if words == "is not shown":
        assert (
            jackknife.gain("auc", split.reference(OURS)).value
            < 0.01
            < jackknife.gain("log_loss", split.reference(OURS)).lower
        )
    added = AddedValue.of(jackknife, "log_loss", TWO.score_table["log_loss"], split)
    losses = jackknife.scores["log_loss"]
    assert added.total["gain"] == losses[split.reference(PLAIN)] - losses[OURS]
    assert added.total["lower"] < added.total["gain"] < added.total["upper"]
    assert PLAIN in added.findings[0] and (added.total["lower"] > 0.05) == (words == "improves")


def test_the_interval_of_an_auc_is_as_wide_as_delongs_and_copies_do_not_narrow_it():
    pairs = A[Y == 1, None] > A[Y == 0]
    error = np.sqrt(pairs.mean(1).var() / len(pairs) + pairs.mean(0).var() / pairs.shape[1])
    lower, upper = ROWS.intervals()["auc"]
    assert lower < pairs.mean() < upper and upper - lower == pytest.approx(2 * 1.96 * error, rel=0.3)
    np.testing.assert_allclose(ROWS.take(np.tile(EACH, 3)).intervals()["auc"], [lower, upper])


def test_each_site_has_its_own_score_and_the_pooled_one_lies_among_them():
    sites = np.array(["north", "south", "west"])[EACH % 3]
    sites[:2] = "tiny"
    found = Sites.of(ROWS, sites)
    assert found.table["auc"]["south"] == pytest.approx(roc_auc_score(Y[sites == "south"], A[sites == "south"]))
    assert found.table["rows"]["tiny"] == 2 and np.isnan(found.table["auc"]["tiny"])
    pooled = float(found.section.finding.split("random effects it is ")[1].split()[0])
    assert found.table["auc"].min() < pooled < found.table["auc"].max()


def test_subgroups_name_no_id_and_cut_a_measurement_into_thirds():
    labels = pd.DataFrame({"id": [f"P{row}" for row in range(60)], "age": np.r_[np.nan, 21:80]})
    (table, _), *_ = subgroups.section(ROWS.take(slice(60)), labels).tables
    ages = ["up to 40.3", "over 40.3, up to 59.7", "over 59.7", "not known"]
    assert table["Subgroup"] == ["id: other values", *(f"age: {level}" for level in ages)]
    assert table["Rows"] == ["60", "20", "19", "20", "1"] and table["AUC"][-1] == "n/a"


def test_the_table_of_the_cohort_gives_quartiles_and_counts_but_no_small_cell():
    ward = np.array(["a"] * 391 + ["b"] * 6 + ["unique"] * 2 + [np.nan], object)
    table = pd.DataFrame(cohort.cohort_table({"age": EACH * 1.0, "ward": ward}, TWO, Y, EACH)).set_index(
        "Characteristic"
    )
    assert (
        table["All rows"]["age"] == "200 (99.8 to 299)"
        and table["Outcome: yes"]["Rows"] == f"{Y.sum()} ({Y.mean():.1%})"
    )
    assert table["All rows"]["ward = b"] == "6 (1.5%)" and "under 5" in set(table.loc["ward = b"])
    assert "ward = unique" not in table.index and table["Missing"]["ward = a"] == "0.2%"


def test_a_threshold_is_for_the_class_that_is_named_and_bad_ones_are_refused():
    sections = performance.sections(ROWS, 0.3, "no", None)
    (table, _), *_ = next(part for name, part in sections.items() if "threshold" in name).tables
    sensitivity = np.mean(ROWS.outputs["probabilities"][Y == 0, 0] >= 0.3)
    assert table["A case is"] == ["no"] and table["Cases found (sensitivity)"][0].startswith(f"{sensitivity:.1%} (")
    for options, words in (((30, None), "between 0 and 1"), ((0.3, "maybe"), "positive names 'maybe'")):
        with pytest.raises(ValueError, match=words):
            performance.sections(ROWS, *options, None)


def test_censored_rows_are_made_up_for_in_a_risk_by_a_horizon():
    generator = np.random.default_rng(1)
    rate = np.exp(generator.normal(size=4000))
    event, end = generator.exponential(1 / rate), generator.uniform(0, 2, 4000)
    y = np.c_[np.minimum(event, end), event < end]
    truth = 1 - np.exp(-rate)
    (risk,) = Survival.of([1.0], horizons=[1.0]).risks(y, {"horizon_risk": truth[:, None]})
    slope, intercept = risk.calibration(np.arange(4000))
    assert risk.prevalence == pytest.approx(truth.mean(), abs=0.02) and risk.happened.mean() < truth.mean() - 0.08
    assert slope.lower < 1 < slope.upper and intercept.lower < 0 < intercept.upper


def test_every_outcome_gives_the_effect_that_generated_it():
    generator = np.random.default_rng(2)
    x = generator.normal(size=600)
    latent = 0.7 * x + generator.logistic(size=600)
    times = generator.exponential(np.exp(-np.c_[0 * x, 0.7 * x]))
    cases = [
        (TWO, (latent > 0).astype(int), "yes"),
        (Grades(np.arange(3)), np.digitize(latent, [-1, 1]), "grade"),
        (Labels(np.array(["a", "b"])), np.c_[x > 9, np.where(x > 2, np.nan, latent > 0)], "b"),
        (Counts.of([1.0], ["n"]), generator.poisson(np.exp(0.7 * x))[:, None], "n"),
        (Survival.of([1.0], ["other", "own"]), np.c_[times.min(1), times.argmin(1) + 1], "own"),
        (Numbers.of([1.0], ["y"]), (np.exp(0.7) * x + generator.normal(size=600))[:, None], "y"),
    ]
    for outcome, y, target in cases:
        estimate = outcome.effect(Regressors(x), y, target)
        assert 1.3 < estimate.lower < np.exp(0.7) < estimate.upper < 3, outcome.name


def test_cases_and_controls_are_weighted_to_a_prevalence():
    weights = TWO.population_weights(Y, TWO.shares(0.1))
    assert np.average(Y, weights=weights) == pytest.approx(0.1)
    for outcome, prevalence in ((TWO, 10), (TWO, {"no": 0.5, "yes": 0.9}), (Numbers.of([1.0], None), 0.1)):
        with pytest.raises(ValueError, match="prevalence"):
            outcome.shares(prevalence)
