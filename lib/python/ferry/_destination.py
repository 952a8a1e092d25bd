# SPDX-License-Identifier: MIT
"""Where a state dict goes, as the call that asks for it has found it."""

from __future__ import annotations

import argparse
import collections
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from . import _core, _manifest, _shard, _storage, _streams, _structure, _values, _views
from ._arguments import HOST, device_number
from ._array import Framework, check_framework
from ._bundle import Bundle
from ._errors import FailedPrecondition, InvalidArgument
from ._loader import Loader
from ._manifest import has_method
from ._members import Member, Prepared, member
from ._structure import Path
from ._views import Operand

# Assigning to these cannot fail.
_ASSIGNABLE = (
    *(dict, list, collections.OrderedDict, collections.defaultdict, collections.deque),
    *(types.SimpleNamespace, argparse.Namespace),
)


class Terms(NamedTuple):
    strict: bool = True
    device: object = None
    framework: Framework | None = None


@dataclass
class Branch:
    """A container of the caller's. A plain one holds no tensor and no loader."""

    value: Any
    children: dict[Any, Target]
    is_plain: bool


@dataclass
class Plain:
    value: Any
    is_plain = True


Target: TypeAlias = Operand | Loader | Branch | Plain


def items_of(value: Any) -> Any:
    """What has a container's entries as its items, or None for any other value."""
    if isinstance(value, Mapping | list | tuple | collections.deque | collections.UserList):
        return value
    return vars(value) if _values.kind_of(type(value)) in _values.NAMESPACES else None


def entries_of(value: Any) -> dict[Any, Any] | None:
    if (items := items_of(value)) is None:
        return None
    return dict(items.items() if isinstance(items, Mapping) else enumerate(items))


def _walk(target: Target, path: Path = ()) -> Iterator[tuple[Path, Target]]:
    yield path, target
    if isinstance(target, Branch):
        for key, child in target.children.items():
            yield from _walk(child, (*path, key))


def _may_object(target: Target) -> bool:
    """Whether loading it can fail although all names, types and shapes fit."""
    if isinstance(target, Loader):
        return target.entries is None
    if not isinstance(target, Branch) or type(target.value) in _ASSIGNABLE:
        return False
    # One with only plain values is replaced, unless strict=False updates it.
    if target.is_plain:
        return isinstance(target.value, Mapping)
    has_plain = any(getattr(each, "is_plain", False) for _, each in _walk(target))
    return has_plain or type(target.value) is not tuple


def _is_bare(target: Target) -> bool:
    if isinstance(target, Loader):
        return not target.entries
    return isinstance(target, Branch) and _structure.is_bare(target.value)


def _is_namespace(target: Target) -> bool:
    return isinstance(target, Branch) and _values.kind_of(type(target.value)) in _values.NAMESPACES


class Destination:
    """Made in the caller's thread. `stream` follows the current streams of all that it holds."""

    def __init__(self, into: Any, stream: Any, terms: Terms) -> None:
        self.strict, device, self.framework = terms
        self.device = device_number(device, _streams.current_gpu)
        self.target: Target | None = None
        self._tensors: dict[Path, tuple[Operand, Member]] = {}
        self._loaders: list[Loader] = []
        is_container = isinstance(into, Mapping | list | tuple | Bundle)
        if into is None:
            if self.framework:
                check_framework(self.framework, self.device)
        elif device is not None:
            raise InvalidArgument("give either `into` or a device")
        elif is_container or has_method(into, "load_state_dict"):
            self.target = self._survey(into, (), stream)
        else:
            kind = type(into).__name__
            raise TypeError(f"a {kind} is no state dict, and has no load_state_dict()")
        operands = [operand for operand, _ in self._tensors.values()]
        operands += [each for loader in self._loaders for each in (loader.entries or {}).values()]
        self.count = len(operands)
        streams = [each.stream for each in operands]
        streams += [each for loader in self._loaders for each in loader.streams(stream)]
        self.stream = _streams.behind(
            streams, max([HOST, *(each.view.device for each in operands)])
        )

    def _members(self, targets: list[tuple[Path, Target]]) -> dict[Path, tuple[Member, int]]:
        """With the flags that leave to the plan what only it can judge."""
        members: dict[Path, tuple[Member, int]] = {}
        ties = collections.Counter(each.view.identity for _, each in self._tensors.values())
        for path, target in targets:
            if isinstance(target, Operand):
                held = self._tensors[path][1]
                is_tied = ties[held.view.identity] > 1
                members[path] = held, _core.MEMBER_CONVERTIBLE if is_tied else 0
            elif isinstance(target, Loader):
                for key, operand in (target.entries or {}).items():
                    may_lack = self.strict and key.endswith("num_batches_tracked")
                    flags = _core.MEMBER_CONVERTIBLE | (_core.MEMBER_OPTIONAL if may_lack else 0)
                    members[(*path, key)] = member(operand), flags
        return members

    def prepare(self) -> Prepared | None:
        """The bundle that may be written before the state dict has been looked at, if any."""
        targets = list(_walk(self.target)) if self.target else []
        if not targets or any(_may_object(each) for _, each in targets):
            return None
        members = self._members(targets)
        bare = {path for path, each in targets if _is_bare(each)}
        namespaces = {path for path, each in targets if _is_namespace(each)}
        marker = _structure.marker(members.keys(), (path for path, _ in targets), bare, namespaces)
        named = {_structure.member_name(path): each for path, each in members.items()}
        if marker == _structure.IRREGULAR or None in named or len(named) < len(members):
            return None
        return _structure.prepare([(str(name), *each) for name, each in named.items()], marker)

    def _survey(self, value: Any, path: Path, stream: Any) -> Target:
        _manifest.check_depth(path)
        if isinstance(value, Bundle):
            value = value._tensors.copy()
        kind = _values.kind_of_value(value)
        if not kind and _views.is_tensor(value):
            operand = _manifest.operand_at(path, value, stream, written=True)
            self._tensors[path] = operand, member(operand)
            return operand
        if has_method(value, "load_state_dict"):
            self._loaders.append(Loader(value, path, stream))
            return self._loaders[-1]
        if (entries := entries_of(value)) is not None:
            _manifest.check_size(entries)
            children = {k: self._survey(item, (*path, k), stream) for k, item in entries.items()}
            is_plain = all(getattr(child, "is_plain", False) for child in children.values())
            return Branch(value, children, is_plain)
        if kind or value is None:
            return Plain(value)
        if isinstance(value, _shard.Shard):
            raise TypeError(f"{_manifest.entry(path)} of `into` is a Shard, and {_shard.BELONGS}")
        raise TypeError(
            f"{_manifest.entry(path)} of `into` is a {type(value).__name__}, which is no tensor or "
            "plain value, and has no load_state_dict()"
        )

    def check_in_place(self) -> None:
        """Raises if one of its own tensors has left the memory that it had at the call."""
        path: Path = ()
        try:
            for path, (operand, held) in self._tensors.items():  # noqa: B007
                _storage.check_landed(operand, held.guard)
            for loader in self._loaders:
                path = loader.path
                loader.check_in_place()
        except FailedPrecondition as error:
            raise FailedPrecondition(f"{_manifest.entry(path)} of `into`: {error}") from None
