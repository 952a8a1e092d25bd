# SPDX-License-Identifier: MIT
"""Checks that the C files named as arguments include only what their layer may see."""

from __future__ import annotations

import re
import sys
from pathlib import Path

# Each may include those before it.
LAYERS = ["base", "dso", "exec", "memory", "transport", "transfer", "rendezvous", "cluster"]
# These see only their own headers and the public ones, as tools/ does.
CLIENTS = ["math", "python"]
TRANSFER_HEADERS = {f"ferry/{name}.h" for name in ("memory", "node", "op", "queue", "step")}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')
CUDA_HEADER = re.compile(r"(cu(da|blas|dnn|fft|rand|pti)|nvrtc)\w*\.h")


def objection(path: Path, header: str) -> str | None:
    """Why the file at `path` may not include `header`."""
    if path.parts[0] not in ("lib", "tools"):
        return None
    layer = path.parts[1] if path.parts[0] == "lib" else "tools"
    target = header.split("/")[0]
    is_cuda = CUDA_HEADER.fullmatch(header)
    if ".." in header.split("/"):
        return "includes are spelled from lib/"
    if target == "uapi" and layer != "memory":
        return "only lib/memory calls the module"
    if layer == "include" and (is_cuda or target in ("infiniband", "rdma", "linux")):
        return "public headers include no CUDA, verbs or kernel header"
    if layer == "transport" and is_cuda:
        return "transports make no CUDA calls"
    if layer == "math" and header in TRANSFER_HEADERS:
        return "lib/math uses only the loader and the executor"
    if target == layer or target not in LAYERS + CLIENTS:
        return None
    if layer not in LAYERS:
        return "only public headers may be used here"
    if target not in LAYERS[: LAYERS.index(layer)]:
        return f"lib/{target} is above lib/{layer}"
    return None


def main(names: list[str]) -> int:
    status = 0
    for path in map(Path, names):
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
            include = INCLUDE.match(line)
            if include and (reason := objection(path, include[1])):
                print(f"{path}:{number}: {include[1]}: {reason}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
