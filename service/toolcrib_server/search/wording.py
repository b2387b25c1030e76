"""What a query's words say of each tool: its own words, its aliases, and spelling put right."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from toolcrib_server.search.corpus import Corpus
from toolcrib_server.search.keywords import match
from toolcrib_server.search.spelling import correction
from toolcrib_server.search.words import key_words, words_of

_MAX_WORDS = 256
_MAX_CORRECTIONS = 8
# The model has not seen a tool's aliases, so they must make up for its meaning too.
_ALIAS_WEIGHT = 3
# Enough to tell `turn_on` from `turn_off`.
_FILLER_WEIGHT = 0.1
# A long query has more words to match, but says only a little more.
_LENGTH_POWER = 0.25


@dataclass(frozen=True)
class Wording:
    # The query, with its spelling put right.
    text: str
    # How many different words it has, filler aside.
    length: int
    scores: NDArray[np.float64]
    # The candidates that are relevant whatever they score: they have every word, or an alias.
    sure: NDArray[np.bool_]


def match_wording(
    query: str,
    corpus: Corpus,
    candidates: NDArray[np.bool_],
    is_a_word: Callable[[str], bool] | None,
) -> Wording:
    """`is_a_word` keeps real words that no tool has from being taken for misspellings."""
    wording, missing = _as_written(query, corpus, candidates)
    suspects = [word for word in missing if word.isalpha() and not (is_a_word and is_a_word(word))]
    text = query
    for word in suspects[:_MAX_CORRECTIONS]:
        if meant := correction(word, [corpus.words, corpus.aliases], candidates):
            text, count = re.subn(word, meant, text, flags=re.IGNORECASE)
            # The query may have had it in another form, such as with accents.
            text += "" if count else f" {meant}"
    return wording if text == query else _as_written(text, corpus, candidates)[0]


def _as_written(
    text: str, corpus: Corpus, candidates: NDArray[np.bool_]
) -> tuple[Wording, list[str]]:
    """Also gives the words that no candidate has."""
    every_word = list(dict.fromkeys(words_of(text)))[:_MAX_WORDS]
    words = key_words(every_word)
    own = match(words, corpus.words, candidates)
    scores, sure, missing = own.scores, own.coverage == 1, own.missing
    if len(corpus.aliases.postings):
        aliased = match(words, corpus.aliases, candidates)
        scores = scores + _ALIAS_WEIGHT * aliased.scores
        sure |= aliased.coverage > 0
        missing &= aliased.missing
    if filler := [word for word in every_word if word not in words]:
        scores = scores + _FILLER_WEIGHT * match(filler, corpus.words, candidates).scores * (
            scores > 0
        )
    scores = scores / max(len(words), 1) ** _LENGTH_POWER
    return Wording(text, len(words), scores, sure), [word for word in words if word in missing]
