# SPDX-License-Identifier: GPL-2.0-only
"""Help, usage errors, and values as people type them."""

import re

import pytest
from support import ROOT, file_of, free_address

COMMANDS = [
    "",
    "send",
    "recv",
    "regions",
    "doctor",
    "devices",
    "stats",
    "link",
    "link add",
    "link del",
    "bench",
    "bench latency",
    "bench bandwidth",
    "bench rate",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_version(ferry, command):
    text = ferry.start(*command.split(), "--help").succeeds()
    assert text.startswith(f"Usage: ferry {command}")
    assert f" ferry {command}" in text.partition("Examples:\n")[2]
    version = re.search('"(.*)"', (ROOT / "lib/include/ferry/version.h").read_text())[1]
    assert ferry.start(*command.split(), "--version").succeeds() == f"ferry {version}\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "Usage: ferry COMMAND"),
        ("sned", "'sned' is not a COMMAND"),
        ("bench speed", "'speed' is not a CASE"),
        ("send --to 127.0.0.1:1", "the file is missing"),
        ("send a", "--to is missing"),
        ("send a b", "one file at a time"),
        ("recv -o a", "--listen is missing"),
        ("recv --listen 127.0.0.1:0", "-o is missing"),
        ("send --transport udp", "--transport takes auto, shm, verbs or tcp, not 'udp'"),
        ("send --path fast", "--path takes auto, inline, .* not 'fast'"),
        ("send --buffer 1K", "at least 4 KiB"),
        ("send --secret hunter2", "never on the command line"),
        ("doctor gpu7:7400", "after --peer"),
        ("doctor --peer a --listen b", "exclude each other"),
        ("doctor --listen b --json", "--json is for"),
        ("doctor --size 0", "at least 1 byte"),
        ("doctor --timeout 2d", "at most a day"),
        ("doctor --secret hunter2", "never on the command line"),
        ("stats --json --prometheus", "exclude each other"),
        ("link add", "the interface is missing"),
        ("link del a b", "one interface at a time"),
        ("link add a --name ../b", "--name takes"),
        ("bench rate --memory cpu", "--memory takes"),
        ("bench rate --in-flight 65537", "from 1 to 65536"),
        ("bench rate --size 0", "at least 1 byte"),
        ("bench rate --listen a --to b", "exclude each other"),
        ("bench latency --in-flight 2", "one operation in flight"),
        *[(f"recv --device {d}", "--device takes") for d in ("gpu", "cuda:", "cuda:-1", "cuda:1x")],
        *[(f"send --timeout={t}", "--timeout takes") for t in ("", "0", "-1", "nan", "1e3", "9y")],
        *[(f"bench rate --size={s}", "--size takes") for s in ("M", "1.5", "1.2.3", "1,5K", "1X")],
        *[(f"bench rate --size={s}", "--size takes") for s in (2**63, 2**64 + 8, "9999999T")],
    ],
)
def test_bad_usage(ferry, words, cause):
    ferry.start(*words.split()).fails(cause, status=2)


@pytest.mark.parametrize(
    ("text", "size"),
    [("7", 7), ("4k", 4096), ("4 KiB", 4096), ("4kB", 4000), ("0.5M", 1 << 19), ("4.1MB", 4100000)],
)
def test_sizes(ferry, text, size):
    options = ("--size", text, "--iterations", 1, "--rounds", 1, "--json")
    assert ferry.start("bench", "latency", *options).result()["size"] == size


@pytest.mark.parametrize("text", ["0.06", "60ms", "60000 us", "0.001m"])
def test_durations(ferry, text):
    ferry.recv("--timeout", text).fails("within 0.06 s")


def test_control_characters_do_not_reach_the_terminal(ferry):
    process = ferry.start("send", "\x1b[2J\n\udcff%s", "--to", free_address())
    process.fails(re.escape(r"cannot open \x1b[2J\x0a\xff%s: No such file"))


def test_lost_output_is_a_failure(ferry):
    ferry.input.write_bytes(file_of({}))
    with open("/dev/full", "w") as full:
        ferry.send(ferry.recv().address, stdout=full).fails("standard output: No space left")
