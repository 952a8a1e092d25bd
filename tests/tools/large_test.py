# SPDX-License-Identifier: GPL-2.0-only
"""A tensor above 4 GiB goes through two processes that may not hold a tenth of it."""

import json
import os
import resource

from support import MIB, layout, pack

GIB = 1 << 30


def test_file_larger_than_memory(ferry):
    header, length = layout({"a": ("F16", [5, GIB // 2]), "b": ("U8", [MIB])})
    with ferry.input.open("wb") as file:
        start = file.write(pack(json.dumps(header)))
        for offset in range(0, length, 64 * MIB):
            file.seek(start + offset)
            file.write(os.urandom(MIB))

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (400 * MIB, 400 * MIB))

    receiver = ferry.recv(preexec_fn=limit)
    assert ferry.send(receiver.address, "--json", preexec_fn=limit).result()["bytes"] == length
    ferry.assert_arrived()
