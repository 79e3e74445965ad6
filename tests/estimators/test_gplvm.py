import copy
import json
import pickle

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import sparse, stats
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mvdgp_tf import DeepGPLVM, Views, load
from mvdgp_tf.keras import keras

NOISE = 0.05
DEEP = {"n_components": 2, "hidden_layers": (2,), "num_inducing": 8, "batch_size": 25, "epochs": 2}
ONE_STAGE = {"epochs": 1, "validation_fraction": 0}


def curve(count, seed):
    """Rows along a bent curve, in columns of very different units."""
    generator = np.random.default_rng(seed)
    t = generator.uniform(-2, 2, count)
    clean = np.column_stack([t, np.sin(t), t**2 / 2, np.cos(2 * t)])
    return pd.DataFrame((clean + NOISE * generator.normal(size=clean.shape)) * [1, 1, 1e3, 1] + 7, columns=list("abcd"))


def two_views(count, seed):
    """Views that share one cause, and have one each of their own."""
    generator = np.random.default_rng(seed)
    shared, left, right = generator.normal(size=(3, count))
    a = np.column_stack([shared, np.tanh(shared), shared + left, left, shared - left])
    b = np.column_stack([-shared, np.sin(shared), right, np.tanh(right), shared + right])
    return {"a": a + NOISE * generator.normal(size=a.shape), "b": b + NOISE * generator.normal(size=b.shape)}


def gappy_views():
    views = two_views(60, 0)
    views["a"][:5] = views["b"][::2, 2] = np.nan
    return views


def weights(lvm):
    return {name: variable.numpy() for name, variable in lvm.model_.named_variables().items()}


@pytest.fixture(scope="module")
def plain():
    return DeepGPLVM().fit(curve(80, 0))


@pytest.fixture(scope="module")
def multi_view():
    return DeepGPLVM(4, num_inducing=14, epochs=6).fit(two_views(120, 0))


@pytest.fixture(scope="module")
def deep():
    return DeepGPLVM(**DEEP).fit(gappy_views())


def test_the_defaults_fill_gaps_on_a_curve_with_honest_intervals(plain):
    truth = curve(100, 1)
    filled, std = plain.impute(truth.assign(d=np.nan), return_std=True)
    errors = filled.d - truth.d
    assert np.sqrt(np.mean(errors**2)) < 0.25 * truth.d.std()
    assert np.mean(abs(errors) < 1.96 * std.d) > 0.85 and std.d.mean() < 0.3 * truth.d.std()
    pd.testing.assert_frame_equal(filled[["a", "b", "c"]], truth[["a", "b", "c"]])
    assert (std[["a", "b", "c"]] == 0).all(axis=None)


def test_latents_decode_to_their_rows(plain):
    rows = curve(50, 2)
    errors = (plain.inverse_transform(plain.transform(rows)) - rows) / rows.std()
    assert np.sqrt(np.mean(errors.to_numpy() ** 2)) < 0.1
    np.testing.assert_allclose(plain.transform(curve(80, 0)), plain.embedding_, atol=0.15)


def test_queries_leave_every_parameter_unchanged(plain):
    before, rows = weights(plain), curve(5, 3)
    plain.transform(rows), plain.impute(rows.assign(b=np.nan)), plain.score(rows), plain.sample(2)
    np.testing.assert_equal(weights(plain), before)


def test_a_rows_answer_does_not_depend_on_the_other_rows(deep):
    views = two_views(140, 4)
    alone = deep.transform({name: view[[135, 2]] for name, view in views.items()})
    np.testing.assert_allclose(alone, deep.transform(views)[[135, 2]], atol=1e-6)


def test_a_row_with_nothing_observed_gets_the_prior(plain):
    mean, std = plain.transform(np.full((1, 4), np.nan), return_std=True)
    assert (mean == 0).all() and np.allclose(std, 1)


def test_a_row_off_the_manifold_moves_a_robust_answer_less_and_widens_its_interval(multi_view):
    views = two_views(30, 5)
    views["a"][:, 0] = np.nan
    wild = {**views, "a": views["a"] + [0, 0, 0, 0, 3]}
    calm_mean, calm_std = (part["a"][:, 0] for part in multi_view.impute(views, return_std=True))
    mean, std = (part["a"][:, 0] for part in multi_view.impute(wild, return_std=True))
    strict_mean = copy.copy(multi_view).set_params(robust=False).impute(wild)["a"][:, 0]
    assert np.median(abs(mean - calm_mean)) < np.median(abs(strict_mean - calm_mean)) / 2
    assert np.median(std) > 2 * np.median(calm_std)


def test_one_absurd_cell_leaves_the_filled_cells_within_the_datas_range(plain):
    filled = plain.impute(curve(20, 5).assign(a=1e6, d=np.nan))
    assert filled.d.between(5.5, 8.5).all()


def test_the_score_is_a_close_lower_bound_on_the_log_density(plain):
    rows = curve(10, 6).to_numpy()
    prior = np.random.default_rng(0).normal(size=(20_000, 3)) @ plain._axes
    mean, std = plain.inverse_transform(prior, return_std=True)
    by_sampling = logsumexp(stats.norm.logpdf(rows[:, None], mean, std).sum(2), 1) - np.log(len(mean))
    assert -1.5 < plain.score(rows) - by_sampling.mean() < 0


def test_samples_resemble_the_data_and_follow_their_seed(plain):
    drawn, rows = plain.sample(2000, random_state=1), curve(80, 0).to_numpy()
    np.testing.assert_allclose((drawn.mean(0) - rows.mean(0)) / rows.std(0), 0, atol=0.35)
    np.testing.assert_allclose(drawn.std(0) / rows.std(0), 1, atol=0.35)
    np.testing.assert_array_equal(plain.sample(3, 1), plain.sample(3, 1))
    assert (plain.sample(3, 1) != plain.sample(3, 2)).all()


def test_relevances_tell_shared_dimensions_from_private_ones(multi_view):
    lvm = multi_view
    a, b = (shares > 0.1 for shares in lvm.view_relevance_.values())
    assert [(a & b).sum(), (a & ~b).sum(), (b & ~a).sum()] == [1, 1, 1]
    assert lvm.relevance_.shape == (4,) and lvm.relevance_.sum() == pytest.approx(1)

    truth = two_views(50, 1)
    mean, std = (part["b"] for part in lvm.impute({"a": truth["a"]}, return_std=True))
    assert np.std(mean[:, 0] - truth["b"][:, 0]) < 0.25 and std[:, 0].mean() < 0.3 < 0.7 < std[:, 2].mean()


def test_variance_explained_and_loadings_recover_the_planted_factors(multi_view):
    explained, kinds = multi_view.variance_explained_, multi_view.dimension_kinds_
    assert sorted(kinds) == ["private", "private", "shared", "unused"] and list(explained.index) == ["a", "b"]
    views = two_views(120, 0)
    causes = {"shared": views["a"][:, 0], "left": views["a"][:, 3], "right": views["b"][:, 2]}
    correlations = pd.DataFrame(multi_view.embedding_).apply(pd.DataFrame(causes).corrwith)
    shared, left, right = correlations.abs().idxmax(axis=1)
    assert kinds[shared] == "shared" and explained.loc["b", left] < 0.01 and explained.loc["a", right] < 0.01
    np.testing.assert_allclose(explained.loc["a", [shared, left]], [3.4 / 6.4, 3 / 6.4], atol=0.1)
    np.testing.assert_allclose(explained.sum(axis=1), 1, atol=0.03)

    slope = np.polyfit(multi_view.embedding_[:, left], causes["left"], 1)[0]
    np.testing.assert_allclose(multi_view.loadings_["a"][left] / slope, [0, 0, 1, 1, -1], atol=0.15)


def test_the_used_factors_come_again_with_other_rows_and_another_seed(multi_view):
    stability = copy.copy(multi_view).set_params(epochs=4).stability(two_views(120, 0), 1)
    assert list(multi_view.dimension_kinds_) == ["shared", "private", "private", "unused"]
    assert (stability["lowest"][:3] > 0.95).all() and list(stability) == ["median", "lowest"]


def test_associations_match_the_table_of_samples_by_its_index(multi_view):
    views = {name: pd.DataFrame(view).rename(index="p{}".format) for name, view in two_views(60, 3).items()}
    samples = pd.DataFrame({"high": views["a"][0] > 0, "noise": np.random.default_rng(0).normal(size=60)})
    tests = multi_view.associations(views, samples[::-1])
    assert tests[tests.q_value < 0.01][["dimension", "column"]].to_numpy().tolist() == [[0, "high"]]
    assert len(tests) == 6


def test_calibrated_intervals_cover_95_percent_of_scattered_gaps(plain):
    truth = curve(400, 9)
    gaps = np.eye(4, dtype=bool)[np.arange(400) % 4]
    mean, std = plain.impute(truth.mask(gaps), return_std=True)
    assert 0.88 < np.mean((abs(mean - truth) < 1.96 * std).to_numpy()[gaps]) < 0.995


def test_loadings_are_named_by_column_and_in_the_datas_units(plain):
    (loadings,) = plain.loadings_.values()
    x = np.column_stack([plain.embedding_, np.ones(80)])
    used = plain.dimension_kinds_ != "unused"
    expected = np.linalg.lstsq(x[:, [*used, True]], curve(80, 0), rcond=None)[0][:-1].T
    assert list(loadings.index) == list("abcd")
    spread = curve(80, 0).std().to_numpy()[:, None]
    np.testing.assert_allclose(loadings.loc[:, used] / spread, expected / spread, atol=0.1)


def test_a_loaded_model_trains_on_with_other_rows(multi_view, tmp_path):
    multi_view.save(tmp_path / "lvm.keras")
    lvm, rows = load(tmp_path / "lvm.keras").set_params(warm_start=True, epochs=2), two_views(90, 8)
    pd.testing.assert_frame_equal(lvm.variance_explained_, multi_view.variance_explained_)
    before = multi_view.transform(rows)

    lvm.fit(rows)

    used = multi_view.dimension_kinds_ != "unused"
    assert pd.DataFrame(lvm.embedding_).corrwith(pd.DataFrame(before))[used].min() > 0.98
    assert lvm.history_["loss"][0] < multi_view.history_["loss"][0] - 2
    assert lvm.history_["loss"][-1] < lvm.history_["loss"][0]
    with pytest.raises(ValueError, match="'b' is NaN in every row"):
        lvm.fit({"a": rows["a"]})
    with pytest.raises(ValueError, match="n_components=4, so it can't be 3"):
        lvm.set_params(n_components=3).fit(rows)


def test_answers_come_in_the_form_of_the_question(plain, deep):
    frame = curve(3, 7).set_axis([9, 4, 6])[["d", "a", "c", "b"]].assign(a=np.nan)
    filled = plain.impute(frame)
    pd.testing.assert_frame_equal(filled.drop(columns="a"), frame.drop(columns="a"))
    np.testing.assert_array_equal(plain.impute(sparse.csr_matrix(frame[list("abcd")])), filled[list("abcd")])
    assert clone(copy.copy(plain).set_output(transform="pandas"))._sklearn_output_config == {"transform": "pandas"}
    assert list(plain.get_feature_names_out()) == ["deepgplvm0", "deepgplvm1", "deepgplvm2"]

    views = gappy_views()
    np.testing.assert_equal(deep.impute(list(views.values())), list(deep.impute(views).values()))
    assert {name: view.shape for name, view in deep.sample(2).items()} == {"a": (2, 5), "b": (2, 5)}
    assert np.isnan(views["a"][0]).all()


def test_a_file_a_pickle_and_a_copy_hold_every_variable(deep, tmp_path):
    deep.save(tmp_path / "lvm.keras")
    loaded = load(tmp_path / "lvm.keras")
    assert {id(variable) for variable in deep.model_.variables} <= set(map(id, deep.model_.named_variables().values()))
    for twin in (loaded, pickle.loads(pickle.dumps(deep)), copy.deepcopy(deep)):
        np.testing.assert_equal(weights(twin), weights(deep))
        assert twin.get_params() == deep.get_params() and twin.history_ == deep.history_
    np.testing.assert_equal(loaded.sample(4), deep.sample(4))


def test_a_killed_fit_resumes_to_the_same_model_and_is_logged(deep, tmp_path):
    def kill(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    begun, lvm = [], DeepGPLVM(**DEEP, checkpoint_dir=tmp_path / "run", log_dir=tmp_path / "logs")
    with pytest.raises(KeyboardInterrupt):
        lvm.fit(gappy_views(), callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=kill)])
    lvm.fit(gappy_views(), callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=lambda e, _: begun.append(e))])

    assert begun == [1]
    np.testing.assert_equal(weights(lvm), weights(deep))
    tags = EventAccumulator(str(tmp_path / "logs" / "gplvm")).Reload().Tags()["tensors"]
    assert {"loss", "bound/elbo", "a/layer_0/lengthscales", "b/layer_1/kl", "b/layer_1/rate", "a/noise"} <= set(tags)
    with pytest.raises(ValueError, match="other data"):
        lvm.fit(two_views(60, 1))


def test_the_export_is_the_decoder_and_holds_no_cholesky(deep, tmp_path):
    deep.export(tmp_path / "1")
    exported = tf.saved_model.load(tmp_path / "1")
    serve, latents = exported.signatures["serving_default"], np.random.default_rng(0).normal(size=(7, 2))
    mean, std = (np.hstack(list(part.values())) for part in deep.inverse_transform(latents, return_std=True))

    outputs = serve(latents=latents)

    np.testing.assert_allclose(outputs["mean"], mean, atol=1e-8)
    np.testing.assert_allclose(outputs["aleatoric"] + outputs["epistemic"], std**2, atol=1e-8)
    assert serve(latents=latents[:0])["variance"].shape == (0, 10)
    assert b"Cholesky" not in (tmp_path / "1" / "saved_model.pb").read_bytes()
    description = json.loads((tmp_path / "1" / "assets.extra" / "mvdgp.json").read_text())
    assert [view["name"] for view in description["output_views"]] == ["a", "b"]


def test_few_rows_with_constant_and_empty_columns_give_finite_answers():
    rows = np.column_stack([[1.0, 2.0, 2.0], np.full(3, 1e9), np.full(3, np.nan)])
    lvm = DeepGPLVM(5, "auto", epochs=1).fit(rows)
    mean, std = lvm.inverse_transform(lvm.embedding_, return_std=True)
    assert np.isfinite(mean).all() and np.isfinite(std).all()
    np.testing.assert_allclose(mean[:, 1], 1e9, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 0},
        {"n_components": 2.5},
        {"hidden_layers": 3},
        {"hidden_layers": (0,)},
        {"hidden_layers": "deep"},
        {"validation_fraction": 0.9},
        {"likelihoods": "poisson"},
        {"likelihoods": {"other": "gaussian"}},
        {"given": "other"},
        {"given": "view0"},
        {"rate": 2},
        {"covariance": "diagonal"},
        {"batch_size": None},
        {"learning_rate": -1},
        {"strategy": "mirrored"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DeepGPLVM(**options).fit(np.eye(3))


def test_bad_data_is_named(plain):
    for call, data, error, message in [
        (DeepGPLVM().fit, np.ones((1, 3)), ValueError, "at least 2 rows"),
        (DeepGPLVM().fit, pd.DataFrame({"x": [1, 2] * 3, "kind": ["p", "q"] * 3}), ValueError, "'kind'.* is text"),
        (DeepGPLVM().fit, tf.data.Dataset.range(3), TypeError, "not a tf.data.Dataset"),
        (DeepGPLVM().fit, {"a": np.eye(3), "b": np.full((3, 1), np.nan)}, ValueError, "'b' is NaN in every row"),
        (DeepGPLVM().transform, np.eye(3), NotFittedError, "not fitted"),
        (plain.transform, np.eye(3), ValueError, "expecting 4 features"),
        (plain.transform, np.ones((0, 4)), ValueError, "0 sample"),
        (plain.impute, np.full((1, 4), np.inf), ValueError, "infinity"),
        (plain.inverse_transform, np.eye(2), ValueError, "n_components is 3"),
        (DeepGPLVM(likelihoods="bernoulli").fit, 2 * np.eye(3), ValueError, "holds 2, but .* takes 0 and 1"),
        (plain.annotate, np.eye(4), TypeError, "AnnData or a MuData"),
        (lambda method: plain.export("unused", method), "fit", ValueError, "method must be"),
        (lambda count: plain.stability(np.eye(4), count), 0, ValueError, "n_resamples"),
        (plain.sample, 0, ValueError, "n_samples"),
        (plain.plot_latent_space, [0, 1], ValueError, "one value per row"),
    ]:
        with pytest.raises(error, match=message):
            call(data)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*looks like an id")
def test_a_mudata_and_views_are_answered_view_by_view_and_by_name():
    ids = [f"p{row}" for row in range(30)]
    frames = {name: pd.DataFrame(view, ids).add_prefix(name) for name, view in two_views(30, 0).items()}
    frames["a"].insert(0, "sample_id", np.arange(30.0))
    b = anndata.AnnData(frames["b"][:4:-1])
    b.X = sparse.csr_matrix(b.X)
    study = mudata.MuData({"a": anndata.AnnData(frames["a"]), "b": b})
    lvm = DeepGPLVM(2, num_inducing=6, **ONE_STAGE).fit(study)

    np.testing.assert_allclose(lvm.transform(study), lvm.transform({"a": frames["a"], "b": frames["b"][5:]}))
    assert {name: view.shape for name, view in lvm.inverse_transform(np.zeros((3, 2))).items()} == {
        "a": (3, 6),
        "b": (3, 5),
    }
    filled, std = lvm.impute(Views(study), return_std=True)
    pd.testing.assert_frame_equal(filled["a"], frames["a"])
    pd.testing.assert_frame_equal(filled["b"][5:], frames["b"][5:])
    assert (std["a"] == 0).all(axis=None) and (std["b"][:5] > 0).all(axis=None)
    renamed = frames["a"].assign(sample_id=ids).iloc[:, ::-1]
    again = lvm.impute({"a": renamed, "b": b})
    pd.testing.assert_frame_equal(again["a"], renamed)
    pd.testing.assert_frame_equal(again["b"], filled["b"])

    lvm.annotate(study)
    np.testing.assert_array_equal(study.obsm["X_gplvm"], lvm.transform(study))
    np.testing.assert_array_equal(study["b"].varm["gplvm_loadings"], lvm.loadings_["b"])
    np.testing.assert_array_equal(study.uns["gplvm"]["variance_explained"], lvm.variance_explained_)
    alone = anndata.AnnData(frames["b"].iloc[::-1, ::-1])
    lvm.annotate(alone, frames, key="other")
    np.testing.assert_allclose(alone.obsm["X_other"], lvm.transform(frames)[::-1])
    np.testing.assert_array_equal(alone.varm["other_loadings"], lvm.loadings_["b"][::-1])


def test_imputed_dates_and_durations_are_times_that_can_be_read_again():
    t = np.random.default_rng(0).uniform(0, 100, 60)
    stay = pd.to_timedelta(np.round(86_400 * t), "s")
    visit = pd.Timestamp("2021-03-04", tz="Europe/Paris") + stay
    whole = pd.DataFrame({"t": t, "twice": 2 * t, "visit": visit, "stay": stay, "born": visit.strftime("%d/%m/%Y")})
    gappy = whole.copy()
    gappy.iloc[:5, 2:] = None
    model = DeepGPLVM(n_components=1, num_inducing=8, **ONE_STAGE).fit(gappy)
    filled, std = model.impute(gappy[gappy.columns[::-1]], return_std=True)

    def in_days(frame):
        since_1970 = frame["visit"] - pd.Timestamp(0, tz="UTC")
        born = pd.to_datetime(frame["born"], dayfirst=True) - pd.Timestamp(0)
        day = pd.Timedelta(days=1)
        return frame.assign(visit=since_1970 / day, stay=frame["stay"] / day, born=born / day)[whole.columns]

    expected = model.impute(in_days(gappy).to_numpy())
    np.testing.assert_allclose(in_days(filled), expected, rtol=0, atol=1e-3)
    assert (filled[["visit", "stay"]] == whole[["visit", "stay"]])[5:].all(axis=None)
    assert str(filled["visit"].dt.tz) == "Europe/Paris"
    assert (filled["born"].dt.strftime("%d/%m/%Y") == whole["born"])[5:].all()
    assert (std["visit"][:5] > 0).all() and not std["visit"][5:].any()
    assert np.isfinite(np.asarray(model.transform(filled))).all()
