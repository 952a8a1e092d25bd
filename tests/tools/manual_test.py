# SPDX-License-Identifier: GPL-2.0-only
"""Every command's help, its man page and its completion tell the same."""

import functools
import re
import shlex
import subprocess

import pytest
from support import ROOT, need


@functools.cache
def helps(program, *words):
    """The help of a command and of all that are under it, by their words."""
    text = subprocess.run([program, *words, "--help"], capture_output=True, text=True).stdout
    found = {words: text}
    if "--help' lists the options" in text:
        for name in re.findall(r"^  (\S+)", text.split("\n\n")[1], re.MULTILINE):
            found |= helps(program, *words, name)
    return found


def options_in(text):
    return set(re.findall(r"^  (?:-., |    )(--[\w-]+)", text, re.MULTILINE)) - {"--usage"}


def examples_in(text):
    return [line.strip() for line in text.partition("Examples:\n")[2].splitlines() if line]


def test_every_command_has_a_page_with_its_options_and_examples(ferry):
    need("command:groff", "it sets the pages")
    ferry.start("--write-manual", ferry.directory).succeeds()
    commands = helps(ferry.program)
    assert {("doctor",), ("link", "add"), ("bench", "rate")} <= commands.keys()
    assert len(list(ferry.directory.glob("*.1"))) == len(commands)
    for words, text in commands.items():
        page = ferry.directory / f"{'-'.join(['ferry', *words])}.1"
        groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", page]
        shown = subprocess.run(groff, capture_output=True, text=True)
        assert not shown.stderr and "`" not in shown.stdout, words
        assert all(option in shown.stdout.partition("OPTIONS")[2] for option in options_in(text))
        assert examples_in(text), words
        for example in examples_in(text):
            assert f" {example}\n" in shown.stdout.partition("EXAMPLES")[2], words


def test_examples_use_options_that_exist(ferry):
    commands = helps(ferry.program)
    for example in {line for text in commands.values() for line in examples_in(text)}:
        words = shlex.split(re.split("[|>#]", example.partition("ferry ")[2])[0])
        command = max((each for each in commands if tuple(words[: len(each)]) == each), key=len)
        assert command, example
        assert {word for word in words if word[:2] == "--"} <= options_in(commands[command])


def test_help_takes_a_command(ferry):
    assert ferry.start("help", "link", "add").succeeds() == helps(ferry.program)["link", "add"]


def complete(ferry, *words):
    script = """. "$1"; shift; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        $(complete -p ferry | cut -d' ' -f3) "$1" "${*: -1}"; printf '%s\\n' "${COMPREPLY[@]}" """
    argv = ["bash", "-c", script, "bash", ROOT / "tools/ferry/completion.bash", ferry.program]
    done = subprocess.run([*argv, *words], capture_output=True, text=True, cwd=ferry.directory)
    assert not done.stderr
    return set(done.stdout.splitlines()) - {""}


def test_completion_knows_every_option(ferry):
    for words, text in helps(ferry.program).items():
        assert complete(ferry, *words, "--") == options_in(text) | {"--help", "--version"}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("d", {"doctor", "devices"}),
        ("link ''", {"add", "del"}),
        ("link add lo", {"lo"}),
        ("bench rate --transport ''", {"auto", "shm", "verbs", "tcp"}),
        ("send a --path = tc", {"tcp", "tcp-staged"}),
        ("send --transport =", {"auto", "shm", "verbs", "tcp"}),
        ("send a", {"a b.safetensors"}),
        ("recv -o a", {"a b.safetensors"}),
        ("doctor --secret-file a", {"a b.safetensors"}),
        ("doctor --size ''", set()),
        ("doctor --peer ''", set()),
        ("--version ''", set()),
        ("nonsense ''", set()),
    ],
)
def test_completion(ferry, words, expected):
    (ferry.directory / "a b.safetensors").touch()
    assert complete(ferry, *shlex.split(words)) == expected
