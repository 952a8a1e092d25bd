# SPDX-License-Identifier: MIT
"""NumPy's scalars and types as simpler values, for the table in _values.py."""

from __future__ import annotations

import warnings
from importlib import import_module
from typing import Any

from ._errors import InvalidArgument

_LONG_DOUBLES = "gG"


def split_dtype(dtype: Any) -> tuple[Any, bool]:
    """Its description, and whether that is a name in ml_dtypes."""
    if dtype.type.__module__ == "ml_dtypes":
        return dtype.name, True
    if dtype.kind in "biufc":
        # Unlike dtype.str, this tells longlong from int64.
        return dtype.byteorder + dtype.char, False
    description = dtype.descr if dtype.names else dtype.str
    if dtype.kind not in "SUVMmO" or join_dtype(type(dtype), description, False) != dtype:
        raise TypeError(f"has the type {dtype}, which NumPy cannot describe in full")
    return description, False


def join_dtype(cls: type, description: Any, is_extension: bool) -> Any:
    if not is_extension:
        return import_module("numpy.lib.format").descr_to_dtype(description)
    try:
        return import_module("numpy").dtype(vars(import_module("ml_dtypes"))[description])
    except (ImportError, KeyError):
        raise InvalidArgument(f"the receiver has no ml_dtypes with {description!s:.40}") from None


def split_scalar(scalar: Any) -> tuple[Any, ...]:
    dtype = scalar.dtype
    if dtype.hasobject:
        raise TypeError("is a NumPy record that holds objects")
    if dtype.kind == "U":
        return dtype, str.__str__(scalar)
    if dtype.kind == "S":
        return dtype, bytes.__getitem__(scalar, slice(None))
    if dtype.char in _LONG_DOUBLES and dtype.kind in "fc":
        # Their bytes mean another number on another architecture, and x86 leaves six unset.
        digits = import_module("numpy").format_float_scientific
        return dtype, [digits(scalar.real), digits(scalar.imag)]
    return dtype, scalar.tobytes()


def join_scalar(cls: type, dtype: Any, content: Any) -> Any:
    numpy = import_module("numpy")
    if dtype.kind in "US":
        scalar = dtype.type(content)
    elif isinstance(content, list):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy takes a subnormal number for an overflow.
            halves = numpy.array([numpy.longdouble(text) for text in content])
        scalar = halves.view(dtype)[0]
    else:
        # A record is a view of its array, which must be writable for the record to be.
        (scalar,) = numpy.frombuffer(bytearray(content), dtype) if content else [numpy.void(b"")]
    return scalar if cls is numpy.generic else dtype.type.__new__(cls, scalar)
