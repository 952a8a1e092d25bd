# SPDX-License-Identifier: GPL-2.0-only
"""Runs tests on all ranks of one torchrun, which starts this file. Starting takes seconds."""

import functools
import importlib
import inspect
import os
import socket
import subprocess
import sys
import traceback
from multiprocessing import connection

SIZE = 4
# Importing PyTorch four times, or a training step, on a busy machine.
PATIENCE = 280


def on_every_rank(case):
    """Makes a test of case(rank, ...). Its other arguments are pytest's, and are pickled."""

    @functools.wraps(case)
    def test(ranks, **arguments):
        ranks.run(case.__module__, case.__name__, arguments)

    first, *others = inspect.signature(case).parameters.values()
    test.__signature__ = inspect.Signature([first.replace(name="ranks"), *others])
    return test


class Ranks:
    """After a failure they are out of step, so the next test gets new ones."""

    def __init__(self, address):
        self._address, self._listener = address, socket.socket(socket.AF_UNIX)
        self._listener.bind(address)
        self._listener.listen()
        self._listener.settimeout(PATIENCE)
        self._torchrun, self._pipes = None, []

    def _start(self):
        argv = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={SIZE}"]
        argv += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        argv += [__file__, self._address]
        self._torchrun = subprocess.Popen(argv, env=os.environ | settings)
        self._pipes = [
            connection.Connection(self._listener.accept()[0].detach()) for _ in range(SIZE)
        ]

    def run(self, *request):
        try:
            if not self._torchrun:
                self._start()
            for pipe in self._pipes:
                pipe.send(request)
            busy = set(self._pipes)
            while busy:
                ready = connection.wait(busy, PATIENCE)
                assert ready, "some ranks hang"
                for pipe in ready:
                    assert not (failure := pipe.recv()), failure
                    busy.remove(pipe)
        except BaseException:
            self._stop()
            raise

    def _stop(self):
        if self._torchrun:
            self._torchrun.terminate()
            self._torchrun.wait()
        self._torchrun, self._pipes = None, []

    def close(self):
        for pipe in self._pipes:
            pipe.send(None)
        assert not self._torchrun or self._torchrun.wait(PATIENCE) == 0
        self._listener.close()


class Rank:
    """One process, as a rank of a trainer and as a worker that does not belong to that job."""

    def __init__(self, job, worker):
        self.number, self.job, self.worker = job.rank, job, worker
        self.name, self.version = "", None
        self.peer = worker.connect(job.member((job.rank + 1) % SIZE).address)

    def publish(self, state, **options):
        publication = self.job.publish_state_dict(self.name, state, **options)
        self.version = publication.version

    def start_fetch(self, into=None, **options):
        options = {"version": self.version, "wait": True} | options
        return self.peer.fetch_state_dict(self.name, into, **options)

    def fetch(self, into=None, **options):
        """Every rank calls it, so that none withdraws what another has yet to fetch."""
        state = self.start_fetch(into, **options).wait(PATIENCE)
        self.job.barrier()
        return state

    def run(self, module, case, arguments):
        self.name = case
        getattr(importlib.import_module(module), case).__wrapped__(self, **arguments)
        self.job.barrier()
        self.job.node.withdraw(case)
        self.worker.withdraw(case)


def serve(pipe):
    import ferry
    import torch.distributed as dist

    dist.init_process_group("gloo")
    with ferry.Job(timeout=PATIENCE) as job, ferry.Node(listen="127.0.0.1:0") as worker:
        rank = Rank(job, worker)
        while request := pipe.recv():
            try:
                rank.run(*request)
            except BaseException:
                pipe.send(f"rank {rank.number}: {traceback.format_exc()}")
            else:
                pipe.send(None)
    dist.destroy_process_group()


if __name__ == "__main__":
    serve(connection.Client(sys.argv[1]))
