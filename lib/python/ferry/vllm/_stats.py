# SPDX-License-Identifier: MIT
"""The connector's figures, in vLLM's log and among its metrics."""

from __future__ import annotations

from typing import Any

from prometheus_client import Counter, Histogram
from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

_SECONDS = "seconds"
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
# By the first word of a figure's name: the counter, what it counts, and the second word's label.
_COUNTERS = {
    "bytes": ("vllm:ferry_loaded_bytes", "Bytes of KV cache that were loaded.", "path"),
    "failed": ("vllm:ferry_failed_loads", "Loads that have failed, on each worker.", "cause"),
    "unread": (
        "vllm:ferry_unread_offers",
        "Offers that have ended unread, on each worker.",
        "cause",
    ),
}


class Stats(KVConnectorStats):
    """`data` has the loads' times, and counts under two words."""

    data: dict[str, Any]

    def add(self, name: str, count: int = 1) -> None:
        self.data[name] = self.data.get(name, 0) + count

    def add_time(self, seconds: float) -> None:
        self.data.setdefault(_SECONDS, []).append(seconds)

    def take(self) -> Stats | None:
        taken, self.data = self.data, {}
        return Stats(taken) if taken else None

    def reset(self) -> None:
        self.data = {}

    def is_empty(self) -> bool:
        return not self.data

    def aggregate(self, other: Stats) -> Stats:
        for name, value in other.data.items():
            self.data[name] = self.data.get(name, type(value)()) + value
        return self

    def reduce(self) -> dict[str, int | float]:
        figures = {name: value for name, value in self.data.items() if name != _SECONDS}
        if times := self.data.get(_SECONDS):
            figures |= {"loads": len(times), "mean ms": round(1e3 * sum(times) / len(times), 3)}
        return figures


class Metrics(KVConnectorPromMetrics):
    def __init__(
        self, config: Any, types: dict[Any, Any], labels: list[str], values: dict[int, list[Any]]
    ) -> None:
        super().__init__(config, types, labels, values)
        self._counters = {
            word: types[Counter](name=name, documentation=text, labelnames=[*labels, label])
            for word, (name, text, label) in _COUNTERS.items()
        }
        self._times = types[Histogram](
            name="vllm:ferry_load_seconds",
            documentation="From a worker's order to load a request until it has seen that done.",
            buckets=_BUCKETS,
            labelnames=labels,
        )

    def observe(self, transfer_stats_data: dict[str, Any], engine_idx: int = 0) -> None:
        engine = self.per_engine_labelvalues[engine_idx]
        for name, value in transfer_stats_data.items():
            if name == _SECONDS:
                for seconds in value:
                    self._times.labels(*engine).observe(seconds)
            else:
                word, label = name.split()
                self._counters[word].labels(*engine, label).inc(value)
