# SPDX-License-Identifier: GPL-2.0-only
"""Runs a function on the ranks of a process group. They are forked, to import PyTorch only once."""

import multiprocessing
import pickle
import tempfile
import traceback
from datetime import timedelta

import ferry.torch  # noqa: F401
import torch
import torch.distributed as dist

PATIENCE_S = 120


def as_rank(function, rank, size, backend, folder, timeout_s, connection):
    try:
        if backend:
            timeout = timedelta(seconds=timeout_s)
            dist.init_process_group(backend, f"file://{folder}/store", timeout, size, rank)
        torch.manual_seed(0)
        result = function(rank)
        if dist.is_initialized():
            dist.destroy_process_group()
        connection.send_bytes(pickle.dumps((None, result)))
    except BaseException:
        connection.send_bytes(pickle.dumps((traceback.format_exc(), None)))


def outcome(connection):
    if not connection.poll(PATIENCE_S):
        return "it hangs", None
    try:
        return pickle.loads(connection.recv_bytes())
    except EOFError:
        return None, "died"


def on_ranks(size, backend="ferry", timeout_s=60, dying=()):
    """A decorator that runs the function at once, and gives each rank's result."""

    def run(function):
        context, started = multiprocessing.get_context("fork"), []
        with tempfile.TemporaryDirectory() as folder:
            for rank in range(size):
                ours, theirs = context.Pipe()
                arguments = function, rank, size, backend, folder, timeout_s, theirs
                started.append((context.Process(target=as_rank, args=arguments), ours))
                started[-1][0].start()
                theirs.close()
            try:
                outcomes = [outcome(connection) for _, connection in started]
            finally:
                for process, _ in started:
                    process.kill()
                    process.join()
        failures = [f"rank {rank}: {text}" for rank, (text, _) in enumerate(outcomes) if text]
        assert not failures, "\n".join(failures)
        results = [result for _, result in outcomes]
        died = [rank for rank, each in enumerate(results) if type(each) is str and each == "died"]
        assert died == list(dying)
        return results

    return run
