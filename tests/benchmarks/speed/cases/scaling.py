"""What ten times the tools, or ten times the policy, does to time and memory."""

from contextlib import ExitStack
from statistics import median

from tests.benchmarks.speed import workload
from tests.benchmarks.speed.edits import calls_after_edits, replicas
from tests.benchmarks.speed.outcomes import expect
from tests.benchmarks.speed.policies import policy_of
from tests.benchmarks.speed.report import MB, at_most, ms
from tests.benchmarks.speed.timing import in_turn, interleaved, timed
from tests.support.needs import catalog_toolsets
from toolcrib.v1 import tools_pb2 as pb

_MOST = 12


def measure(run):
    small = run.count(1000, quick=200)
    catalogs = [workload.large(small), workload.large(10 * small)]
    # The small catalog is the start of the large one, so one policy fits both.
    policy = policy_of(100, catalogs[0])
    yield from _tenfold(run, f"{10 * small:,} tools", f"{small:,}", catalogs, [policy, policy])

    toolsets = workload.livemcp()
    policies = [policy_of(100, toolsets), policy_of(1000, toolsets)]
    yield from _tenfold(run, "1,000 policy items", "100", [toolsets, toolsets], policies)


def _tenfold(run, many, few, catalogs, policies):
    """`catalogs` and `policies` each have the small side and then the large."""

    def row(what, small, large, show=ms):
        return at_most(
            f"{many}: {what}", show(large), f"{few}: {show(small)}", large / small, _MOST
        )

    with ExitStack() as stack:
        # With the model off: its memory is the same on both sides, and would hide the difference.
        pairs = [stack.enter_context(replicas(run, model=False)) for _ in catalogs]
        services = [service for service, _ in pairs]
        at_rest = [_resident_at_rest(service) for service in services]
        known = list(map(workload.prepared, services, catalogs, policies))

        edits = [
            calls_after_edits(*pair, next(workload.sessions(digests)))
            for pair, digests in zip(pairs, known, strict=True)
        ]
        seconds = [(took for _, _, took in calls) for calls in edits]
        yield row("the first call after an edit", *_medians(seconds, run.count(10, quick=3)))

        grown = [s.process.resident_bytes() - r for s, r in zip(services, at_rest, strict=True)]
        expect(min(grown) > 0, "memory to grow by enough to be measured")
        yield row("memory added", *grown, show=lambda size: f"{size / MB:.1f} MB")

        sides = list(map(workload.new_session_calls, services, catalogs, known))
        timings = interleaved(sides, rounds=run.count(6, quick=2), calls=50)
        yield row("a new session", *(timing.median for timing in timings))

        if catalogs[0] is not catalogs[1]:
            uploads = list(map(_first_sights, services, catalogs))
            yield row("tools never seen before", *_medians(uploads, run.count(3, quick=1)))


def _resident_at_rest(service):
    """After one small call, so that what any first call allocates is not counted."""
    service.upload(catalog_toolsets("livemcp")[:1])
    service.process.settle()
    return service.process.resident_bytes()


def _first_sights(service, toolsets):
    request = pb.ResolveToolsRequest(session=next(workload.sessions(toolsets)))
    is_right = workload.full_reply_check(toolsets)
    while True:
        for toolset in request.session.toolsets:
            for tool in toolset.tools:
                tool.description += "."
        service.process.settle()
        reply, seconds = timed(service.resolve, request)
        expect(is_right(request, reply), "a decision on every tool")
        yield seconds


def _medians(sources, rounds):
    seconds = [[] for _ in sources]
    for number in range(rounds):
        for source, own in in_turn(zip(sources, seconds, strict=True), number):
            own.append(next(source))
    return map(median, seconds)
