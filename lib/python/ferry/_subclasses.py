# SPDX-License-Identifier: MIT
"""Refuses the subclasses of arrays that mean more than their memory, which alone would travel."""

from __future__ import annotations

import functools
import re
import sys

from ._errors import InvalidArgument

# Their attributes say where the memory comes from, or how it is trained, but not what it means.
_PLAIN = (("numpy", "memmap"), ("torch.nn", "Parameter"))
# Overriding these changes no value and no operation.
_COSMETIC = re.compile(
    "__(annotations|array_finalize|dict|doc|firstlineno|init|module|new|repr|static_attributes|str"
    "|weakref)__"
)
_BARE = {
    "numpy": "numpy.asarray()",
    "torch": "as_subclass(torch.Tensor)",
    "cupy": "view(type=cupy.ndarray)",
}


@functools.lru_cache(maxsize=256)
def _is_known_plain(kind: type) -> bool:
    return any(issubclass(kind, getattr(sys.modules.get(home), name, ())) for home, name in _PLAIN)


@functools.lru_cache(maxsize=256)
def _additions(kind: type, base: type) -> list[str]:
    """The slots that a subclass adds, and what it overrides."""
    found: list[str] = []
    for each in kind.__mro__:
        if each not in base.__mro__:
            slots = vars(each).get("__slots__", ())
            found += [slots] if isinstance(slots, str) else slots
            found += (name for name in vars(each) if name != "__slots__" and hasattr(base, name))
    return [name for name in found if not _COSMETIC.fullmatch(name)]


def check_plain(array: object, base: type, framework: str) -> None:
    """`array` is of a subclass of `base`, which is the framework's own type."""
    kind: type = type(array)
    if _is_known_plain(kind):
        return
    if more := [*getattr(array, "__dict__", ()), *_additions(kind, base)]:
        named = ", ".join(sorted(more, key=lambda name: ("mask" not in name, name))[:3])
        raise InvalidArgument(
            f"a {kind.__name__} means more than its memory, for it has its own {named}: pass its "
            f"parts one by one, or {_BARE[framework]} for the bare values"
        )
