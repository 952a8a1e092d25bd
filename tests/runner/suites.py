# SPDX-License-Identifier: GPL-2.0-only
"""The files in tests/suites: which commands there are, when they run and where."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

TIERS = ("default", "all", "long")
GUESTS = ("6.1", "6.12", "debug")
# Where the distribution has no 6.12, this guest gets its newest kernel.
DEFAULT_GUEST = "6.12"
# A "prepare" command runs on the host before any test, and prints no TAP.
PLACES = ("prepare", "native", *GUESTS)


class SuiteError(Exception):
    """A suite is missing or malformed."""


@dataclass(frozen=True)
class Line:
    area: str
    tier: str
    place: str
    command: str

    @property
    def is_sanitized(self) -> bool:
        """Whether it is run again on the sanitizers' builds."""
        return self.place == "native" and "$BUILD/" in self.command


def read_suite(path: Path) -> list[Line]:
    lines = []
    for number, text in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        fields = text.strip().split(None, 2)
        if not fields or fields[0].startswith("#"):
            continue
        if len(fields) < 3 or fields[0] not in TIERS or fields[1] not in PLACES:
            form = f"{'|'.join(TIERS)} {'|'.join(PLACES)} COMMAND"
            raise SuiteError(f"{path}:{number}: expected {form}")
        lines.append(Line(path.name, *fields))
    return lines


def select(directory: Path, areas: list[str], tier: str) -> list[Line]:
    """The lines of those areas, or of all, up to and including a tier."""
    known = sorted(path.name for path in directory.iterdir() if path.name[0] != ".")
    for area in areas:
        if area not in known:
            raise SuiteError(f"there is no area '{area}'; there are: {', '.join(known)}")
    return [
        line
        for area in dict.fromkeys(areas or known)
        for line in read_suite(directory / area)
        if TIERS.index(line.tier) <= TIERS.index(tier)
    ]
