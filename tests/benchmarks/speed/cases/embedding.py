"""What embedding a new catalog does to other sessions' calls."""

from statistics import median

from tests.benchmarks.speed import workload
from tests.benchmarks.speed.outcomes import expect
from tests.benchmarks.speed.policies import policy_of
from tests.benchmarks.speed.report import Row, ms
from tests.benchmarks.speed.timing import one_round, p99


def measure(run):
    tools, calls = run.count(3000, quick=300), run.count(500, quick=50)
    toolsets = workload.livemcp()
    with run.serve(run.database("livemcp")) as service:
        known = workload.prepared(service, toolsets, policy_of(100, toolsets))
        side = workload.unchanged_calls(service, workload.live_sessions(service, known, 100))
        service.process.settle()
        idle, busy = one_round(side, 4 * calls), []

        new = service.upload(workload.large(tools))
        while True:
            seconds = one_round(side, calls)
            # The round in which embedding ended was partly idle, so it does not count.
            if not service.is_embedding(new):
                break
            busy += seconds
        expect(busy, "embedding to outlast one round of calls")
        service.process.settle()
        idle += one_round(side, 4 * calls)

    yield Row(
        f"An unchanged session while {tools:,} new tools are embedded",
        f"p99 {ms(p99(busy))}, median {ms(median(busy))}",
        f"idle p99 {ms(p99(idle))}, median {ms(median(idle))}",
        f"{p99(busy) / p99(idle):.2f} ×",
    )
