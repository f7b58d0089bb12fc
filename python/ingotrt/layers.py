"""TensorRT lists a network's layers as plain ILayer, and programs cast one by assigning its `__class__`.

Here a listed layer has its own class from the start. That shows in one place: activation and pooling layers have a
`type` of their own, which hides the LayerType. So a listed layer gives the LayerType until it has been cast.
"""

from typing import Any

from ingotrt._core import IActivationLayer, ILayer, IPoolingLayer


def set_attribute(layer: ILayer, name: str, value: Any) -> None:
    if name != "__class__":
        object.__setattr__(layer, name, value)
    elif isinstance(layer, value):
        layer._is_listed = value is ILayer
    else:
        raise TypeError(f"layer '{layer.name}' is an {type(layer).__name__}, and cannot become an {value.__name__}")


def either_type(own: Any) -> property:
    return property(lambda layer: (ILayer.type if layer._is_listed else own).__get__(layer), own.fset)


ILayer._network, ILayer._is_listed = None, False
ILayer.__setattr__ = set_attribute
IActivationLayer.type = either_type(IActivationLayer.type)
IPoolingLayer.type = either_type(IPoolingLayer.type)
