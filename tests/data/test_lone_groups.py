"""What would show one person although no single row stands out."""

import numpy as np
import pytest
from scipy import sparse

from mvdgp_tf import MvDGPClassifier
from mvdgp_tf.data.privacy.lone_rows import without_lone_rows
from mvdgp_tf.data.privacy.microaggregation import Clusters
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.learners import task


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def kept(x, groups=None):
    view = without_lone_rows(Rows.for_training({"a": x}, np.zeros(x.shape[0]), groups=groups)).views[0]
    return view.toarray() if sparse.issparse(view) else view


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_view_that_only_one_patient_has_is_blanked(form):
    x = np.r_[normal(10, 20), np.full((190, 20), np.nan)]
    with pytest.warns(UserWarning, match="too few rows or groups"):
        np.testing.assert_array_equal(kept(form(x), np.arange(200) // 10), 0 * x)


def test_columns_that_one_row_has_are_blanked_and_the_others_stay():
    x = normal(50, 20)
    x[1:, 5:] = np.nan
    with pytest.warns(UserWarning, match="15 column"):
        np.testing.assert_array_equal(kept(x), x * (np.arange(20) < 5))


def test_a_far_patient_is_missing_however_many_rows_share_the_distance():
    x = normal(400, 20)
    x[:5] += 100 * x[-1]
    with pytest.warns(UserWarning, match="5 training row"):
        assert np.isnan(kept(x, np.arange(400) // 5)).all(1).tolist() == [True] * 5 + [False] * 395


def test_a_far_row_among_six_is_missing():
    x = normal(6, 50)
    x[0] *= 1000
    with pytest.warns(UserWarning, match="1 training row"):
        assert np.isnan(kept(x)).all(1).tolist() == [True] + [False] * 5


@pytest.mark.filterwarnings("error")
def test_large_sites_that_differ_all_stay():
    sites = np.arange(300) // 100
    x = normal(300, 20) + 5.0 * (sites == 0)[:, None]
    np.testing.assert_array_equal(kept(x, sites), x)


def test_larger_clusters_still_have_five_groups():
    groups = np.arange(600) // 10
    x = normal(60, 3)[groups] + 0.01 * normal(600, 3)
    clusters = Clusters.of(x, groups, most=100, seed=0)
    assert min(len(set(groups[members])) for members in clusters.members) >= 5


@pytest.mark.usefixtures("eager")
def test_a_sample_of_large_data_hides_the_rows_of_a_rare_view(monkeypatch):
    monkeypatch.setattr(task, "sample_size", lambda rows: 60)
    rare = np.full((3000, 100), np.nan)
    rare[-8:] = normal(8, 100)
    y = np.arange(3000) % 2
    model = MvDGPClassifier(dnn_epochs=0, epochs=0).fit({"a": normal(3000, 2), "rare": rare}, y)
    fill = model.model_.scalers[1].fill.numpy()
    assert 0 < np.abs(np.corrcoef(fill, rare[-8:])[0, 1:]).max() < 0.65


def test_one_group_for_all_rows_is_refused():
    with pytest.raises(ValueError, match="same value in every row"):
        MvDGPClassifier().fit(normal(20, 2), np.arange(20) % 2, groups=np.zeros(20))
