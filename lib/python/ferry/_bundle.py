# SPDX-License-Identifier: MIT
"""Lists and dicts of tensors that move as one operation.

A dict's keys are its members' names. That of the integer 7 is "#7", so text that starts with "#"
gets one more in front.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from . import _core, _views
from ._errors import Error, InvalidArgument
from ._members import Bundled, Member, Prepared, at_member, check_count, member, member_stream
from ._temporaries import NotInPlace
from ._views import Operand

Posted: TypeAlias = Operand | Bundled

# The metadata that tells a dict without members from a list.
_EMPTY_DICT = b"{}"
_INTEGER = re.compile(r"#(0|-?[1-9][0-9]{0,4000})")


def name_of(key: object) -> str:
    if isinstance(key, str):
        name = "#" + key if key.startswith("#") else key
        limit = _core.MAX_MEMBER_NAME_LENGTH
        try:
            if len(name.encode()) <= limit and "\0" not in name:
                return name
        except UnicodeEncodeError:
            pass
        raise InvalidArgument(f"the key {key[:120]!r} has over {limit} bytes, a NUL or a surrogate")
    if isinstance(key, bool) or not hasattr(key, "__index__"):
        raise TypeError(
            f"a bundle's keys are text or integers, and {key!r:.120} is not: use the call that "
            "ends in _state_dict"
        )
    return f"#{operator.index(key)}"


def key_of(name: str) -> str | int:
    if _INTEGER.fullmatch(name):
        return int(name[1:])
    return name[1:] if name.startswith("##") else name


def _take(name: str | int, tensor: Any, stream: Any, written: bool, may_copy: bool) -> Member:
    try:
        operand = _views.operand(tensor, stream, written=written)
        if not may_copy and _views.is_temporary(operand.view):
            raise NotInPlace("DLPack cannot describe this view")
        return member(operand)
    except NotInPlace as error:
        refusal = InvalidArgument(f"{error}, so it cannot move in place: pass a plain copy")
        raise at_member(name, refusal) from None
    except (Error, TypeError) as error:
        raise at_member(name, error) from None


def _prepare(tensors: Any, stream: Any, written: bool, may_copy: bool, is_kept: bool) -> Prepared:
    check_count(len(tensors))
    names = list(map(name_of, tensors)) if isinstance(tensors, Mapping) else None
    named: Iterable[tuple[str | int, Any]] = (
        enumerate(tensors) if names is None else zip(names, tensors.values(), strict=True)
    )
    members = [_take(name, each, stream, written, may_copy) for name, each in named]
    return Prepared(members, names, None, _EMPTY_DICT if names == [] else b"", is_kept)


class Bundle:
    """A list, a tuple or a dict of tensors, checked and prepared once for many operations.

    It goes wherever a tensor or a state dict goes. A dict's keys are text or integers. It has the
    tensors that the container held at this call, and follows one that gets other memory or another
    shape. Any threads, nodes and operations may use it at once.
    """

    __slots__ = ("__weakref__", "_forms", "_tensors")

    def __init__(self, tensors: Sequence[Any] | Mapping[Any, Any] | Bundle) -> None:
        given = tensors._tensors if isinstance(tensors, Bundle) else tensors
        if not isinstance(given, list | tuple | Mapping):
            raise TypeError(f"a bundle is a list, a tuple or a dict, and no {type(given).__name__}")
        plain = _prepare(given, False, written=False, may_copy=False, is_kept=True)
        self._tensors: Any = dict(given) if isinstance(given, Mapping) else list(given)
        # By what made it from the plain one. The table is replaced when a member has changed.
        self._forms: dict[Callable[[Bundle], Prepared] | None, Prepared] = {None: plain}

    def _prepared(
        self, written: bool, make: Callable[[Bundle], Prepared] | None = None
    ) -> Prepared:
        """Up to date. `make` gives the same members other names, flags or metadata."""
        forms = self._forms
        plain = forms[None]
        if changed := plain.handle.changed(written):
            members = list(plain.members)
            for index in changed:
                name, tensor = plain.name_of(index), members[index].tensor
                members[index] = _take(name, tensor, False, written, False)
            plain = Prepared(members, plain.names, metadata=plain.metadata)
            self._forms = forms = {None: plain}
        if written:
            plain.check_writable()
        if make and make not in forms:
            forms[make] = make(self)
        return forms[make]

    def __len__(self) -> int:
        return len(self._tensors)

    def __getitem__(self, key: Any) -> Any:
        return self._tensors[key]

    def __iter__(self) -> Iterator[Any]:
        """A list's tensors, or a dict's keys."""
        yield from self._tensors

    def __reduce__(self) -> tuple[type[Bundle], tuple[Any]]:
        return Bundle, (self._tensors,)

    def __repr__(self) -> str:
        return f"<ferry.Bundle of {len(self)} tensors in a {type(self._tensors).__name__}>"


# Asking whether something is a Mapping is slow, and a lone tensor's operation is quick.
CONTAINERS = (Bundle, list, tuple, dict)


def bundled(tensors: Any, stream: Any, written: bool = False, may_copy: bool = True) -> Bundled:
    if isinstance(tensors, Bundle):
        prepared = tensors._prepared(written)
    else:
        prepared = _prepare(tensors, member_stream(stream), written, may_copy, is_kept=False)
    return Bundled(tensors, prepared, prepared.stream(stream))


def source(tensor: Any, stream: Any) -> Posted:
    if isinstance(tensor, CONTAINERS):
        return bundled(tensor, stream)
    return _views.operand(tensor, stream)


def ranks_of(operand: Posted | None) -> set[int]:
    if isinstance(operand, Bundled):
        return operand.view.ranks
    return {len(operand.view.shape)} if operand else set()
