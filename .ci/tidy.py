# SPDX-License-Identifier: MIT
"""tidy.py CACHE FILE...: clang-tidy in parallel, with the flags that make gives each file.

A clean verdict is kept in CACHE under a hash of everything that it depends on.
"""

from __future__ import annotations

import hashlib
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# clang does not know all of gcc's warnings.
EXTRA_FLAGS = ["-Wno-unknown-warning-option"]
FLAG_PREFIXES = ("-D", "-U", "-I", "-W", "-std=", "-m", "-pthread")


def output_of(*argv: str) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def flags_by_source() -> dict[str, list[str]]:
    commands = output_of("make", "--dry-run", "--always-make", "CC=cc", "CXX=cc", "all", "tests")
    found: dict[str, list[str]] = {}
    for command in commands.replace("\\\n", " ").splitlines():
        if not command.startswith("cc "):
            continue
        words = shlex.split(command)
        flags = [
            word
            for before, word in zip(["", *words], words, strict=False)
            if {before, word} & {"-isystem", "-include"}
            or (word.startswith(FLAG_PREFIXES) and not word.startswith("-Wl,"))
        ]
        for source in (word for word in words if word.endswith((".c", ".cpp"))):
            found.setdefault(source, flags)
    return found


def fingerprint(source: str, flags: list[str], settings: bytes) -> str:
    digest = hashlib.sha256(settings + "\0".join(flags).encode())
    rule = output_of("cc", *flags, "-M", source)
    for name in rule.replace("\\\n", " ").split()[1:]:
        digest.update(name.encode() + Path(name).read_bytes())
    for directory in Path(source).parents:
        if (directory / ".clang-tidy").exists():
            digest.update((directory / ".clang-tidy").read_bytes())
    return digest.hexdigest()


def check(source: str, flags: list[str], cache: Path, version: bytes) -> bool:
    try:
        verdict = cache / fingerprint(source, flags, version)
    except subprocess.CalledProcessError:
        return False
    if verdict.exists():
        return True
    argv = ["clang-tidy", "--quiet", source, "--", *flags, *EXTRA_FLAGS]
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        print(done.stdout, end="", flush=True)
    else:
        verdict.touch()
    return not done.returncode


def main(cache: Path, sources: list[str]) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    version = output_of("clang-tidy", "--version").encode()
    flags = flags_by_source()
    unbuilt = [source for source in sources if source not in flags]
    if unbuilt:
        print("make does not build these here, so clang-tidy passes over them:", *unbuilt)
    built = [source for source in sources if source in flags]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda name: check(name, flags[name], cache, version), built))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
