# SPDX-License-Identifier: GPL-2.0-only
"""Real `vllm serve` engines on the CPU."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import requests
from entry_points import advertise_entry_points
from small_models import BLOCK_SIZE, saved

START_S = 900
# Triton's interpreter runs the model runner's kernels, and needs the empty list of GPUs.
ON_CPU = {
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_SERVER_DEV_MODE": "1",
}
ports = itertools.count(8100)


class Engine:
    def __init__(self, folder, kind, *arguments, ranks=1, connector=None, **environment):
        if not os.environ.get("FERRY_TEST_APART"):
            raise SystemExit("vLLM reports its usage: run it under tests/frameworks/apart")
        model = saved(folder, kind)
        advertise_entry_points(folder)
        port = next(ports)
        self.url, self.log = f"http://127.0.0.1:{port}", folder / f"{port}.log"
        connector = {"kv_connector": "FerryConnector", "kv_role": "kv_both"} | (connector or {})
        command = [
            *(Path(sys.executable).with_name("vllm"), "serve", model, "--skip-tokenizer-init"),
            *("--served-model-name=m", "--host=127.0.0.1", f"--port={port}", "--dtype=float32"),
            *("--worker-cls=vllm_on_cpu.Worker", "--enforce-eager", "--max-model-len=512"),
            *("--max-num-seqs=4", f"--block-size={BLOCK_SIZE}", f"--tensor-parallel-size={ranks}"),
            f"--kv-cache-memory-bytes={32 << 20}",
            '--compilation-config={"custom_ops":["none"]}',
            f"--kv-transfer-config={json.dumps(connector)}",
            *arguments,
        ]
        path = {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{folder}", "HOME": str(folder)}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                env=os.environ | ON_CPU | path | environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def is_up(self):
        assert self.process.poll() is None, self.log.read_text()[-6000:]
        try:
            return requests.get(f"{self.url}/health", timeout=10).ok
        except requests.ConnectionError:
            return False

    def started(self):
        deadline = time.monotonic() + START_S
        while not self.is_up():
            assert time.monotonic() < deadline, self.log.read_text()[-6000:]
            time.sleep(0.5)
        return self

    def post(self, route, timeout=300, **body):
        return requests.post(f"{self.url}/{route}", json=body, timeout=timeout)

    def complete(self, prompt, tokens=6, parameters=None, temperature=0, **more):
        return self.post(
            "v1/completions",
            model="m",
            prompt=prompt,
            max_tokens=tokens,
            temperature=temperature,
            ignore_eos=True,
            logprobs=0,
            return_token_ids=True,
            return_tokens_as_token_ids=True,
            kv_transfer_params=parameters,
            **more,
        )

    def generate(self, prompt, parameters=None, **more):
        """The tokens and their log-probabilities."""
        answer = self.complete(prompt, parameters=parameters, **more)
        assert answer.ok, answer.text + self.log.read_text()[-6000:]
        (choice,) = answer.json()["choices"]
        return choice["token_ids"], choice["logprobs"]["token_logprobs"]

    def prefill(self, prompt):
        """As vLLM's proxies ask."""
        asked = {"do_remote_decode": True, "do_remote_prefill": False, "remote_engine_id": None}
        answer = self.complete(prompt, 1, asked)
        assert answer.ok, answer.text + self.log.read_text()[-6000:]
        return answer.json()["kv_transfer_params"]

    def metric(self, name, label=""):
        text = requests.get(f"{self.url}/metrics", timeout=60).text
        return sum(
            map(float, re.findall(rf"^vllm:{name}{{[^}}]*{label}[^}}]*}} (\S+)$", text, re.M))
        )

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def kill(self):
        if self.process.poll() is None:
            self.signal(signal.SIGKILL)
            self.process.wait()
