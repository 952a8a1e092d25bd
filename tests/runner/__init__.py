# SPDX-License-Identifier: GPL-2.0-only
"""What tests/run does: reads the suites, runs them in their places, and judges their TAP."""
