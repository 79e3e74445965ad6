import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from mvdgp_tf.analysis.markers import find_markers
from mvdgp_tf.data.schema import describe, encode


def markers(view, y, **options):
    schemas, codes = describe({"x": view}), np.reshape(y, (len(y), -1)).astype(float)
    return find_markers(
        list(encode({"x": view}, schemas).values()), schemas, codes, np.arange(codes.shape[1]), **options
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
