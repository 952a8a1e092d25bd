# SPDX-License-Identifier: GPL-2.0-only
import subprocess
from pathlib import Path

import pytest

HAVE = Path(__file__).parents[1] / "have"


@pytest.fixture(params=["cpu", "cuda"], scope="session")
def device(request):
    if request.param == "cuda" and subprocess.run([HAVE, "gpu"]).returncode:
        pytest.skip("needs gpu: there is no NVIDIA device")
    return request.param
