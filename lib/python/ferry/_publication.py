# SPDX-License-Identifier: MIT
"""Published tensors, bundles and state dicts: their versions, and how long each stands."""

from __future__ import annotations

import collections
import itertools
import operator
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _core
from ._arguments import FOREVER, HOST, Deadline, Timeout, option_ns
from ._blocks import Blocks
from ._bundle import Posted
from ._dtypes import DType
from ._errors import Cancelled, Error, FailedPrecondition, InvalidArgument
from ._operation import Operation
from ._snapshot import Snapshot
from ._transfer import Verb, arguments
from ._versions import Versions

if TYPE_CHECKING:
    from ._node import Node
    from ._watcher import Watcher

# A server may publish under a new name for every request.
_MAX_COUNTED_NAMES = 65536
# `keep` goes by these, since a version that is published to roll back has a lower number.
_serials = itertools.count()


class Content(NamedTuple):
    source: Posted
    # As the caller gave it.
    stream: Any
    blocks: Blocks | None = None
    note: bytes | str = b""
    post: Callable[[_core.PostArguments], _core.Op] = lambda posted: _core.post(*posted)


class Terms(NamedTuple):
    lease: Timeout = None
    readers: int = 0
    copy: bool = False
    device: int | None = None
    lend: bool | None = None
    dtype: DType | None = None

    def flags(self) -> int:
        lends = self.copy if self.lend is None else self.lend
        return (_core.OP_LEND if lends else 0) | (_core.OP_FINISH_FETCHES if self.copy else 0)


class Version:
    """The operation of one version. It outlives its handle, and its withdrawal for its readers."""

    def __init__(self, node: Node, name: str, number: int, content: Content, terms: Terms) -> None:
        self.name = name
        self.number = number
        self.serial = next(_serials)
        self.node = node
        self._is_withdrawn = False
        self._snapshot = None
        source, stream, blocks, note, post = content
        try:
            if terms.copy:
                self._snapshot = Snapshot(terms.device, terms.lend is True, terms.dtype)
                source, blocks = self._snapshot.take(source, stream, blocks)
            posted = arguments(
                Verb.PUBLISH,
                node._handle,
                name,
                source,
                HOST,
                timeout=terms.lease,
                note=note,
                blocks=blocks,
                selection=(number, 0, (), (), None),
                flags=terms.flags(),
                readers=terms.readers,
            )
            self._op = post(posted)
        except BaseException:
            # A copy may still be queued.
            if self._snapshot:
                self._snapshot.release(is_reusable=False)
            raise
        self.lease = Deadline(terms.lease)

    def wait(self, timeout_ns: int) -> bool:
        """Whether it has ended, and nothing reads its memory any more."""
        return self._op.wait(timeout_ns)

    def when_ended(self, callback: Callable[[], None]) -> None:
        """Calls back once wait() is true."""
        if self.wait(0):
            callback()
        else:
            self.node._watcher.watch(self._op, lambda: self.when_ended(callback))

    def check(self) -> None:
        """Raises why it has ended, unless it was withdrawn."""
        try:
            self._op.check()
        except Cancelled:
            if not self._is_withdrawn:
                raise

    @property
    def stands(self) -> bool:
        return not (self._is_withdrawn or self.lease.left() == 0 or self._op.wait(0))

    def renew(self, lease: Timeout) -> None:
        if self._is_withdrawn:
            raise FailedPrecondition(f'"{self.name}" has ended, so it cannot be renewed')
        self._op.renew(option_ns(lease))
        self.lease = Deadline(lease)

    def cancel(self) -> None:
        if not self._op.wait(0):
            self._is_withdrawn = True
        self._op.cancel()

    def withdraw(self) -> None:
        self.cancel()
        if self.wait(0 if self._snapshot else FOREVER):
            self.release()

    def release(self) -> None:
        """It has ended, so its memory can serve another."""
        if self._snapshot:
            # Closing the node waits for no stream, so a copy into it may still be queued.
            self._snapshot.release(is_reusable=not self.node._is_closing)


class Publication(Operation[None]):
    """A version that peers can fetch.

    It ends by withdraw(), the end of a `with` block, its lease, its last reader or the closing of
    its node. Once this handle is dropped, it also ends when it is not among the newest `keep` of
    that kind.

    As an operation it completes when it has ended and its last fetch is over. Waiting then raises
    DeadlineExceeded if its lease ran out, and Cancelled if its node was closed.
    """

    def __init__(self, version: Version) -> None:
        self.name = version.name
        self.version = version.number
        self._version = version

    @property
    def stands(self) -> bool:
        """Whether it can still be fetched."""
        return self._version.stands

    def renew(self, lease: Timeout) -> None:
        """Give it a new lease from now, or none. Raises FailedPrecondition if it has ended."""
        self._version.renew(lease)

    def withdraw(self) -> None:
        """End it. Fetches of a snapshot that are under way go on, and this does not wait for them.

        With copy=False they fail, and once this has returned its tensors may be changed.
        """
        self._version.withdraw()

    def cancel(self) -> None:
        """As withdraw(), but it never waits."""
        self._version.cancel()

    def _wait(self, timeout_ns: int) -> bool:
        return self._version.wait(timeout_ns)

    def _has_failed(self) -> bool:
        try:
            if self._wait(0):
                self._value()
        except Error:
            return True
        return False

    def _value(self) -> None:
        self._version.check()

    def _when_done(self, callback: Callable[[], None]) -> None:
        self._version.when_ended(callback)

    def _watcher(self) -> Watcher:
        return self._version.node._watcher

    def _title(self) -> str:
        return f'publishing version {self.version} of "{self.name[:200]}"'

    def __enter__(self) -> Publication:
        return self

    def __exit__(self, *exception: object) -> None:
        self.withdraw()

    def __repr__(self) -> str:
        state = "standing" if self.stands else "ended"
        return f"<ferry.Publication {self.name!r} version {self.version}, {state}>"


class Publications:
    """One node's."""

    def __init__(self) -> None:
        # Guards the two tables, and is never held during a wait.
        self.lock = threading.RLock()
        self._names: dict[str, Versions] = {}
        self._last_numbers = collections.OrderedDict[str, int]()
        self._highest_automatic = 0
        # No name that has left that table was given an automatic number above this.
        self._floor = 0

    def _count(self, name: str, number: int | None) -> tuple[int, int]:
        """Gives the version's number, and the highest before it."""
        with self.lock:
            last = self._last_numbers.pop(name, None)
            if last is None:
                last = max(self._floor, self._names[name].highest() if name in self._names else 0)
            if number is None:
                number = last + 1
                self._highest_automatic = max(self._highest_automatic, number)
            self._last_numbers[name] = max(last, number)
            if len(self._last_numbers) > _MAX_COUNTED_NAMES:
                _, forgotten = self._last_numbers.popitem(last=False)
                self._floor = max(self._floor, min(forgotten, self._highest_automatic))
            return number, last

    def add(
        self,
        node: Node,
        name: str,
        number: int | None,
        content: Content,
        terms: Terms,
        keep: int | None,
    ) -> Publication:
        if keep is not None and operator.index(keep) < 0:
            raise InvalidArgument(f"keep is None or at least 0, and {keep} is not")
        if not terms.copy and (terms.device is not None or terms.dtype):
            what = "dtype" if terms.dtype else "device"
            raise InvalidArgument(f"a {what} is for a snapshot, and copy=False takes none")
        number, last = self._count(name, None if number is None else operator.index(number))
        try:
            version = Version(node, name, number, content, terms)
        except BaseException:
            with self.lock:
                if self._last_numbers.get(name) == number:
                    self._last_numbers[name] = last
            raise
        publication = Publication(version)
        with self.lock:
            if (versions := self._names.get(name)) is None:
                versions = self._names[name] = Versions()
            versions.keep = keep
            versions.add(version, publication)
        version.when_ended(lambda: self._remove(version))
        return publication

    def _remove(self, version: Version) -> None:
        version.release()
        with self.lock:
            versions = self._names[version.name]
            versions.remove(version)
            if not versions:
                del self._names[version.name]

    def withdraw(self, name: str, number: int | None) -> None:
        if versions := self._names.get(name):
            versions.withdraw(number)
