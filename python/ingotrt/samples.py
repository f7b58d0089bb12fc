"""Calibration from arrays, for `build`."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from ingotrt import _core
from ingotrt.arrays import NUMPY, Shape
from ingotrt.callbacks import IInt8EntropyCalibrator2
from ingotrt.errors import LOGGER, Error, check


class SampleCalibrator(IInt8EntropyCalibrator2):
    """Reads one batch at a time. A batch is the inputs by name, or the array of a model's only input."""

    def __init__(self, network: _core.INetworkDefinition, samples: Iterable[Any]) -> None:
        super().__init__()
        self.types = {x.name: x.dtype for x in map(network.get_input, range(network.num_inputs))}
        batches = map(self.prepare, samples)
        first = next(batches, None)
        if first is None:
            raise Error("there are no samples")
        self.shapes: dict[str, Shape] = {name: x.shape for name, x in first.items()}
        self.batches = itertools.chain([first], batches)
        self.device = check(_core.create_device(LOGGER))
        self.buffers: dict[str, int] = {}

    def prepare(self, batch: Any) -> dict[str, Any]:
        if not isinstance(batch, Mapping) and len(self.types) == 1:
            batch = dict.fromkeys(self.types, batch)
        if not isinstance(batch, Mapping) or not self.types.keys() <= batch.keys():
            raise Error(f"each sample must map the names {', '.join(self.types)} to arrays")
        return {name: NUMPY.prepare(name, batch[name], dtype) for name, dtype in self.types.items()}

    def profile(self, builder: _core.Builder) -> _core.IOptimizationProfile:
        profile = builder.create_optimization_profile()
        for name, shape in self.shapes.items():
            profile.set_shape(name, shape, shape, shape)
        return profile

    def free_buffers(self) -> None:
        while self.buffers:
            self.device.free(self.buffers.popitem()[1])

    def get_batch(self, names: list[str]) -> list[int] | None:
        batch = next(self.batches, None)
        if batch is None:
            return None
        for name, x in batch.items():
            if x.shape != self.shapes[name]:
                raise Error(f"all samples must have one shape, but '{name}' has {self.shapes[name]} and {x.shape}")
            if name not in self.buffers:
                self.buffers[name] = check(self.device.allocate(max(x.nbytes, 1)) or None)
            check(self.device.copy(self.buffers[name], NUMPY.address(x), x.nbytes))
        check(self.device.synchronize(0))
        return [self.buffers[name] for name in names]

    def get_batch_size(self) -> int:
        return 1

    def read_calibration_cache(self) -> None:
        return None

    def write_calibration_cache(self, cache: bytes) -> None:
        pass
