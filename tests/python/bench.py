# SPDX-License-Identifier: GPL-2.0-only
"""Ferry beside torch.multiprocessing: a PyTorch tensor is copied into one of another process.

Both ends use PyTorch's allocator and the default stream. A transfer is over when the sender knows
that the receiver has the bytes, and only then does the next begin. With torch.multiprocessing that
is a put on a Queue, a copy_, a synchronize and a reply on a second Queue. Rounds alternate, and a
figure is the median of their means. Each round has new values, which the receiver checks.

"copy" is a copy_ and a synchronize within one process, which no transfer can beat by much.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import ferry
import torch
import torch.multiprocessing

CONTENDERS = ("ferry", "torch.multiprocessing")
TARGET_BYTES, TARGET_RATIO = 256 << 20, 4.0
WARM_UP = 3
TIMEOUT = 60


def schedule(options: argparse.Namespace) -> list[tuple[int, str]]:
    return [
        (size, name)
        for size in options.bytes
        for turn in range(options.rounds)
        for name in (CONTENDERS[::-1] if turn % 2 else CONTENDERS)
    ]


def receiver(options: argparse.Namespace, address: str, tensors: Any, replies: Any) -> None:
    with ferry.Node("receiver") as node:
        peer = node.connect(address)
        for value, (size, name) in enumerate(schedule(options), 1):
            out = torch.zeros(size, dtype=torch.uint8, device=options.device)
            for _ in range(WARM_UP + options.count):
                if name == "ferry":
                    peer.recv("x", out).wait(TIMEOUT)
                    continue
                out.copy_(tensors.get(timeout=TIMEOUT))
                if out.is_cuda:
                    torch.cuda.synchronize()
                replies.put(None)
            replies.put(bool((out == value % 256).all()))


def mean_seconds(move: Callable[[], object], count: int) -> float:
    for _ in range(WARM_UP):
        move()
    start = time.perf_counter()
    for _ in range(count):
        move()
    return (time.perf_counter() - start) / count


def copy_seconds(size: int, options: argparse.Namespace) -> float:
    source, out = (torch.ones(size, dtype=torch.uint8, device=options.device) for _ in range(2))

    def copy() -> None:
        if out.copy_(source).is_cuda:
            torch.cuda.synchronize()

    return statistics.median(mean_seconds(copy, options.count) for _ in range(options.rounds))


def measure(
    options: argparse.Namespace,
) -> tuple[dict[tuple[int, str], list[float]], dict[int, str]]:
    context = torch.multiprocessing.get_context("spawn")
    tensors, replies = context.Queue(), context.Queue()
    means: dict[tuple[int, str], list[float]] = {}
    latest: dict[int, ferry.Transfer[None]] = {}
    with ferry.Node("sender", "127.0.0.1:0") as node:
        child = context.Process(
            target=receiver, args=(options, node.address, tensors, replies), daemon=True
        )
        child.start()
        peer = node.accept(TIMEOUT)

        def by_ferry() -> None:
            latest[size] = peer.send("x", source)
            latest[size].wait(TIMEOUT)

        def by_queue() -> None:
            tensors.put(source)
            replies.get(timeout=TIMEOUT)

        for value, (size, name) in enumerate(schedule(options), 1):
            source = torch.full((size,), value % 256, dtype=torch.uint8, device=options.device)
            seconds = mean_seconds(by_ferry if name == "ferry" else by_queue, options.count)
            if not replies.get(timeout=TIMEOUT):
                sys.exit(f"{name} delivered wrong bytes")
            means.setdefault((size, name), []).append(seconds)
        child.join(TIMEOUT)
    return means, {size: op.path for size, op in latest.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--bytes", type=int, nargs="+", default=[4096, 1 << 20, TARGET_BYTES])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--count", type=int, default=100, help="transfers in a round")
    parser.add_argument(
        "--check", action="store_true", help=f"fail below {TARGET_RATIO:g} times at 256 MiB"
    )
    options = parser.parse_args()
    if options.check and TARGET_BYTES not in options.bytes:
        parser.error(f"--check needs {TARGET_BYTES} among the sizes")
    means, paths = measure(options)
    ratios = {}
    print(
        "     bytes        ferry     GB/s  torch.multiprocessing     GB/s  ratio         copy  path"
    )
    for size in options.bytes:
        ours, theirs = (statistics.median(means[size, name]) for name in CONTENDERS)
        ratios[size] = theirs / ours
        print(
            f"{size:10} {ours * 1e6:9.1f} us {size / ours / 1e9:8.1f} "
            f"{theirs * 1e6:19.1f} us {size / theirs / 1e9:8.1f} {ratios[size]:6.2f} "
            f"{copy_seconds(size, options) * 1e6:9.1f} us  {paths[size]}"
        )
    return int(options.check and ratios[TARGET_BYTES] < TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
