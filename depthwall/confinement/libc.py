"""Calls C library functions that the standard library does not wrap."""

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None


def call_libc(description: str, function_name: str, *arguments: int | bytes) -> int:
    """Call a variadic function. Bytes are passed as pointers, and a failure raises OSError."""
    function = getattr(_LIBC, function_name)
    result = function(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments))
    if result < 0:
        raise OSError(f"{description} failed: {os.strerror(ctypes.get_errno())}")
    return int(result)
