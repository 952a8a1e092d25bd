# SPDX-License-Identifier: MIT
"""Ferry moves tensors by name between processes, GPUs and hosts without extra copies.

with ferry.Node("a", listen="127.0.0.1:7400") as node:
    peer = node.connect("127.0.0.1:7401")
    peer.send("x", array).wait()    # there: peer.recv("x", into=out).wait()
"""

from . import _core
from ._access import Exposure
from ._array import Array, Framework
from ._bundle import Bundle
from ._core import counters
from ._errors import (
    Aborted,
    AlreadyExists,
    Cancelled,
    DataLoss,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    Internal,
    InvalidArgument,
    NotFound,
    OutOfRange,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
    Unimplemented,
    Unknown,
)
from ._job import Job, Member, Store
from ._memory import empty, flush_cache
from ._node import Node
from ._operation import Operation
from ._peer import Peer
from ._publication import Publication
from ._registration import Registration, register
from ._shard import Shard
from ._state import StateTransfer
from ._transfer import Transfer
from ._waiting import CompletionQueue, as_completed, wait_all, wait_any

__version__: str = _core.VERSION
WITH_CUDA: bool = bool(_core.WITH_CUDA)
WITH_RDMA: bool = bool(_core.WITH_VERBS)

__all__ = [
    "WITH_CUDA",
    "WITH_RDMA",
    "Aborted",
    "AlreadyExists",
    "Array",
    "Bundle",
    "Cancelled",
    "CompletionQueue",
    "DataLoss",
    "DeadlineExceeded",
    "Error",
    "Exposure",
    "FailedPrecondition",
    "Framework",
    "Internal",
    "InvalidArgument",
    "Job",
    "Member",
    "Node",
    "NotFound",
    "Operation",
    "OutOfRange",
    "Peer",
    "PermissionDenied",
    "Publication",
    "Registration",
    "ResourceExhausted",
    "Shard",
    "StateTransfer",
    "Store",
    "Transfer",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "Unknown",
    "as_completed",
    "counters",
    "empty",
    "flush_cache",
    "register",
    "wait_all",
    "wait_any",
]

# Tracebacks and help() should show the names that users write.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
