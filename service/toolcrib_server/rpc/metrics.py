"""Prometheus metrics."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    start_http_server,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from toolcrib_server.rpc.core import Core
from toolcrib_server.rpc.listening import Address, binding

_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)


class Metrics(Collector):
    def __init__(self, core: Core) -> None:
        self._core = core
        self._registry = CollectorRegistry()
        self.calls = Counter(
            "toolcrib_calls", "Calls answered.", ["method", "code"], registry=self._registry
        )
        self.seconds = Histogram(
            "toolcrib_call_seconds",
            "Time spent in a call's handler.",
            ["method"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def collect(self) -> Iterator[Metric]:
        """What the process knows anyway is read when it is scraped, and costs a call nothing."""
        core, mirror = self._core, self._core.mirror
        yield GaugeMetricFamily(
            "toolcrib_policy_revision", "The latest revision.", mirror.latest.revision
        )
        yield GaugeMetricFamily(
            "toolcrib_policy_staleness_seconds", "Time without the database.", mirror.staleness
        )
        yield CounterMetricFamily(
            "toolcrib_log_dropped_rows", "Calls left out of the decision log.", core.log.dropped
        )
        hits = CounterMetricFamily("toolcrib_cache_hits", "Cache hits.", labels=["cache"])
        misses = CounterMetricFamily("toolcrib_cache_misses", "Cache misses.", labels=["cache"])
        sizes = GaugeMetricFamily("toolcrib_cache_bytes", "Estimated size.", labels=["cache"])
        for name, cache in (core.resolver.caches | core.replies.caches).items():
            hits.add_metric([name], cache.hits)
            misses.add_metric([name], cache.misses)
            sizes.add_metric([name], cache.size)
        yield from (hits, misses, sizes)

    @contextmanager
    def served(self, listen: str) -> Iterator[Address]:
        address = Address.parse("--metrics-listen", listen)
        with binding("--metrics-listen", address):
            server, _ = start_http_server(address.port, address.host, self._registry)
        with server:
            try:
                yield Address(address.host, server.server_port)
            finally:
                server.shutdown()
