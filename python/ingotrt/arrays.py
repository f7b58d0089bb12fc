"""What running an engine needs of an array library. PyTorch and CuPy are imported only for their own arrays."""

import importlib
import importlib.util
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ingotrt._core import DataType, _dense_address
from ingotrt.weights import TYPES, nptype

DLPACK_CUDA = 2
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
#: What kernels may assume of an address on the GPU.
GPU_ALIGNMENT = 256

Shape = tuple[int, ...]


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: DataType
    #: -1 where an extent varies.
    shape: Shape
    #: Whether its values decide other tensors' shapes, and so are read from host memory.
    is_shape_tensor: bool


class Arrays:
    """One library's arrays on one device. This class itself stands for NumPy's."""

    #: The GPU's number, or None for host memory.
    gpu: int | None = None

    def __init__(self) -> None:
        self.library: Any = np
        self.native_type = cache(self._native_type)

    def _native_type(self, dtype: DataType) -> Any:
        return np.dtype(nptype(dtype))

    def adopt(self, x: Any) -> Any:
        """`x` as an array of this kind, in its own element type, without a copy if that can be."""
        if type(x) is np.ndarray:
            return x
        is_foreign = hasattr(x, "__dlpack__") and not hasattr(x, "__array__")
        return np.from_dlpack(x) if is_foreign else np.asarray(x)

    def type_name(self, x: Any) -> str:
        return x.dtype.name

    def dense(self, x: Any, native_type: Any) -> Any:
        return np.require(x, native_type, ["C_CONTIGUOUS", "ALIGNED"])

    def empty(self, shape: Shape, strides: Shape, native_type: Any) -> Any:
        """A dense array. `strides` are its own, in elements."""
        return self.library.empty(shape, native_type)

    def address(self, x: Any) -> int:
        return _dense_address(x)

    def address_if_ready(self, x: Any, native_type: Any) -> int | None:
        """The quick way for an input that needs no conversion. None is always a right answer."""
        return _dense_address(x) if type(x) is np.ndarray and x.dtype is native_type else None

    def stream(self) -> int:
        return 0

    def is_capturing(self) -> bool:
        """Whether the current stream's work goes into a CUDA graph."""
        return False

    def is_current(self, stream: int) -> bool:
        """Whether work that is queued now follows all earlier work on `stream`, and goes into no graph."""
        return stream == self.stream() != PER_THREAD_STREAM and not self.is_capturing()

    def prepare(self, name: str, value: Any, dtype: DataType) -> Any:
        """`value` as a dense array of `dtype`. Whole numbers are never changed by the conversion."""
        x, wanted = self.adopt(value), self.native_type(dtype)
        if x.dtype != wanted:
            self.check_conversion(name, x, TYPES[dtype][0])
        return self.dense(x, wanted)

    def convert(self, info: TensorInfo, value: Any) -> tuple[Any, int]:
        """An input as the engine takes it, and its address."""
        arrays = self
        if info.is_shape_tensor:
            arrays, value = NUMPY, value.tolist() if hasattr(value, "tolist") else value
        x = arrays.prepare(info.name, value, info.dtype)
        return x, arrays.address(x)

    def check_conversion(self, name: str, x: Any, target: str) -> None:
        source = self.type_name(x)
        is_whole = source.startswith(("bool", "int", "uint"))
        if 0 in x.shape or ("float" in target and (is_whole or "float" in source)):
            return
        if not is_whole:
            raise TypeError(f"input '{name}' takes {target}, not {source}")
        (low, high), (own_low, own_high) = limits(target), limits(source)
        if (own_low < low and int(x.min()) < low) or (own_high > high and int(x.max()) > high):
            raise OverflowError(f"input '{name}' has values that do not fit its type, {target}")


@cache
def limits(whole_type: str) -> tuple[int, int]:
    return (0, 1) if whole_type == "bool" else (np.iinfo(whole_type).min, np.iinfo(whole_type).max)


class TorchArrays(Arrays):
    def __init__(self, gpu: int | None) -> None:
        super().__init__()
        self.library, self.gpu = importlib.import_module("torch"), gpu
        self.device = self.library.device("cpu" if gpu is None else f"cuda:{gpu}")
        self.alignment = 1 if gpu is None else GPU_ALIGNMENT

    def _native_type(self, dtype: DataType) -> Any:
        return getattr(self.library, TYPES[dtype][0])

    def adopt(self, x: Any) -> Any:
        if not isinstance(x, self.library.Tensor):
            x = self.library.from_dlpack(x) if gpu_of(x) is not None else self.library.tensor(NUMPY.adopt(x).copy())
        return x if x.device == self.device else x.to(self.device)

    def type_name(self, x: Any) -> str:
        return str(x.dtype).removeprefix("torch.")

    def dense(self, x: Any, native_type: Any) -> Any:
        x = (x if x.dtype is native_type else x.to(native_type)).contiguous()
        return x.clone() if x.is_neg() or x.data_ptr() % self.alignment else x

    def empty(self, shape: Shape, strides: Shape, native_type: Any) -> Any:
        return self.library.empty_strided(shape, strides, dtype=native_type, device=self.device)  # Faster than empty.

    def address(self, x: Any) -> int:
        return x.data_ptr()

    def address_if_ready(self, x: Any, native_type: Any) -> int | None:
        if type(x) is not self.library.Tensor or x.dtype is not native_type or x.device != self.device:
            return None
        address = x.data_ptr()
        return address if x.is_contiguous() and not x.is_neg() and not address % self.alignment else None

    def stream(self) -> int:
        # torch.cuda.current_stream() takes several microseconds. Triton and Inductor use this call too.
        return 0 if self.gpu is None else self.library._C._cuda_getCurrentRawStream(self.gpu)

    def is_capturing(self) -> bool:
        return self.gpu is not None and self.library._C._cuda_isCurrentStreamCapturing()


class CupyArrays(Arrays):
    def __init__(self, gpu: int) -> None:
        super().__init__()
        self.library, self.gpu = importlib.import_module("cupy"), gpu

    def adopt(self, x: Any) -> Any:
        is_foreign = not isinstance(x, self.library.ndarray) and gpu_of(x) is not None
        return self.library.asarray(self.library.from_dlpack(x) if is_foreign else x)

    def dense(self, x: Any, native_type: Any) -> Any:
        x = x.astype(native_type, order="C", copy=False)
        return x.copy() if x.data.ptr % GPU_ALIGNMENT else x

    def address(self, x: Any) -> int:
        return x.data.ptr

    def address_if_ready(self, x: Any, native_type: Any) -> int | None:
        if type(x) is not self.library.ndarray or x.dtype != native_type or not x.flags.c_contiguous:
            return None
        return x.data.ptr if x.data.device_id == self.gpu and not x.data.ptr % GPU_ALIGNMENT else None

    def stream(self) -> int:
        return self.library.cuda.get_current_stream().ptr

    def is_capturing(self) -> bool:
        stream = self.library.cuda.get_current_stream()
        return stream.ptr > LEGACY_STREAM and stream.is_capturing()


NUMPY = Arrays()
torch_arrays = cache(TorchArrays)
cupy_arrays = cache(CupyArrays)


@cache
def library_of(kind: type) -> str:
    """The package that defines the array type, which a subclass of another package's may hide."""
    return next((base.__module__ for base in kind.__mro__ if base.__module__ in ("torch", "cupy")), "")


def gpu_of(x: Any) -> int | None:
    kind, index = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else (None, None)
    return index if kind == DLPACK_CUDA else None


def arrays_like(x: Any) -> Arrays:
    if type(x) is np.ndarray:
        return NUMPY
    library = library_of(x.__class__)
    if library == "torch":
        return torch_arrays(x.get_device() if x.is_cuda else None)
    if library == "cupy":
        return cupy_arrays(x.data.device_id)
    gpu = gpu_of(x)
    if gpu is None:
        return NUMPY
    if importlib.util.find_spec("cupy"):
        return cupy_arrays(gpu)
    if importlib.util.find_spec("torch"):
        return torch_arrays(gpu)
    raise TypeError(f"the outputs for a {type(x).__name__} on the GPU are made by CuPy or PyTorch; install either")


def arrays_for(values: Sequence[Any]) -> Arrays:
    """The kind of the first input that is on a GPU, or else of the first input."""
    first = None
    for x in values:
        kind = arrays_like(x)
        if kind.gpu is not None:
            return kind
        first = first or kind
    return first or NUMPY


def queue_of(stream: int) -> Hashable:
    """Equal for work that runs in order. One handle stands for another stream on each thread."""
    return (stream, threading.get_ident()) if stream == PER_THREAD_STREAM else stream
