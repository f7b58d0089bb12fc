"""The base classes of plugins written in Python, and the fields that creators take."""

import copy
import ctypes
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ingotrt._core import (
    DynamicPluginTensorDesc,
    IPluginRegistry,
    PluginCapabilityType,
    PluginFieldType,
    PluginTensorDesc,
    TensorRTPhase,
)

__all__ = [
    "DimsExprs",
    "IPluginCapability",
    "IPluginCreatorV3One",
    "IPluginResource",
    "IPluginResourceContext",
    "IPluginV3",
    "IPluginV3OneBuild",
    "IPluginV3OneCore",
    "IPluginV3OneRuntime",
    "PluginField",
    "PluginFieldCollection",
]

#: The types that are not here are raw bytes.
FIELD_TYPES: dict[PluginFieldType, np.dtype[Any]] = {
    PluginFieldType.FLOAT16: np.dtype(np.float16),
    PluginFieldType.FLOAT32: np.dtype(np.float32),
    PluginFieldType.FLOAT64: np.dtype(np.float64),
    PluginFieldType.BF16: np.dtype(np.uint16),
    PluginFieldType.INT8: np.dtype(np.int8),
    PluginFieldType.INT16: np.dtype(np.int16),
    PluginFieldType.INT32: np.dtype(np.int32),
    PluginFieldType.INT64: np.dtype(np.int64),
    PluginFieldType.DIMS: np.dtype([("nbDims", np.int32), ("d", np.int64, 8)], align=True),
}
BYTE: np.dtype[Any] = np.dtype(np.uint8)


class PluginField:
    """A named array. Numbers are converted to `type`; bytes and text are taken as they are."""

    def __init__(
        self, name: str = "", data: ArrayLike | None = None, type: PluginFieldType = PluginFieldType.UNKNOWN
    ) -> None:
        self.name, self.type = name, type
        dtype = FIELD_TYPES.get(type)
        if isinstance(data, str):
            data = data.encode() + b"\0"
        if data is None or isinstance(data, bytes | bytearray):
            self.data = np.frombuffer(data or b"", dtype or BYTE)
        elif dtype is None or type == PluginFieldType.BF16:
            self.data = np.frombuffer(np.asarray(data).tobytes(), dtype or BYTE)
        else:
            self.data = np.ravel(np.asarray(data, dtype))

    @property
    def size(self) -> int:
        return self.data.size

    def to_raw(self) -> tuple[str, bytes, PluginFieldType, int]:
        field = PluginField(self.name, self.data, self.type)  # Its attributes may have been assigned since.
        return field.name, field.data.tobytes(), field.type, field.size

    @staticmethod
    def from_raw(name: str, address: int, type: PluginFieldType, length: int) -> "PluginField":
        size = length * FIELD_TYPES.get(type, BYTE).itemsize
        return PluginField(name, ctypes.string_at(address, size) if address else None, type)


class PluginFieldCollection(list[PluginField]):
    pass


class DimsExprs(list[Any]):
    """A shape made of IDimensionExpr: a copy of another, or a given number of empty places."""

    def __init__(self, source: int | Iterable[Any] = 0) -> None:
        super().__init__([None] * source if isinstance(source, int) else source)


class IPluginV3:
    """A plugin. It usually derives from the three capabilities too."""

    def get_capability_interface(self, type: PluginCapabilityType) -> object:
        return self

    def clone(self) -> "IPluginV3":
        return copy.copy(self)


class IPluginCapability:
    pass


class IPluginResource:
    """Something that plugins share under a key of the registry. Define clone() and release()."""


class IPluginResourceContext:
    """What attach_to_context is given. It offers nothing."""


class IPluginV3OneCore(IPluginCapability):
    plugin_name: str
    plugin_version = "1"
    plugin_namespace = ""


class IPluginV3OneBuild(IPluginCapability):
    """Define get_output_data_types(input_types), get_output_shapes(inputs, shape_inputs, expr_builder) and
    supports_format_combination(pos, in_out, num_inputs)."""

    num_outputs = 1

    def configure_plugin(self, inp: list[DynamicPluginTensorDesc], out: list[DynamicPluginTensorDesc]) -> None:
        pass

    def get_workspace_size(self, inp: list[DynamicPluginTensorDesc], out: list[DynamicPluginTensorDesc]) -> int:
        return 0

    def get_valid_tactics(self) -> list[int]:
        return []


class IPluginV3OneRuntime(IPluginCapability):
    """Define enqueue(input_desc, output_desc, inputs, outputs, workspace, stream), which gets device addresses.

    To run on the CPU, also define enqueue_on_host(input_desc, output_desc, inputs, outputs, workspace).
    """

    def set_tactic(self, tactic: int) -> None:
        pass

    def on_shape_change(self, inp: list[PluginTensorDesc], out: list[PluginTensorDesc]) -> None:
        pass

    def attach_to_context(self, context: IPluginResourceContext) -> object:
        return self.clone() if isinstance(self, IPluginV3) else copy.copy(self)

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        """What the creator is given when the engine is loaded. There is no default, which would lose the state."""
        raise NotImplementedError("a plugin must define get_fields_to_serialize")


class IPluginCreatorV3One:
    name: str
    plugin_version = "1"
    plugin_namespace = ""
    field_names: Iterable[PluginField] = ()

    def create_plugin(self, name: str, field_collection: PluginFieldCollection, phase: TensorRTPhase) -> object:
        raise NotImplementedError("a creator must define create_plugin")


class SharedResources:
    """The registry's resources that are written in Python, each with a count of its users."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.entries: dict[str, tuple[Any, int]] = {}

    def acquire(self, key: str, resource: Any) -> Any:
        with self.lock:
            shared, users = self.entries.get(key) or (resource.clone(), 0)
            self.entries[key] = shared, users + 1
            return shared

    def release(self, key: str) -> int:
        with self.lock:
            if key not in self.entries:
                return 1
            shared, users = self.entries.pop(key)
            if users > 1:
                self.entries[key] = shared, users - 1
            else:
                shared.release()
            return 0


RESOURCES = SharedResources()
IPluginRegistry.acquire_plugin_resource = staticmethod(RESOURCES.acquire)
IPluginRegistry.release_plugin_resource = staticmethod(RESOURCES.release)
