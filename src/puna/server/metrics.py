"""The server's counts for Prometheus. Those that llama-server has too keep its names."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from puna.protocol import Call, Catalog
from puna.protocol.catalog import Served
from puna.server.lane import Lane

_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
_HELP = {
    "llamacpp:prompt_tokens_total": "Tokens of prompts that were computed.",
    "llamacpp:tokens_predicted_total": "Tokens generated.",
    "llamacpp:n_decode_total": "Steps of the engine.",
    "llamacpp:requests_processing": "Requests that run.",
    "llamacpp:requests_deferred": "Requests that wait in the queue.",
    "puna:cached_tokens_total": "Tokens of prompts that the cache held.",
    "puna:preemptions_total": "Times that a reply gave up its pages.",
    "puna:pages_used": "Pages of the KV cache that requests hold.",
    "puna:pages": "Pages in the KV cache.",
}


class Metrics(Collector):
    def __init__(self, catalog: Catalog, lanes: Mapping[str, Lane]) -> None:
        self._catalog, self._lanes, self._registry = catalog, lanes, CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._reading, self._writing = (
            Counter(
                f"llamacpp:{name}_seconds",
                f"Seconds of all replies on {what}.",
                ["model"],
                registry=self._registry,
            )
            for name, what in [("prompt", "their prompts"), ("tokens_predicted", "generating")]
        )
        self._first_token = Histogram(
            "puna:first_token_seconds", "From a reply's start to its first token.", ["model"],
            registry=self._registry, buckets=_SECONDS,
        )  # fmt: skip

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def record(self, served: Served, call: Call) -> None:
        for result in call.replies.finished if call.replies else ():
            self._reading.labels(served.name).inc(result.usage.prompt_seconds)
            self._writing.labels(served.name).inc(result.usage.generation_seconds)
            if result.tokens:
                self._first_token.labels(served.name).observe(result.usage.prompt_seconds)

    def collect(self) -> Iterator[Metric]:
        readings = {name: self._read(served) for name, served in self._catalog.models.items()}
        for name, help in _HELP.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(name, help, labels=["model"])
            for model, values in readings.items():
                family.add_metric([model], values[name])
            yield family

    def _read(self, served: Served) -> dict[str, int]:
        stats, cache, lane = served.model.stats, served.model.cache, self._lanes[served.name]
        return {
            "llamacpp:prompt_tokens_total": stats.prompt_tokens - stats.cached_tokens,
            "llamacpp:tokens_predicted_total": stats.generated_tokens,
            "llamacpp:n_decode_total": stats.steps,
            "llamacpp:requests_processing": lane.running,
            "llamacpp:requests_deferred": lane.waiting,
            "puna:cached_tokens_total": stats.cached_tokens,
            "puna:preemptions_total": stats.preemptions,
            "puna:pages_used": cache.used,
            "puna:pages": len(cache.holders),
        }
