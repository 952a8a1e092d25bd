# SPDX-License-Identifier: MIT
"""A state dict's operations. Each is one operation on a bundle, whose metadata is the manifest.

No Python runs between posting and completion. What the library could not write in place is loaded
when the caller learns of the completion, and a misfit that only shows then gives the bundle back.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _core, _load, _views
from ._arguments import FOREVER, HOST, Timeout
from ._arrived import Arrived
from ._bundle import Bundle, key_of
from ._destination import Destination, Terms
from ._errors import Error, InvalidArgument, ResourceExhausted
from ._manifest import Reader, Writer
from ._members import Bundled, Prepared
from ._operation import T, report_unseen
from ._receive import NOT_YET, Receive
from ._transfer import FLAGS, Transfer, Verb, arguments

if TYPE_CHECKING:
    from ._peer import Peer


def _as_source(bundle: Bundle) -> Prepared:
    return Writer(bundle, False).prepare()


def _is_flat(state: Any) -> bool:
    """Whether it is a dict of nothing but tensors, under keys of text."""
    is_dict = type(state) in (dict, OrderedDict)
    return is_dict and set(map(type, state)) == {str} and all(map(_views.is_tensor, state.values()))


def _as_destination(bundle: Bundle) -> Prepared:
    plain = bundle._prepared(False)
    has_ties = len({each.view.identity for each in plain.members}) < len(bundle)
    if _is_flat(bundle._tensors) and not has_ties:
        return plain
    if (prepared := Destination(bundle, False, Terms()).prepare()) is None:
        raise InvalidArgument("its keys do not tell the members apart")
    return prepared


def source(state: Any, stream: Any) -> Bundled:
    if isinstance(state, Bundle):
        prepared = state._prepared(False, _as_source)
    else:
        prepared = Writer(state, stream).prepare()
    return Bundled(state, prepared, prepared.stream(stream))


class StateTransfer(Transfer[T]):
    """The sending, receiving or fetching of a state dict."""

    __slots__ = ()

    @property
    def relayed_bytes(self) -> int:
        """How many of a fetch's bytes came from other readers, and not from their owners."""
        return self._result()[5]

    @property
    def relay_note(self) -> str | None:
        """Why a fetch with relay=True passes nothing on, or to some readers only; else None."""
        return self._result()[6]


class Call(NamedTuple):
    """A call that receives or fetches, but for its destination."""

    verb: Verb
    peer: Peer
    key: str
    options: dict[str, Any]
    relay: bool = False
    atomic: bool = False

    @contextlib.contextmanager
    def arguments(
        self, into: Bundled | None, device: int, places: object = None, **more: Any
    ) -> Iterator[_core.PostArguments]:
        """They are good within the block."""
        options, relays = self.options | more, self.peer.node._relays
        with relays.posting(self.key, into) if self.relay else contextlib.nullcontext() as relay:
            if places or relay or self.atomic:
                flags = _core.SHARDS_ATOMIC if self.atomic else 0
                options["selection"] = *options["selection"], (places, relay, flags)
            yield arguments(self.verb, self.peer._handle, self.key, into, device, **options)


class StateArrival(Receive[T], StateTransfer[T]):
    """A receive or a fetch of a state dict, into any kind of destination."""

    __slots__ = ()

    def order_stream(self, stream: Any = None, timeout: Timeout = None) -> T:
        return self.wait(timeout)

    def _claim(self) -> None:
        super()._claim()
        self._node._relays.tidy(self._key)


class _StateReceive(StateArrival[T]):
    __slots__ = ("_destination", "_is_owed", "_loading")

    def __init__(
        self,
        posted: _core.PostArguments,
        peer: Peer,
        into: Bundled | None,
        destination: Callable[[], Destination],
        has_target: bool,
    ) -> None:
        """`into` is what may be written in place. Its `tensor` is a Bundle if that is all."""
        self._is_owed = False
        self._destination = destination
        self._loading = threading.RLock()
        super().__init__(posted, peer.node, peer, into, "ferry")
        # Whether it has to load its destination even if it is dropped.
        self._is_owed = has_target

    def _has_destination(self) -> bool:
        return self._is_owed

    def _aside_device(self) -> int:
        return HOST

    def _count_parts(self) -> int:
        if isinstance(into := self._into, Bundled) and into.tensor is not None:
            return len(into.tensor)
        return self._destination().count

    def _value(self) -> Any:
        with self._loading:
            if self._node._dropped_states and not self._op.has_failed():
                self._load_dropped_ones()
            while True:
                self._reserve(FOREVER)
                with self._node._ordering:
                    if not ((op := self._op).wait(0) and self._try_reserve(op)):
                        continue
                    if self._tensor is not NOT_YET or self._error or op.has_failed():
                        return self._checked_value()
                self._load_once(op)

    def _load_once(self, op: _core.Op) -> None:
        """Nothing comes of it if another thread has had the receive posted again meanwhile."""
        try:
            state = self._load(op)
        except Error as error:
            with self._node._ordering:
                if op is self._op and not op.is_recalled():
                    self._refuse(error)
            return
        with self._node._ordering:
            if op is self._op and not op.is_recalled():
                self._tensor = state

    def _load(self, op: _core.Op) -> Any:
        if not op.is_bundle():
            instead = "fetch()" if self._verb is Verb.FETCH else "recv()"
            raise InvalidArgument(f"it is no state dict but a tensor, which {instead} can take")
        has_landed = self._into is not None and not (self._is_aside or op.is_diverted())
        if has_landed and isinstance(into := self._into, Bundled) and into.tensor is not None:
            into.view.check_landed()
            return self._landed_in(into.tensor, op)
        # Loading clears the destination of other receives, and this one must not make way.
        place, self._place = self._place, None
        try:
            return _load.load(self._node, Reader(Arrived(op)), self._destination())
        finally:
            self._place = place if has_landed else None

    def _landed_in(self, bundle: Bundle, op: _core.Op) -> Any:
        """A bundle has only tensors, so nothing is left to load and the manifest is not read."""
        tensors = bundle._tensors
        if not self._arguments[FLAGS] & _core.OP_PARTIAL or isinstance(tensors, list):
            return tensors.copy()
        sent = {key_of(str(name)) for name, _ in op.take_members()[0]}
        # The marker has made sure of the integers.
        return {key: each for key, each in tensors.items() if key in sent or type(key) is int}

    def _load_dropped_ones(self) -> None:
        """Or an earlier state dict of its line could be loaded over this one."""
        if dropped := self._node._dropped_states.get(self._line):
            earlier = (each for each in list(dropped) if each._serial < self._serial)
            for each in sorted(earlier, key=lambda each: each._serial):
                if self._verb is not Verb.FETCH or each._wait(0):
                    each._finish_alone()

    def _finish_alone(self) -> None:
        failure = None
        try:
            self.wait()
        except Error as error:
            failure = error.with_traceback(None)
        with self._node._ordering:
            dropped = self._node._dropped_states.get(self._line, {})
            was_listed = dropped.pop(self, False)
            if not dropped:
                self._node._dropped_states.pop(self._line, None)
        if failure and was_listed:
            report_unseen(failure)

    def _claim(self) -> None:
        self._is_owed = False
        super()._claim()

    def __del__(self) -> None:
        if self._is_owed and not self._giving_back and not self._node.closed:
            with contextlib.suppress(ResourceExhausted):
                self._node._dropped_states.setdefault(self._line, {})[self] = True
                self.add_done_callback(_StateReceive._finish_alone)


def receive(call: Call, into: Any, stream: Any, terms: Terms) -> StateTransfer[Any]:
    """A destination that the library refuses, say for an overlap, is loaded afterwards."""
    flags = 0 if terms.strict else _core.OP_PARTIAL
    if terms.device is None and (isinstance(into, Bundle) or _is_flat(into)):
        with contextlib.suppress(InvalidArgument):
            bundle = into if isinstance(into, Bundle) else Bundle(into)
            prepared = bundle._prepared(True, _as_destination)
            bundled = Bundled(bundle, prepared, prepared.stream(stream))
            survey = functools.partial(Destination, into, False, terms)
            with call.arguments(bundled, HOST, flags=flags) as posted:
                return _StateReceive(posted, call.peer, bundled, survey, True)
    destination = Destination(into, stream, terms)
    if in_place := destination.prepare():
        bundled = Bundled(None, in_place, destination.stream)
        with (
            contextlib.suppress(InvalidArgument),
            call.arguments(bundled, HOST, flags=flags) as posted,
        ):
            return _StateReceive(posted, call.peer, bundled, lambda: destination, True)
    with call.arguments(None, destination.device, stream=destination.stream) as posted:
        return _StateReceive(posted, call.peer, None, lambda: destination, into is not None)
