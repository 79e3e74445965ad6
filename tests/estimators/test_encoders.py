"""Texts and pictures as views. A stand-in takes the pretrained network's place, so that nothing is downloaded."""

import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer

from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, cross_validate, load
from mvdgp_tf.data.encoders import fit_encoders, pretrained
from mvdgp_tf.data.schema import describe
from mvdgp_tf.outcomes import baselines
from tests.helpers import POOLED, reviews

pytestmark = pytest.mark.usefixtures("eager")


@pytest.fixture
def encoded_pictures(monkeypatch):
    """The pictures that the stand-in, whose features are the mean colour, has been given."""
    seen = []

    def network(images):
        seen.extend(images)
        return np.array([np.mean(image, (0, 1)) for image in images], np.float32)

    monkeypatch.setattr(pretrained, "_download", lambda name, revision: Path("abc123"))
    monkeypatch.setattr(pretrained, "_network", lambda kind, name, revision: network)
    pretrained._FEATURES.clear()
    return seen


def test_the_word_features_are_scikit_learns_and_an_empty_text_is_a_missing_view():
    texts = ["red wine", "white wine", "red red rose"] * 3
    encoder = fit_encoders({"note": "text"}, {"note": np.array(texts)[:, None]})["note"]
    theirs = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(texts).transform(["Red wine"])
    features = encoder.transform(["Red wine", " ", None, np.nan, "unheard"]).toarray()
    np.testing.assert_allclose(features[:1, : theirs.shape[1]], theirs.toarray())
    assert (encoder.transform(["red\u00a0WINE"]).toarray() == features[0]).all()
    assert np.isnan(features[1:4]).all() and not features[4].any()


def test_texts_are_learned_explained_and_saved_with_their_vocabulary(tmp_path):
    frame, y = reviews(60)
    options = {"view_columns": {"review": ["title", "body"], "table": ["age"]}, "encoders": {"review": "text"}}
    model = MvDGPClassifier(**POOLED, **options).fit(frame, y)
    new = pd.DataFrame({"age": 40, "body": ["an awful dress", "a lovely dress", ""], "title": None})
    assert model.predict(new[:2]).tolist() == ["no", "yes"]
    explanation = model.explain(new)
    assert explanation.top(0)["column"][0] == "awful" and set(explanation.words["review"][1]) <= {
        "a",
        "lovely",
        "dress",
    }
    assert not explanation.views["review"][2].any()
    assert {"awful", "lovely"} <= set(model.column_importance(frame, y).query("selected")["column"])

    model.save(tmp_path / "model.keras")
    for again in (load(tmp_path / "model.keras"), pickle.loads(pickle.dumps(model))):
        named = {"review": new["body"].tolist(), "table": new[["age"]]}
        np.testing.assert_allclose(again.predict_proba(named), model.predict_proba(new), atol=1e-9)
    with pytest.raises(ValueError, match="takes raw texts, but it holds numbers"):
        model.predict({"review": np.ones((2, 3))})


def test_pictures_are_encoded_once_across_folds_and_a_bad_one_is_named(tmp_path, encoded_pictures, monkeypatch):
    photos = np.random.default_rng(0).integers(0, 256, (40, 1, 1, 3), np.uint8) * np.ones((1, 6, 6, 1), np.uint8)
    y, model = photos[:, 0, 0, 0] / 10, MvDGPRegressor(**POOLED, encoders={"photo": "image"})
    monkeypatch.setattr(baselines, "_TREES", 25)
    assert cross_validate(model, {"photo": photos}, y, cv=2, verbose=False).scores["r2"].iloc[0] > 0.9
    assert sum(image.size == (6, 6) for image in encoded_pictures) == 40

    model.fit({"photo": photos}, y).save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as file:
        assert any(b"abc123" in file.read(name) for name in file.namelist() if name.endswith(".json"))
    Image.fromarray(photos[0]).save(path := tmp_path / "0.png")
    given = [str(path), path.read_bytes(), Image.open(path), photos[0], "", None]
    mean, std = load(tmp_path / "model.keras").predict({"photo": given}, return_std=True)
    np.testing.assert_allclose(mean[:4], y[0], atol=0.3)
    assert std[4] == std[5] > 5 * std[0]
    (tmp_path / "cut.png").write_bytes(path.read_bytes()[:50])
    for name, cause in (("cut.png", ""), ("model.keras", "not one of JPEG"), ("none.png", "No such file")):
        with pytest.raises(ValueError, match=rf"View 'photo': the picture at row 1 \(.*{name}\).*{cause}"):
            model.predict({"photo": [path, tmp_path / name]})


def test_a_missing_extra_a_failed_download_and_a_wrong_choice_say_what_to_do(monkeypatch):
    class OfflineHub:
        def snapshot_download(*_, **__):
            raise ConnectionError("No route.")

    views = {"note": np.array([["a text"]])}
    for hub, error, advice in ((None, ImportError, r"mvdgp-tf\[encoders\]"), (OfflineHub, OSError, "HF_HOME")):
        monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
        with pytest.raises(error, match=advice):
            fit_encoders({"note": "text:someone/model"}, views)
    for choices, message in (({"note": "words"}, "An encoder is 'text'"), ({"other": "text"}, "the views are 'note'")):
        with pytest.raises(ValueError, match=message):
            fit_encoders(choices, views)


def test_no_saved_form_holds_a_word_that_only_two_rows_have(tmp_path):
    frame, y = reviews(30)
    frame.loc[:1, "body"] += " for Zbigniew Qwyx"
    model = MvDGPClassifier(**POOLED, encoders={"review": "text"}).fit({"review": frame["body"]}, y)
    model.save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as file:
        saved = b"".join(map(file.read, file.namelist()))
    for content in (saved, pickle.dumps(model)):
        assert b"lovely" in content
        assert not any(piece in content.lower() for piece in (b"zbign", b"gniew", b" qwyx"))


@pytest.mark.filterwarnings("error")
def test_free_text_and_paths_without_an_encoder_draw_a_warning_and_categories_do_not():
    with pytest.warns(UserWarning, match=r"'body' of view 'x' looks like free text.*encoders=.*--encode VIEW=text"):
        describe({"x": reviews(60)[0][["body"]]})
    with pytest.warns(UserWarning, match="--encode VIEW=image"):
        describe({"x": pd.DataFrame({"file": [f"photos/{row}.JPG" for row in range(20)]})})
    describe({"x": pd.DataFrame({"diagnosis": [f"lung cancer of stage {row % 6}" for row in range(60)]})})
