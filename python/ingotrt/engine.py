"""The short way: build or load an engine, and call it with arrays."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ingotrt import _core
from ingotrt.arrays import NUMPY, Arrays, Shape, TensorInfo, arrays_for, queue_of
from ingotrt.capture import capture_id, relaxed_capture
from ingotrt.errors import LOGGER, Error, check
from ingotrt.samples import SampleCalibrator
from ingotrt.weights import TYPES

__all__ = ["Engine", "Outputs", "TensorInfo", "build", "load", "set_device"]

FilePath = str | os.PathLike[str]
#: One shape, or (min, opt, max).
ShapeRange = Sequence[int] | Sequence[Sequence[int]]


class Outputs(tuple[Any, ...]):
    """An engine's outputs, by position or by name."""

    names: Sequence[str]

    def __getitem__(self, key: Any) -> Any:
        return dict(zip(self.names, self, strict=True))[key] if isinstance(key, str) else super().__getitem__(key)


class Engine:
    """A function from arrays to arrays, which any number of threads may call at once."""

    def __init__(self, native: _core.ICudaEngine) -> None:
        """`native` must have been loaded on the current device."""
        if native.has_implicit_batch_dimension:
            raise Error("an implicit-batch engine runs only through IExecutionContext.execute")
        for name in native:
            if (
                native.get_tensor_format(name) != _core.TensorFormat.LINEAR
                or native.get_tensor_dtype(name) not in TYPES
            ):
                raise Error(f"no array has the type and layout of '{name}'; run this engine through IExecutionContext")
        self.native = native
        self.device = check(_core.create_device(LOGGER))
        self.inputs = self._tensors(_core.TensorIOMode.INPUT)
        self.outputs = self._tensors(_core.TensorIOMode.OUTPUT)
        self._input_names = [info.name for info in self.inputs]
        self._output_names = [info.name for info in self.outputs]
        self._gpu = None if self.device.uses_host_memory else self.device.ordinal
        # A context's memory is in use until its work is done, so only the same stream may have it next.
        self._runners: defaultdict[tuple[Arrays, Hashable], list[_core._Runner]] = defaultdict(list)
        self._latest: _core._Runner | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes inputs by position or name, and returns a new array, or Outputs if there are several.

        Outputs are of the inputs' library and device. On a GPU, the work is queued on that library's current stream.
        """
        results = self._run(self._in_order(args, kwargs))
        if len(results) == 1:
            return results[0]
        outputs = Outputs(results)
        outputs.names = self._output_names
        return outputs

    def infer(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Like a call, from inputs by name to outputs by name."""
        results = self._run(self._in_order((), inputs))
        return dict(zip(self._output_names, results, strict=True))

    def output_shapes(self, /, *args: Any, **kwargs: Any) -> list[Shape]:
        """The shapes that a call with these host arrays would return, with -1 where only running can tell."""
        return check(self._ask(_core._Runner.output_shapes, self._in_order(args, kwargs), NUMPY, queue_of(0))[1])

    def check_status(self) -> None:
        """Raises if finished work on GPU arrays met an index out of range or an overflow. Synchronize first.

        Calls with host arrays check for themselves.
        """
        for runners in list(self._runners.values()):
            for runner in runners:
                check(runner.check_status())

    def save(self, path: FilePath) -> None:
        """Whatever happens, `path` holds either its old bytes or the whole engine."""
        check(_core.write_file(os.fspath(path), check(self.native.serialize()), LOGGER))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, in this process or another, is loaded on the device that is current there."""
        return load, (bytes(check(self.native.serialize())),)

    def __repr__(self) -> str:
        def describe(tensors: list[TensorInfo]) -> str:
            return ", ".join(f"{info.name}: {info.dtype.name}{list(info.shape)}" for info in tensors)

        return f"<Engine ({describe(self.inputs)}) -> ({describe(self.outputs)}) on {self.device.name}>"

    def _tensors(self, mode: _core.TensorIOMode) -> list[TensorInfo]:
        native = self.native
        return [
            TensorInfo(
                name,
                native.get_tensor_dtype(name),
                tuple(native.get_tensor_shape(name)),
                mode == _core.TensorIOMode.INPUT and native.is_shape_inference_io(name),
            )
            for name in native
            if native.get_tensor_mode(name) == mode
        ]

    def _in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        names = self._input_names
        if len(args) + len(kwargs) == len(names):
            try:
                return [*args, *map(kwargs.__getitem__, names[len(args) :])] if kwargs else args
            except KeyError:
                pass
        given = [f"{len(args)} by position"] * bool(args) + list(kwargs)
        raise TypeError(f"the engine's inputs are {', '.join(names)}; it was given {', '.join(given) or 'none'}")

    def _run(self, given: Sequence[Any]) -> list[Any]:
        latest = self._latest
        results = latest.run_if_alike(given) if latest else NotImplemented
        return check(self._run_anew(given) if results is NotImplemented else results)

    def _run_anew(self, given: Sequence[Any]) -> list[Any] | None:
        arrays = arrays_for(given)
        if arrays.gpu not in (None, self._gpu):
            place = "the CPU" if self._gpu is None else f"GPU {self._gpu}"
            raise Error(f"the inputs are on GPU {arrays.gpu}, but the engine was loaded on {place}")
        stream = arrays.stream()
        if arrays.is_capturing():
            # The graph may be replayed at any time and on any stream, so it gets a context that nothing else uses.
            with relaxed_capture():
                return self._ask(_core._Runner.run, given, arrays, ("graph", capture_id(stream), stream))[1]
        self._latest, results = self._ask(_core._Runner.run, given, arrays, queue_of(stream))
        return results

    def _ask(
        self, method: Callable[..., Any], given: Sequence[Any], arrays: Arrays, queue: Hashable
    ) -> tuple[_core._Runner, Any]:
        """Calls `method` on a runner that no other thread is using. Returns the runner and its answer."""
        runners = self._runners[arrays, queue]
        while True:
            for runner in runners:
                if (answer := method(runner, given)) is not NotImplemented:
                    return runner, answer
            staging_device = self.device if arrays.gpu is None and self._gpu is not None else None
            context = check(self.native.create_execution_context())
            runners.append(_core._Runner(context, self.inputs, self.outputs, arrays, arrays.stream(), staging_device))


def set_device(name: str | int) -> None:
    """Chooses where engines are built and loaded from now on: "cpu", "reference" or a GPU's number."""
    check(_core.select_device(str(name), LOGGER))


def load(source: FilePath | bytes) -> Engine:
    """Loads an engine from its file or its bytes. An engine is a program: load only those that you trust."""
    _core.init_libnvinfer_plugins(None, "")
    runtime = _core.Runtime(LOGGER)
    is_path = isinstance(source, str | os.PathLike)
    return Engine(check(runtime.load_engine(source) if is_path else runtime.deserialize_cuda_engine(source)))


def parse(model: FilePath | bytes, network: _core.INetworkDefinition) -> None:
    parser = _core.OnnxParser(network, LOGGER)
    check(parser.parse(model) if isinstance(model, bytes) else parser.parse_from_file(model))


def add_profile(
    builder: _core.Builder,
    network: _core.INetworkDefinition,
    config: _core.IBuilderConfig,
    shapes: Mapping[str, ShapeRange],
) -> None:
    inputs = {tensor.name: tensor for tensor in map(network.get_input, range(network.num_inputs))}
    if unknown := shapes.keys() - inputs.keys():
        raise Error(f"shapes names {', '.join(sorted(unknown))}, but the model's inputs are {', '.join(inputs)}")
    profile = builder.create_optimization_profile()
    for name, tensor in inputs.items():
        if name in shapes:
            given = shapes[name]
            bounds = given if len(given) == 3 and isinstance(given[0], Sequence) else [given] * 3
            (profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape)(name, *bounds)
        elif -1 in tensor.shape:
            low, opt, high = (tuple(n if x == -1 else x for x in tensor.shape) for n in (1, 8, 32))
            raise Error(
                f"input '{name}' has the dynamic shape {tensor.shape}; give one shape, or a min, opt and max, "
                f"as in shapes={{'{name}': [{low}, {opt}, {high}]}}"
            )
    if shapes:
        check(config.add_optimization_profile(profile) >= 0)


def build(
    model: FilePath | bytes,
    *,
    shapes: Mapping[str, ShapeRange] | None = None,
    fp16: bool = False,
    bf16: bool = False,
    tf32: bool = True,
    int8: bool = False,
    fp8: bool = False,
    samples: Iterable[Any] | None = None,
    max_error: float | None = None,
    optimization_level: int = 3,
    timing_cache: FilePath | None = None,
) -> Engine:
    """Builds an engine for the current device from an ONNX file or its bytes.

    `shapes` gives each dynamic input one shape or its (min, opt, max). The precision flags permit; they do not force.
    `samples` are batches of real inputs, all of one shape, from which `int8` and `fp8` take their ranges. Layers stay
    in floating point as needed to keep the outputs' relative error on them within `max_error`.
    `timing_cache` is a file that keeps the tuner's decisions for later builds.
    """
    _core.init_libnvinfer_plugins(None, "")
    builder = _core.Builder(LOGGER)
    network, config = check(builder.create_network()), check(builder.create_builder_config())
    parse(model, network)
    add_profile(builder, network, config, shapes or {})
    for flag, wanted in {"FP16": fp16, "BF16": bf16, "TF32": tf32, "INT8": int8, "FP8": fp8}.items():
        (config.set_flag if wanted else config.clear_flag)(_core.BuilderFlag[flag])
    config.builder_optimization_level = optimization_level
    if timing_cache:
        known = Path(timing_cache).read_bytes() if Path(timing_cache).exists() else b""
        check(config.set_timing_cache(check(config.create_timing_cache(known)), ignore_mismatch=False))
    if max_error is not None:
        config.set_max_error(max_error)
    with contextlib.ExitStack() as stack:
        if samples is not None:
            if not int8 and not fp8:
                raise Error("samples serve only int8=True or fp8=True")
            calibrator = config.int8_calibrator = SampleCalibrator(network, samples)
            stack.callback(calibrator.free_buffers)
            check(config.set_calibration_profile(calibrator.profile(builder)))
        engine = Engine(check(builder.build_engine_with_config(network, config)))
    if timing_cache:
        check(_core.write_file(os.fspath(timing_cache), config.get_timing_cache().serialize(), LOGGER))
    return engine
