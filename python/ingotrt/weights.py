"""Element types and weights, in NumPy's terms."""

import ctypes
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ingotrt._core import DataType

__all__ = ["Weights", "nptype"]

#: The name of each type in NumPy, ml_dtypes, PyTorch and CuPy, and its size in bytes.
TYPES = {
    DataType.FLOAT: ("float32", 4),
    DataType.HALF: ("float16", 2),
    DataType.DOUBLE: ("float64", 8),
    DataType.BF16: ("bfloat16", 2),
    DataType.FP8: ("float8_e4m3fn", 1),
    DataType.FP8E5M2: ("float8_e5m2", 1),
    DataType.BOOL: ("bool", 1),
    DataType.INT8: ("int8", 1),
    DataType.INT16: ("int16", 2),
    DataType.INT32: ("int32", 4),
    DataType.INT64: ("int64", 8),
    DataType.UINT8: ("uint8", 1),
    DataType.UINT16: ("uint16", 2),
    DataType.UINT32: ("uint32", 4),
    DataType.UINT64: ("uint64", 8),
}
TYPES_BY_NAME = {name: dtype for dtype, (name, _) in TYPES.items()}

DataType.itemsize = property(lambda dtype: TYPES[dtype][1] if dtype in TYPES else 1 if dtype == DataType.E8M0 else 0.5)


def nptype(dtype: DataType) -> type[Any]:
    """NumPy's type. BF16 and FP8 are those of the package ml_dtypes."""
    if dtype not in TYPES:
        raise TypeError(f"NumPy has no type for {dtype!r}")
    name = TYPES[dtype][0]
    is_extra = name.startswith(("bfloat", "float8"))
    return getattr(importlib.import_module("ml_dtypes"), name) if is_extra else np.dtype(name).type


def copy_from(dtype: DataType, address: int, count: int) -> NDArray[Any]:
    data = bytearray(ctypes.string_at(address, count * dtype.itemsize) if address and count > 0 else b"")
    return np.frombuffer(data, nptype(dtype))


class Weights:
    """Values in host memory: `Weights(array)`, empty `Weights(dtype)`, or `Weights(dtype, address, count)`.

    An array is not copied unless it is strided. A network keeps alive the arrays that it is given; the memory behind a
    bare address is the caller's to keep.
    """

    dtype: DataType
    address: int
    size: int
    _owner: object

    def __init__(
        self, source: "NDArray[Any] | Weights | DataType" = DataType.FLOAT, ptr: int = 0, count: int = 0
    ) -> None:
        if isinstance(source, Weights):
            self.dtype, self.address, self.size, self._owner = source.dtype, source.address, source.size, source
        elif isinstance(source, DataType):
            self.dtype, self.address, self.size, self._owner = source, ptr, count, None
        elif isinstance(source, np.ndarray | np.generic) and source.dtype.name in TYPES_BY_NAME:
            array = np.ascontiguousarray(source, source.dtype.newbyteorder("="))
            self.dtype, self.size, self._owner = TYPES_BY_NAME[array.dtype.name], array.size, array
            self.address = array.ctypes.data if array.size else 0
        else:
            raise TypeError(f"weights are a NumPy array of numbers, not {source!r:.60}")

    def __len__(self) -> int:
        return self.size

    @property
    def nbytes(self) -> int:
        return int(self.size * self.dtype.itemsize + 0.5)

    def numpy(self) -> NDArray[Any]:
        return copy_from(self.dtype, self.address, self.size)
