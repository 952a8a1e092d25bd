# SPDX-License-Identifier: MIT
"""NumPy's scalars, types and arrays of text, dates or records as simpler values, for _values.py."""

from __future__ import annotations

import warnings
from importlib import import_module
from typing import Any

from ._errors import InvalidArgument

_LONG_DOUBLES = "gG"


def split_dtype(dtype: Any) -> tuple[Any, str]:
    """Its description, and whether that is a name in "ml_dtypes", a "record"'s or "plain"."""
    if dtype.type.__module__ == "ml_dtypes":
        return dtype.name, "ml_dtypes"
    if dtype.kind in "biufc":
        # Unlike dtype.str, this tells longlong from int64.
        return dtype.byteorder + dtype.char, "plain"
    description = dtype.descr if dtype.names else dtype.str
    if dtype.kind not in "SUVMmO" or join_dtype(type(dtype), description, "plain") != dtype:
        raise TypeError(f"has the type {dtype}, which NumPy cannot describe in full")
    return description, "record" if dtype.type is import_module("numpy").record else "plain"


def join_dtype(cls: type, description: Any, family: str) -> Any:
    numpy = import_module("numpy")
    if family != "ml_dtypes":
        dtype = import_module("numpy.lib.format").descr_to_dtype(description)
        return numpy.dtype((numpy.record, dtype)) if family == "record" else dtype
    try:
        return numpy.dtype(vars(import_module("ml_dtypes"))[description])
    except (ImportError, KeyError):
        raise InvalidArgument(f"the receiver has no ml_dtypes with {description!s:.40}") from None


def is_plain_array(array: Any) -> bool:
    """Whether it holds text, dates or records, for which DLPack has no type."""
    is_bare = type(array) is import_module("numpy").ndarray and not array.dtype.hasobject
    return is_bare and (array.dtype.kind in "USMm" or bool(array.dtype.names))


def split_array(array: Any) -> tuple[Any, ...]:
    return array.dtype, list(array.shape), array.tobytes()


def join_array(cls: type, dtype: Any, shape: list[int], content: bytes) -> Any:
    # Unlike ndarray(), frombuffer() refuses a type that would take the bytes for pointers.
    return import_module("numpy").frombuffer(bytearray(content), dtype).reshape(shape)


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
    # Or a peer could pass a namespace, whose `type` would be called.
    if not isinstance(dtype, numpy.dtype):
        raise ValueError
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
