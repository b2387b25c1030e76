"""What a word that no tool has was probably meant to be."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import OSA

from toolcrib_server.search.index import Index

_SHORTEST = 4
_SHORTEST_WITH_TWO_SLIPS = 10
_SHORTEST_HALF = 3
_LONGEST = 40

# A text, how many slips away it is, and how many candidates have it.
_Guess = tuple[str, int, int]


def correction(word: str, indexes: Sequence[Index], candidates: NDArray[np.bool_]) -> str | None:
    """The nearest text that a candidate has; of equally near ones, the one that most have."""
    if not word.isalpha() or not _SHORTEST <= len(word) <= _LONGEST:
        return None
    options = [
        (slips, -tools, text)
        for index in indexes
        for guess in (_near_words, _two_words)
        for text, slips, tools in guess(word, index, candidates)
        if tools
    ]
    return min(options)[2] if options else None


def _near_words(word: str, index: Index, candidates: NDArray[np.bool_]) -> Iterator[_Guess]:
    # Slips are rare in the first letter, where a change mostly makes another word.
    known = index.words_starting_with(word[0])
    allowed = 2 if len(word) >= _SHORTEST_WITH_TWO_SLIPS else 1
    near = process.extract(word, known, scorer=OSA.distance, score_cutoff=allowed, limit=None)
    if len(word) == _SHORTEST:
        # So does any slip in so short a word, except for a swap.
        near = [found for found in near if sorted(found[0]) == sorted(word)]
    if near:
        hits = index.find([other for other, _, _ in near], candidates)
        tools = np.bincount(hits.word[hits.exact_weight > 0], minlength=len(near))
        for (other, slips, _), count in zip(near, tools, strict=True):
            yield other, slips, count


def _two_words(word: str, index: Index, candidates: NDArray[np.bool_]) -> Iterator[_Guess]:
    """A missing space is one slip, if one tool has both words."""
    known = index.words_starting_with(word[0])
    for cut in range(_SHORTEST_HALF, len(word) - _SHORTEST_HALF + 1):
        if word[:cut] in known:
            hits = index.find([word[:cut], word[cut:]], candidates)
            both = np.bincount(hits.position[hits.exact_weight > 0]) == 2
            yield f"{word[:cut]} {word[cut:]}", 1, int(both.sum())
