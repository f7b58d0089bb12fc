"""IPluginV2DynamicExt for plugins written in Python. Ingot sees them as IPluginV3."""

import abc
import copy
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from ingotrt._core import DataType, NativePluginCreator, TensorRTPhase
from ingotrt.plugins import (
    DimsExprs,
    IPluginV3,
    IPluginV3OneBuild,
    IPluginV3OneCore,
    IPluginV3OneRuntime,
    PluginField,
    PluginFieldCollection,
)

__all__ = ["IPluginCreator", "IPluginV2DynamicExt"]

#: The one field in which an engine keeps what `serialize` returned.
SERIALIZED = "ingotrt.serialized"


class IPluginV2DynamicExt:
    """Define get_output_datatype(index, input_types), get_output_dimensions(index, inputs, expr_builder),
    supports_format_combination(pos, in_out, num_inputs), serialize() and
    enqueue(input_desc, output_desc, inputs, outputs, workspace, stream); to run on the CPU, also enqueue_on_host."""

    plugin_type: str
    plugin_version = "1"
    plugin_namespace = ""
    num_outputs = 1

    def configure_plugin(self, inp: list[Any], out: list[Any]) -> None:
        pass

    def get_workspace_size(self, input_desc: list[Any], output_desc: list[Any]) -> int:
        return 0

    def initialize(self) -> int | None:
        return 0

    def terminate(self) -> None:
        pass

    def clone(self) -> "IPluginV2DynamicExt":
        return copy.copy(self)

    def _as_v3(self) -> "Adapter":
        return Adapter(self)


class IPluginCreator(abc.ABC):
    name: str
    plugin_version = "1"
    plugin_namespace = ""
    field_names: Iterable[PluginField] = ()

    @abc.abstractmethod
    def create_plugin(self, name: str, field_collection: PluginFieldCollection) -> IPluginV2DynamicExt | None: ...

    def deserialize_plugin(self, name: str, serialized_plugin: bytes) -> IPluginV2DynamicExt | None:
        raise NotImplementedError("a creator must define deserialize_plugin")

    def _create_v3(self, name: str, fields: PluginFieldCollection, phase: TensorRTPhase) -> "Adapter | None":
        if [field.name for field in fields] == [SERIALIZED]:
            plugin = self.deserialize_plugin(name, fields[0].data.tobytes())
        else:
            plugin = self.create_plugin(name, fields)
        return None if plugin is None else Adapter(plugin)


IPluginCreator.register(NativePluginCreator)


class Adapter(IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime):
    def __init__(self, plugin: Any) -> None:
        self.plugin, self.is_initialized = plugin, False
        self.plugin_name, self.num_outputs = plugin.plugin_type, plugin.num_outputs
        self.plugin_version, self.plugin_namespace = plugin.plugin_version, plugin.plugin_namespace
        for name in ("enqueue", "enqueue_on_host"):
            if hasattr(plugin, name):
                setattr(self, name, getattr(plugin, name))

    def __del__(self) -> None:
        if self.is_initialized:
            self.plugin.terminate()

    def clone(self) -> "Adapter":
        return Adapter(self.plugin.clone())

    def get_output_data_types(self, input_types: list[DataType]) -> list[DataType]:
        return [self.plugin.get_output_datatype(index, input_types) for index in range(self.num_outputs)]

    def get_output_shapes(self, inputs: list[DimsExprs], shape_inputs: object, builder: object) -> list[DimsExprs]:
        return [self.plugin.get_output_dimensions(index, inputs, builder) for index in range(self.num_outputs)]

    def supports_format_combination(self, pos: int, in_out: list[Any], num_inputs: int) -> bool:
        return bool(self.plugin.supports_format_combination(pos, [tensor.desc for tensor in in_out], num_inputs))

    def configure_plugin(self, inp: list[Any], out: list[Any]) -> None:
        self.plugin.configure_plugin(inp, out)

    def get_workspace_size(self, inp: list[Any], out: list[Any]) -> int:
        def largest(x: Any) -> SimpleNamespace:
            return SimpleNamespace(dims=x.max, type=x.desc.type, format=x.desc.format, scale=x.desc.scale)

        return self.plugin.get_workspace_size(list(map(largest, inp)), list(map(largest, out)))

    def on_shape_change(self, inp: list[Any], out: list[Any]) -> None:
        def fixed(desc: Any) -> SimpleNamespace:
            return SimpleNamespace(desc=desc, min=desc.dims, opt=desc.dims, max=desc.dims)

        self.plugin.configure_plugin(list(map(fixed, inp)), list(map(fixed, out)))
        if not self.is_initialized:
            if status := self.plugin.initialize():
                raise RuntimeError(f"initialize returned {status}")
            self.is_initialized = True

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        data = self.plugin.serialize()
        return PluginFieldCollection([PluginField(SERIALIZED, data.encode() if isinstance(data, str) else bytes(data))])
