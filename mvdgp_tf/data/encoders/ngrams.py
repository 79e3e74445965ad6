"""Text as TF-IDF weights of word and character n-grams, by scikit-learn."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import regex
from scipy import sparse

from mvdgp_tf.data.frames import NamedSparse, take_rows
from mvdgp_tf.data.schema.categories import FEWEST_HOLDERS, find_common

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import TfidfVectorizer

# The commonest are kept. The model stores its inducing points densely, so its file grows with these numbers.
_MOST_WORDS = 5000
_MOST_PIECES = 3000
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")

# Chinese, Japanese, and the scripts of South East Asia (Unicode's line-break class SA) put no space between words.
_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=SA}]"
_SPACED_WORD = rf"[\w--{_UNSPACED}]+"
_UNSPACED_CHARACTER = regex.compile(_UNSPACED)
# There a character with its marks (\X) stands for a word, so that pairs and pieces find the real words.
_WORD_IN_ANY_SCRIPT = regex.compile(rf"(?={_UNSPACED})\X|{_SPACED_WORD}(?:'{_SPACED_WORD})*|[^\w\s]", regex.VERSION1)
_WORD_BETWEEN_SPACES = r"\w+(?:'\w+)*|[^\w\s]"


def _plain(text: str) -> str:
    """Without the differences that a word processor makes. Pickled models refer to this function by its name."""
    return unicodedata.normalize("NFKC", text).lower().translate(_QUOTES)


def _split_any_script(text: str) -> list[str]:
    return _WORD_IN_ANY_SCRIPT.findall(text)


def _vectorizer_options(splits_any_script: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for words and pairs, and those for pieces of words."""
    words: dict[str, Any] = {"preprocessor": _plain, "ngram_range": (1, 2)}
    if splits_any_script:
        words |= {"tokenizer": _split_any_script, "token_pattern": None}
    else:
        words |= {"token_pattern": _WORD_BETWEEN_SPACES}
    pieces = {"preprocessor": _plain, "analyzer": "char_wb", "ngram_range": (3, 5)}
    return words, pieces


def _learn_block(
    texts: Sequence[str], groups: np.ndarray | None, options: dict[str, Any], size: int
) -> tuple[list[str], list[float]]:
    """The `size` commonest n-grams that may be stored, and their inverse document frequencies."""
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

    vectorizer = CountVectorizer(dtype=np.float64, **options)
    try:
        counts = vectorizer.fit_transform(texts)  # [N, n-grams]
    except ValueError:  # how scikit-learn says that there is no n-gram
        return [], []
    # The vocabulary is saved with the model, and what few rows or subjects have may be a name or a record number.
    common = np.flatnonzero(find_common(counts, groups))
    if not len(common):
        return [], []
    totals = np.ravel(counts.sum(0))[common]
    kept = np.sort(common[np.argsort(-totals)[:size]])
    filled_rows = np.flatnonzero([bool(text) for text in texts])
    weights = TfidfTransformer().fit(counts[:, kept][filled_rows]).idf_
    return vectorizer.get_feature_names_out()[kept].tolist(), weights.tolist()


@dataclass(frozen=True, eq=False)
class NGrams:
    """A fitted vocabulary, in two blocks: words and pairs of words, then pieces of words.

    :param vocabularies: the n-grams of each block.
    :param weights: their inverse document frequencies.
    :param splits_any_script: whether text without spaces is split into characters. A stored vocabulary that does not
        say so was made without that.
    """

    kind: ClassVar[str] = "text"

    vocabularies: Sequence[Sequence[str]]
    weights: Sequence[Sequence[float]]
    splits_any_script: bool = False

    @classmethod
    def fitted(cls, texts: Sequence[str | None], groups: np.ndarray | None = None) -> "NGrams":
        """Learn the commonest n-grams, of those that enough texts and subjects have.

        :param texts: the N training rows, with None for an empty one.
        :param groups: each row's subject as a code from 0, [N], or None if each row is its own.
        :return: the vocabulary.
        """
        documents = [text or "" for text in texts]
        word_options, piece_options = _vectorizer_options(splits_any_script=True)
        words, word_weights = _learn_block(documents, groups, word_options, _MOST_WORDS)
        pieces, piece_weights = _learn_block(documents, groups, piece_options, _MOST_PIECES)
        if not words and not pieces:
            holders = f"{FEWEST_HOLDERS} rows" if groups is None else f"{FEWEST_HOLDERS} rows of different groups"
            raise ValueError(
                f"no word or piece of a word occurs in {holders}, and rarer ones are not stored. "
                "Give more rows, use a pretrained encoder ('text:MODEL'), or leave the view out."
            )
        return cls([words, pieces], [word_weights, piece_weights], splits_any_script=True)

    @cached_property
    def _vectorizers(self) -> list["TfidfVectorizer"]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizers = []
        options_by_block = _vectorizer_options(self.splits_any_script)
        for options, vocabulary, weights in zip(options_by_block, self.vocabularies, self.weights, strict=True):
            vectorizer = TfidfVectorizer(vocabulary=vocabulary, sublinear_tf=True, **options)
            if vocabulary:  # scikit-learn refuses an empty one
                vectorizer.idf_ = np.array(weights)
            vectorizers.append(vectorizer)
        return vectorizers

    @cached_property
    def _columns(self) -> pd.Index:
        """A piece of a word is written in brackets."""
        words, pieces = self.vocabularies
        return pd.Index([*words, *(f"[{piece}]" for piece in pieces)])

    def transform(self, texts: Sequence[str | None], verbose: bool = False) -> sparse.csr_matrix:
        """Weigh the n-grams of each text.

        :param texts: N texts, with None for an empty one.
        :param verbose: unused, since this is quick. A pretrained encoder shows its progress.
        :return: [N, n-grams] with named columns, and a row of NaN for an empty text.
        """
        # A last text is added, since scikit-learn refuses to transform none.
        padded = [*(text or "" for text in texts), ""]
        blocks = [vectorizer.transform(padded) for vectorizer in self._vectorizers if vectorizer.vocabulary]
        features = NamedSparse(sparse.hstack(blocks, format="csr"))
        features.columns = self._columns
        rows = np.array([row if text else -1 for row, text in enumerate(texts)], int)
        return take_rows(features, rows)

    def by_word(self, text: str | None, values: np.ndarray) -> dict[str, np.ndarray]:
        """Share out a value of each n-gram among the words that the n-gram comes from.

        :param text: one row's text.
        :param values: [n-grams, ...], such as each column's contribution to a prediction.
        :return: the total [...] of each word of the text.
        """
        totals: dict[str, np.ndarray] = {}
        for column, counts in self._words_by_column(text or "").items():
            for word, count in counts.items():
                totals[word] = totals.get(word, 0.0) + values[column] * count / counts.total()
        return totals

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self._columns)}

    def _words_by_column(self, text: str) -> dict[int, Counter[str]]:
        """For each column that the text has, how often each of its words took part in that n-gram."""
        words, pieces = self._vectorizers
        counts: dict[int, Counter[str]] = defaultdict(Counter)
        for gram in words.build_analyzer()(text):
            if gram in self._positions:
                counts[self._positions[gram]].update(gram.split(" "))
        split_into_words = words.build_tokenizer()
        cut_into_pieces = pieces.build_analyzer()
        for chunk in _plain(text).split():
            longest_word = max(split_into_words(chunk), key=len)  # the rest of a chunk is punctuation
            for piece in cut_into_pieces(chunk):
                if f"[{piece}]" not in self._positions:
                    continue
                spans_words = self.splits_any_script and _UNSPACED_CHARACTER.search(piece)
                sources = split_into_words(piece) if spans_words else [longest_word]
                counts[self._positions[f"[{piece}]"]].update(sources)
        return counts
