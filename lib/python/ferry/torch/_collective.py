# SPDX-License-Identifier: MIT
"""The collectives' algorithms. In each, the ranks send straight to each other."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from .._arguments import Deadline, Timeout
from .._errors import Error
from .._peer import Peer
from .._transfer import Transfer
from .._waiting import wait_all
from ._reductions import Reduction

Tensor: TypeAlias = Any
ByRank: TypeAlias = Mapping[int, Tensor]

# A reduction takes in so much from all others together, and folds that before it takes more.
SCRATCH_BYTES = 32 << 20


def flat(tensor: Tensor) -> Tensor:
    """PyTorch matches tensors by their size alone. `data` keeps autograd from seeing a write."""
    data = tensor.data
    return data if data.ndim == 1 else data.reshape(-1)


@contextlib.contextmanager
def flat_outputs(tensors: Sequence[Tensor], is_read: bool = False) -> Iterator[list[Tensor]]:
    """Those with gaps get a stand-in, which has their values if they are read too."""
    flats = [
        flat(each) if is_read or each.is_contiguous() else each.new_empty(each.numel())
        for each in tensors
    ]
    yield flats
    for tensor, written in zip(tensors, flats, strict=True):
        if written.data_ptr() != tensor.data_ptr():
            tensor.data.copy_(written.view(tensor.shape))


def _check_fit(output: Tensor, given: Tensor) -> None:
    if output.dtype != given.dtype or output.numel() != given.numel():
        raise ValueError(
            f"this rank's own input has {given.numel()} elements of {given.dtype}, "
            f"and its output {output.numel()} of {output.dtype}"
        )


class Ranks:
    """What a group's collectives share."""

    def __init__(self, rank: int, peers: dict[int, Peer]) -> None:
        self.rank, self.size = rank, len(peers) + 1
        # Each rank begins with its successor, so that they do not all turn to the same one.
        self.others = {each: peers[each] for each in sorted(peers, key=self._distance)}
        self._host_scratch = torch.empty(0, dtype=torch.uint8, device="cpu")

    def _distance(self, rank: int) -> int:
        return (rank - self.rank) % self.size

    def scratch(self, like: Tensor, rows: int) -> Tensor:
        """The host's is kept, since new pages cost more than the transfer into them."""
        if not like.is_cpu:
            return like.new_empty(rows, like.numel())
        if (nbytes := rows * like.nbytes) > len(self._host_scratch):
            self._host_scratch = self._host_scratch.new_empty(nbytes)
        return self._host_scratch[:nbytes].view(like.dtype).view(rows, like.numel())


class Collective:
    """One call. Its name and number are its key and step, so it meets only the same call."""

    def __init__(self, ranks: Ranks, name: str, number: int, timeout: Timeout) -> None:
        self._ranks, self._rank, self._size = ranks, ranks.rank, ranks.size
        self._name, self._number = name, number
        self._deadline = Deadline(timeout)

    def _finish(self, posts: Iterator[Transfer[Any]]) -> list[Any]:
        """Nothing reads or writes their tensors once this has raised."""
        transfers: list[Transfer[Any]] = []
        try:
            transfers.extend(posts)
            return wait_all(transfers, self._deadline.left())
        except BaseException:
            for transfer in transfers:
                transfer.cancel()
            for transfer in transfers:
                with contextlib.suppress(Error):
                    transfer.wait()
            raise

    def _post(self, outputs: ByRank, inputs: ByRank) -> Iterator[Transfer[Any]]:
        for rank, peer in self._ranks.others.items():
            if rank in outputs:
                yield peer.recv(self._name, outputs[rank], step=self._number)
        for rank, peer in self._ranks.others.items():
            if rank in inputs:
                yield peer.send(self._name, inputs[rank], step=self._number)

    def _exchange(self, outputs: ByRank, inputs: ByRank) -> None:
        """Flat tensors, by the rank that they come from or go to."""
        if self._rank in outputs and self._rank in inputs:
            output, own = outputs[self._rank], inputs[self._rank]
            _check_fit(output, own)
            if output.data_ptr() != own.data_ptr():
                output.copy_(own)
        self._finish(self._post(outputs, inputs))

    def _by_rank(self, tensors: Sequence[Tensor]) -> ByRank:
        if len(tensors) != self._size:
            raise ValueError(f"a group of {self._size} needs as many tensors, not {len(tensors)}")
        return dict(enumerate(tensors))

    def _to_all(self, tensor: Tensor) -> ByRank:
        return dict.fromkeys(range(self._size), tensor)

    def _check_root(self, root: int) -> None:
        if not 0 <= root < self._size:
            raise ValueError(f"there is no rank {root} in a group of {self._size}")

    def _cut(self, whole: Tensor, rows: Sequence[int] = (), row: int = 1) -> Sequence[Tensor]:
        """Into equal parts, or into so many rows of that length."""
        if rows:
            return list(whole.split([each * row for each in rows]))
        if len(whole) % self._size:
            raise ValueError(f"{len(whole)} elements do not divide among {self._size} ranks")
        return list(whole.tensor_split(self._size))

    def barrier(self) -> None:
        """After each round a rank has heard, through others, from twice as many."""
        nothing = torch.empty(0, device="cpu")
        for level in range((self._size - 1).bit_length()):
            before, after = ((self._rank + (way << level)) % self._size for way in (-1, 1))
            self._exchange({before: nothing}, {after: nothing})

    def broadcast(self, tensor: Tensor, root: int) -> None:
        self._check_root(root)
        if self._rank == root:
            self._exchange({}, self._to_all(flat(tensor)))
            return
        with flat_outputs([tensor]) as (output,):
            self._exchange({root: output}, {})

    def gather(self, outputs: Sequence[Tensor], tensor: Tensor, root: int) -> None:
        self._check_root(root)
        with flat_outputs(outputs) as flats:
            self._exchange(self._by_rank(flats) if self._rank == root else {}, {root: flat(tensor)})

    def gather_single(self, output: Tensor, tensor: Tensor, root: int) -> None:
        with flat_outputs([output]) as (written,):
            self.gather(self._cut(written) if self._rank == root else [], tensor, root)

    def scatter(self, output: Tensor, inputs: Sequence[Tensor], root: int) -> None:
        self._check_root(root)
        given = self._by_rank(list(map(flat, inputs))) if self._rank == root else {}
        with flat_outputs([output]) as (written,):
            self._exchange({root: written}, given)

    def all_gather(self, outputs: Sequence[Tensor], tensor: Tensor) -> None:
        with flat_outputs(outputs) as flats:
            self._exchange(self._by_rank(flats), self._to_all(flat(tensor)))

    def all_gather_single(self, output: Tensor, tensor: Tensor) -> None:
        with flat_outputs([output]) as (written,):
            self.all_gather(self._cut(written), tensor)

    def all_to_all(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        with flat_outputs(outputs) as flats:
            written = {each.data_ptr() for each in flats}
            given = [n.clone() if n.data_ptr() in written else n for n in map(flat, inputs)]
            self._exchange(self._by_rank(flats), self._by_rank(given))

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_rows: Sequence[int], input_rows: Sequence[int]
    ) -> None:
        given = flat(tensor)
        with flat_outputs([output]) as (written,):
            if written.data_ptr() == given.data_ptr():
                given = given.clone()
            self.all_to_all(
                self._cut(written, output_rows, output.shape[1:].numel()),
                self._cut(given, input_rows, tensor.shape[1:].numel()),
            )

    def _reduce_scatter(self, output: Tensor, inputs: ByRank, op: Any) -> None:
        """One rank folds each element, so all get the same bits."""
        reduction, others = Reduction(op, output.dtype), self._ranks.others
        _check_fit(output, inputs[self._rank])
        stride = max(SCRATCH_BYTES // output.itemsize // max(len(others), 1), 1)
        longest = max(map(len, inputs.values()))
        # With a last round that is not full, one of the ranks that disagree about a length notices.
        for start in range(0, longest + 1, stride):
            piece = slice(start, start + stride)
            given = {rank: reduction.prepared(each[piece]) for rank, each in inputs.items()}
            own = given.pop(self._rank)
            arrivals = list(self._ranks.scratch(own, len(others)))
            self._exchange(dict(zip(others, arrivals, strict=True)), given)
            reduction.fold(output[piece], own, arrivals)

    def reduce_scatter(self, output: Tensor, inputs: Sequence[Tensor], op: Any) -> None:
        with flat_outputs([output]) as (written,):
            self._reduce_scatter(written, self._by_rank(list(map(flat, inputs))), op)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, op: Any) -> None:
        self.reduce_scatter(output, self._cut(flat(tensor)), op)

    def reduce(self, tensor: Tensor, root: int, op: Any) -> None:
        """The other ranks' tensors stay as they are."""
        self._check_root(root)
        with flat_outputs([tensor], is_read=True) as (whole,):
            parts = self._by_rank(whole.tensor_split(self._size))
            own = parts[root] if self._rank == root else torch.empty_like(parts[self._rank])
            self._reduce_scatter(own, parts, op)
            self._exchange(parts if self._rank == root else {}, {root: own})

    def all_reduce(self, tensor: Tensor, op: Any) -> None:
        if tensor.is_sparse:
            self._all_reduce_sparse(tensor, op)
            return
        with flat_outputs([tensor], is_read=True) as (whole,):
            parts = self._by_rank(whole.tensor_split(self._size))
            self._reduce_scatter(parts[self._rank], parts, op)
            self._exchange(parts, self._to_all(parts[self._rank]))

    def _all_reduce_sparse(self, tensor: Tensor, op: Any) -> None:
        """Every rank adds all in the same order."""
        if op.op != op.SUM:
            raise ValueError(f"sparse tensors take ReduceOp.SUM, and not {op.op.name}")
        own, others = tensor.coalesce(), self._ranks.others
        parts = [torch.tensor(tensor.shape, device="cpu"), own.indices(), own.values()]
        arrived = self._finish(self._post(dict.fromkeys(others), self._to_all(parts)))
        by_rank = {self._rank: parts, **dict(zip(others, arrived, strict=False))}
        total = torch.zeros_like(own)
        for rank, (shape, indices, values) in sorted(by_rank.items()):
            if shape.tolist() != list(own.shape) or values.dtype != own.dtype:
                raise ValueError(
                    f"rank {rank} has {values.dtype}{shape.tolist()}, "
                    f"and this one {own.dtype}{list(own.shape)}"
                )
            total += torch.sparse_coo_tensor(
                indices, values, own.shape, device=own.device, check_invariants=True
            )
        tensor.copy_(total.coalesce())
