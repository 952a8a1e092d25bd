# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# What the frameworks run with, in tests and benchmarks. Sourced from the root of the repository.
# shellcheck source=tests/vm/cache.sh
. tests/vm/cache.sh

# Without what they compile and inspect in their first run, each start takes three times as long.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$cache/bytecode VLLM_CACHE_ROOT=$cache/vllm
# PyTorch's threads would spin on after their work.
export OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo
