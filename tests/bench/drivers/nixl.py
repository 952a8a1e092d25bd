# SPDX-License-Identifier: GPL-2.0-only
"""NIXL with its UCX backend. Requests are prepared once and posted again, as it recommends."""

from __future__ import annotations

import time
from importlib import import_module, metadata
from typing import Any

import numpy as np

from ..work import Work
from .arena import ARENA_BYTES, Indices, new_arena
from .base import End, OneSidedDriver

NAP_S = 0.0005


class Nixl(OneSidedDriver):
    def __init__(self, end: End) -> None:
        super().__init__(end)
        nixl = import_module("nixl_cu13")
        self.version = metadata.version("nixl-cu13")
        self.source, self.destination = new_arena(end.on_gpu), new_arena(end.on_gpu)
        self.kind = "VRAM" if end.on_gpu else "DRAM"

        backend = dict(end.settings)
        self.operation = backend.pop("operation", "WRITE")
        self.progress_thread = backend.pop("progress_thread", "off") == "on"
        config = nixl.nixl_agent_config(enable_prog_thread=self.progress_thread, backends=[])
        if backend.pop("threads", None):
            backend["num_workers"] = str(self.threads)
            config.sync_mode = nixl.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW
        self.agent = nixl.nixl_agent("leader" if end.leads else "follower", config)
        self.agent.create_backend("UCX", backend)
        # The calls that are timed skip the wrapper that is written in Python.
        self.core, self.bindings = self.agent.agent, import_module("nixl_cu13._bindings")

        own = (self.source.address, self.destination.address)
        self.agent.register_memory([(address, ARENA_BYTES, 0, "") for address in own], self.kind)
        described, self.other_source, self.other_destination = end.exchange(
            (self.agent.get_agent_metadata(), *own)
        )
        self.other = self.agent.add_remote_agent(described)

    def descriptors(self, address: int, count: int, stride: int) -> Any:
        table = np.zeros((count, 3), np.uint64)
        table[:, 0] = address + stride * np.arange(count)
        table[:, 1] = self.work.size
        return self.agent.get_xfer_descs(table, self.kind)

    def request(self, batch: int) -> Any:
        sides = [self.descriptors(address, batch, 0) for address in self.addresses]
        return self.agent.initialize_xfer(self.operation, *sides, self.other, self.notice)

    def prepare(self, work: Work) -> None:
        super().prepare(work)
        self.pulls = self.operation == "READ"
        own = self.destination.address if self.pulls else self.source.address
        other = self.other_source if self.pulls else self.other_destination
        self.addresses, self.notice = (own, other), b"!" if work.case == "latency" else b""
        if work.case == "blocks":
            self.pools = [
                self.agent.prep_xfer_dlist(owner, self.descriptors(pool, work.blocks, work.size))
                for owner, pool in (("", own), (self.other, other))
            ]
            return
        self.requests = [self.request(self.batch) for _ in range(self.slots)]
        self.handles = [request._handle for request in self.requests]

    def post(self, slot: int) -> None:
        self.core.postXferReq(self.handles[slot], self.notice)

    def wait(self, slot: int) -> None:
        """The bindings raise for any status that is an error."""
        while self.core.getXferStatus(self.handles[slot]) == self.bindings.NIXL_IN_PROG:
            pass

    def repeat_batch(self, batch: int, times: int) -> None:
        # A request belongs to the worker of the thread that made it.
        request = self.request(batch)
        for _ in range(times):
            status = self.core.postXferReq(request._handle, b"")
            while status == self.bindings.NIXL_IN_PROG:
                status = self.core.getXferStatus(request._handle)

    def ping_pong(self, round_trips: int) -> None:
        notices, leads = self.core.getNotifs, self.end.leads
        for _ in range(round_trips):
            if leads:
                self.post(0)
                self.wait(0)
            while not notices({}, []):
                pass
            if not leads:
                self.post(0)
                self.wait(0)
        # Until the other end's last flush has been answered.
        self.dismiss()
        self.serve()

    def transfer_blocks(self, source: Indices, destination: Indices) -> None:
        own, other = (destination, source) if self.pulls else (source, destination)
        request = self.agent.make_prepped_xfer(
            self.operation, self.pools[0], own, self.pools[1], other
        )
        self.handles = [request._handle]
        self.post(0)
        self.wait(0)

    def serve(self) -> None:
        if self.progress_thread:
            return super().serve()
        while not self.end.signalled():
            self.core.getNotifs({}, [])
            # Reads need next to nothing of this end, so its CPU is left to the leader's threads.
            if self.threads > 1:
                time.sleep(NAP_S)

    def dismiss(self) -> None:
        if self.progress_thread:
            return super().dismiss()
        self.end.signal()
