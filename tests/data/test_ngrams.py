"""The vocabulary of a text view: what it may store, and scripts that have no spaces."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from mvdgp_tf.data.encoders import Encoder, fit_encoders
from mvdgp_tf.data.intake import training_data


def fitted(texts):
    return fit_encoders({"note": "text"}, {"note": np.array(texts, object)[:, None]})["note"]


def test_every_stored_word_pair_and_piece_is_in_three_rows():
    texts = ["pain in the knee", "pain in the hip", "the pain is gone", "Smith Smith Smith Smith", "Mr Smith 王小明"]
    words, pieces = fitted(texts).model.vocabularies
    assert words == ["pain", "the"]
    assert "pain" in pieces
    assert all(sum(piece in f" {text.lower()} " for text in texts) >= 3 for piece in pieces)


@pytest.mark.parametrize(("patients", "expected"), [(12, ["hip", "pain"]), (6, ["hip", "knee", "pain"])])
def test_a_word_of_one_patients_many_rows_is_not_stored(patients, expected):
    words = ["Smith", "knee", "knee", "hip", "hip", "hip", *[None] * 6][:patients]
    views = {"note": [note for word in words for note in (word, word, word, "pain")]}
    groups = np.repeat([f"P{patient}" for patient in range(patients)], 4)

    def vocabularies(groups):
        training = training_data(views, np.arange(4.0 * patients), groups=groups, encoders={"note": "text"})
        return training.encoders["note"].model.vocabularies

    assert "smith" in vocabularies(None)[0]
    stored_words, stored_pieces = vocabularies(groups)
    assert stored_words == expected
    assert not any(piece in " smith " for piece in stored_pieces)


def test_pieces_serve_where_no_word_is_common_and_a_view_with_neither_is_named():
    encoder = fitted(["walked", "walking", "walks"])
    features = encoder.transform(["walker"])
    assert "[walk]" in features.columns
    assert encoder.model.by_word("walker", features.toarray()[0]) == {"walker": pytest.approx(features.sum())}
    with pytest.raises(ValueError, match=r"View 'note': no word .* occurs in 3 rows"):
        fitted(["Smith", "Jones", "Smith"])


@pytest.mark.parametrize(
    ("first_letter", "letters", "keywords"),
    [("一", 300, ["好转", "恶化"]), ("ぁ", 80, ["よい", "だめ"]), ("ก", 46, ["ดี", "แย่"]), ("ក", 33, ["ល្អ", "ឈឺ"])],
    ids=["Chinese", "Japanese", "Thai", "Khmer"],
)
def test_a_word_is_found_in_a_script_without_spaces(first_letter, letters, keywords):
    generator = np.random.default_rng(0)

    def filler():
        return "".join(map(chr, ord(first_letter) + generator.integers(0, letters, 6)))

    y = np.arange(160) % 2
    texts = [filler() + keywords[label] + filler() for label in y]
    encoder = fitted(texts[:100])
    again = Encoder.from_config(encoder.get_config())
    model = LogisticRegression().fit(encoder.transform(texts[:100]), y[:100])
    assert model.score(again.transform(texts[100:]), y[100:]) == 1

    contributions = encoder.transform(texts[1:2]).toarray()[0] * model.coef_[0]
    words = encoder.model.by_word(texts[1], contributions)
    assert max(words, key=words.get) in keywords[1]
    assert sum(words.values()) == pytest.approx(contributions.sum())


def test_vowel_signs_stay_in_their_word_and_latin_letters_among_chinese_are_one_word():
    words, _ = fitted(["बुखार HIV阳性"] * 3).model.vocabularies
    assert {"बुखार", "hiv", "阳 性"} <= set(words)


def test_a_stored_vocabulary_of_whole_sentences_keeps_its_features():
    ngrams = {"vocabularies": [["好", "病情好转"], ["情好转"]], "weights": [[1.0, 1.0], [1.0]]}
    encoder = Encoder.from_config({"view": "note", "columns": None, "ngrams": ngrams})
    assert encoder.transform(["病情好转"]).toarray().tolist() == [[0, 1, 1]]
