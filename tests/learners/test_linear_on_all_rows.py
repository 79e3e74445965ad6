import numpy as np
import pytest
from scipy import sparse

from mvdgp_tf import MvDGPClassifier
from mvdgp_tf.learners import LEARNERS, task
from tests.recipes.stacking.reference import solve


@pytest.fixture
def words():
    generator = np.random.default_rng(0)
    counts = generator.poisson(0.03, (3000, 400)).astype(float)
    return sparse.csr_matrix(counts), (counts @ generator.normal(size=400) > 0).astype(int)


@pytest.mark.usefixtures("eager")
def test_wide_sparse_data_gains_from_the_rows_beyond_the_sample(words, monkeypatch):
    monkeypatch.setattr(task, "sample_size", lambda source: 200)
    x, y = words

    def accuracy():
        return MvDGPClassifier(epochs=0, dnn_epochs=0).fit(x[500:], y[500:]).score(x[:500], y[:500])

    with_all_rows = accuracy()
    monkeypatch.setattr(LEARNERS["linear_on_all_rows"], "fit", lambda task: None)
    assert with_all_rows > 0.85 and with_all_rows > accuracy() + 0.1


def test_its_outputs_for_shuffled_labels_earn_no_confidence(words, monkeypatch):
    monkeypatch.setattr(task, "sample_size", lambda source: 200)
    x, y = words
    assert solve([x[:600]], y[600:1200]).log_density.mean() < np.log(0.5) + 0.02
