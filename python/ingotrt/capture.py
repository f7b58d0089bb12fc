"""What a call needs of the GPU's driver while the caller records a CUDA graph."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from ingotrt.errors import Error

CAPTURE_MODE_RELAXED = 2


def call_driver(name: str, *arguments: object) -> None:
    if status := ctypes.CDLL("libcuda.so.1")[name](*arguments):
        raise Error(f"{name} failed with CUDA error {status}")


def capture_id(stream: int) -> int:
    """Unique to the graph that `stream` is recording."""
    status, identity = ctypes.c_int(), ctypes.c_uint64()
    results = ctypes.byref(status), ctypes.byref(identity)
    call_driver("cuStreamGetCaptureInfo_v3", ctypes.c_void_p(stream), *results, None, None, None, None)
    return identity.value


@contextmanager
def relaxed_capture() -> Iterator[None]:
    """Lets this thread allocate memory, which would otherwise spoil the recording."""
    mode = ctypes.c_int(CAPTURE_MODE_RELAXED)
    call_driver("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    try:
        yield
    finally:
        call_driver("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
