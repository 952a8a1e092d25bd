# SPDX-License-Identifier: MIT
"""A state dict's structure and plain values, as JSON. Nothing is pickled, so no peer's code runs.

What JSON has stands for itself. A dict is {"dict": PAIRS}, and a tensor {"tensor": INDEX} into the
list of parts. Anything else is {"kind": NAME, "fields": [...]} as _values.py splits it, with
"class" if it is of a subclass and "attributes" if it has any.
"""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from . import _core, _dtypes, _temporaries, _values, _views
from ._array import FRAMEWORKS, Framework, View
from ._errors import InvalidArgument
from ._views import Operand

Path: TypeAlias = tuple[Any, ...]

FORMAT = "ferry state dict 2"
MAX_DEPTH = 64
_LEFT_OUT = object()


class Part(NamedTuple):
    """One published tensor."""

    name: str
    dtype: _dtypes.DType
    shape: tuple[int, ...]
    framework: Framework


@dataclass(eq=False)
class Slot:
    """A place in a state dict that holds a tensor. Tied weights are slots with one part."""

    path: Path
    part: Part


def _show_key(key: object) -> str:
    try:
        return str(key)
    except ValueError:  # Python prints no integer of thousands of digits.
        return "..."


def show(path: Path) -> str:
    return ".".join(map(_show_key, path))


def entry(path: Path) -> str:
    return f"the entry {show(path)[:200]!r}" if path else "the state dict"


def identity(view: View) -> object:
    """Tied weights have the same. Tensors without bytes have no address to tell them apart."""
    place = view.data, view.device, view.dtype, view.shape, None if view.is_dense else view.strides
    return place if view.nbytes else object()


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
        raise kind(f"{entry(path)}: {error}") from None


def check_depth(path: Path) -> None:
    if len(path) > MAX_DEPTH:
        raise InvalidArgument(f"{entry(path[:4])} nests deeper than {MAX_DEPTH} levels")


def _is_json(value: object) -> bool:
    if type(value) is int:
        return value.bit_length() <= 64
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, str)


class Writer:
    """Takes a state dict apart into `text` and `operands`, whose names start with `name`."""

    def __init__(self, name: str, state: Any, stream: Any) -> None:
        self._name = name
        self._stream = stream
        self._indices: dict[object, int] = {}
        self._parts: list[Part] = []
        self.operands: dict[str, Operand] = {}
        if not (isinstance(state, Mapping | list | tuple) or has_method(state, "state_dict")):
            raise TypeError(f"a {type(state).__name__} is no state dict, and has no state_dict()")
        manifest = {"format": FORMAT, "tree": self._encode(state, ()), "parts": self._parts}
        # With escapes, JSON would join two lone surrogates into one character.
        self.text = json.dumps(manifest, ensure_ascii=False).encode(errors="surrogatepass")

    def _part_name(self, path: Path) -> str:
        name = f"{self._name}/{show(path)}"
        fits = name.isprintable() and len(name.encode()) <= _core.MAX_PUBLISHED_NAME_LENGTH
        if fits and name not in self.operands and "#" not in show(path):
            return name
        return f"{self._name}/#{len(self._parts)}"

    def _add(self, tensor: Any, path: Path) -> int:
        operand, framework = operand_at(path, tensor, self._stream), _views.framework_of(tensor)
        index = self._indices.setdefault((identity(operand.view), framework), len(self._parts))
        if index == len(self._parts):
            name, view = self._part_name(path), operand.view
            self._parts.append(Part(name, view.dtype, view.shape, framework))
            self.operands[name] = operand
        return index

    def _encode(self, value: Any, path: Path, is_key: bool = False) -> Any:
        check_depth(path)
        if _is_json(value):
            return value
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
        return self._encode_kind(value, path, is_key)

    def _encode_kind(self, value: Any, path: Path, is_key: bool = False) -> Any:
        cls = type(value)
        kind = _values.kind_of_value(value)
        is_own = kind and _values.is_own_class(kind, cls)
        try:
            if not kind or not (is_own or _values.can_rebuild(kind, cls)):
                raise TypeError(f"is a {cls.__name__}, which cannot travel in a state dict")
            fields = _values.KINDS[kind].split(value)
            if kind == "collections.defaultdict" and not isinstance(fields[0], type | None):
                raise TypeError("is a defaultdict whose factory is code: pass dict() of it")
        except TypeError as error:
            place = f"a key or member of {entry(path[:-1])}" if is_key else entry(path)
            raise TypeError(f"{place} {error}") from None
        is_key = is_key or isinstance(value, set | frozenset)
        tree = {"kind": kind, "fields": [self._encode(each, path, is_key) for each in fields]}
        if not is_own:
            tree["class"] = _values.class_name(cls)
        if attributes := _values.attributes_of(kind, value):
            tree["attributes"] = self._encode(attributes, path, is_key)
        return tree


class Reader:
    """A manifest that has come. `outline` is its state dict with a Slot for each tensor."""

    def __init__(self, name: str, text: bytes) -> None:
        self.slots: list[Slot] = []
        # By id: each value of the outline that holds tensors, kept alive, and their slots.
        self._holders: dict[int, tuple[Any, list[Slot]]] = {}
        self._subclasses: dict[str, dict[str, type]] = {}
        self._classes: dict[tuple[str, str], type] = {}
        self._tensors: list[Any] | None = None
        try:
            manifest = json.loads(text.decode(errors="surrogatepass"))
            if manifest["format"] != FORMAT:
                raise ValueError
            self.parts = [
                Part(
                    str(part), (code, bits, lanes), tuple(shape), FRAMEWORKS[FRAMEWORKS.index(kind)]
                )
                for part, (code, bits, lanes), shape, kind in manifest["parts"]
            ]
            self._tree = manifest["tree"]
            self.outline = self._decode(self._tree, ())
        except (InvalidArgument, MemoryError):
            raise
        except Exception:
            raise InvalidArgument(f'"{name}" is no state dict that this version can read') from None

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
        self.slots.append(Slot(path, self.parts[tree["tensor"]]))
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
