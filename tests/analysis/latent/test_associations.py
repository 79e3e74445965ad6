import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mvdgp_tf.analysis.latent.associations import associations
from mvdgp_tf.analysis.latent.stability import matched_correlations


def test_the_tests_are_spearmans_and_an_analysis_of_the_ranks_variance():
    generator = np.random.default_rng(0)
    f, site = generator.normal(size=40), np.array(list("abcd") * 10)
    age = np.r_[np.nan, generator.normal(size=39) - f[1:]]
    samples = pd.DataFrame({"age": age, "site": site, "id": list(map(str, range(40))), "same": 1, "empty": np.nan})
    samples["seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(age, "D")

    tests = associations(pd.DataFrame({7: f}), samples).set_index("column")

    assert set(tests.index) == {"age", "seen", "site"} and (tests.dimension == 7).all()
    for name in ("age", "seen"):
        assert tests.loc[name, ["correlation", "p_value"]].tolist() == pytest.approx(stats.spearmanr(f[1:], age[1:]))
    ranks = [stats.rankdata(f)[site == name] for name in "abcd"]
    assert tests.p_value["site"] == pytest.approx(stats.f_oneway(*ranks).pvalue)
    assert tests.explained["site"] == pytest.approx(stats.kruskal(*ranks).statistic / 39)
    assert associations(pd.DataFrame({0: f}), samples[["id"]]).empty


def test_repeated_rows_make_no_discoveries_once_their_groups_are_known():
    generator, groups = np.random.default_rng(0), np.arange(300) // 15
    visit = np.arange(300) % 15
    factors = pd.DataFrame(generator.normal(size=(20, 8))[groups] + 0.01 * generator.normal(size=(300, 8)))
    factors[0] += 0.05 * visit
    samples = pd.DataFrame({"age": generator.normal(size=20)[groups], "visit": visit})
    naive, grouped = (associations(factors, samples, given).query("q_value < 0.01") for given in (None, groups))
    assert (naive.column == "age").sum() >= 2
    assert grouped[["dimension", "column"]].to_numpy().tolist() == [[0, "visit"]]


def test_dimensions_are_matched_whatever_their_order_and_sign():
    x, noise = np.random.default_rng(0).normal(size=(2, 500, 3))
    found = matched_correlations(x, np.column_stack([-x[:, 1], noise[:, 0], x[:, 0] + noise[:, 1]]))
    np.testing.assert_allclose(found, [0.5**0.5, 1, 0], atol=0.1)
