# SPDX-License-Identifier: MIT
"""The tensor transport "ferry" for Ray. Import this before the actors are created.

@ray.method(tensor_transport="ferry")
def weights(self): ...
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import weakref
from typing import Any

import ray
import torch
from ray.experimental import (
    CommunicatorMetadata,
    TensorTransportManager,
    TensorTransportMetadata,
    register_tensor_transport,
)
from ray.experimental.rdt.tensor_transport_manager import FetchRequest

from ._errors import Cancelled, Error, Unimplemented
from ._station import Contact, Station
from ._transfer import Transfer

__all__ = ["Transport"]

NAME = "FERRY"


@dataclasses.dataclass
class _Published(TensorTransportMetadata):
    """An object's tensors are one bundle, under its id."""

    contact: Contact | None = None  # None if it has no tensors
    devices: tuple[str, ...] = ()


class _Fetch(FetchRequest):
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    source: Contact | None = None
    transfer: Transfer[Any] | None = None
    is_aborted = False

    def abort(self) -> None:
        self.is_aborted = True
        if self.transfer:
            self.transfer.cancel()


class Transport(TensorTransportManager):
    """Ray makes one in each process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._opened: Station | None = None
        self._fetches = weakref.WeakSet[_Fetch]()

    def _station(self) -> Station:
        """A driver that only passes references on opens none."""
        with self._lock:
            self._opened = self._opened or Station("ray", ray.util.get_node_ip_address())
            return self._opened

    def tensor_transport_backend(self) -> str:
        return NAME

    @staticmethod
    def is_one_sided() -> bool:
        return True

    @staticmethod
    def can_abort_transport() -> bool:
        return True

    def actor_has_tensor_transport(self, actor: object) -> bool:
        return True

    def get_communicator_metadata(
        self, src_actor: object, dst_actor: object, backend: str | None = None
    ) -> Any:
        return CommunicatorMetadata()

    def send_multiple_tensors(self, *arguments: object) -> None:
        raise Unimplemented("readers pull, so Ray has nothing to send")

    def extract_tensor_transport_metadata(self, obj_id: str, rdt_object: list[Any]) -> _Published:
        """Ray's objects refer to the actor's own tensors, so this takes no snapshot."""
        published = _Published([(each.shape, each.dtype) for each in rdt_object])
        if rdt_object:
            station = self._station()
            tensors = [each.resolve_conj().resolve_neg() for each in rdt_object]
            # The task may have computed them on any stream.
            for gpu in {each.device for each in tensors if each.is_cuda}:
                torch.cuda.synchronize(gpu)
            station.node.publish(obj_id, tensors, copy=False)
            published.contact = station.contact
            published.devices = tuple(each.device.type for each in rdt_object)
            published.tensor_device = published.devices[0]
        return published

    def garbage_collect(self, obj_id: str, published: _Published, tensors: list[Any]) -> None:
        if published.contact:
            self._station().node.withdraw(obj_id)

    def fetch_multiple_tensors(
        self,
        obj_id: str,
        published: _Published,
        communicator: object,
        target_buffers: list[Any] | None = None,
    ) -> _Fetch:
        forms = zip(published.tensor_meta, published.devices, strict=True)
        targets = target_buffers or [
            torch.empty(shape, dtype=dtype, device=device) for (shape, dtype), device in forms
        ]
        fetch = _Fetch(obj_id, targets)
        fetch.source = published.contact
        with self._lock:
            self._fetches.add(fetch)
        # Ray may drop a fetch without a word, so the caller's own tensors are written only while it
        # waits.
        if not target_buffers:
            self._begin(fetch)
        return fetch

    def _begin(self, fetch: _Fetch) -> None:
        if fetch.source and not fetch.transfer:
            if fetch.is_aborted:
                raise Cancelled("Ray has aborted the transfer before it began")
            peer = self._station().reach(fetch.source)
            fetch.transfer = peer.fetch(fetch.obj_id, into=fetch.tensors)
            if fetch.is_aborted:
                fetch.abort()

    def wait_fetch_complete(self, fetch: _Fetch, timeout: float = -1) -> list[Any]:
        self._begin(fetch)
        if transfer := fetch.transfer:
            try:
                transfer.wait(None if timeout < 0 else timeout)
            except Cancelled as error:
                raise Cancelled(f"Ray has aborted the transfer: {error}") from None
            finally:
                transfer.cancel()
                with contextlib.suppress(Error):
                    transfer.wait()
        return list(fetch.tensors)

    def recv_multiple_tensors(
        self,
        obj_id: str,
        published: _Published,
        communicator: object,
        target_buffers: list[Any] | None = None,
    ) -> list[Any]:
        fetch = self.fetch_multiple_tensors(obj_id, published, communicator, target_buffers)
        return self.wait_fetch_complete(fetch)

    def abort_transport(self, obj_id: str, communicator: object) -> None:
        with self._lock:
            fetches = [each for each in self._fetches if each.obj_id == obj_id]
        for fetch in fetches:
            fetch.abort()


register_tensor_transport(NAME, ["cpu", "cuda"], Transport, torch.Tensor)
