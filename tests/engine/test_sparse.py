import numpy as np
import pytest
import tensorflow as tf
from scipy import sparse

from mvdgp_tf.data.scaling import Scaling
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.layers import sparse as sparse_rows
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.layers.svgp_twin import twin_of
from mvdgp_tf.models.dnn import MultiViewDNN, Regularisation
from mvdgp_tf.recipes.pretraining.svgps import fit_in_closed_form
from tests.helpers import tiny_model


@pytest.fixture
def words(monkeypatch):
    monkeypatch.setattr("mvdgp_tf.data.sources.rows.SPARSE_WIDTH", 20)
    generator = np.random.default_rng(0)
    cells = generator.poisson(0.2, (40, 30)) * generator.uniform(1, 2, (40, 30))
    cells[3], cells[4], cells[5, 2] = 0.0, np.nan, np.nan
    return cells


@pytest.mark.parametrize(("squash", "root"), [(False, False), (True, False), (False, True)])
def test_stored_cells_are_scaled_as_dense_ones(words, squash, root):
    scaler = ViewScaler.of(
        ViewSchema("words", 30), Scaling(*np.random.default_rng(1).random((5, 30)), squash, root, 0.3)
    )
    scaled = scaler.of_sparse(tf.sparse.from_dense(words), has_gaps=True)
    np.testing.assert_allclose(sparse_rows.as_dense(scaled), scaler.call(words), atol=1e-12)


def test_a_sparse_view_trains_and_predicts_as_a_dense_one_and_is_never_made_dense(words, views, labels, monkeypatch):
    def run(view, **execution):
        given, model = {"words": view, "b": views["b"]}, tiny_model(dense, labels, mean_function="linear")
        dnn = MultiViewDNN(model, 4, Regularisation(0.2))
        for each in (dnn, model):
            each.compile("adam", **execution)
            each.fit(given, labels, batch_size=16, epochs=2, verbose=0)
        svgp = {"words/layer_0": twin_of(model.gp_layers[0])}
        bound = fit_in_closed_form(dnn, svgp, model.source(given))
        return [*dnn.get_weights(), *model.get_weights(), model.predict(given), bound]

    dense = {"words": words, "b": views["b"]}
    expected = run(words, run_eagerly=True)
    monkeypatch.setattr(sparse.csr_matrix, "toarray", None)
    monkeypatch.setattr(tf, "scatter_nd", None)
    for ours, theirs in zip(run(sparse.csr_matrix(words), steps_per_execution=2), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)


def test_dropout_of_stored_cells_has_its_rate_and_ignores_the_replicas(labels):
    cells = np.ones((40, 500))
    dnn = MultiViewDNN(tiny_model({"words": cells + np.eye(40, 500)}, labels), 4, Regularisation(input_dropout=0.25))
    shard = Shard.whole([tf.sparse.from_dense(cells)], weights=tf.ones(40), has_gaps=False)
    mask = dnn.draw_noise(shard)["input 0"].numpy().reshape(40, 500)
    assert set(np.unique(mask)) == {0, 4 / 3} and np.abs(mask.mean(1) - 1).max() < 0.1
    np.testing.assert_array_equal(dnn.draw_noise(shard.cut(7, 19))["input 0"], mask[7:19].ravel())
