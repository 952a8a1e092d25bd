# SPDX-License-Identifier: GPL-2.0-only
"""Searches each model as it is and with each planted mistake, and holds its moves to the code's."""

import functools
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from support import BUILD

MODELS = ("transfer", "offer", "access")
LINKS = {"PROCESS": 1, "SHM": 2, "TCP": 3, "VERBS": 4}


class Mistake(NamedTuple):
    """Puts `wrong` in place of the expression in braces, and must violate `property`."""

    property: str
    link: str
    text: str
    wrong: str
    model: str = "transfer"


MISTAKES = {
    "any-unhold-completes": Mistake(
        "completes_once", "TCP", "{!op[end].holds && op[end].state == DRAINING}", "is_ending(end)"
    ),
    "stopped-receive-moves": Mistake(
        "move_is_allowed", "VERBS", ":: {is_ending(RECEIVER)} -> inbound_stop()", "false"
    ),
    "holds-are-ignored": Mistake(
        "buffer_is_held", "TCP", "({!op[end].holds} && op[end].state == DRAINING)", "true"
    ),
    "held-word-is-ignored": Mistake("buffer_is_held", "PROCESS", "{word != COMMIT_HELD}", "true"),
    "export-is-not-awaited": Mistake("buffer_is_held", "SHM", "{!outbound.exporting}", "true"),
    "write-is-not-awaited": Mistake("buffer_is_held", "VERBS", "({!is_writing} &&", "true"),
    "copy-is-not-awaited": Mistake("buffer_is_held", "SHM", "pull_drained ({!copy.left})", "true"),
    "window-closes-before-withdrawal": Mistake(
        "buffer_is_held", "VERBS", "any_window && {may_write}", "false"
    ),
    "withdrawal-leaves-the-word": Mistake(
        "bytes_are_right", "SHM", "when ({word == COMMIT_OFFERED})", "false"
    ),
    "word-has-no-generation": Mistake("bytes_are_right", "SHM", "{word_send == taken}", "true"),
    "bounce-buffer-is-freed-early": Mistake(
        "buffer_is_held", "SHM", "EMPTIED || {!may_write}", "true"
    ),
    "written-is-taken-for-filled": Mistake(
        "bytes_are_right", "TCP", "REMOTE_WRITE || {windows[at].arrived}", "true"
    ),
    "crossed-early-grant-is-kept": Mistake(
        "protocol_is_kept", "VERBS", "{announced <= argument}", "true"
    ),
    "retraction-is-ignored": Mistake(
        "protocol_is_kept", "VERBS", "{peers_early_grant == id}", "false"
    ),
    "withdrawal-is-not-sent": Mistake(
        "no_deadlock", "SHM", "when ({!outbound.succeeded})", "false"
    ),
    "bounce-buffer-is-never-freed": Mistake("no_deadlock", "SHM", "{bounce.send == id}", "false"),
    "loss-leaves-the-early-grant": Mistake(
        "no_deadlock", "VERBS", "session_lose(RECEIVER);\n\twhen ({early_grant})", "false"
    ),
    "word-is-held-across-sections": Mistake(
        "no_deadlock", "PROCESS", "when ({next != BYTES}) move", "false"
    ),
    "commit-follows-the-first-section": Mistake(
        "bytes_are_right",
        "SHM",
        "inbound.state = {CHOOSING}; inbound.section_end = 0",
        "inbound.has_pulled -> COMMITTING : CHOOSING",
    ),
    "pull-is-not-committed": Mistake(
        "bytes_are_right", "SHM", "BYTES && {inbound.has_pulled} ->", "false"
    ),
    "written-is-for-every-window": Mistake(
        "buffer_is_held", "VERBS", "{windows[at].first == offset}", "true"
    ),
    "only-the-first-window-is-awaited": Mistake(
        "buffer_is_held", "VERBS", "!({any_window} && may_write)", "is_open(0)"
    ),
    "section-ends-with-its-last-grant": Mistake(
        "bytes_are_right", "TCP", "section_end && {!any_window}", "true"
    ),
    "a-later-window-counts-as-landed": Mistake(
        "parts_are_final", "TCP", "({is_open(0)} -> 0", "is_open(0) && is_open(1)"
    ),
    "failed-fetch-counts": Mistake(
        "readers_are_counted", "TCP", "({it.has_succeeded}) count_reader", "true", "offer"
    ),
    "lease-beats-the-last-reader": Mistake(
        "readers_are_counted",
        "SHM",
        "({is_satisfied} && is_ending",
        "is_satisfied && answers_succeeded > READERS",
        "offer",
    ),
    "late-reader-keeps-its-word": Mistake(
        "bytes_are_right", "SHM", "when ({it.word == COMMIT_OFFERED})", "false", "offer"
    ),
    "late-reader-is-still-written-to": Mistake(
        "buffer_is_held", "VERBS", "({!it.is_writing} &&", "true", "offer"
    ),
    "late-reader-is-still-copying": Mistake(
        "buffer_is_held", "PROCESS", "{it.word != COMMIT_HELD}", "true", "offer"
    ),
    "withdrawn-offer-is-found": Mistake(
        "buffer_is_held", "TCP", ":: {is_standing} ->", "true", "offer"
    ),
    "last-fetch-leaves-the-offer": Mistake(
        "no_deadlock", "TCP", "{op[PUBLICATION].holds == 1}", "false", "offer"
    ),
    "revoked-token-is-found": Mistake(
        "buffer_is_held", "TCP", ":: {is_standing} && it.place", "true", "access"
    ),
    "range-is-not-checked": Mistake(
        "ranges_are_kept", "SHM", "{it.place < EXPOSED_BYTES}", "true", "access"
    ),
    "write-passes-the-exposures-stream": Mistake(
        "buffer_is_held", "SHM", "is_done ({op[EXPOSURE].state != ORDERED})", "true", "access"
    ),
    "revocation-leaves-a-window": Mistake(
        "buffer_is_held", "VERBS", "{!it.sender_done}", "false", "access"
    ),
    "write-succeeds-before-it-lands": Mistake(
        "bytes_are_right", "TCP", "it.was_reported && {!it.in_flight}", "true", "access"
    ),
    "failed-write-notifies": Mistake(
        "notified_after_data", "VERBS", "it.notification = {it.has_succeeded}", "true", "access"
    ),
    "failed-write-is-not-withdrawn": Mistake(
        "no_deadlock", "VERBS", "it.withdraw = {!it.has_succeeded}", "false", "access"
    ),
}


def plant_mistakes(sources, model):
    """Makes the expression of mistake N wrong whenever MISTAKE is N."""
    marks = []
    for number, mistake in enumerate(MISTAKES.values(), 1):
        if mistake.model != model:
            continue
        before, right, after = re.split("[{}]", mistake.text)
        whole = before + right + after
        assert sum(text.count(whole) for text in sources.values()) == 1, whole
        name = next(name for name in sources if whole in sources[name])
        start = sources[name].index(whole) + len(before)
        marks.append((name, start, -len(right), f"(MISTAKE == {number} -> ({mistake.wrong}) : ("))
        marks.append((name, start + len(right), 0, "))"))
    # From the end, because one expression may lie within another.
    for name, at, _, mark in sorted(marks, reverse=True):
        sources[name] = sources[name][:at] + mark + sources[name][at:]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")

    @functools.cache
    def program(model):
        paths = Path(__file__).parent.glob("*.pml")
        sources = {it.name: it.read_text() for it in paths if it.stem not in set(MODELS) - {model}}
        plant_mistakes(sources, model)
        for name, text in sources.items():
            (folder / name).write_text(text)
        (folder / "both.pml").write_text(f'#include "test.pml"\n#include "{model}.pml"\n')
        run("spin", f"-DROUNDS={os.environ.get('ROUNDS', '2')}", "-a", "both.pml", cwd=folder)
        run("gcc", "-w", "-O1", "-DSAFETY", "-DNOREDUCE", "-o", model, "pan.c", cwd=folder)
        return folder / model

    @functools.cache
    def search(model, link, mistake=0, property=""):
        settings = {"LINK": str(LINKS[link]), "MISTAKE": str(mistake), "PROPERTY": property}
        # -b makes a search that is cut short an error.
        return run(program(model), "-b", "-n", "-w21", cwd=folder, env=settings)

    return search


def moves_of(output):
    """Each state's bits: as the model's table has them, and as the search has made them."""
    rows = [[int(word) for word in row.split()] for row in re.findall("moves: (.*)", output)]
    return {row[0]: row[1] for row in rows}, {row[0]: row[2] for row in rows}


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("model", MODELS)
def test_every_property_holds(search, model, link):
    output = search(model, link)
    assert "errors: 0\n" in output, output
    assert "Search not completed" not in output, output


@pytest.mark.parametrize("link", LINKS)
def test_the_model_has_the_moves_of_the_code_and_makes_them_all(search, link):
    rows = [line.split() for line in run(BUILD / "tests/model/moves").splitlines()]
    in_code = {int(state): int(bits) for state, bits in rows}
    allowed, made = moves_of(search("transfer", link))
    assert allowed == in_code
    assert made == in_code


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_found(search, name):
    mistake = MISTAKES[name]
    number = list(MISTAKES).index(name) + 1
    output = search(mistake.model, mistake.link, number, mistake.property)
    assert f"violates {mistake.property} " in output, output
    assert "errors: 1\n" in output, output
