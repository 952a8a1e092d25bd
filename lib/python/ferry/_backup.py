# SPDX-License-Identifier: MIT
"""Undoing a load_state_dict() that has failed halfway.

Loading the old state is not enough. That may fail as well, go through hooks that change it, or
leave attributes that the first load added. So attributes and tensors are also put back directly.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import _views
from ._arguments import HOST
from ._array import Array, convert
from ._manifest import MAX_DEPTH


def walk(value: Any, depth: int = 0) -> Iterator[Any]:
    """A state dict, and all that it holds."""
    yield value
    if depth < MAX_DEPTH and isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from walk(item, depth + 1)


def refill(container: Any, content: Any) -> None:
    """Gives a dict, a list or a set the content of another."""
    container.clear()
    if isinstance(container, dict):
        for key, item in content.items():
            container[key] = item
    else:
        (container.extend if isinstance(container, list) else container.update)(content)


def _addresses(container: Any) -> list[int]:
    values = container.values() if isinstance(container, dict) else ()
    return [*map(id, container), *map(id, values)]


def _restore_container(container: Any, content: Any) -> None:
    if _addresses(container) != _addresses(content):
        refill(container, content)


def _restore_torch(tensor: Any, content: Any) -> None:
    torch = sys.modules["torch"]
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(content)


def _rebind(parameter: Any, cls: Any, data: Any) -> None:
    if type(parameter) is not cls or not parameter.is_set_to(data):
        parameter.data, parameter.__class__ = data, cls


class Backup:
    """What was saved, in the order in which it is put back. Tensors are kept on the host."""

    def __init__(self) -> None:
        self._steps: list[Callable[[], None]] = []
        self._saved: set[object] = set()
        self.reload: Callable[[], object] | None = None

    def save_attributes(self, owner: Any) -> None:
        attributes = getattr(owner, "__dict__", {})
        for value in (attributes, *attributes.values()):
            self._save_container(value)

    def save_binding(self, parameter: Any) -> None:
        """A load may give a parameter other memory, and a lazy one another class."""
        torch = sys.modules["torch"]
        if torch.nn.parameter.is_lazy(parameter):
            data = torch.empty(0, dtype=parameter.dtype, device=parameter.device)
        else:
            data = parameter.detach()
        self._steps.append(functools.partial(_rebind, parameter, type(parameter), data))

    def save_contents(self, state: Any) -> None:
        for value in walk(state):
            if _views.is_tensor(value):
                self._save_tensor(value)
            else:
                self._save_container(value)

    def _save_container(self, value: Any) -> None:
        if isinstance(value, dict | list | set):
            content = dict(value.items()) if isinstance(value, dict) else list(value)
            self._steps.append(functools.partial(_restore_container, value, content))

    def _save_tensor(self, tensor: Any) -> None:
        if isinstance(tensor, Array) and tensor._view.device == HOST:
            tensor = convert(tensor, "numpy")
        framework = _views.framework_of(tensor)
        if framework == "torch":
            self._save_torch(tensor)
        elif framework in ("numpy", "cupy"):
            self._steps.append(functools.partial(tensor.__setitem__, ..., tensor.copy()))

    def _save_torch(self, tensor: Any) -> None:
        torch = sys.modules["torch"]
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            return
        alias = tensor.detach()
        place: object = id(tensor)
        if type(alias) is torch.Tensor and alias.layout is torch.strided and not alias.is_quantized:
            # PyTorch would read and write the freed memory.
            _views.check_torch_storage(alias, alias.stride())
            place = alias.data_ptr(), alias.device, alias.dtype, alias.shape, alias.stride()
        if place not in self._saved:
            self._saved.add(place)
            self._steps.append(functools.partial(_restore_torch, alias, alias.to("cpu", copy=True)))

    def restore(self) -> None:
        """What refuses to be written back, such as a read-only array, was not written before."""
        reload = [self.reload, *self._steps] if self.reload else []
        for step in (*self._steps, *reload):
            with contextlib.suppress(Exception):
                step()
