# SPDX-License-Identifier: GPL-2.0-only
"""Started by tests/bench/compare."""

import sys

from .main import main

sys.exit(main())
