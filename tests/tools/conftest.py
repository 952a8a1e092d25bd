# SPDX-License-Identifier: GPL-2.0-only
"""Makes pytest print TAP, and gives each test a way to run the ferry command."""

from pathlib import Path

import pytest
from support import BUILD, Ferry


class Tap:
    def __init__(self):
        self.count = 0
        self.reports = []

    def pytest_collectreport(self, report):
        if report.failed:
            self.comment(report.longreprtext)

    def pytest_collection_finish(self, session):
        print(f"TAP version 13\n1..{len(session.items)}", flush=True)

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def pytest_runtest_logfinish(self, nodeid):
        self.count += 1
        file, _, test = nodeid.partition("::")
        name = f"{self.count} {file.rpartition('/')[2]}::{test.replace('#', '')}"
        failed = [report for report in self.reports if report.failed]
        skipped = [report for report in self.reports if report.skipped]
        self.reports = []
        for report in failed:
            self.comment(report.longreprtext)
        if skipped and not failed:
            name += f" # SKIP {skipped[0].longrepr[2].removeprefix('Skipped: ')}"
        print(f"{'not ok' if failed else 'ok'} {name}", flush=True)

    @staticmethod
    def comment(text):
        print("\n".join(f"# {line[:400]}" for line in text.splitlines()), flush=True)


def pytest_addoption(parser):
    parser.addoption("--tap", action="store_true", help="print TAP")
    parser.addoption("--ferry", type=Path, default=BUILD / "bin/ferry", help="the program to test")


def pytest_configure(config):
    if config.getoption("tap"):
        config.option.tbstyle = "short"
        config.pluginmanager.register(Tap())


@pytest.fixture
def ferry(request, tmp_path):
    ferry = Ferry(request.config.getoption("ferry").resolve(), tmp_path)
    yield ferry
    ferry.end_all()
