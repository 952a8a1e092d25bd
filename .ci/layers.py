# SPDX-License-Identifier: MIT
"""The layers of lib/. As a program, checks what the C files named as arguments include.

calls.py holds the built objects to the same table.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

# From the bottom. A folder may use those in earlier rows, and no other in its own row.
LAYERS = [
    ["base"],
    ["dso"],
    ["exec"],
    ["memory", "engine"],
    ["buffer", "transport"],
    ["copy", "session"],
    ["transfer"],
    ["op"],
    ["peer"],
    ["match", "publish"],
    ["shard"],
    ["node"],
    ["cluster"],
    ["nixl"],
]
# In these folders, a cycle of calls may take in only so many files.
CORE = [folder for row in LAYERS[3:-2] for folder in row]
MAX_CYCLE = 5
# These see only their own headers and the public ones, as tools/ does.
CLIENTS = ["math", "python"]
TRANSFER_HEADERS = {f"ferry/{name}.h" for name in ("memory", "node", "op", "queue", "step")}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')
CUDA_HEADER = re.compile(r"(cu(da|blas|dnn|fft|rand|pti)|nvrtc)\w*\.h")


def row_of(folder: str) -> int | None:
    return next((at for at, row in enumerate(LAYERS) if folder in row), None)


def order_objection(user: str, used: str) -> str | None:
    """Why one folder of lib/ may not use another."""
    own, other = row_of(user), row_of(used)
    if own is None or other is None:
        return f"lib/{user if own is None else used} is not in the table of .ci/layers.py"
    if user == used or other < own:
        return None
    return f"lib/{used} is {'beside' if other == own else 'above'} lib/{user}"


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
    if target == layer or (row_of(target) is None and target not in CLIENTS):
        return None
    if layer in (*CLIENTS, "include", "tools"):
        return "only public headers may be used here"
    if target in CLIENTS:
        return f"lib/{target} is above lib/{layer}"
    return order_objection(layer, target)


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
