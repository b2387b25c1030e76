"""Public catalogs with labelled queries, and the measures of a ranking."""

import json
from dataclasses import dataclass
from itertools import count
from math import log2
from pathlib import Path
from statistics import fmean

from tests.support.needs import DATA

LABELLED = ("azure", "bfcl", "livemcp", "metatool")
# For the livemcp catalog. Model-labelled, and written before the ranking was tuned.
SHORT_QUERIES = Path(__file__).with_name("short_queries.jsonl")


@dataclass(frozen=True)
class QuerySet:
    servers: list[dict]
    queries: list[str]
    # For each query, the right tools' names as the source spells them.
    relevant: list[set[str]]


@dataclass(frozen=True)
class Scores:
    hit1: float
    hit5: float
    ndcg5: float


def servers_of(catalog):
    return json.loads((DATA / catalog / "catalog.json").read_bytes())["servers"]


def query_set(catalog, queries_file=None):
    lines = (queries_file or DATA / catalog / "queries.jsonl").read_bytes().splitlines()
    rows = [json.loads(line) for line in lines]
    return QuerySet(
        servers_of(catalog), [row["query"] for row in rows], [set(row["relevant"]) for row in rows]
    )


def repeated(servers, tools):
    """Exactly so many tools. Copies of a server become one server, to stay under 1,000 of them."""
    copies = [{**server, "tools": []} for server in servers]
    for round_ in count():
        for server, copy in zip(servers, copies, strict=True):
            for tool in server["tools"]:
                if not tools:
                    return copies
                copy["tools"].append({**tool, "name": tool["name"] + f"_{round_}" * bool(round_)})
                tools -= 1
    return copies


def score(results, relevant):
    return mean_of([_score_one(*pair) for pair in zip(results, relevant, strict=True)])


def mean_of(scores):
    return Scores(*map(fmean, zip(*((s.hit1, s.hit5, s.ndcg5) for s in scores), strict=True)))


def _score_one(found, relevant):
    right = [name in relevant for name in found[:5]]
    gain = sum(hit / log2(rank + 2) for rank, hit in enumerate(right))
    ideal = sum(1 / log2(rank + 2) for rank in range(min(len(relevant), 5)))
    return Scores(any(right[:1]), any(right), gain / ideal)
