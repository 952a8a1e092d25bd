# SPDX-License-Identifier: MIT
"""An exception for each status code. Where Python has one of that meaning, it is that too."""

from __future__ import annotations

from typing import ClassVar


class Error(Exception):
    """Any failure of Ferry's.

    `code` is numbered as gRPC's status codes. `source` says who first reported the failure, such
    as "system" or "cuda", and `native` is that source's own error number.
    """

    code: ClassVar[int] = 2
    source: str = "ferry"
    native: int = 0


class Cancelled(Error):
    """The operation was cancelled, or its peer or node was closed."""

    code = 1


class Unknown(Error):
    """No other code fits."""

    code = 2


class InvalidArgument(Error, ValueError):
    """The call is wrong, or the destination does not fit what was sent."""

    code = 3


class DeadlineExceeded(Error, TimeoutError):
    """A wait or an operation ran out of time."""

    code = 4


class NotFound(Error, LookupError):
    """There is no such publication, version, job or member."""

    code = 5


class AlreadyExists(Error):
    """That version or registration stands already."""

    code = 6


class PermissionDenied(Error, PermissionError):
    """The system or the peer does not allow it."""

    code = 7


class ResourceExhausted(Error):
    """Memory or a limit ran out."""

    code = 8


class FailedPrecondition(Error):
    """It cannot be done as things are, such as on a path that is not there."""

    code = 9


class Aborted(Error):
    """The step was aborted or cleaned up, or the version was withdrawn."""

    code = 10


class OutOfRange(Error, IndexError):
    """A part or a block does not lie in the tensor."""

    code = 11


class Unimplemented(Error, NotImplementedError):
    """This build, device or peer cannot do it."""

    code = 12


class Internal(Error):
    """A driver or Ferry itself has gone wrong."""

    code = 13


class Unavailable(Error, ConnectionError):
    """The peer cannot be reached, or is lost."""

    code = 14


class DataLoss(Error):
    """The peer broke the protocol."""

    code = 15


class Unauthenticated(Error, PermissionError):
    """The two nodes do not share a secret."""

    code = 16


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def from_status(code: int, message: str, source: str, native: int) -> Error:
    error = _BY_CODE.get(code, Unknown)(message)
    error.source = source
    error.native = native
    return error
