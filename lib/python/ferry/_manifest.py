# SPDX-License-Identifier: MIT
"""A state dict's structure and plain values, as JSON. Nothing is pickled, so no peer's code runs.

A tensor is {"tensor": INDEX} into the list of parts. Containers and bytes are tagged likewise.
"""

from __future__ import annotations

import base64
import json
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from . import _core, _dtypes, _views
from ._array import FRAMEWORKS, Framework, View
from ._errors import InvalidArgument
from ._views import Operand

Path: TypeAlias = tuple[str | int, ...]

FORMAT = "ferry state dict 1"
MAX_DEPTH = 64
_PLAIN = (type(None), bool, int, float, str)
_LEFT_OUT = object()


class Part(NamedTuple):
    """One published tensor."""

    name: str
    dtype: _dtypes.DType
    shape: tuple[int, ...]
    framework: Framework


def show(path: Path) -> str:
    return ".".join(map(str, path))


def identity(view: View) -> object:
    """Tied weights have the same. Tensors without bytes have no address to tell them apart."""
    return view[1:6] if view.nbytes else object()


def state_of(state: Any) -> Any:
    state = state.state_dict() if hasattr(state, "state_dict") else state
    if not isinstance(state, Mapping | list | tuple):
        raise TypeError(f"a {type(state).__name__} is no state dict, and has no state_dict()")
    return state


def operand_at(path: Path, tensor: Any, stream: Any, written: bool = False) -> Operand:
    try:
        return _views.operand(tensor, stream, written=written)
    except InvalidArgument as error:
        raise InvalidArgument(f"the entry {show(path)!r}: {error}") from None


def _check_depth(path: Path) -> None:
    if len(path) > MAX_DEPTH:
        raise InvalidArgument(f"the entry {show(path[:4])!r} nests deeper than {MAX_DEPTH} levels")


def tensors_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    _check_depth(path)
    if _views.is_tensor(value):
        yield path, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(item, (*path, key))


class Writer:
    """Takes a state dict apart into `text` and `operands`, whose names start with `name`."""

    def __init__(self, name: str, state: Any, stream: Any) -> None:
        self._name = name
        self._stream = stream
        self._indices: dict[object, int] = {}
        self._parts: list[Part] = []
        self.operands: dict[str, Operand] = {}
        tree = self._encode(state_of(state), ())
        self.text = json.dumps({"format": FORMAT, "tree": tree, "parts": self._parts}).encode()

    def _part_name(self, path: Path) -> str:
        name = f"{self._name}/{show(path)}"
        fits = name.isprintable() and len(name.encode()) <= _core.MAX_PUBLISHED_NAME_LENGTH
        if fits and name not in self.operands and "#" not in show(path):
            return name
        return f"{self._name}/#{len(self._parts)}"

    def _add(self, tensor: Any, path: Path) -> int:
        operand = operand_at(path, tensor, self._stream)
        index = self._indices.setdefault(identity(operand.view), len(self._parts))
        if index == len(self._parts):
            name, view = self._part_name(path), operand.view
            self._parts.append(Part(name, view.dtype, view.shape, _views.framework_of(tensor)))
            self.operands[name] = operand
        return index

    def _encode_mapping(self, value: Mapping[Any, Any], path: Path) -> Any:
        for key in value:
            if type(key) not in (str, int):
                raise TypeError(
                    f"the key of the entry {show((*path, key))!r} is not text or an int"
                )
        items = [[key, self._encode(item, (*path, key))] for key, item in value.items()]
        if not isinstance(value, OrderedDict):
            return {"dict": items}
        # PyTorch keeps its modules' versions there, and load_state_dict() reads them.
        metadata = self._encode(getattr(value, "_metadata", None), (*path, "_metadata"))
        return {"dict": items, "metadata": metadata}

    def _encode(self, value: Any, path: Path) -> Any:
        _check_depth(path)
        if (
            type(value).__module__ == "numpy"
            and not hasattr(value, "__len__")
            and hasattr(value, "item")
        ):
            value = value.item()
        if type(value) in _PLAIN:
            return value
        if _views.is_tensor(value):
            return {"tensor": self._add(value, path)}
        if isinstance(value, bytes):
            return {"bytes": base64.b64encode(value).decode()}
        if isinstance(value, Mapping):
            return self._encode_mapping(value, path)
        if isinstance(value, list | tuple):
            items = [self._encode(item, (*path, index)) for index, item in enumerate(value)]
            return {"list" if isinstance(value, list) else "tuple": items}
        raise TypeError(
            f"the entry {show(path)!r} is a {type(value).__name__}, and a state dict may hold only "
            "tensors, None, numbers, text, bytes, lists, tuples and dicts"
        )


class Reader:
    """A manifest that has come. `places` tells which of `parts` each path holds."""

    def __init__(self, name: str, text: bytes) -> None:
        self.places: dict[Path, Part] = {}
        try:
            manifest = json.loads(text)
            if manifest["format"] != FORMAT:
                raise ValueError
            self._parts = [
                Part(
                    str(part), (code, bits, lanes), tuple(shape), FRAMEWORKS[FRAMEWORKS.index(kind)]
                )
                for part, (code, bits, lanes), shape, kind in manifest["parts"]
            ]
            self._tree = manifest["tree"]
            self.build({})
        except (ValueError, TypeError, LookupError, RecursionError):
            raise InvalidArgument(f'"{name}" is no state dict that this version can read') from None

    def build(self, tensors: Mapping[Path, Any]) -> Any:
        """A tensor that is not given is left out of a dict, and is None in a sequence."""
        return self._decode(self._tree, (), tensors)

    def _decode(self, tree: Any, path: Path, tensors: Mapping[Path, Any]) -> Any:
        if type(tree) in _PLAIN:
            return tree
        if "tensor" in tree:
            self.places[path] = self._parts[tree["tensor"]]
            return tensors.get(path, _LEFT_OUT)
        if "bytes" in tree:
            return base64.b64decode(tree["bytes"])
        if "dict" not in tree:
            kind = list if "list" in tree else tuple
            items = (
                self._decode(item, (*path, i), tensors)
                for i, item in enumerate(tree[kind.__name__])
            )
            return kind(None if item is _LEFT_OUT else item for item in items)
        pairs = ((key, self._decode(item, (*path, key), tensors)) for key, item in tree["dict"])
        mapping: Any = OrderedDict() if "metadata" in tree else {}
        mapping.update((key, item) for key, item in pairs if item is not _LEFT_OUT)
        if tree.get("metadata") is not None:
            mapping._metadata = self._decode(tree["metadata"], (*path, "_metadata"), tensors)
        return mapping

    def check(self, destinations: Mapping[Path, Operand], strict: bool) -> None:
        """Raises unless the destinations fit, and names the first few that do not."""
        problems = [
            f"{show(path)!r} was not sent" for path in destinations if path not in self.places
        ]
        for path, part in self.places.items():
            view = destinations[path].view if path in destinations else None
            if view is None and strict:
                problems.append(f"{show(path)!r} has no destination")
            elif view is not None and (view.dtype, view.shape) != (part.dtype, part.shape):
                sent, own = (
                    f"{_dtypes.name_of(each.dtype)}{list(each.shape)}" for each in (part, view)
                )
                problems.append(f"{show(path)!r} was sent as {sent}, and its destination is {own}")
        if problems:
            more = f"; and {len(problems) - 8} more" if len(problems) > 8 else ""
            raise InvalidArgument(f"the state dict does not fit: {'; '.join(problems[:8])}{more}")
