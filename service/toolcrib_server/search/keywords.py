"""How well each tool's words match a query's: BM25 over weighted fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from toolcrib_server.search.index import Index

# BM25's k1: how soon more of the same word stops counting.
_SATURATION = 1.2
# The share of a word's score that only its exact form earns. `list_databases` and `get_database`
# are different tools.
_EXACT_SHARE = 0.3


@dataclass(frozen=True)
class Match:
    # For each tool, the sum over the words. A word earns less than 1.
    scores: NDArray[np.float64]
    # For each tool, the share of the words that it has.
    coverage: NDArray[np.float64]
    # The words that no candidate has.
    missing: frozenset[str]


def match(words: Sequence[str], index: Index, candidates: NDArray[np.bool_]) -> Match:
    """Only candidates are counted, so no other tool can sway the order."""
    hits = index.find(words, candidates)
    total = max(int(np.count_nonzero(candidates)), 1)

    def earned(weight: NDArray[np.float64]) -> NDArray[np.float64]:
        # A passing mention makes a word only a little more common.
        tools = np.bincount(hits.word, np.minimum(weight, 1), len(words))
        rarity = np.log((total + 1) / (np.maximum(tools, 1) + 0.5)) / np.log((total + 1) / 1.5)
        return np.asarray(rarity[hits.word] * weight / (weight + _SATURATION))

    each = (1 - _EXACT_SHARE) * earned(hits.weight) + _EXACT_SHARE * earned(hits.exact_weight)
    return Match(
        scores=np.bincount(hits.position, each, len(candidates)).astype(np.float64),
        coverage=np.bincount(hits.position, minlength=len(candidates)) / max(len(words), 1),
        missing=frozenset(compress(words, np.bincount(hits.word, minlength=len(words)) == 0)),
    )
