import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, problem, stream_shards
from mvdgp_tf.data.sources import Share, as_source
from mvdgp_tf.outcomes import Numbers
from tests.helpers import QUICK, tiny_model


@pytest.fixture
def shards(views, labels, tmp_path):
    for index, rows in enumerate(np.split(np.arange(40), [3, 20, 31])):
        np.savez(
            tmp_path / f"{index}.npz", a=views["a"][rows], b=views["b"][rows], y=np.array(["no", "yes"])[labels[rows]]
        )
        table = pd.DataFrame(np.hstack([views["a"], views["b"]])[rows], columns=list("pqrst")).assign(goal=rows)
        table.to_parquet(tmp_path / f"{index}.parquet")
    return tmp_path


def test_shards_stream_every_row_once_in_full_batches_and_the_same_order_each_pass(views, shards):
    columns = {"a": ["p", "q", "r"], "b": slice(3, 5)}
    stream = stream_shards(shards / "*.parquet", target="goal", view_columns=columns, batch_size=16, mix=2)
    batches = list(stream.as_numpy_iterator())
    order = np.concatenate([y for _, y in batches])
    assert [len(y) for _, y in batches] == [16, 16, 8] and stream.cardinality() == 3
    assert sorted(order) == list(range(40)) != list(order)
    np.testing.assert_array_equal(np.concatenate([part["b"] for part, _ in batches]), views["b"][order])
    np.testing.assert_array_equal(np.concatenate([y for _, y in stream]), order)


@pytest.mark.parametrize(("workers", "batch_size"), [(2, 32), (2, 7), (3, 10), (4, 1000)])
def test_workers_shares_make_up_each_batch_and_come_from_their_own_shards(workers, batch_size, tmp_path, monkeypatch):
    for index, rows in enumerate(np.array_split(np.arange(403.0), 24)):
        np.savez(tmp_path / f"{index}.npz", a=rows[:, None], y=rows)
    source = as_source(stream_shards(tmp_path / "*.npz")).rebatched(batch_size)
    batches, load, shares = list(source.batches(batch_size)), np.load, []
    assert sorted(np.concatenate([batch.y[:, 0] for batch in batches])) == list(range(403))
    for worker in range(workers):
        opened = []
        monkeypatch.setattr(np, "load", lambda path, into=opened, **k: into.append(path) or load(path, **k))
        shares.append(list(source.batches(batch_size, share=Share(worker, worker + 1, workers))))
        assert 4 % workers or len(set(opened)) <= 24 / workers + 2
    for batch, *parts in zip(batches, *shares, strict=True):
        np.testing.assert_array_equal(np.concatenate([part.views[0] for part in parts]), batch.views[0])
        assert [part.whole.start for part in parts] == list(np.cumsum([0, *(len(part.y) for part in parts[:-1])]))


def test_a_bad_shard_is_named_before_training(shards):
    np.savez(shards / "9.npz", a=np.zeros((2, 3)), b=np.zeros((2, 9)), y=["no", "yes"])
    with pytest.raises(ValueError, match=r"9\.npz: View 'b' has 9 columns"):
        stream_shards(shards / "*.npz")
    with pytest.raises(FileNotFoundError, match="No shard matches"):
        stream_shards(shards / "*.nothing")


def test_a_streams_sample_is_uniform():
    source = as_source(tf.data.Dataset.range(1000).batch(1).batch(100))
    samples = np.concatenate([source.sample(50, seed).views[0].ravel() for seed in range(20)])
    assert len(samples) == 1000 and np.histogram(samples, 4, (0, 1000))[0].min() > 200


@pytest.mark.usefixtures("eager")
def test_a_stream_is_enough_for_scalers_pretraining_and_labels(views, labels, shards):
    stream = stream_shards(shards / "*.npz", batch_size=7)
    fitted = MvDGPClassifier(**QUICK | {"dnn_epochs": 40}, batch_size=16).fit(stream)
    assert fitted.classes_.tolist() == ["no", "yes"] and fitted.model_.num_data == 40 and int(fitted.model_.step) == 9
    assert fitted.score(views, fitted.classes_[labels]) > 0.8
    for ours, expected in zip(fitted.model_.scalers, tiny_model(views, labels).scalers, strict=True):
        np.testing.assert_allclose(ours.get_weights()[:2], expected.get_weights()[:2])


@pytest.mark.usefixtures("eager")
def test_an_endless_stream_of_sparse_rows_trains_a_regressor(views):
    rows = {"a": tf.sparse.from_dense(views["a"]), "b": views["b"]}
    stream = tf.data.Dataset.from_tensor_slices((rows, views["a"][:, 0])).batch(8).repeat()
    fitted = MvDGPRegressor(**QUICK | {"dnn_epochs": 40}, num_data=40).fit(stream)
    assert fitted.score(views, views["a"][:, 0]) > 0.5


@pytest.mark.usefixtures("eager")
def test_a_stream_too_long_for_memory_is_sampled_from_end_to_end(monkeypatch):
    monkeypatch.setattr(problem, "_MOST_STREAM_CELLS", 300)
    x = np.c_[np.linspace(-1, 1, 3000), np.random.default_rng(0).normal(size=3000)]
    stream = tf.data.Dataset.from_tensor_slices((x, np.sin(3 * x[:, 0]))).batch(500)
    sample = problem.Problem.of(as_source(stream), Numbers).in_memory(seed=0).source
    assert 120 < sample.num_rows < 180 and np.histogram(sample.views[0][:, 0], 3, (-1, 1))[0].min() > 30
    np.testing.assert_array_equal(sample.y[:, 0], np.sin(3 * sample.views[0][:, 0]))
    fitted = MvDGPRegressor(epochs=1).fit(stream)
    assert fitted.model_.propagation == "moments" and fitted.score(x, np.sin(3 * x[:, 0])) > 0.99


@pytest.mark.usefixtures("eager")
def test_a_sampled_stream_keeps_its_rare_class_and_its_rare_view(monkeypatch):
    monkeypatch.setattr(problem, "_MOST_STREAM_CELLS", 200)
    x, rare = np.random.default_rng(0).normal(size=(2, 3000, 1))
    y = 2 * (x[:, 0] > 0)
    y[[1700, 2500]] = 1, 3
    rare[np.arange(3000) % 700 != 699] = np.nan
    fitted = MvDGPClassifier(epochs=1).fit(tf.data.Dataset.from_tensor_slices(({"x": x, "rare": rare}, y)).batch(500))
    assert fitted.predict_proba({"x": x}).shape == (3000, 4) and fitted.score({"x": x, "rare": rare}, y) > 0.9
