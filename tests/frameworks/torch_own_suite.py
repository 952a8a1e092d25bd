# SPDX-License-Identifier: GPL-2.0-only
"""What torch_own_suite_test.py runs."""

import importlib
import multiprocessing

import ferry.torch  # noqa: F401
from torch.testing._internal.common_distributed import DistTestCases

# The tests' decorators read these as they are imported.
for feature in ("ddp", "subgroup", "plugin"):
    DistTestCases.backend_feature[feature].add("ferry")
theirs = importlib.import_module("torch.testing._internal.distributed.distributed_test")


class TestFerry(theirs.TestDistBackend, theirs.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # Spawning would import PyTorch again for each test.
        self._start_processes(multiprocessing.get_context("fork").Process)
