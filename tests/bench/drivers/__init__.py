# SPDX-License-Identifier: GPL-2.0-only
"""Drives the peers that come as Python packages. This runs in the peer's own interpreter."""
