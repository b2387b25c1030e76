"""An inverted index in one sorted array, so that joining indexes is a concatenation and a sort."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from toolcrib_server.search.words import stem

# A posting says that a tool has a word, in 64 bits. From the top: a hash of the word's stem (32),
# the tool's position (15), a hash of the word as it is written (7), and its weight (10).
_STEM_SHIFT, _POSITION_SHIFT, _FORM_SHIFT = 32, 17, 10
MAX_POSITION = (1 << 15) - 1
_MAX_FORM = (1 << 7) - 1
_MAX_WEIGHT = (1 << 10) - 1
_WEIGHT_UNIT = 1 / 64


@dataclass(frozen=True)
class Hits:
    """One row for each word of a query and each tool that has it in some form."""

    word_count: int
    tool_count: int
    word: NDArray[np.intp]
    position: NDArray[np.intp]
    weight: NDArray[np.float64]
    # The part of the weight that comes from the word as the query wrote it.
    exact_weight: NDArray[np.float64]

    def tools_by_word(self) -> NDArray[np.intp]:
        return np.bincount(self.word, minlength=self.word_count)

    def words_by_tool(self) -> NDArray[np.intp]:
        return np.bincount(self.position, minlength=self.tool_count)

    def sum_by_tool(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(self.position, values, self.tool_count), np.float64)


@dataclass(frozen=True, eq=False)
class Index:
    postings: NDArray[np.uint64]
    # Its words, between spaces: one string for each toolset, at a tenth of the size of a set.
    vocabularies: tuple[str, ...]

    @property
    def size(self) -> int:
        return self.postings.nbytes + 2 * sum(map(str.__sizeof__, self.vocabularies))

    def find(self, words: Sequence[str], candidates: NDArray[np.bool_]) -> Hits:
        keys = np.array([_key(word) for word in words], np.uint64)
        stems = keys >> _STEM_SHIFT << _STEM_SHIFT
        starts = self.postings.searchsorted(stems)
        ends = self.postings.searchsorted(stems | (1 << _STEM_SHIFT) - 1, "right")
        found = np.concatenate(
            [self.postings[:0], *(self.postings[a:b] for a, b in zip(starts, ends, strict=True))]
        )
        word = np.arange(len(words)).repeat(ends - starts)
        position = (found >> _POSITION_SHIFT & MAX_POSITION).view(np.int64)
        weight = (found & _MAX_WEIGHT).view(np.int64) * _WEIGHT_UNIT
        exact = (found ^ keys[word]) & _MAX_FORM << _FORM_SHIFT == 0

        # A tool's forms of one stem are neighbours, and become one row.
        first = np.ones(len(found), np.bool_)
        first[1:] = (position[1:] != position[:-1]) | (word[1:] != word[:-1])
        row = first.cumsum() - 1
        kept = np.flatnonzero(first & candidates[position])
        rows = row[kept]
        return Hits(
            word_count=len(words),
            tool_count=len(candidates),
            word=word[kept],
            position=position[kept],
            weight=np.asarray(np.bincount(row, weight)[rows], np.float64),
            exact_weight=np.asarray(np.bincount(row, weight * exact)[rows], np.float64),
        )

    def words_starting_with(self, letter: str) -> list[str]:
        """Of every tool, candidate or not."""
        return self._words_by_letter.get(letter, "").split()

    @cached_property
    def _words_by_letter(self) -> dict[str, str]:
        words = sorted({word for text in self.vocabularies for word in text.split()})
        return {letter: " ".join(group) for letter, group in groupby(words, itemgetter(0))}


def build_index(tools: Iterable[tuple[int, Mapping[str, float]]]) -> Index:
    """Indexes each tool's weighted words under its position."""
    keys: dict[str, int] = {}
    postings = [np.empty(0, np.uint64)]
    for position, weights in tools:
        keys.update({word: _key(word) for word in weights if word not in keys})
        units = np.fromiter(weights.values(), float) / _WEIGHT_UNIT
        postings.append(
            np.fromiter(map(keys.__getitem__, weights), np.uint64)
            | np.minimum(np.ceil(units), _MAX_WEIGHT).astype(np.uint64)
            | position << _POSITION_SHIFT
        )
    return Index(np.sort(np.concatenate(postings)), (" ".join(filter(str.isalpha, keys)),))


def join_indexes(parts: Sequence[tuple[int, Index]]) -> Index:
    """One index of several, each with the position that its first tool takes."""
    moved = (index.postings + (start << _POSITION_SHIFT) for start, index in parts)
    postings = np.concatenate([np.empty(0, np.uint64), *moved])
    postings.sort()
    return Index(postings, tuple(text for _, index in parts for text in index.vocabularies))


def _key(word: str) -> int:
    form = crc32(word.encode()) & _MAX_FORM
    return crc32(stem(word).encode()) << _STEM_SHIFT | form << _FORM_SHIFT
