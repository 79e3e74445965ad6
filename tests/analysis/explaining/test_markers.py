import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from mvdgp_tf.analysis.explaining.markers.covariates import Covariates
from mvdgp_tf.analysis.explaining.markers.grouped import welch_test
from mvdgp_tf.analysis.explaining.markers.table import MarkerSearch, find_markers
from mvdgp_tf.data.schema import describe, encode
from mvdgp_tf.outcomes import Classes, Labels, Numbers, Survival


def markers(view, y, groups=None, given=None, **options):
    schemas, codes = describe({"x": view}), np.reshape(y, (len(y), -1)).astype(float)
    views = list(encode({"x": view}, schemas).values())
    outcome = Numbers(np.arange(codes.shape[1]), np.ones(codes.shape[1]))
    covariates = None if given is None else Covariates.of({"known": given})
    return find_markers(
        MarkerSearch(views, schemas, outcome, codes, groups, covariates), **{"effects": (0, 0)} | options
    )


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def test_planted_columns_come_first_with_their_signs_and_the_effect_is_the_least_squares_slope(generator):
    x = generator.normal(size=(300, 200))
    table = markers(x, y := 2 * x[:, 5] - x[:, 9] + generator.normal(size=300))
    assert table["column"][table["selected"]].tolist() == [5, 9] and np.sign(table["effect"][:2]).tolist() == [1, -1]
    weak = table[table["pattern"] == "alone"].iloc[-1]
    line = stats.linregress(stats.zscore(x[:, weak["column"]]), y)
    assert weak["effect"] == pytest.approx(line.slope) and weak["uncertainty"] == pytest.approx(line.stderr, rel=0.2)


def test_a_pair_a_u_shape_a_category_and_both_of_two_copies_are_found(generator):
    frame = pd.DataFrame(generator.normal(size=(400, 20))).add_prefix("c")
    frame["copy"], frame["ward"] = frame["c0"] + 0.01 * generator.normal(size=400), generator.choice(list("ABC"), 400)
    y = np.sign(frame["c3"] * frame["c7"]) + 0.5 * frame["c4"] ** 2 + frame["c0"] - 2.0 * (frame["ward"] == "B")
    found = markers(frame, y.to_numpy(), false_discovery_rate=0.005).query("selected").set_index("column")
    assert set(found.index) == {"c3", "c7", "c4", "c0", "copy", "ward"}
    assert found["pattern"][["c3", "c4"]].tolist() == ["together with c7 (x)", "at both extremes"]
    assert found["category"]["ward"] == "B" and found["effect"]["ward"] < 0


def test_rare_words_rare_classes_and_wild_values_do_not_pass_for_markers(generator):
    words, classes = sparse.random(200, 500, 0.01, "csr", random_state=0), np.eye(20)[generator.integers(20, size=200)]
    table = markers(words, classes)
    assert not table["selected"].any()
    pd.testing.assert_series_equal(table["importance"], markers(words.toarray(), classes)["importance"], atol=1e-6)
    assert not markers(generator.standard_cauchy((200, 500)), generator.standard_cauchy(200))["selected"].any()


def test_near_copies_count_once_if_their_groups_are_given(generator):
    groups = np.repeat(np.arange(30), 10)
    x, y = generator.normal(size=(30, 50))[groups] + 0.1 * generator.normal(size=(300, 50)), groups % 2
    assert markers(x, y)["selected"].sum() > 5 and not markers(x, y, groups=groups)["selected"].any()


def selected(view, y, groups=None):
    """At a rate that is strict enough for no seed to select noise."""
    return set(markers(view, y, groups=groups, false_discovery_rate=0.002).query("selected")["column"])


def test_the_statistic_is_the_more_cautious_of_welchs_and_students_and_for_pairs_the_paired_t(generator):
    x, is_case = generator.normal(size=(100, 20)), np.arange(100) < 8
    x[is_case] = 2 + 3 * x[is_case]
    ours = welch_test(x, is_case.astype(float))
    welch, student = (stats.ttest_ind(x[is_case], x[~is_case], equal_var=equal) for equal in (False, True))
    np.testing.assert_allclose(ours.t, np.where(welch.pvalue > student.pvalue, welch.statistic, student.statistic))
    np.testing.assert_allclose(ours.log_p, np.log(np.maximum(welch.pvalue, student.pvalue)), rtol=0.1)

    ours = welch_test(x, np.arange(100.0) % 2, np.arange(100) // 2)
    np.testing.assert_allclose(np.exp(ours.log_p), stats.ttest_rel(x[1::2], x[::2]).pvalue)


def test_a_large_shift_in_a_few_cases_is_found_and_a_chance_split_of_tied_values_is_not(generator):
    x, is_case = generator.normal(size=(100, 1000)), np.arange(100) < 8
    x[is_case, :5] += 6
    x[0, 0] = np.nan
    table = markers(x, is_case)
    assert set(table["column"][:5]) == set(range(5)) and table["selected"][:5].all()
    coins = generator.integers(2, size=(12, 200))
    coins[:, 0] = np.arange(12) < 6
    assert not selected(coins, coins[:, 0])


@pytest.mark.parametrize("noise", ["standard_cauchy", "lognormal", "poisson"])
def test_noise_is_seldom_selected_for_a_rare_class(generator, noise):
    runs = [markers(getattr(generator, noise)(size=(100, 100)), np.arange(100) < 8) for _ in range(20)]
    assert sum(table["selected"].any() for table in runs) <= stats.binom.ppf(0.999, len(runs), 0.05)


@pytest.mark.parametrize(
    ("kind", "outcome"),
    [
        (Classes(np.arange(2)), lambda after: after),
        (Classes(np.arange(3)), lambda after: after * (1 + np.arange(60) // 30)),
        (Labels(np.arange(2)), lambda after: np.c_[np.arange(60) < 30, np.where(np.arange(60) < 3, np.nan, after)]),
        (Numbers(np.arange(1), np.ones(1)), lambda after: (after + np.arange(60) // 2)[:, None]),
        (Survival(np.arange(1), np.arange(3)), lambda after: np.c_[2.0 - after, np.ones(60)]),
    ],
)
def test_an_outcome_that_varies_within_patients_is_tested_within_them(generator, kind, outcome):
    patient, after = np.divmod(np.arange(60), 2)
    x = 50 * generator.normal(size=(30, 40))[patient] + generator.normal(size=(60, 40))
    x[:, 7] += 10 * after
    x[4, 7] = np.nan
    assert selected(x, kind.marker_targets(outcome(after))[0], patient) == {7}


def test_a_mixed_design_finds_both_kinds_of_marker_in_dense_and_sparse_views(generator):
    patient = np.repeat(np.arange(60), generator.integers(1, 7, 60))
    level, change = generator.normal(size=60)[patient], generator.normal(size=len(patient))
    # Each patient has a slope of their own in each column, which rows taken as independent would mistake for a marker.
    own_level, own_slope = generator.normal(size=(2, 60, 50))[:, patient]
    x = own_level + own_slope * change[:, None] + 0.3 * generator.normal(size=(len(patient), 50))
    x[:, 1] = level + 0.2 * own_level[:, 1]
    x[:, 2] = change + 20 * own_level[:, 2]
    table = markers(x, level + change, groups=patient).set_index("column")
    assert selected(x, level + change, patient) == {1, 2}
    assert table["pattern"][[1, 2]].tolist() == ["alone", "alone, within groups"]
    from_sparse = markers(sparse.csr_matrix(x), level + change, groups=patient).set_index("column")
    pd.testing.assert_series_equal(table["importance"], from_sparse["importance"], check_like=True, atol=1e-6)


def test_a_product_is_found_within_groups_and_one_group_shows_nothing(generator):
    x, groups = generator.normal(size=(300, 10)), np.arange(300) // 5
    assert selected(x, x[:, 0] * x[:, 1] > 0, groups) == {0, 1}
    assert not selected(x, x[:, 0], 0 * groups)


def test_columns_that_only_follow_a_batch_or_a_curve_of_age_are_not_markers_once_those_are_given(generator):
    known = pd.DataFrame({"batch": generator.integers(1, 9, 240), "age": generator.uniform(-2, 2, 240)})
    confounder = generator.normal(size=9)[known["batch"]] + known["age"].to_numpy() ** 2
    x = generator.normal(size=(240, 100)) + np.outer(confounder, np.arange(100) < 50)
    y = confounder + 0.6 * (x[:, 0] - confounder) + 0.6 * x[:, 99] + generator.normal(size=240)
    assert markers(x, y)["selected"].sum() >= 50
    table = markers(x, y, given=known, effects=(2, 2)).set_index("column")
    assert set(table.index[table["selected"]]) == {0, 99}
    truth = 0.6 * x[:, 0].std()
    assert table["lower"][0] < truth < table["upper"][0] and table["effect"][0] == pytest.approx(truth, rel=0.25)


def test_rows_that_lack_a_covariate_are_left_out_and_too_many_covariates_are_refused(generator):
    x, known = generator.normal(size=(40, 3)), generator.normal(size=(40, 36))
    known[:2, 0] = np.nan
    with pytest.warns(UserWarning, match="2 row.s. lack a column of 'known'"):
        table = markers(x, x[:, 0], given=known[:, :2])
    pd.testing.assert_frame_equal(table, markers(x[2:], x[2:, 0], given=known[2:, :2]))
    with pytest.raises(ValueError, match="too many to adjust for in 40"):
        markers(x, x[:, 0], given=known[:, 1:])
