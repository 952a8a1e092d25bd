# SPDX-License-Identifier: MIT
"""A state dict's structure and plain values, as JSON. Nothing is pickled, so no peer's code runs.

It is the metadata of the bundle that has the tensors. What JSON has stands for itself. A dict is
{"dict": PAIRS}, and a tensor {"tensor": INDEX} into the list of parts, each a member's name and its
framework. Anything else is {"kind": NAME, "fields": [...]} as _values.py splits it, with "class" if
it is of a subclass and "attributes" if it has any.
"""

from __future__ import annotations

import collections
import json
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import _core, _dtensor, _shard, _structure, _temporaries, _values, _views
from ._array import FRAMEWORKS, Array, Framework, View, convert
from ._arrived import Arrived
from ._bundle import Bundle, key_of
from ._errors import InvalidArgument
from ._members import Member, Prepared, check_count, member, member_stream
from ._structure import Path, show
from ._views import Operand

FORMAT = "ferry state dict 3"
MAX_DEPTH = 64
_LEFT_OUT = object()
_START = b'{"format": "ferry state dict '
# The kinds whose tensors have the same paths in a destination.
_CONTAINERS = (
    *("builtins.tuple", "collections.OrderedDict", "collections.defaultdict", "collections.deque"),
    *_values.NAMESPACES,
)


@dataclass(eq=False)
class Slot:
    """A place in a state dict that holds a tensor, and where that has arrived."""

    path: Path
    view: View
    framework: Framework

    @property
    def has_come(self) -> bool:
        """A fetch passes over the tensors that its destination lacks."""
        return bool(self.view.data) or 0 in self.view.shape


def is_manifest(metadata: bytes) -> bool:
    return metadata.startswith(_START)


def entry(path: Path) -> str:
    return f"the entry {show(path)[:200]!r}" if path else "the state dict"


def has_method(value: Any, name: str) -> bool:
    """A mapping is asked through its class, because it may answer for any attribute."""
    owner = type(value) if isinstance(value, Mapping | type) else value
    return callable(getattr(owner, name, None))


def operand_at(path: Path, tensor: Any, stream: Any, written: bool = False) -> Operand:
    try:
        operand = _views.operand(tensor, stream, written=written)
        # Posting would refuse it too, but only after other entries had been written.
        if written and (strides := operand.view.strides):
            _temporaries.check_disjoint(operand.view.shape, strides, 1)
        return operand
    except (InvalidArgument, TypeError, BufferError) as error:
        kind = TypeError if isinstance(error, TypeError) else InvalidArgument
        cause = f"it is a DTensor, and {_shard.BELONGS}" if _dtensor.is_dtensor(tensor) else error
        raise kind(f"{entry(path)}: {cause}") from None


def check_depth(path: Path) -> None:
    if len(path) > MAX_DEPTH:
        raise InvalidArgument(f"{entry(path[:4])} nests deeper than {MAX_DEPTH} levels")


def check_size(container: Any) -> None:
    """Refuses one that has too many tensors by itself, before the work that each of them takes."""
    if len(container) > _core.MAX_MEMBERS:
        values = container.values() if isinstance(container, Mapping) else container
        counts = collections.Counter(map(type, values))
        check_count(sum(count for cls, count in counts.items() if hasattr(cls, "__dlpack__")))


def _is_json(value: object) -> bool:
    if type(value) is int:
        return value.bit_length() <= 64
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, str)


class Writer:
    """Takes a state dict apart into a manifest and the members of a bundle."""

    def __init__(self, state: Any, stream: Any) -> None:
        self._stream = member_stream(stream)
        self._members: dict[str, tuple[str, Member, int]] = {}
        self._tensor_paths: set[Path] = set()
        self._entry_paths: list[Path] = []
        self._bare: set[Path] = set()
        self._namespaces: set[Path] = set()
        # Whether a receiver has to read the manifest before it can know that it fits.
        self._is_irregular = False
        is_container = isinstance(state, Mapping | list | tuple | Bundle)
        if not (is_container or has_method(state, "state_dict")):
            raise TypeError(f"a {type(state).__name__} is no state dict, and has no state_dict()")
        self._tree = self._encode(state, ())

    def prepare(self) -> Prepared:
        members = list(self._members.values())
        parts = [(name, _views.framework_of(each.tensor)) for name, each, _ in members]
        manifest = {"format": FORMAT, "tree": self._tree, "parts": parts}
        # With escapes, JSON would join two lone surrogates into one character.
        text = json.dumps(manifest, ensure_ascii=False).encode(errors="surrogatepass")
        marker: str | None = _structure.IRREGULAR
        if not self._is_irregular:
            marker = _structure.marker(
                self._tensor_paths, self._entry_paths, self._bare, self._namespaces
            )
        # The library moves each run of one device's members at once.
        members.sort(key=lambda each: -each[1].view.device)
        return _structure.prepare(members, marker, text)

    def _add(self, tensor: Any, path: Path) -> int:
        index, name, flags = len(self._members), _structure.member_name(path), 0
        check_count(index + 1)
        if name is None or name in self._members:
            name, flags, self._is_irregular = f"#part {index}", _core.MEMBER_OPTIONAL, True
        self._members[name] = name, member(operand_at(path, tensor, self._stream)), flags
        self._tensor_paths.add(path)
        return index

    def _encode(self, value: Any, path: Path, is_key: bool = False) -> Any:
        check_depth(path)
        if not is_key:
            self._entry_paths.append(path)
        if _is_json(value):
            return value
        if isinstance(value, Bundle):
            value = value._tensors
        if type(value) in (list, dict):
            check_size(value)
        if type(value) is list:
            return [self._encode(item, (*path, i), is_key) for i, item in enumerate(value)]
        if type(value) is dict:
            pairs = [
                [self._encode(key, (*path, key), True), self._encode(item, (*path, key), is_key)]
                for key, item in value.items()
            ]
            return {"dict": pairs}
        kind = _values.kind_of_value(value)
        # A tensor is hashed by its address, so no key that held one could be found again.
        if not is_key and not kind and _views.is_tensor(value):
            return {"tensor": self._add(value, path)}
        if not is_key and has_method(value, "state_dict"):
            state = value.state_dict()
            if not has_method(state, "state_dict"):
                return self._encode(state, path)
            value = state
        if _structure.is_bare(value):
            self._bare.add(path)
        elif kind in _values.NAMESPACES:
            self._namespaces.add(path)
        return self._encode_kind(value, path, is_key)

    def _encode_kind(self, value: Any, path: Path, is_key: bool = False) -> Any:
        cls = type(value)
        kind = _values.kind_of_value(value)
        is_own = kind and _values.is_own_class(kind, cls)
        try:
            if isinstance(value, _shard.Shard):
                raise TypeError(f"is a Shard, and {_shard.BELONGS}")
            if not kind or not (is_own or _values.can_rebuild(kind, cls)):
                raise TypeError(f"is a {cls.__name__}, which cannot travel in a state dict")
            fields = _values.KINDS[kind].split(value)
            if kind == "collections.defaultdict" and not isinstance(fields[0], type | None):
                raise TypeError("is a defaultdict whose factory is code: pass dict() of it")
        except TypeError as error:
            place = f"a key or member of {entry(path[:-1])}" if is_key else entry(path)
            raise TypeError(f"{place} {error}") from None
        is_key = is_key or isinstance(value, set | frozenset)
        count = len(self._members)
        tree = {"kind": kind, "fields": [self._encode(each, path, is_key) for each in fields]}
        # The receiver may lack the class, or its package.
        self._is_irregular |= not is_own or kind.startswith(("numpy.", "torch."))
        if not is_own:
            tree["class"] = _values.class_name(cls)
        if attributes := _values.attributes_of(kind, value):
            tree["attributes"] = self._encode_attributes(kind, attributes, path, is_key)
        self._is_irregular |= len(self._members) > count and kind not in _CONTAINERS
        return tree

    def _encode_attributes(self, kind: str, attributes: Any, path: Path, is_key: bool) -> Any:
        """Only a namespace's are entries."""
        entries, count = len(self._entry_paths), len(self._members)
        tree = self._encode(attributes, path, is_key)
        if kind not in _values.NAMESPACES:
            del self._entry_paths[entries:]
            self._is_irregular |= len(self._members) > count
        return tree


class Reader:
    """A state dict that has come, or a plain bundle. In `outline`, each tensor is a Slot."""

    def __init__(self, arrived: Arrived) -> None:
        self.slots: list[Slot] = []
        # By id: each value of the outline that holds tensors, kept alive, and their slots.
        self._holders: dict[int, tuple[Any, list[Slot]]] = {}
        self._subclasses: dict[str, dict[str, type]] = {}
        self._classes: dict[tuple[str, str], type] = {}
        self._tensors: list[Any] | None = None
        self._parts: list[tuple[View, Framework]] = []
        self._tree: Any = None
        try:
            (self._read if is_manifest(arrived.metadata) else self._make_up)(arrived)
            self.outline = self._decode(self._tree, ())
        except (InvalidArgument, MemoryError):
            raise
        except Exception:
            raise InvalidArgument("it is no state dict that this version can read") from None

    def _read(self, arrived: Arrived) -> None:
        manifest = json.loads(arrived.metadata.decode(errors="surrogatepass"))
        if manifest["format"] != FORMAT:
            raise ValueError
        views = dict(zip(arrived.names or (), arrived.views, strict=True))
        self._parts = [
            (views[name], FRAMEWORKS[FRAMEWORKS.index(of)]) for name, of in manifest["parts"]
        ]
        self._tree = manifest["tree"]

    def _make_up(self, arrived: Arrived) -> None:
        # A job's shards have the name of their framework as their metadata.
        named = [each for each in FRAMEWORKS if each.encode() == arrived.metadata]
        framework: Framework = named[0] if named else "ferry"
        self._parts = [(view, framework) for view in arrived.views]
        self._tree = tensors = [{"tensor": index} for index in range(len(arrived.views))]
        if arrived.names is not None:
            self._tree = {"dict": list(zip(map(key_of, arrived.names), tensors, strict=True))}

    def arrays(
        self, frameworks: Mapping[Slot, Framework], copies: Mapping[Slot, View]
    ) -> dict[Slot, Any]:
        """Views those slots' tensors, or else their copies. Tied ones are one array."""
        made: dict[object, Any] = {}
        arrays = {}
        for slot, framework in frameworks.items():
            array = Array(view := copies.get(slot, slot.view))
            try:
                if (identity := (view.identity, framework)) not in made:
                    made[identity] = convert(array, framework)
            except Exception as error:
                raise InvalidArgument(
                    f"{entry(slot.path)}, which is {array.dtype}{list(array.shape)}, cannot be "
                    f"given as an array of {framework}: {error}"
                ) from None
            arrays[slot] = made[identity]
        return arrays

    def slots_in(self, value: Any) -> list[Slot]:
        """`value` is from the outline."""
        return self._holders.get(id(value), (None, []))[1]

    def build(self, tensors: Mapping[Slot, Any]) -> Any:
        """A tensor that is not given is left out of a dict, and is None in a sequence."""
        self._tensors = [tensors.get(slot, _LEFT_OUT) for slot in reversed(self.slots)]
        return self._decode(self._tree, ())

    def _decode(self, tree: Any, path: Path) -> Any:
        if not isinstance(tree, list | dict):
            return tree
        first = len(self.slots)
        value = self._decode_compound(tree, path)
        if len(self.slots) > first:
            self._holders[id(value)] = value, self.slots[first:]
        return value

    def _decode_compound(self, tree: Any, path: Path) -> Any:
        if isinstance(tree, list):
            items = (self._decode(item, (*path, i)) for i, item in enumerate(tree))
            return [None if item is _LEFT_OUT else item for item in items]
        if "dict" in tree:
            keyed = ((self._decode(key, path), item) for key, item in tree["dict"])
            pairs = ((key, self._decode(item, (*path, key))) for key, item in keyed)
            return {key: item for key, item in pairs if item is not _LEFT_OUT}
        if "tensor" not in tree:
            return self._decode_kind(tree, path)
        if self._tensors is not None:
            return self._tensors.pop()
        self.slots.append(Slot(path, *self._parts[tree["tensor"]]))
        return self.slots[-1]

    def _decode_kind(self, tree: Any, path: Path) -> Any:
        kind, name = tree["kind"], tree.get("class")
        fields = [self._decode(each, path) for each in tree["fields"]]
        attributes = self._decode(tree.get("attributes"), path)
        try:
            cls = self._subclass(kind, name) if name else _values.class_named(kind)
            value = _values.KINDS[kind].join(cls, *fields)
            if attributes:
                _values.set_attributes(kind, value, attributes)
        except InvalidArgument as error:
            raise InvalidArgument(f"{entry(path)} is a {name or kind:.200}: {error}") from None
        return value

    def _subclass(self, kind: str, name: str) -> type:
        """The base class, where this process has no such subclass."""
        if (kind, name) not in self._classes:
            if kind not in self._subclasses:
                self._subclasses[kind] = _values.subclasses(kind)
            cls = self._subclasses[kind].get(name)
            if not (cls and _values.kind_of(cls) == kind and _values.can_rebuild(kind, cls)):
                cls = _values.class_named(kind)
                logging.getLogger("ferry").warning(
                    "a state dict holds a %.200r, which is not defined or imported here: "
                    "only its value as a %s is kept",
                    name,
                    kind,
                )
            self._classes[kind, name] = cls
        return self._classes[kind, name]
