# SPDX-License-Identifier: GPL-2.0-only
"""A trainer whose ranks are threads of the test, and workers to go with it."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import ferry
from helpers import LONG


def rows_of(whole, rank, ranks):
    """A Shard with that rank's rows, as torch.chunk() gives them."""
    count = -(-len(whole) // ranks)
    first = min(rank * count, len(whole))
    offset = (first, *[0] * (whole.ndim - 1))
    return ferry.Shard(whole[first : first + count], offset, whole.shape)


class Trainer:
    def __init__(self, directory, size=3, **options):
        members = {f"t{rank}": f"unix:{directory}/{rank}" for rank in range(size)}
        self._closing = contextlib.ExitStack()
        self._options = options
        self.jobs = [
            ferry.Job(members, name, name=name, timeout=LONG, **options) for name in members
        ]
        for job in self.jobs:
            self._closing.callback(job.close)

    def outcomes(self, call):
        """What call(job) gives or raises on each rank."""
        with ThreadPoolExecutor(len(self.jobs)) as pool:
            futures = [pool.submit(call, job) for job in self.jobs]
        return [each.exception() or each.result() for each in futures]

    def publish_each(self, state_of, *version, **options):
        """As "p", where state_of(rank) is what a rank holds."""
        outcomes = self.outcomes(
            lambda job: job.publish_state_dict("p", state_of(job.rank), *version, **options)
        )
        assert all(isinstance(each, ferry.Publication) for each in outcomes), outcomes
        return outcomes

    def publish(self, wholes, *version, **options):
        """Each rank holds some rows of each."""
        size = len(self.jobs)
        return self.publish_each(
            lambda rank: {key: rows_of(each, rank, size) for key, each in wholes.items()},
            *version,
            **options,
        )

    def worker(self, rank=0, listen="127.0.0.1:0", **options):
        """A new node's connection to that rank."""
        node = self._closing.enter_context(ferry.Node(listen=listen, **self._options, **options))
        return node.connect(self.jobs[rank].node.address)

    def close(self):
        self._closing.close()
