# SPDX-License-Identifier: MIT
"""Where a state dict goes, and the plan for putting one there that has come."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from . import _dtypes, _manifest, _streams, _values, _views
from ._arguments import HOST, device_number
from ._array import Framework, View, check_framework
from ._backup import Backup, refill
from ._errors import InvalidArgument
from ._loader import Loader, only
from ._manifest import Part, Path, Reader, Slot, has_method, show
from ._views import Operand

if TYPE_CHECKING:
    from ._node import Node

_MAX_PROBLEMS_SHOWN = 8


@dataclass
class _Branch:
    """A dict, a list or a tuple of the caller's. A plain one holds no tensor and no loader."""

    value: Any
    children: dict[Any, _Target]
    is_plain: bool


@dataclass
class _Plain:
    value: Any
    is_plain = True


_Target: TypeAlias = Operand | Loader | _Branch | _Plain
# Takes what was sent for a place, and gives what the container around that place is to hold.
_Update: TypeAlias = Callable[[Any], Any]


def _entries(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value.items())
    return dict(enumerate(value)) if isinstance(value, list | tuple) else None


def _survey(value: Any, path: Path, stream: Any) -> _Target:
    _manifest.check_depth(path)
    kind = _values.kind_of(type(value))
    if not kind and _views.is_tensor(value):
        return _manifest.operand_at(path, value, stream, written=True)
    if has_method(value, "load_state_dict"):
        return Loader(value, path, stream)
    if (entries := _entries(value)) is not None:
        children = {key: _survey(item, (*path, key), stream) for key, item in entries.items()}
        is_plain = all(getattr(child, "is_plain", False) for child in children.values())
        return _Branch(value, children, is_plain)
    if kind or value is None:
        return _Plain(value)
    raise TypeError(
        f"{_manifest.entry(path)} of `into` is a {type(value).__name__}, which is no tensor or "
        "plain value, and has no load_state_dict()"
    )


class Destination:
    """Where a state dict goes. Made in the caller's thread, whose current stream counts."""

    def __init__(
        self,
        node: Node,
        into: Any,
        strict: bool,
        device: object,
        framework: Framework | None,
        stream: Any,
    ) -> None:
        self.strict = strict
        self.device = device_number(device, _streams.current_gpu)
        self.framework = framework or (None if node.framework == "ferry" else node.framework)
        self.target: _Target | None = None
        if into is None:
            if self.framework:
                check_framework(self.framework, self.device)
        elif device is not None:
            raise InvalidArgument("give either `into` or a device")
        elif isinstance(into, Mapping | list | tuple) or has_method(into, "load_state_dict"):
            self.target = _survey(into, (), stream)
        else:
            kind = type(into).__name__
            raise TypeError(f"a {kind} is no state dict, and has no load_state_dict()")


class Placement(NamedTuple):
    """Where a tensor is allocated, and as what it is given."""

    device: int
    framework: Framework


def _placement(part: Part, device: int, framework: Framework | None) -> Placement:
    """By default the sender's framework, if it is installed and has arrays on this device."""
    framework = framework or part.framework
    if framework in ("numpy", "cupy"):
        framework = "numpy" if device == HOST else "cupy"
    return Placement(device, framework if find_spec(framework) else "ferry")


def _form(tensor: Part | View) -> str:
    return f"{_dtypes.name_of(tensor.dtype)}{list(tensor.shape)}"


def _describe(sent: Any) -> str:
    return _form(sent.part) if isinstance(sent, Slot) else f"a {type(sent).__name__}"


def _at(state: Any, path: Path) -> Any:
    for key in path:
        state = state[key]
    return state


def _can_refill(old: Any, new: Any) -> bool:
    return type(old) is type(new) and isinstance(old, dict | list | set)


class _Load(NamedTuple):
    loader: Loader
    # The entries of an ordinary module that are not written in place, or None for everything.
    keys: list[str] | None


class Plan:
    """How one state dict gets into one destination. Making it raises unless they seem to fit.

    The tensors of `allocated` are fetched first, so that whatever may still object has done so
    before any of `in_place`, of which there is no backup, is written. A slot that is in neither
    is left out. `twins` are sent apart but have one destination, and so must be equal.
    """

    def __init__(self, into: Destination, reader: Reader) -> None:
        self._reader = reader
        self._strict = into.strict
        self._problems: list[str] = []
        self._loaders: list[tuple[Loader, Any]] = []
        self._loads: list[_Load] = []
        self._update: _Update | None = None
        self._written: dict[object, Slot] = {}
        self.allocated: dict[Slot, Placement] = {}
        self.in_place: dict[Slot, Operand] = {}
        self.twins: list[tuple[Slot, Slot]] = []
        if into.target is None:
            for slot in reader.slots:
                self.allocated[slot] = _placement(slot.part, into.device, into.framework)
            return
        self._update = self._fit(into.target, reader.outline, (), False)
        self._fit_loaders()
        if self._problems:
            shown, more = self._problems[:_MAX_PROBLEMS_SHOWN], self._problems[_MAX_PROBLEMS_SHOWN:]
            rest = f"; and {len(more)} more" if more else ""
            raise InvalidArgument(f"the state dict does not fit: {'; '.join(shown)}{rest}")

    def _object(self, path: Path, problem: str) -> None:
        self._problems.append(f"{repr(show(path)[:200]) if path else 'it'} {problem}")

    def _mismatch(self, path: Path, sent: Any, own: str) -> None:
        self._object(path, f"was sent as {_describe(sent)}, and its destination is {own}")

    def _fit(self, target: _Target, sent: Any, path: Path, replaceable: bool) -> _Update | None:
        """`replaceable` tells whether the container around the target can take another value."""
        if isinstance(target, Loader):
            self._loaders.append((target, sent))
        elif isinstance(target, Operand):
            self._fit_tensor(target, sent, path)
        elif isinstance(target, _Branch) and not self._is_one_value(target, sent, path):
            return self._fit_branch(target, sent, path, replaceable)
        elif not self._reader.slots_in(sent):
            return self._fit_plain(target.value, sent, path, replaceable)
        elif self._strict or target.value is not None:
            self._mismatch(path, sent, f"a {type(target.value).__name__}")
        return None

    def _is_one_value(self, branch: _Branch, sent: Any, path: Path) -> bool:
        """A history may have grown, and a table of counts have other keys."""
        is_update = not self._strict and all(isinstance(x, Mapping) for x in (branch.value, sent))
        return bool(path) and branch.is_plain and not is_update and not self._reader.slots_in(sent)

    def _fit_tensor(self, operand: Operand, sent: Any, path: Path) -> None:
        if not isinstance(sent, Slot) or _form(sent.part) != _form(operand.view):
            self._mismatch(path, sent, _form(operand.view))
            return
        self.in_place[sent] = operand
        first = self._written.setdefault(_manifest.identity(operand.view), sent)
        if first.part is not sent.part:
            self.twins.append((first, sent))

    def _fit_plain(self, old: Any, sent: Any, path: Path, replaceable: bool) -> _Update | None:
        def update(new: Any) -> Any:
            if not _can_refill(old, new):
                return new
            refill(old, new)
            return old

        if replaceable or _can_refill(old, sent):
            return update
        if type(old) is not type(sent) or old != sent:
            self._object(path, "has another value, and its place in `into` cannot be assigned to")
        return None

    def _fit_branch(
        self, branch: _Branch, sent: Any, path: Path, replaceable: bool
    ) -> _Update | None:
        container, entries = branch.value, _entries(sent)
        if entries is None:
            self._mismatch(path, sent, f"a {type(container).__name__}")
            return None
        can_grow = isinstance(container, MutableMapping)
        if not isinstance(container, tuple):
            replaceable = can_grow or isinstance(container, list)
        self._note_missing(branch.children, entries, path)
        updates: dict[Any, _Update | None] = {}
        for key, item in entries.items():
            if key in branch.children:
                updates[key] = self._fit(branch.children[key], item, (*path, key), replaceable)
            elif self._strict and can_grow and not self._reader.slots_in(item):
                updates[key] = lambda new: new
            elif self._strict:
                self._object((*path, key), "has no destination")
        return lambda new: _update_branch(container, updates, new, replaceable)

    def _note_missing(self, own: Mapping[Any, Any], sent: Mapping[Any, Any], path: Path) -> None:
        for key in own:
            if self._strict and key not in sent:
                self._object((*path, key), "was not sent")

    def _fit_loaders(self) -> None:
        # Writing in place comes last, which a later loader that looks at the module would notice.
        may_wait = True
        for loader, sent in reversed(self._loaders):
            keys = self._fit_module(loader, sent) if may_wait else None
            may_wait = may_wait and loader.reads_only_its_state
            if keys != []:
                self._loads.insert(0, _Load(loader, keys))
                parts = [sent] if keys is None else [sent[key] for key in keys]
                self._allocate(loader, [s for part in parts for s in self._reader.slots_in(part)])

    def _allocate(self, loader: Loader, slots: list[Slot]) -> None:
        for slot, where in zip(slots, loader.placements([s.path for s in slots]), strict=True):
            self.allocated[slot] = _placement(slot.part, *where)

    def _fit_module(self, loader: Loader, sent: Any) -> list[str] | None:
        """Gives the keys that are left to load_state_dict(), or None for all."""
        entries, path = loader.entries, loader.path
        if entries is None or not isinstance(sent, Mapping):
            return None
        # A batch norm does without its counter, if the checkpoint is older than that.
        if self._strict and any(k.endswith("num_batches_tracked") for k in entries.keys() - sent):
            return None
        self._note_missing(entries, sent, path)
        for key in sent:
            if self._strict and key not in entries:
                self._object((*path, key), "has no destination")
        keys = []
        # In the module's order, so that of tied weights the last wins, as in load_state_dict().
        for key, operand in ((key, each) for key, each in entries.items() if key in sent):
            item = sent[key]
            if operand is None:
                keys.append(key)
            elif not isinstance(item, Slot):
                self._mismatch((*path, key), item, _form(operand.view))
            elif _form(item.part) == _form(operand.view):
                self.in_place[item] = operand
            elif item.part.shape in (operand.view.shape, operand.view.shape or (1,)):
                keys.append(key)
            else:
                self._mismatch((*path, key), item, _form(operand.view))
        return keys

    @contextlib.contextmanager
    def loading(self, tensors: Mapping[Slot, Any]) -> Iterator[None]:
        """Around the writing of `in_place`. If anything fails, the loaders are put back."""
        # A state of their own, since they may take it apart.
        state = self._reader.build(tensors) if self._loads or self._update else None
        with contextlib.ExitStack() as undo:
            for loader, keys in self._loads:
                with loader.running():
                    backup = loader.backup(keys)
                    undo.callback(_restore, loader, backup)
                    loader.load(only(_at(state, loader.path), keys), self._strict and keys is None)
            yield
            self._set_extra_state_again(tensors)
            if self._update:
                self._update(state)
            undo.pop_all()

    def _set_extra_state_again(self, tensors: Mapping[Slot, Any]) -> None:
        """set_extra_state() may derive something from the weights, which are only now in place."""
        state = None
        for loader, keys in self._loads:
            if keys and loader.entries and any(loader.entries[key] is None for key in keys):
                state = state or self._reader.build(tensors)
                with loader.running():
                    loader.load(_at(state, loader.path), False)


def _restore(loader: Loader, backup: Backup) -> None:
    with loader.running():
        backup.restore()


def _update_branch(
    container: Any, updates: dict[Any, _Update | None], new: Any, replaceable: bool
) -> Any:
    entries = _entries(new) or {}
    values = {key: update(entries[key]) for key, update in updates.items() if update}
    if replaceable and isinstance(container, tuple):
        items = [values.get(index, item) for index, item in enumerate(container)]
        return tuple.__new__(type(container), items)
    for key, value in values.items() if replaceable else ():
        container[key] = value
    return container
