# SPDX-License-Identifier: MIT
"""The torch.distributed back end "ferry". Importing this registers it.

import ferry.torch
torch.distributed.init_process_group("ferry")
"""

import torch.distributed

from ._group import NAME, Group

__all__ = ["Group", "register"]


def register() -> None:
    """From PyTorch 2.14 on, an entry point calls this, so that a program need not import Ferry."""
    if NAME not in torch.distributed.Backend.backend_capability:
        torch.distributed.Backend.register_backend(NAME, Group, devices=["cpu", "cuda"])


register()
