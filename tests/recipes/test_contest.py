"""The choice between the pooled model and the paper's."""

import numpy as np

from mvdgp_tf import MvDGPClassifier


def test_views_that_matter_only_together_are_left_to_the_papers_model():
    x = np.random.default_rng(0).normal(size=(500, 2))
    y = x[:, 0] * x[:, 1] > 0
    model = MvDGPClassifier(dnn_epochs=40, epochs=10, num_inducing=32).fit([x[:300, :1], x[:300, 1:]], y[:300])
    assert model.model_.propagation == "samples" and model.score([x[300:, :1], x[300:, 1:]], y[300:]) > 0.9
