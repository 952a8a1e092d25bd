# SPDX-License-Identifier: GPL-2.0-only
"""Runs Ferry and its peers in turn on one row, and gives medians and ratios."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from .contenders import PEERS, Setting, ferry
from .rows import Row
from .work import Contender, RunFailed, Sample, Work

# A setting whose trial is this many times slower than a peer's best one is not run again.
HOPELESS = 3

Json = dict[str, Any]


@dataclass
class Record:
    contender: Contender
    samples: list[Sample] = field(default_factory=list)
    error: str | None = None

    def run(self, seconds: float) -> None:
        try:
            self.samples.append(self.contender.run(seconds))
        except (RunFailed, OSError) as error:
            self.error, self.samples = str(error), []

    @property
    def seconds_per_op(self) -> float:
        return median([sample.seconds_per_op for sample in self.samples] or [float("inf")])

    def describe(self, work: Work) -> Json:
        if not self.samples:
            return {"settings": self.contender.settings, "error": self.error}
        key, figure = figure_of(work, self.seconds_per_op)
        return {
            "settings": self.contender.settings,
            key: figure,
            "rounds": [figure_of(work, sample.seconds_per_op)[1] for sample in self.samples],
            "cpu_seconds_per_op": median(sample.cpu_seconds_per_op for sample in self.samples),
            "threads": max(sample.threads for sample in self.samples),
            "detail": self.samples[-1].detail,
        }


def figure_of(work: Work, seconds_per_op: float) -> tuple[str, float]:
    if work.case == "latency":
        return "one_way_us", seconds_per_op * 1e6
    if work.case == "rate":
        return "messages_per_second", 1 / seconds_per_op
    return "bytes_per_second", work.size / seconds_per_op


def best(records: list[Record]) -> Record:
    return min(records, key=lambda record: record.seconds_per_op)


def enter_peers(row: Row, setting: Setting, seconds: float) -> dict[str, list[Record]]:
    """Gives each setting a trial, which is not counted, and keeps those with a chance."""
    records: dict[str, Record] = {}
    kept = {}
    for peer in row.targets:
        contenders = PEERS[peer](setting)
        for contender in contenders:
            if contender.settings not in records:
                records[contender.settings] = Record(contender)
                records[contender.settings].run(seconds / 10)
        own = [records[contender.settings] for contender in contenders]
        limit = best(own).seconds_per_op * HOPELESS
        kept[peer] = [record for record in own if record.error or record.seconds_per_op <= limit]
    for record in records.values():
        record.samples = []
    return kept


def run_row(row: Row, setting: Setting, program: Path, rounds: int, seconds: float) -> Json:
    own = Record(ferry(program, setting))
    peers = enter_peers(row, setting, seconds)
    turns = [own, *{id(record): record for each in peers.values() for record in each}.values()]
    for _ in range(rounds):
        for record in turns:
            if not record.error:
                record.run(seconds)
        turns.reverse()

    result: Json = {"ferry": own.describe(row.work), "peers": {}}
    for peer, target in row.targets.items():
        winner = best(peers[peer])
        others = [record.describe(row.work) for record in peers[peer] if record is not winner]
        entry: Json = winner.describe(row.work) | {"target": target, "other_settings": others}
        if own.samples and winner.samples:
            entry["ratio"] = winner.seconds_per_op / own.seconds_per_op
            entry["met"] = entry["ratio"] >= target if target else None
        result["peers"][peer] = entry
    return {"name": row.name, "work": asdict(row.work), **result}
