"""Runs one inference at a time on an execution context, from arrays to arrays."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ingotrt._core import DataType, Device, ICudaEngine, IOutputAllocator
from ingotrt.arrays import NUMPY, Arrays
from ingotrt.errors import check

Shape = tuple[int, ...]


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: DataType
    #: -1 where an extent varies.
    shape: Shape
    #: Whether its values decide other tensors' shapes, and so are read from host memory.
    is_shape_tensor: bool


class Staging:
    """Device memory for the tensors of callers whose arrays are in host memory, and a stream to copy them on."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.stream = check(device.create_stream())
        self.buffers: dict[str, tuple[int, int]] = {}
        weakref.finalize(self, Staging.release, device, self.stream, self.buffers).atexit = False

    @staticmethod
    def release(device: Device, stream: int, buffers: dict[str, tuple[int, int]]) -> None:
        device.destroy_stream(stream)
        for address, _ in buffers.values():
            device.free(address)

    def buffer(self, name: str, size: int) -> int:
        if name in self.buffers and self.buffers[name][1] < size:
            self.device.free(self.buffers.pop(name)[0])
        if name not in self.buffers:
            self.buffers[name] = check(self.device.allocate(max(size, 1)) or None), size
        return self.buffers[name][0]

    def upload(self, name: str, address: int, size: int) -> int:
        buffer = self.buffer(name, size)
        check(self.device.copy(buffer, address, size, self.stream))
        return buffer

    def download(self, name: str, address: int, size: int) -> None:
        check(self.device.copy(address, self.buffers[name][0], size, self.stream))


class LateOutput(IOutputAllocator):
    """An output whose shape depends on the data."""

    def __init__(self, info: TensorInfo) -> None:
        super().__init__()
        self.info = info
        self.arrays = NUMPY
        self.staging: Staging | None = None
        self.flat: Any = None
        self.shape: Shape = ()

    def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
        self.flat = self.arrays.empty((-(-size // self.info.dtype.itemsize),), self.arrays.native_type(self.info.dtype))
        return self.staging.buffer(name, size) if self.staging else self.arrays.address(self.flat)

    def notify_shape(self, name: str, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)

    def take(self) -> Any:
        flat, self.flat = self.flat, None
        return flat[: math.prod(self.shape)].reshape(self.shape)


class Runner:
    def __init__(
        self, engine: ICudaEngine, inputs: list[TensorInfo], outputs: list[TensorInfo], staging: Staging | None
    ) -> None:
        self.engine, self.inputs, self.outputs, self.staging = engine, inputs, outputs, staging
        self.context = check(engine.create_execution_context())
        self.late = {info.name: LateOutput(info) for info in outputs}
        self.has_shape_tensors = any(info.is_shape_tensor for info in inputs)
        self.input_shapes: list[Shape] | None = None
        self.output_shapes: list[Shape] = []

    def fits(self, profile: int, info: TensorInfo, x: Any) -> bool:
        if info.is_shape_tensor:
            (low, _, high), actual = self.engine.get_tensor_profile_values(profile, info.name), x.reshape(-1)
        else:
            (low, _, high), actual = self.engine.get_tensor_profile_shape(info.name, profile), x.shape
        return len(actual) == len(low) and all(a <= b <= c for a, b, c in zip(low, actual, high, strict=True))

    def choose_profile(self, values: list[Any], stream: int) -> None:
        """The first that fits. If none does, setting the shapes will say why."""
        for profile in range(self.engine.num_optimization_profiles):
            if all(self.fits(profile, info, x) for info, x in zip(self.inputs, values, strict=True)):
                if profile != self.context.active_optimization_profile:
                    check(self.context.set_optimization_profile_async(profile, stream))
                return

    def set_shapes(self, values: list[Any], stream: int) -> None:
        self.input_shapes = None
        if self.engine.num_optimization_profiles > 1:
            self.choose_profile(values, stream)
        for info, x in zip(self.inputs, values, strict=True):
            check(self.context.set_input_shape(info.name, x.shape))
            if info.is_shape_tensor:
                check(self.context.set_tensor_address(info.name, NUMPY.address(x)))
        self.output_shapes = [tuple(check(self.context.get_tensor_shape(info.name))) for info in self.outputs]
        for info, shape in zip(self.outputs, self.output_shapes, strict=True):
            check(self.context.set_output_allocator(info.name, self.late[info.name] if -1 in shape else None))
        if not self.has_shape_tensors:
            self.input_shapes = [x.shape for x in values]

    def run(self, arrays: Arrays, values: list[Any], stream: int) -> list[Any]:
        """Starts the inference of prepared `values`. Outputs in host memory are complete on return."""
        staging = self.staging
        if staging:
            stream = staging.stream
        if [x.shape for x in values] != self.input_shapes:
            self.set_shapes(values, stream)

        addresses: list[int] = []
        results: list[Any] = []
        for info, x in zip(self.inputs, values, strict=True):
            if info.is_shape_tensor:
                addresses.append(NUMPY.address(x))
            elif staging:
                addresses.append(staging.upload(info.name, arrays.address(x), x.nbytes))
            else:
                addresses.append(arrays.address(x))
        for info, shape in zip(self.outputs, self.output_shapes, strict=True):
            if -1 in shape:
                self.late[info.name].arrays, self.late[info.name].staging = arrays, staging
                results.append(None)
                addresses.append(0)
            else:
                y = arrays.empty(shape, arrays.native_type(info.dtype))
                results.append(y)
                addresses.append(staging.buffer(info.name, y.nbytes) if staging else arrays.address(y))
        check(self.context.enqueue(addresses, stream))

        for index, info in enumerate(self.outputs):
            if results[index] is None:
                results[index] = self.late[info.name].take()
            if staging:
                staging.download(info.name, arrays.address(results[index]), results[index].nbytes)
        if staging:
            check(staging.device.synchronize(stream))
        if arrays.gpu is None:
            check(self.context.check_status())
        return results
