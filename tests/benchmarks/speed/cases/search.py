"""ToolSearch by words and meaning, beside FastMCP's search."""

import json
import random
from statistics import median

from tests.benchmarks.search_peers import run_peer
from tests.benchmarks.search_sets import SHORT_QUERIES
from tests.benchmarks.speed import workload
from tests.benchmarks.speed.outcomes import expect
from tests.benchmarks.speed.policies import policy_of
from tests.benchmarks.speed.report import faster, ms, with_cpu
from tests.benchmarks.speed.timing import Side, Timing, cpu_used, one_round
from tests.support.needs import DATA
from toolcrib.v1 import tools_pb2 as pb

QUERY_SETS = ("bfcl", "livemcp", "metatool")


def measure(run):
    tools, each = run.count(10_000, quick=300), run.count(60, quick=10)
    toolsets = workload.large(tools)
    kinds = {
        "one to three words": _queries([SHORT_QUERIES], each),
        "a user's whole request": _queries([DATA / s / "queries.jsonl" for s in QUERY_SETS], each),
    }
    with run.serve(catalog="large") as service:
        known = workload.prepared(service, toolsets, policy_of(100, toolsets))
        service.await_embedding(known)
        session = next(workload.sessions(known))
        service.search(pb.ToolSearchRequest(session=session, query="build the index"))
        for kind, queries in kinds.items():
            ours, theirs = _compare(service, session, workload.large_servers(tools), queries)
            case = f"ToolSearch, {tools:,} tools, a new query of {kind}"
            yield faster(case, with_cpu(ours), f"FastMCP {ms(theirs)}", theirs / ours.median, 10)


def _compare(service, session, servers, queries):
    """The peer runs as a batch, so half of our calls go before it and half after."""
    resolved = service.resolve(pb.ResolveToolsRequest(session=session))
    deferred, found = set(workload.deferred_names(resolved)), []

    def is_right(_, reply):
        found.append(bool(reply.matches))
        return (
            reply.total_deferred_tools == len(deferred)
            and not any(warning.code.startswith("EMBEDDINGS") for warning in reply.warnings)
            and all(match.name in deferred for match in reply.matches)
        )

    requests = (pb.ToolSearchRequest(session=session, query=q, call_id="call") for q in queries)
    side = Side(service.process, service.search, requests, is_right)
    with cpu_used([service.process]) as before:
        seconds = one_round(side, len(queries) // 2)
    their_results, their_seconds = run_peer("FastMCP", servers, queries)
    with cpu_used([service.process]) as after:
        seconds += one_round(side, len(queries))
    for name, results in ("ToolSearch", found), ("FastMCP", their_results):
        expect(sum(map(bool, results)) >= len(queries) / 3, f"{name} to find tools")
    return Timing(seconds, sum(before + after) / len(seconds)), median(their_seconds)


def _queries(files, how_many):
    lines = [line for file in files for line in file.read_bytes().splitlines()]
    return random.Random(0).sample(sorted({json.loads(line)["query"] for line in lines}), how_many)
