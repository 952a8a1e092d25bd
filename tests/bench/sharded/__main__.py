# SPDX-License-Identifier: GPL-2.0-only
"""Started by tests/bench/weights."""

import sys

from .main import main

sys.exit(main())
