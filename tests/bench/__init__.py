# SPDX-License-Identifier: GPL-2.0-only
"""What tests/bench/compare does. A new peer is a Contender, and a target in rows.py."""
