# SPDX-License-Identifier: GPL-2.0-only
"""NIXL's agents with a pool of blocks each, in this process or in one of their own."""

import multiprocessing
import os
import weakref

import torch
from ferry import _nixl
from nixl._api import nixl_agent, nixl_agent_config
from patience import PATIENCE_S, until

BLOCKS, BLOCK_BYTES, LAYERS = 64, 4096, 3
KINDS = {"cpu": "DRAM", "cuda": "VRAM"}

# NIXL reads it when the first agent is made.
os.environ.setdefault("NIXL_PLUGIN_DIR", str(_nixl.plugin_dir()))


def pool_of(seed, block_bytes=BLOCK_BYTES):
    generator = torch.Generator().manual_seed(seed)
    shape = LAYERS, BLOCKS, block_bytes
    return torch.randint(256, shape, generator=generator, dtype=torch.uint8)


def deregister(agent, registered, _layers):
    agent.deregister_memory(registered)


class End:
    """Each layer of its pool is an allocation and a region of its own."""

    def __init__(self, name, seed, device="cpu", backend="FERRY", block_bytes=BLOCK_BYTES):
        self.agent = nixl_agent(name, nixl_agent_config(backends=[backend]))
        self.layers = [each.to(device, copy=True) for each in pool_of(seed, block_bytes)]
        self.kind = KINDS[device]
        registered = self.agent.register_memory(self.layers)
        # A failed test may leave a request in flight, which must end before the layers are freed.
        self.deregister = weakref.finalize(self, deregister, self.agent, registered, self.layers)

    def metadata(self):
        return self.agent.get_agent_metadata()

    def blocks(self):
        spans = [(row.data_ptr(), row.nbytes, 0) for layer in self.layers for row in layer]
        return spans, self.kind

    def pool(self):
        return torch.stack(self.layers).cpu().numpy()

    def notices(self, count=0):
        found = []

        def has_all():
            for sender, messages in self.agent.get_new_notifs().items():
                found.extend((sender, each) for each in messages)
            return len(found) >= count

        until(has_all)
        return found

    def pool_at_notice(self):
        return self.notices(1), self.pool()

    def notify(self, name, message):
        self.agent.send_notif(name, message)

    def add(self, metadata):
        return self.agent.add_remote_agent(metadata)

    def remove(self, name):
        self.agent.remove_remote_agent(name)

    def request(self, operation, own, name, theirs, listed, notice=b""):
        """Between its own blocks with those numbers and the other's, whose list is given."""
        here = self.agent.prep_xfer_dlist("NIXL_INIT_AGENT", *self.blocks())
        there = self.agent.prep_xfer_dlist(name, *listed)
        return self.agent.make_prepped_xfer(operation, here, own, there, theirs, notice)

    def finish(self, request):
        until(lambda: self.agent.check_xfer_state(request) != "PROC")
        return self.agent.check_xfer_state(request)

    def move(self, *arguments):
        self.agent.transfer(request := self.request(*arguments))
        try:
            return self.finish(request)
        finally:
            request.release()


def serve(connection, arguments, options):
    end = End(*arguments, **options)
    while True:
        name, given = connection.recv()
        connection.send(getattr(end, name)(*given))


class Far:
    """An End in another process, which makes no call of NIXL's unless it is asked to."""

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])

    def __init__(self, *arguments, **options):
        self.connection, theirs = self.context.Pipe()
        self.process = self.context.Process(target=serve, args=(theirs, arguments, options))
        self.process.start()
        theirs.close()

    def ask(self, name, *given):
        self.connection.send((name, given))

    def answer(self):
        assert self.connection.poll(3 * PATIENCE_S)
        return self.connection.recv()

    def __getattr__(self, name):
        return lambda *given: self.ask(name, *given) or self.answer()

    def kill(self):
        self.process.kill()
        self.process.join()
