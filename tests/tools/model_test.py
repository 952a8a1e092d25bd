# SPDX-License-Identifier: GPL-2.0-only
"""A real model arrives identical, as the safetensors package reads it."""

import pytest
from support import MODEL, assert_same_to_safetensors, have, main_path

PATHS = {"shm": ("shm-map", 0), "tcp": ("tcp", 1), "verbs": ("verbs", 0)}


@pytest.mark.parametrize("transport", PATHS)
def test_distilgpt2(ferry, transport):
    if not MODEL.exists():
        pytest.skip(f"needs path:{MODEL}: tests/tools/fetch-model downloads it")
    for thing in ("rdma", "verbs-build") if transport == "verbs" else ():
        if not have(thing):
            pytest.skip(f"needs {thing}: the model is to cross it")
    ferry.input = MODEL
    result = ferry.transfer("--transport", transport, "--timeout", 200)
    assert (result["tensors"], main_path(result)) == (82, PATHS[transport])
    assert_same_to_safetensors(ferry.input, ferry.output)
