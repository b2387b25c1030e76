"""Scores for the words that each tool shares with a query."""

import numpy as np
from numpy.typing import NDArray

from toolcrib_server.search.index import Hits

# BM25's k1: how soon more of the same word stops counting.
_SATURATION = 1.2
# The share of a word's score that only its exact form earns: `list_databases` and `get_database`
# are different tools.
_EXACT_SHARE = 0.3
# Counted beside the candidates: that both of two tools have a word does not make it common.
_UNSEEN_TOOLS = 20


def bm25(hits: Hits, candidates: NDArray[np.bool_]) -> NDArray[np.float64]:
    """A word earns less than 1, in a catalog of any size.

    Only candidates count towards a word's rarity, so no other tool can sway the order.
    """
    total = int(np.count_nonzero(candidates)) + _UNSEEN_TOOLS

    def earned(weight: NDArray[np.float64]) -> NDArray[np.float64]:
        # A passing mention makes a word only a little more common.
        tools = np.maximum(np.bincount(hits.word, np.minimum(weight, 1)), 1)
        rarity = np.log((total + 1) / (tools + 0.5)) / np.log((total + 1) / 1.5)
        return np.asarray(rarity[hits.word] * weight / (weight + _SATURATION))

    return hits.sum_by_tool(
        (1 - _EXACT_SHARE) * earned(hits.weight) + _EXACT_SHARE * earned(hits.exact_weight)
    )


def alias_scores(hits: Hits) -> NDArray[np.float64]:
    """1 when the query is an alias, at least 1/2 when it holds one, and little for part of one."""
    if not len(hits.position):
        return np.zeros(hits.tool_count)
    share_of_alias = np.minimum(hits.sum_by_tool(hits.weight), 1)
    share_of_query = hits.words_by_tool() / max(hits.word_count, 1)
    return np.asarray(share_of_alias**2 * (1 + share_of_query) / 2)
