"""Runs several requests as one inference, for models that treat the items along axis 0 independently."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ingotrt.arrays import NUMPY, Shape
from ingotrt.engine import Engine
from ingotrt.errors import Error

Tensors = dict[str, NDArray[Any]]
#: What a request can do wrong.
REQUEST_ERRORS = (Error, TypeError, ValueError, OverflowError)


@dataclass
class Request:
    inputs: Tensors
    #: What the request would get if it ran alone.
    output_shapes: list[Shape]
    result: Tensors | Exception | None = None


class Batcher:
    """Requests of equal item shapes run together. So do those that differ only in the inputs in `padding`.

    Padding must not change a model's answers, as with token ids beside an attention mask. It is cut off the outputs.
    """

    def __init__(self, engine: Engine, padding: Mapping[str, float] | None = None) -> None:
        self.engine, self.padding = engine, dict(padding or {})
        if unknown := self.padding.keys() - {info.name for info in engine.inputs}:
            raise Error(f"padding names {', '.join(sorted(unknown))}, which the engine does not have: {engine}")

    def __call__(self, requests: Sequence[Mapping[str, Any]]) -> list[Tensors | Exception]:
        """Each request's outputs by name, or the exception that it alone caused."""
        parsed = [self.parse(inputs) for inputs in requests]
        groups: defaultdict[Hashable, list[Request]] = defaultdict(list)
        for request in parsed:
            if request.result is None:
                groups[self.group_of(request)].append(request)
        for group in groups.values():
            self.run_or_split(group)
        return [request.result for request in parsed if request.result is not None]

    def parse(self, given: Mapping[str, Any]) -> Request:
        try:
            shapes = self.engine.output_shapes(**given)
            return Request({x.name: NUMPY.prepare(x.name, given[x.name], x.dtype) for x in self.engine.inputs}, shapes)
        except REQUEST_ERRORS as error:
            return Request({}, [], error)

    def group_of(self, request: Request) -> Hashable:
        shapes = [x.shape for x in request.inputs.values()] + request.output_shapes
        has_batch_axis = all(shape and shape[0] == shapes[0][0] and -1 not in shape for shape in shapes)
        if not has_batch_axis or any(info.is_shape_tensor for info in self.engine.inputs):
            return id(request)
        return tuple(x.shape[1:] for name, x in request.inputs.items() if name not in self.padding)

    def run_or_split(self, group: list[Request]) -> None:
        """Halving finds a request with bad data, and batches that fit the engine's profile."""
        try:
            self.run(group)
        except REQUEST_ERRORS as error:
            if len(group) == 1:
                group[0].result = error
            else:
                self.run_or_split(group[: len(group) // 2])
                self.run_or_split(group[len(group) // 2 :])

    def run(self, group: list[Request]) -> None:
        inputs = {name: self.join(name, [request.inputs[name] for request in group]) for name in group[0].inputs}
        outputs = self.engine.infer(inputs)
        if len(group) == 1:
            group[0].result = outputs
            return
        if any(len(y) != sum(request.output_shapes[0][0] for request in group) for y in outputs.values()):
            raise Error("axis 0 of an output is not the batch")
        start = 0
        for request in group:
            request.result = {
                name: y[start:][tuple(map(slice, shape))].copy()
                for (name, y), shape in zip(outputs.items(), request.output_shapes, strict=True)
            }
            start += request.output_shapes[0][0]

    def join(self, name: str, parts: list[NDArray[Any]]) -> NDArray[Any]:
        if len(parts) == 1:
            return parts[0]
        if name in self.padding:
            longest = np.max([part.shape for part in parts], axis=0)
            gaps = ([(0, 0), *((0, gap) for gap in (longest - part.shape)[1:])] for part in parts)
            parts = [np.pad(x, gap, constant_values=self.padding[name]) for x, gap in zip(parts, gaps, strict=True)]
        return np.concatenate(parts)
