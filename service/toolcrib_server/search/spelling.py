"""What a word that no tool has was probably meant to be."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import OSA

from toolcrib_server.search.index import Index

_SHORTEST_WITH_ONE_SLIP = 5
_SHORTEST_WITH_TWO_SLIPS = 9
_LONGEST = 40


def correction(word: str, indexes: Sequence[Index], candidates: NDArray[np.bool_]) -> str | None:
    """The nearest word that a candidate has; of equally near ones, the one that most have."""
    if not word.isalpha() or not _SHORTEST_WITH_ONE_SLIP <= len(word) <= _LONGEST:
        return None
    slips = 2 if len(word) >= _SHORTEST_WITH_TWO_SLIPS else 1
    options = []
    for index in indexes:
        # Slips are rare in the first letter, where a change mostly makes another word.
        known = index.words_starting_with(word[0])
        near = process.extract(word, known, scorer=OSA.distance, score_cutoff=slips, limit=None)
        if near:
            hits = index.find([other for other, _, _ in near], candidates)
            tools = np.bincount(hits.word[hits.exact_weight > 0], minlength=len(near))
            options += [
                (distance, -count, other)
                for (other, distance, _), count in zip(near, tools, strict=True)
                if count
            ]
    return min(options)[2] if options else None
