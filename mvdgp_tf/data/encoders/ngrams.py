"""Text as TF-IDF weights of word and character n-grams, by scikit-learn."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from mvdgp_tf.data.frames import NamedSparse, take_rows

# The commonest are kept. The model stores its inducing points densely, so its file grows with these numbers.
_MOST_WORDS, _MOST_PIECES = 5000, 3000
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_OPTIONS: tuple[dict[str, Any], ...] = (
    {"ngram_range": (1, 2), "token_pattern": r"\w+(?:'\w+)*|[^\w\s]", "max_features": _MOST_WORDS},
    {"analyzer": "char_wb", "ngram_range": (3, 5), "max_features": _MOST_PIECES},
)


def _plain(text: str) -> str:
    """Without the differences that a word processor makes."""
    return unicodedata.normalize("NFKC", text).lower().translate(_QUOTES)


@dataclass(frozen=True, eq=False)
class NGrams:
    """The n-grams and their inverse document frequencies: of words and pairs, then of pieces of words."""

    kind: ClassVar[str] = "text"

    vocabularies: Sequence[Sequence[str]]
    weights: Sequence[Sequence[float]]

    @classmethod
    def fitted(cls, texts: Sequence[str | None]) -> "NGrams":
        fits = [
            TfidfVectorizer(preprocessor=_plain, **options).fit([text for text in texts if text])
            for options in _OPTIONS
        ]
        return cls([fit.get_feature_names_out().tolist() for fit in fits], [fit.idf_.tolist() for fit in fits])

    @cached_property
    def _vectorizers(self) -> list[TfidfVectorizer]:
        vectorizers = []
        for options, vocabulary, weights in zip(_OPTIONS, self.vocabularies, self.weights, strict=True):
            vectorizers.append(
                TfidfVectorizer(vocabulary=vocabulary, preprocessor=_plain, sublinear_tf=True, **options)
            )
            vectorizers[-1].idf_ = np.array(weights)
        return vectorizers

    @cached_property
    def _columns(self) -> pd.Index:
        """A piece of a word is written in brackets."""
        words, pieces = self.vocabularies
        return pd.Index([*words, *(f"[{piece}]" for piece in pieces)])

    def transform(self, texts: Sequence[str | None], verbose: bool = False) -> sparse.csr_matrix:
        # A last text is added, since scikit-learn refuses to transform none.
        blocks = [vectorizer.transform([*(text or "" for text in texts), ""]) for vectorizer in self._vectorizers]
        features = NamedSparse(sparse.hstack(blocks, format="csr"))
        features.columns = self._columns
        return take_rows(features, np.array([row if text else -1 for row, text in enumerate(texts)], int))

    def by_word(self, text: str | None, values: np.ndarray) -> dict[str, np.ndarray]:
        """Share out `values` [columns, ...] of the n-grams that the text has among its words."""
        words, pieces = self._vectorizers
        owners: dict[int, Counter[str]] = {}
        for gram in words.build_analyzer()(text or ""):
            if gram in words.vocabulary_:
                owners.setdefault(words.vocabulary_[gram], Counter()).update(gram.split(" "))
        split, cut = words.build_tokenizer(), pieces.build_analyzer()
        for chunk in _plain(text or "").split():
            for piece in filter(pieces.vocabulary_.__contains__, cut(chunk)):
                column = len(words.vocabulary_) + pieces.vocabulary_[piece]
                owners.setdefault(column, Counter()).update([max(split(chunk), key=len)])
        totals: dict[str, np.ndarray] = {}
        for column, counts in owners.items():
            for word, count in counts.items():
                totals[word] = totals.get(word, 0.0) + values[column] * count / counts.total()
        return totals
