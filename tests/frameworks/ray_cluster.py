# SPDX-License-Identifier: GPL-2.0-only
"""A Ray cluster of one node that tells nobody of itself."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ray


@contextlib.contextmanager
def cluster(store_bytes: int = 100 << 20) -> Iterator[None]:
    if not os.environ.get("FERRY_TEST_APART"):
        raise SystemExit("Ray asks cloud metadata addresses: run it under tests/frameworks/apart")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        # With this file, Ray takes the cluster for one whose provider it knows.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        os.environ.update(HOME=home, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        ray.init(
            address="local",
            num_cpus=1,
            include_dashboard=False,
            object_store_memory=store_bytes,
            _temp_dir=home,
        )
        try:
            yield
        finally:
            ray.shutdown()
