# SPDX-License-Identifier: MIT
"""Whole state dicts.

One is published as its tensors and then a manifest, all with one version and one random note. A
fetch reads the manifest, checks it against the destination, and only then fetches the tensors.
"""

from __future__ import annotations

import collections
import functools
import secrets
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from . import _manifest, _streams, _views
from ._arguments import FOREVER, HOST, Deadline, Selection, Timeout, device_number
from ._array import Framework, check_framework, convert
from ._background import Call
from ._errors import (
    Aborted,
    Cancelled,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    from_status,
)
from ._manifest import Part, Path, Reader, Writer
from ._operation import Operation, T, report_unseen
from ._publication import Publication
from ._transfer import Transfer, Verb, post
from ._views import Operand

if TYPE_CHECKING:
    from ._node import Node
    from ._peer import Peer


def publish(
    node: Node, name: str, version: int, state: Any, lease: Timeout, stream: Any, lend: bool
) -> Publication:
    writer = Writer(name, state, stream)
    head, parts = _views.operand(writer.text), list(writer.operands.items())
    return Publication(node, name, version, head, parts, lease, secrets.token_bytes(16), lend)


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
        self._module = into if hasattr(into, "load_state_dict") else None
        self.operands: dict[Path, Operand] | None = None
        if into is not None and device is not None:
            raise InvalidArgument("give either `into` or a device")
        if into is not None:
            tensors = _manifest.tensors_in(_manifest.state_of(into))
            self.operands = {
                path: _manifest.operand_at(path, each, stream, True) for path, each in tensors
            }
        elif self.framework:
            check_framework(self.framework, self.device)

    def load(self, state: Any) -> None:
        """The tensors are in place, but a module may have other state, or have given copies."""
        if self._module is not None:
            self._module.load_state_dict(state, **({} if self.strict else {"strict": False}))

    def framework_for(self, part: Part) -> Framework:
        """By default the sender's, if it is installed and has arrays on this device."""
        framework = self.framework or part.framework
        if framework in ("numpy", "cupy"):
            framework = "numpy" if self.device == HOST else "cupy"
        return framework if find_spec(framework) else "ferry"


class Run:
    """The transfers of one state dict. Its thread holds it, and not the caller's handle."""

    def __init__(self, peer: Peer, title: str, timeout: Timeout) -> None:
        self.peer = peer
        self.title = title
        self.deadline = Deadline(timeout)
        self.cancelled = False
        self.transfers: list[Transfer[Any]] = []
        self.version = self.nbytes = self.copies = 0
        self.paths: collections.Counter[str] = collections.Counter()

    def post(self, verb: Verb, key: str, operand: Operand | None, **options: Any) -> Transfer[Any]:
        timeout = self.deadline.left()
        transfer = post(verb, self.peer.node, self.peer, key, operand, timeout=timeout, **options)
        self.transfers.append(transfer)
        if self.cancelled:
            transfer.cancel()
            raise Cancelled("it was cancelled")
        return transfer

    def cancel(self) -> None:
        self.cancelled = True
        for transfer in self.transfers:
            transfer.cancel()

    def perform(self, work: Callable[[], T]) -> T:
        """However the work ends, nothing touches a tensor afterwards."""
        try:
            return work()
        except Error as error:
            raise from_status(
                error.code, f"{self.title}: {error}", error.source, error.native
            ) from None
        finally:
            self.cancel()
            for transfer in self.transfers:
                transfer._wait(FOREVER)
            self.transfers = []

    def fetch(self, head: Transfer[Any], into: Destination, path: str | None) -> Any:
        """`head` is the fetch of the manifest."""
        reader = Reader(head.key, head.wait().tobytes())
        self.version = head.version
        options = {"path": path, "selection": (head.version, 0, (), ())}
        wanted: dict[object, tuple[Part, Operand | None]]
        if into.operands is None:
            wanted = {part.name: (part, None) for part in reader.places.values()}
        else:
            reader.check(into.operands, into.strict)
            # Tied destinations are written once. The last entry wins, as in load_state_dict().
            wanted = {
                _manifest.identity(operand.view): (reader.places[place], operand)
                for place, operand in into.operands.items()
            }
        fetches = [
            self.post(Verb.FETCH, part.name, operand, device=into.device, **options)
            for part, operand in wanted.values()
        ]
        arrays = {fetch.key: self._collect(fetch, head.note) for fetch in fetches}
        if into.operands is not None:
            return reader.build({place: each.tensor for place, each in into.operands.items()})
        for part, _ in wanted.values():
            arrays[part.name] = convert(arrays[part.name], into.framework_for(part))
        return reader.build({place: arrays[part.name] for place, part in reader.places.items()})

    def _collect(self, fetch: Transfer[Any], note: bytes) -> Any:
        withdrawn = Aborted(f"version {self.version} was withdrawn while it was being fetched")
        try:
            tensor = fetch.wait()
        except NotFound:
            raise withdrawn from None
        if fetch.note != note:
            raise withdrawn
        self.nbytes += fetch.nbytes
        self.copies += fetch.copies
        self.paths[fetch.path] += 1
        return tensor


class StateTransfer(Operation[T]):
    """The sending, receiving or fetching of a state dict. The properties are the receiver's."""

    __slots__ = ("_call", "_is_receive", "_load", "_run", "_unwanted")

    def __init__(self, run: Run, work: Callable[[], T], into: Destination | None = None) -> None:
        self._run = run
        self._is_receive = into is not None
        self._unwanted = into is not None and into.operands is None
        self._load = into.load if into else None
        self._call = run.peer.node._start(functools.partial(run.perform, work))

    def _finished(self) -> Run:
        if not self.done():
            raise FailedPrecondition("the operation is still pending")
        self._call.result()
        return self._run

    @property
    def version(self) -> int:
        """What a fetch got."""
        return self._finished().version

    @property
    def nbytes(self) -> int:
        """The size of the tensors that travelled."""
        return self._finished().nbytes

    @property
    def copies(self) -> int:
        """The sum of their extra copies."""
        return self._finished().copies

    @property
    def paths(self) -> dict[str, int]:
        """How many of them took each path."""
        return dict(self._finished().paths)

    def cancel(self) -> None:
        self._run.cancel()

    def _wait(self, timeout_ns: int) -> bool:
        return self._call.wait(timeout_ns)

    def _value(self) -> T:
        state = self._call.result()
        if self._load:
            self._load(state)
            self._load = None
        return state

    def _when_done(self, callback: Callable[[], None]) -> None:
        self._call.when_done(callback)

    def _wait_was_cut_short(self) -> None:
        self._unwanted = self._is_receive

    def __del__(self) -> None:
        if hasattr(self, "_call") and not self.done():
            if self._unwanted:
                self.cancel()
            self._when_done(functools.partial(_report_failure, self._call))

    def _title(self) -> str:
        return self._run.title


def _report_failure(call: Call[Any]) -> None:
    if call.error:
        report_unseen(call.error)


def fetch(
    peer: Peer, name: str, which: Selection, into: Destination, timeout: Timeout, path: str | None
) -> StateTransfer[Any]:
    run = Run(peer, f'fetching the state dict "{name!s:.200}" from {peer.name}', timeout)
    head = run.post(Verb.FETCH, name, None, selection=which)
    return StateTransfer(run, functools.partial(run.fetch, head, into, path), into)
