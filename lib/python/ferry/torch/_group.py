# SPDX-License-Identifier: MIT
"""A process group: the methods that PyTorch calls, under the names of its versions 2.11 to 2.14."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeAlias

import torch
import torch.distributed as dist

from .._errors import Error
from .._node import Node
from .._peer import Peer
from . import _posting
from ._collective import Collective, Ranks, Tensor, flat
from ._joining import join
from ._lane import Lane
from ._work import Coalesced, CollectiveWork, TransferWork, Work, translated

NAME = "ferry"

Tensors: TypeAlias = list[Tensor]


def _only(tensors: list[Any]) -> Any:
    if len(tensors) != 1:
        raise ValueError(f"each rank passes one tensor, and not {len(tensors)}")
    return tensors[0]


def _awaited(argument: Any) -> Any:
    """A functional collective gives a tensor that only promises its values."""
    return argument.trigger_wait() if hasattr(argument, "trigger_wait") else argument


def _settled(argument: Any) -> Any:
    """A caller may change its lists while the collective is pending."""
    is_list = isinstance(argument, list | tuple)
    return list(map(_settled, argument)) if is_list else _awaited(argument)


def _op(opts: Any) -> Any:
    return opts.reduceOp if opts else dist.ReduceOp(dist.ReduceOp.SUM)


def _key(tag: int) -> str:
    """It is also a prefix, which must not be that of another tag."""
    return f"tag {tag}."


class Group(dist.ProcessGroup):
    """What init_process_group() and new_group() give. Each has a `node` of its own."""

    # PyTorch asks these of the back end behind a group, which here is the group itself.
    supports_coalescing = supports_splitting = False
    _device_types = (torch.device("cpu"), torch.device("cuda"))
    # Of a group that is bound to a device, a mesh would ask that it split.
    bound_device_id = property(lambda self: None, lambda self, device: None)

    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        try:
            self._job, self._peers = join(store, rank, size, timeout)
        except (Error, TimeoutError) as error:
            raise translated(error) from error
        self.node: Node = self._job.node
        self._ranks = Ranks(rank, self._peers)
        self._seconds = timeout.total_seconds()
        self._numbers = itertools.count(1)
        self._lane = Lane()
        self._name = self._description = ""
        self._coalesced: list[Work] | None = None
        _open_groups.add(self)

    def _peer(self, rank: int) -> Peer:
        if rank in self._peers:
            return self._peers[rank]
        if rank != self._ranks.rank:
            raise ValueError(f"there is no rank {rank} in a group of {self._ranks.size}")
        return self._job.peer(rank)

    def _begun(self, work: Work) -> Work:
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def send(self, tensors: Tensors, rank: int, tag: int) -> Work:
        tensor = _awaited(_only(tensors))
        try:
            transfer = _posting.send(self._peer(rank), _key(tag), flat(tensor))
        except Error as error:
            raise translated(error) from error
        return self._begun(TransferWork(transfer, tensor, self._seconds))

    def _receive(self, peer: Peer | None, tensors: Tensors, tag: int) -> Work:
        tensor = _awaited(_only(tensors))
        is_plain = tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
        landing = None if is_plain else tensor.new_empty(tensor.numel())
        key, into = _key(tag), flat(tensor) if is_plain else landing
        try:
            transfer = _posting.receive(peer, key, into) if peer else self.node.recv_any(key, into)
        except Error as error:
            raise translated(error) from error
        work = TransferWork(transfer, tensor, self._seconds, landing, self._job.rank_of)
        return self._begun(work)

    def recv(self, tensors: Tensors, rank: int, tag: int) -> Work:
        return self._receive(self._peer(rank), tensors, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._receive(None, tensors, tag)

    def _abort_collective(self, number: int, error: Exception) -> None:
        """The other ranks would wait for this one until the group's timeout."""
        with contextlib.suppress(Error):
            self.node.abort_step(number, error)

    def _collective(
        self,
        algorithm: Callable[..., None],
        calls: Iterable[tuple[Any, ...]],
        opts: Any,
        outputs: Tensors,
        inputs: Tensors,
    ) -> Work:
        """Runs the algorithm with each of `calls` as its arguments."""
        name, number, calls = algorithm.__name__, next(self._numbers), _settled(list(calls))
        is_timed = opts and opts.timeout > timedelta(0)
        timeout = opts.timeout if is_timed else self._seconds

        def run() -> None:
            collective = Collective(self._ranks, name, number, timeout)
            try:
                for arguments in calls:
                    algorithm(collective, *arguments)
            except Exception as error:
                self._abort_collective(number, error)
                raise

        work = CollectiveWork(name, _settled(outputs), self._lane.drive)
        gpus = {each.device for each in (*outputs, *inputs) if each.is_cuda}
        try:
            has_run = not getattr(opts, "asyncOp", True) and self._lane.run_here(run, gpus)
        except Error as error:
            raise translated(error) from error
        if has_run:
            work.complete(None)
        else:
            self._lane.add(work, run, gpus)
        return self._begun(work)

    def barrier(self, opts: Any = None) -> Work:
        return self._collective(Collective.barrier, [()], opts, [], [])

    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work:
        call = _only(tensors), opts.rootRank if opts else 0
        return self._collective(Collective.broadcast, [call], opts, tensors, [])

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work:
        tensor = tensors if isinstance(tensors, torch.Tensor) else _only(tensors)
        return self.allreduce_coalesced([tensor], opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        calls = ((each, _op(opts)) for each in tensors)
        return self._collective(Collective.all_reduce, calls, opts, tensors, [])

    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        call = _only(tensors), opts.rootRank if opts else 0, _op(opts)
        return self._collective(Collective.reduce, [call], opts, tensors, [])

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        gathered = _only(outputs) if outputs else []
        call = gathered, _only(inputs), opts.rootRank if opts else 0
        return self._collective(Collective.gather, [call], opts, gathered, inputs)

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        call = output, tensor, opts.rootRank if opts else 0
        return self._collective(Collective.gather_single, [call], opts, [output], [tensor])

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Work:
        scattered = _only(inputs) if inputs else []
        call = _only(outputs), scattered, opts.rootRank if opts else 0
        return self._collective(Collective.scatter, [call], opts, outputs, scattered)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        call = _only(outputs), _only(inputs)
        return self._collective(Collective.all_gather, [call], opts, outputs[0], inputs)

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        """There is a list of outputs for each rank."""
        calls = zip(zip(*outputs, strict=True), inputs, strict=True)
        gathered = list(itertools.chain(*outputs))
        return self._collective(Collective.all_gather, calls, opts, gathered, inputs)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        calls = zip(outputs, inputs, strict=True)
        return self._collective(Collective.all_gather_single, calls, opts, outputs, inputs)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Work:
        call = _only(outputs), _only(inputs), _op(opts)
        return self._collective(Collective.reduce_scatter, [call], opts, outputs, inputs[0])

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        calls = ((*pair, _op(opts)) for pair in zip(outputs, inputs, strict=True))
        return self._collective(Collective.reduce_scatter_single, calls, opts, outputs, inputs)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        return self._collective(Collective.all_to_all, [(outputs, inputs)], opts, outputs, inputs)

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any = None,
    ) -> Work:
        call = output, tensor, output_rows, input_rows
        return self._collective(Collective.all_to_all_single, [call], opts, [output], [tensor])

    # As PyTorch 2.11 calls them.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _start_coalescing(self, device: object) -> None:
        self._coalesced = []

    def _end_coalescing(self, device: object) -> Work:
        """Its work completes after all that has begun since, which runs as it would alone."""
        works, self._coalesced = self._coalesced or [], None
        return Coalesced(works)

    # As C++ calls them.
    start_coalescing, end_coalescing = _start_coalescing, _end_coalescing

    def _get_backend(self, device: object) -> Group:
        return self

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def set_timeout(self, timeout: timedelta) -> None:
        self._seconds = timeout.total_seconds()

    def shutdown(self) -> None:
        """Lets the pending collectives finish first."""
        self._lane.close()
        self.abort()

    def abort(self) -> None:
        """Fails all that is pending, here and at the ranks that wait for this one."""
        _open_groups.discard(self)
        self._job.close()
        self._lane.close()


# C++ does not keep a Python group alive, and a lane's thread must end before the interpreter does.
_open_groups: set[Group] = set()
os.register_at_fork(after_in_child=_open_groups.clear)


@atexit.register
def _abort_all() -> None:
    for group in list(_open_groups):
        group.abort()
