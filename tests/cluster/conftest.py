# SPDX-License-Identifier: GPL-2.0-only
"""Gives each test a way to start programs that end with it."""

from __future__ import annotations

from collections.abc import Iterator

import pytest
from hosts import Program, Start


@pytest.fixture
def start() -> Iterator[Start]:
    programs: list[Program] = []

    def start_one(host: str | None, *words: object, **variables: object) -> Program:
        programs.append(Program(host, *words, **variables))
        return programs[-1]

    yield start_one
    for program in programs:
        program.end()
