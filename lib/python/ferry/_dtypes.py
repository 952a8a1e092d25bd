# SPDX-License-Identifier: MIT
"""Element types: DLPack's (code, bits, lanes), and the names that the frameworks share."""

from __future__ import annotations

import functools
from typing import TypeAlias

from ._errors import InvalidArgument

DType: TypeAlias = tuple[int, int, int]

_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")

BY_NAME: dict[str, DType] = {
    **{f"int{bits}": (0, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits, 1) for bits in (16, 32, 64)},
    "bfloat16": (4, 16, 1),
    **{f"complex{bits}": (5, bits, 1) for bits in (32, 64, 128)},
    "bool": (6, 8, 1),
    **{f"float8_{kind}": (code, 8, 1) for code, kind in enumerate(_FLOAT8, 7)},
    "float4_e2m1fn_x2": (17, 4, 2),
}
_NAMES = {dtype: name for name, dtype in BY_NAME.items()}
UINT8 = BY_NAME["uint8"]


def name_of(dtype: DType) -> str:
    return _NAMES.get(dtype) or "dlpack(code={}, bits={}, lanes={})".format(*dtype)


@functools.cache
def is_floating(dtype: DType) -> bool:
    return name_of(dtype).startswith(("float", "bfloat"))


def parse(dtype: object) -> DType:
    """Takes a name, or a type of NumPy, ml_dtypes, PyTorch or JAX."""
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    if name not in BY_NAME:
        raise InvalidArgument(f"there is no element type {name!r}; there are {', '.join(BY_NAME)}")
    return BY_NAME[name]
