# SPDX-License-Identifier: GPL-2.0-only
"""What a run prints: a line for each command, the output of those that failed, and the totals."""

from __future__ import annotations

import threading
from collections import Counter

from .batch import Result


class Report:
    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self.passed = 0
        self.failures: list[str] = []
        self.skips: Counter[str] = Counter()
        self.lock = threading.Lock()

    def add(self, result: Result) -> None:
        outcome = result.outcome
        counts = {
            "passed": outcome.passed,
            "failed": len(outcome.failures),
            "skipped": len(outcome.skips),
        }
        summary = [f"{count} {word}" for word, count in counts.items() if count]
        with self.lock:
            self.passed += outcome.passed
            self.skips.update(outcome.skips)
            self.failures += [f"[{result.label}] {result.command}: {f}" for f in outcome.failures]
            if outcome.failures or self.verbose:
                print("".join(f"    {line}\n" for line in result.output if line), end="")
            print(
                f"{'FAIL' if outcome.failures else 'ok':4} {result.label:7} {result.seconds:6.1f} s"
                f"  {result.command}  ({'; '.join(summary) or 'done'})",
                flush=True,
            )

    def close(self) -> int:
        """Prints the totals, and returns the exit status."""
        print()
        for reason, count in sorted(self.skips.items()):
            print(f"skipped {count:3}: {reason}")
        for failure in self.failures:
            print(f"FAILED {failure}")
        print(f"{self.passed} passed, {len(self.failures)} failed, {self.skips.total()} skipped")
        return 1 if self.failures else 0
