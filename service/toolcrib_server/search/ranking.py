"""Orders a session's tools by how well their words and their meaning fit a query."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from toolcrib_server.catalog.cache import Cache
from toolcrib_server.catalog.inventory import Inventory
from toolcrib_server.catalog.tools import Toolset
from toolcrib_server.search.embeddings import Embeddings
from toolcrib_server.search.fields import alias_words, tool_words
from toolcrib_server.search.index import Index, build_index, join_indexes
from toolcrib_server.search.keywords import match
from toolcrib_server.search.meaning import blend, cosines
from toolcrib_server.search.words import FILLER, words_of


@dataclass(frozen=True)
class Ranking:
    positions: tuple[int, ...]
    awaiting_embedding: int
    meaning_unavailable: bool


class Ranker:
    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings
        self._indexes: Cache[Hashable, Index] = Cache(64 << 20)

    def rank(
        self,
        inventory: Inventory,
        candidates: NDArray[np.bool_],
        words: str,
        aliases: Mapping[int, Sequence[str]],
        limit: int,
        *,
        keep_all: bool,
    ) -> Ranking:
        terms = sorted(set(words_of(words)) - FILLER)
        starts = [0, *accumulate(len(toolset.tools) for toolset in inventory.toolsets)]
        placed = list(zip(starts, inventory.toolsets, strict=False))
        if (index := self._indexes.get(inventory.key)) is None:
            index = join_indexes([(start, self._index(toolset)) for start, toolset in placed])
            self._indexes.put(inventory.key, index, index.size)
        by_alias = build_index((at, alias_words(own)) for at, own in aliases.items())
        scores = 0.35 * match(terms, index, candidates).scores / max(len(terms), 1) ** 0.25
        scores += match(terms, by_alias, candidates).scores
        relevant = scores > 0

        waiting = candidates & (not self._embeddings.unavailable)
        waiting[starts[-1] :] = False
        self._embeddings.notice(inventory)
        if encoder := self._embeddings.encoder:
            query = blend([(encoder.encode(words), 1)])
            for start, toolset in placed:
                if len(rows := self._embeddings.vectors(toolset)):
                    waiting[start : start + len(rows)] = False
                    scores[start : start + len(rows)] += cosines(rows, query) * bool(terms)
            relevant |= scores > 0.35
        kept = np.flatnonzero(candidates & (relevant | keep_all)).tolist()
        kept.sort(key=lambda at: (-scores[at], inventory.tools[at].name))
        return Ranking(tuple(kept[:limit]), int(waiting.sum()), self._embeddings.unavailable)

    def _index(self, toolset: Toolset) -> Index:
        if (index := self._indexes.get(toolset.key)) is None:
            index = build_index(enumerate(tool_words(toolset)))
            self._indexes.put(toolset.key, index, index.size)
        return index
