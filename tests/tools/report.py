# SPDX-License-Identifier: GPL-2.0-only
"""Runs ferry doctor for tests, and looks things up in its report."""

import json
import re
import subprocess

from support import MIB, PATIENCE_S, need


class Report:
    def __init__(self, process):
        status = process.wait()
        assert process.out, process.err
        self.all = json.loads(process.out)
        assert status == (0 if self.all["works"] else 1), process.err
        self.works = self.all["works"]
        for finding in self.all["findings"]:
            if finding["status"] == "warn":
                assert finding["fix"], finding
        script = "\n".join(fix for finding in self.all["findings"] for fix in finding["fix"])
        assert subprocess.run(["sh", "-n"], input=script, text=True).returncode == 0, script

    def of(self, check):
        return [finding for finding in self.all["findings"] if finding["check"] == check]

    def has(self, check, status, cause, fix=None, message=""):
        found = [
            each for each in self.of(check) if (each["status"], each["cause"]) == (status, cause)
        ]
        assert found and re.search(message, found[0]["message"]), self.all["findings"]
        assert re.search(fix, "\n".join(found[0]["fix"])) if fix else not found[0]["fix"], found

    def path(self, transport, memory, direction="send", size=MIB):
        wanted = {"transport": transport, "from": memory, "to": memory, "direction": direction}
        wanted |= {"demanded": None, "bytes": size}
        (found,) = [each for each in self.all["transfers"] if wanted.items() <= each.items()]
        return found.get("path")


def ailing(ferry, ailment):
    return {"AILMENT": ailment, "LD_PRELOAD": str(ferry.built("tests/tools/ailments.so"))}


def doctor(ferry, *words, **how):
    return Report(ferry.start("doctor", "--json", "--timeout", PATIENCE_S / 4, *words, **how))


def standin_cuda(ferry):
    """Without the toolkit's libraries, which are slow to load."""
    need("cuda-build", "the GPUs are the stand-in's")
    names = ("NVRTC", "CUBLAS", "CUDNN", "CUFFT", "CURAND", "CUPTI")
    env = {f"FERRY_LIB{name}": "/etc/passwd" for name in names}
    return env | {"FERRY_LIBCUDA": str(ferry.built("tests/standins/cuda/libcuda.so.1"))}


def standin_verbs(ferry):
    need("verbs-build", "the NICs are the stand-in's")
    return {"FERRY_LIBIBVERBS": str(ferry.built("tests/standins/verbs/libibverbs.so.1"))}
