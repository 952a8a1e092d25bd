# SPDX-License-Identifier: GPL-2.0-only
"""Runs Ferry and its peers in turn on one row, and gives medians and ratios."""

from __future__ import annotations

import logging
import time
from dataclasses import asdict, dataclass, field
from math import inf
from statistics import median

from .contenders import PEERS, ferry
from .figures import duration
from .rows import Row
from .work import CannotRun, Contender, Json, RunFailed, Sample, Setting, Work, limit, verdict

# A setting whose trial is this many times slower than a peer's best one is not run again.
HOPELESS = 2


@dataclass
class Record:
    contender: Contender
    samples: list[Sample] = field(default_factory=list)
    error: str | None = None
    trial: float = 0  # seconds for an operation

    def run(self, seconds: float) -> None:
        start = time.monotonic()
        try:
            self.samples.append(self.contender.run(seconds))
        except (RunFailed, OSError) as error:
            self.error, self.samples = str(error), []
        outcome = self.error or f"{duration(self.samples[-1].seconds_per_op)} each"
        logging.info(
            f"  {self.contender.settings}: {outcome}; took {time.monotonic() - start:.1f} s"
        )

    @property
    def seconds_per_op(self) -> float:
        return median([sample.seconds_per_op for sample in self.samples] or [inf])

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
            "version": self.samples[-1].version,
        }


def figure_of(work: Work, seconds_per_op: float) -> tuple[str, float]:
    if work.case == "latency":
        return "one_way_us", seconds_per_op * 1e6
    if work.case == "borrow":
        return "borrow_us", seconds_per_op * 1e6
    if work.case == "rate":
        return "messages_per_second", 1 / seconds_per_op
    return "bytes_per_second", work.total_bytes / seconds_per_op


def best(records: list[Record]) -> Record:
    return min(records, key=lambda record: record.seconds_per_op)


def enter_peer(peer: str, setting: Setting, known: dict[str, Record], trial: float) -> list[Record]:
    """Gives each setting a trial, and keeps those with a chance."""
    contenders = PEERS[peer](setting)
    records = [known.setdefault(each.settings, Record(each)) for each in contenders]
    for record in records:
        # What cannot be given a duration finds its pace in the trial.
        if not record.trial and not record.error:
            record.run(trial)
            record.trial, record.samples = record.seconds_per_op, []
    cutoff = min(record.trial for record in records) * HOPELESS
    return [record for record in records if record.error or record.trial <= cutoff]


def run_row(row: Row, setting: Setting, rounds: int, seconds: float) -> Json:
    own = Record(ferry(setting))
    known: dict[str, Record] = {}
    peers: dict[str, list[Record]] = {}
    entries: dict[str, Json] = {}
    for peer, target in row.targets.items():
        entries[peer] = {"target": target}
        try:
            peers[peer] = enter_peer(peer, setting, known, seconds / 4)
        except CannotRun as reason:
            entries[peer] |= {"not_run": str(reason)}
    turns = [own, *{id(record): record for each in peers.values() for record in each}.values()]
    for _ in range(rounds):
        for record in turns:
            if not record.error:
                record.run(seconds)
        turns.reverse()

    for peer, records in peers.items():
        winner = best(records)
        others = [record.describe(row.work) for record in records if record is not winner]
        entries[peer] |= winner.describe(row.work) | {"other_settings": others}
        if own.samples and winner.samples:
            entries[peer] |= verdict(own.seconds_per_op, winner.seconds_per_op, row.targets[peer])
    result: Json = {"work": asdict(row.work), "ferry": own.describe(row.work), "peers": entries}
    if row.least_gb_per_second and own.samples:
        speed = row.work.total_bytes / own.seconds_per_op / 1e9
        return result | {
            "limits": [limit("speed", speed, "GB/s", at_least=row.least_gb_per_second)]
        }
    return result
