# SPDX-License-Identifier: GPL-2.0-only
"""Judges one command by its TAP and its exit status. Whatever is in doubt fails."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass, field

PLAN = re.compile(r"1\.\.(\d+)\s*(?:#\s*SKIP\S*\s*(.*))?$", re.IGNORECASE)
RESULT = re.compile(r"(not )?ok\b\s*(\d+)?\s*(?:- )?(.*)")
SKIP = re.compile(r"(.*?)\s*(?<!\\)#\s*SKIP\S*\s*(.*)", re.IGNORECASE)
NEED = re.compile(r"needs (\S+): \S")
# A report from a child process need not show in any exit status.
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|:\d+: runtime error: ")

# What tests/have exits with.
PRESENT, ABSENT = 0, 1


@dataclass
class Outcome:
    passed: int = 0
    failures: list[str] = field(default_factory=list)
    skips: list[str] = field(default_factory=list)

    def add_skip(self, name: str, reason: str, things: dict[str, int]) -> None:
        need = NEED.match(reason)
        if not need:
            self.failures.append(f"{name} skipped without 'needs THING: words': {reason}")
        elif things.get(need[1]) == ABSENT:
            self.skips.append(reason)
        elif things.get(need[1]) == PRESENT:
            self.failures.append(f"{name} skipped for lack of {need[1]}, which is there")
        else:
            self.failures.append(f"{name} skipped for {need[1]}, which tests/have does not know")


def describe_status(status: str | None) -> str:
    if status is None:
        return "did not finish"
    if status == "timeout":
        return "ran out of time"
    if int(status) - 128 in set(signal.Signals):
        return f"was killed by {signal.Signals(int(status) - 128).name}"
    return f"exited with status {status}"


def plan_failure(plans: list[int], numbers: list[int | None]) -> str | None:
    if len(plans) != 1:
        return f"printed {len(plans)} plans, not one"
    if plans[0] != len(numbers):
        return f"planned {plans[0]} tests and ran {len(numbers)}"
    if any(number not in (None, position) for position, number in enumerate(numbers, 1)):
        return "numbered its tests out of order"
    return None


def judge(output: list[str], status: str | None, things: dict[str, int]) -> Outcome:
    """`status` is None if the command was cut off; `things` has tests/have's answers."""
    outcome = Outcome()
    plans: list[int] = []
    numbers: list[int | None] = []
    for line in output:
        if plan := PLAN.match(line):
            plans.append(int(plan[1]))
            if plan[2] is not None:
                outcome.add_skip("the whole program", plan[2], things)
        elif result := RESULT.match(line):
            numbers.append(int(result[2]) if result[2] else None)
            if result[1]:
                outcome.failures.append(result[3] or line)
            elif skip := SKIP.match(result[3]):
                outcome.add_skip(skip[1] or f"test {len(numbers)}", skip[2], things)
            else:
                outcome.passed += 1
        elif line.startswith("Bail out!"):
            outcome.failures.append(line)

    report = next((line for line in output if SANITIZER_REPORT.search(line)), None)
    broken_plan = plan_failure(plans, numbers)
    if status != "0" and (broken_plan or not outcome.failures or status in (None, "timeout")):
        outcome.failures.append(describe_status(status))
    elif broken_plan:
        outcome.failures.append(broken_plan)
    elif report and not outcome.failures:
        outcome.failures.append(report.strip())
    elif outcome == Outcome():
        outcome.failures.append("ran no test")
    return outcome
