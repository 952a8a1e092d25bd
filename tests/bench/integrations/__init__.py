# SPDX-License-Identifier: GPL-2.0-only
"""The benchmark behind tests/bench/frameworks."""
