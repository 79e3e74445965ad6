import gc

import numpy as np
import pytest

from mvdgp_tf import pretrain
from mvdgp_tf.engine import reuse
from mvdgp_tf.engine.tracing import BatchFunction
from mvdgp_tf.keras import optimizers
from mvdgp_tf.layers.parameters import hold_fixed
from tests.helpers import tiny_model


@pytest.fixture
def traces(monkeypatch):
    made, trace = [], BatchFunction._trace
    monkeypatch.setattr(reuse, "_kept", type(reuse._kept)())
    monkeypatch.setattr(BatchFunction, "_trace", lambda *given: made.append(1) or trace(*given))
    return made


def test_a_second_fold_traces_nothing_and_gets_what_it_would_alone(views, labels, traces):
    def fold(rows):
        given = {name: view[rows] for name, view in views.items()}, labels[rows]
        model = tiny_model(*given)
        pretrain(model, *given, dnn_epochs=2)
        before = len(traces)
        model.compile("adam")
        model.fit(*given, epochs=2, verbose=0)
        return model, model.predict(views), len(traces) - before

    first, expected, count = fold(slice(30))
    assert count == 2
    fold(slice(5, 35))  # which is dropped
    gc.collect()
    traces.clear()
    _, shared, count = fold(slice(10, 40))
    assert (count, len(traces)) == (0, 1)  # the sums of stage 2
    np.testing.assert_array_equal(first.predict(views), expected)
    reuse._kept.clear()
    np.testing.assert_array_equal(fold(slice(10, 40))[1], shared)


def test_whatever_would_change_the_graph_is_traced_anew(views, labels, traces, monkeypatch):
    def graph_key(change=lambda model: None, optimizer="adam", **options):
        model = tiny_model(views, labels, **{"view_layers": ()} | options)
        change(model)
        model.compile(optimizer)
        model.trainer().build_optimizer()
        return model.trainer()._graph_key()

    plain = graph_key()
    reuse.keep("step", plain, reuse.Graph(None, [variable.handle for variable in plain.variables.values()]))
    assert reuse.find("step", graph_key()) and not reuse.find("other", graph_key())
    for other in (
        graph_key(seed=1),
        graph_key(kernel="matern32"),
        graph_key(num_inducing=6),
        graph_key(kl_weight=0.5),
        graph_key(optimizer=optimizers.Adam(beta_1=0.5)),
        graph_key(lambda model: hold_fixed(model.gp_layers[0].Z)),
        graph_key(lambda model: setattr(model.gp_layers[0], "jitter", 0.1)),
    ):
        assert not reuse.find("step", other)
    assert graph_key(lambda model: setattr(model.gp_layers[0], "prior_kl", lambda: 0.0)) is None
