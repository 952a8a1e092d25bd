# SPDX-License-Identifier: MIT
"""Lets the library tell whether a state dict may be written straight into its destination.

The library compares the names, types and shapes of tensors. All else that could make a misfit is
summed up in the name of one more member, the marker, which has no bytes. If the two ends' markers
differ, the receive is diverted: nothing is written, and _plan.py then looks at what has come. A
flat dict of tensors needs no marker, so it also meets a plain bundle.
"""

from __future__ import annotations

import hashlib
from collections import OrderedDict
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

from . import _core, _dtypes
from ._arguments import HOST
from ._array import View
from ._bundle import name_of
from ._errors import InvalidArgument
from ._members import Member, Prepared, check_count, own_member

Path: TypeAlias = tuple[Any, ...]

# No destination has this marker.
IRREGULAR = "#irregular"

_MARKER = own_member(View(None, 0, HOST, _dtypes.UINT8, (0,), None, False))


def _show_key(key: object) -> str:
    try:
        return str(key)
    except ValueError:  # Python prints no integer of thousands of digits.
        return "..."


def show(path: Path) -> str:
    return ".".join(map(_show_key, path))


def member_name(path: Path) -> str | None:
    try:
        return name_of(show(path))
    except InvalidArgument:
        return None


def _is_simple(key: object) -> bool:
    return type(key) is str or (type(key) is int and key.bit_length() <= 64)


def _is_ambiguous(paths: Iterable[Path], containers: Collection[Path]) -> bool:
    """Whether a key with dots could be taken for a path through one of the containers."""
    names = {(path[:-1], str(path[-1])) for path in containers}
    parents = {parent for parent, _ in names}
    for path in paths:
        if (parent := path[:-1]) in parents:
            key = str(path[-1])
            if any((parent, key[:at]) in names for at, each in enumerate(key) if each == "."):
                return True
    return len(names) < len(containers)


def is_bare(value: object) -> bool:
    """Whether it is like the state dict of a module that has no tensors."""
    return type(value) is OrderedDict and not value


def marker(
    tensors: Collection[Path], entries: Iterable[Path], bare: set[Path], namespaces: set[Path]
) -> str | None:
    """`entries` are the paths of all that the state dict holds, at any depth.

    A module loads no namespace, and one without tensors only what is_bare(), so those count too.
    """
    if () in tensors:
        return IRREGULAR
    containers = {path[:length] for path in tensors for length in range(1, len(path))}
    outside = {path for path in entries if len(path) == 1 or path[:-1] in containers}
    plain = outside.difference(containers, tensors)
    if not all(_is_simple(path[-1]) for paths in (tensors, containers, plain) for path in paths):
        return IRREGULAR
    if containers and _is_ambiguous([*tensors, *containers], containers):
        return IRREGULAR
    numbered = [path for path in tensors if type(path[-1]) is int]
    groups = containers, plain, numbered, bare & plain, namespaces & {(), *containers}
    if not any(groups):
        return None
    text = ascii([sorted(map(ascii, paths)) for paths in groups])
    return "#structure " + hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def prepare(
    members: list[tuple[str, Member, int]], marker: str | None, metadata: bytes = b""
) -> Prepared:
    """Each member comes with its name and its flags."""
    if marker:
        members = [*members, (marker, _MARKER, _core.MEMBER_OPTIONAL)]
    check_count(len(members))
    names, flags = [name for name, _, _ in members], [flags for _, _, flags in members]
    return Prepared([member for _, member, _ in members], names, flags, metadata)
