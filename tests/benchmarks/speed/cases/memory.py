"""Resident memory while very many different sessions pass through."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from tests.benchmarks.speed import workload
from tests.benchmarks.speed.outcomes import expect
from tests.benchmarks.speed.policies import policy_of
from tests.benchmarks.speed.report import MB, Row, verdict
from toolcrib.v1 import tools_pb2 as pb

_MOST_BYTES = 600 * MB
_MOST_GROWTH = 1.05
# Of every so many sessions, one does this. Memory is read after each batch.
_OWN_SETTINGS = _BATCH = 200
_RESOLVES, _SEARCHES = 20, 500


def measure(run):
    tools, total = run.count(10_000, quick=300), run.count(100_000, quick=4000)
    toolsets = workload.large(tools)
    with run.serve(catalog="large") as service, ThreadPoolExecutor(2) as callers:
        known = workload.prepared(service, toolsets, policy_of(100, toolsets))
        service.await_embedding(known)
        visit = _visitor(service, toolsets, known)
        sessions = enumerate(workload.sessions(known))
        start, readings = service.process.resident_bytes(), []
        for _ in range(total // _BATCH):
            list(callers.map(visit, islice(sessions, _BATCH)))
            readings.append(service.process.resident_bytes())

    tenth = len(readings) // 10
    peaks = [max(readings[first : first + tenth]) for first in range(0, len(readings), tenth)]
    peak, earlier, last = max(start, *peaks), max(peaks[:7]), max(peaks[7:])
    case = f"{tools:,} tools and {total:,} sessions"
    yield Row(
        f"{case}: peak memory",
        f"{peak / MB:.0f} MB",
        f"before the first: {start / MB:.0f} MB",
        target=f"< {_MOST_BYTES // MB} MB",
        result=verdict(peak < _MOST_BYTES),
    )
    yield Row(
        f"{case}: growth in the last 30%",
        f"{last / MB:.0f} MB",
        f"by tenths: {', '.join(f'{size / MB:.0f}' for size in peaks)} MB",
        f"{last / earlier:.2f} ×",
        f"≤ {_MOST_GROWTH} ×",
        verdict(last / earlier <= _MOST_GROWTH),
    )


def _visitor(service, toolsets, known):
    """One session's visit. A check takes the same path through the caches as a resolution, up to
    the reply, which at a megabyte would make the run last many minutes if every session had one."""
    resolved = service.resolve(pb.ResolveToolsRequest(session=next(workload.sessions(known))))
    names, is_full = workload.deferred_names(resolved), workload.full_reply_check(toolsets)

    def visit(numbered):
        number, session = numbered
        chance = random.Random(number)
        session.fetched_tools.extend(chance.sample(names, chance.randrange(6)))
        if number % _OWN_SETTINGS == 0:
            session.settings.permissions.deny.extend(chance.sample(names, 3))
        if number % _RESOLVES == 0:
            request = pb.ResolveToolsRequest(session=session)
            expect(is_full(request, service.resolve(request)), "a decision on every tool")
        if number % _SEARCHES == 0:
            reply = service.search(pb.ToolSearchRequest(session=session, query=f"file {number}"))
            expect(reply.total_deferred_tools > len(names) / 2, "a search of the deferred tools")
        name = chance.choice(names)
        reply = service.check(pb.CheckToolCallRequest(session=session, name=name))
        expect(reply.verdict and reply.tool.name == name, f"a verdict on {name}")

    return visit
