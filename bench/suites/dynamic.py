"""One FP16 engine for batch 1 to 64, and for BERT length 8 to 512, beside a static engine for each shape.

Both run in this process as a plain loop of enqueues. The host's cost of a new shape is that of setting it and
enqueueing, in a context that has so far run only the profile's opt.
"""

import argparse
import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

import ingotrt
from catalog import Array, Model
from harness import Bench, absolute, add_models_argument, chosen_models, markdown, report
from measure import TOLERANCES, build_arguments, figure
from samples import BenchError, Sample

#: A batch size, and for a model that takes any length, that too.
Size = tuple[int, ...]

#: min, opt and max, and the shapes between them.
PROFILES: dict[int, list[Size]] = {1: [(1,), (8,), (64,)], 2: [(1, 8), (8, 128), (64, 512)]}
BETWEEN: dict[int, list[Size]] = {1: [(3,), (12,), (40,)], 2: [(1, 100), (2, 384), (24, 200)]}
NEW_SHAPES = 40


@dataclass
class Row:
    size: Size
    dynamic_ms: float
    static_ms: float
    difference: float


@dataclass
class Result:
    model: str
    build_s: float = 0
    plan_mib: float = 0
    activations_mib: float = 0
    new_shape_us: list[float] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)


def size(text: str) -> Size:
    return tuple(map(int, text.split("x")))


def label(size: Size) -> str:
    return "x".join(map(str, size))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models_argument(parser, default=["resnet50", "efficientnet_b0", "bert_any_length"])
    add = parser.add_argument
    add("--sizes", nargs="+", type=size, help="batches, or for bert_any_length BATCHxLENGTH, to time instead")
    add("--engines", type=absolute, help="folder that keeps the engines; those that it has are not built again")


def at_size(model: Model, size: Size) -> Model:
    return replace(model, item_shape=size[1:]) if model.any_length else model


class Session:
    """A context with buffers for the largest size that it will see."""

    def __init__(self, path: Path, model: Model, largest: Size) -> None:
        self.engine, self.model = ingotrt.load(path), model
        self.context = self.engine.native.create_execution_context()
        self.device = self.engine.device
        self.stream = self.device.create_stream()
        self.set_shapes(self.shapes(largest))
        self.buffers: dict[str, int] = {}
        for tensor in (*self.engine.inputs, *self.engine.outputs):
            count = math.prod(self.context.get_tensor_shape(tensor.name))
            self.buffers[tensor.name] = self.device.allocate(count * tensor.dtype.itemsize)
            self.context.set_tensor_address(tensor.name, self.buffers[tensor.name])
        self.upload(largest)

    def close(self) -> None:
        self.wait()
        self.device.destroy_stream(self.stream)
        for address in self.buffers.values():
            self.device.free(address)

    def shapes(self, size: Size) -> dict[str, Size]:
        return {tensor.name: (size[0], *at_size(self.model, size).item_shape) for tensor in self.engine.inputs}

    def set_shapes(self, shapes: dict[str, Size]) -> None:
        for name, shape in shapes.items():
            self.context.set_input_shape(name, shape)

    def upload(self, size: Size) -> None:
        for name, one in at_size(self.model, size).inputs(1).items():
            x = np.repeat(one.astype(np.float16) if one.dtype == np.float32 else one, size[0], axis=0)
            self.device.copy(self.buffers[name], x.ctypes.data, x.nbytes, self.stream)
            self.wait()

    def enqueue(self) -> None:
        if not self.context.execute_async_v3(self.stream):
            raise BenchError(f"an inference of {self.model.name} failed")

    def wait(self) -> None:
        self.device.synchronize(self.stream)

    def output(self, size: Size) -> Array:
        self.set_shapes(self.shapes(size))
        self.upload(size)
        self.enqueue()
        y = np.empty(tuple(self.context.get_tensor_shape("output")), np.float16)
        self.device.copy(y.ctypes.data, self.buffers["output"], y.nbytes, self.stream)
        self.wait()
        return y[-1].astype(np.float32)

    def burst_ms(self, runs: int) -> float:
        self.wait()
        started = time.perf_counter()
        for _ in range(runs):
            self.enqueue()
        self.wait()
        return (time.perf_counter() - started) * 1e3 / runs

    def move_us(self, size: Size) -> float:
        shapes = self.shapes(size)
        self.wait()
        started = time.perf_counter()
        self.set_shapes(shapes)
        self.enqueue()
        return (time.perf_counter() - started) * 1e6


def compare(dynamic: Session, static: Session, size: Size, seconds: float) -> Row:
    """The two take turns, so that both meet the same clock speeds."""
    actual, expected = dynamic.output(size), static.output(size)
    runs = math.ceil(5 / min(static.burst_ms(2) for _ in range(2)))
    times: list[tuple[float, float]] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append((dynamic.burst_ms(runs), static.burst_ms(runs)))
    dynamic_ms, static_ms = map(statistics.median, zip(*times, strict=True))
    return Row(size, dynamic_ms, static_ms, float(np.linalg.norm(actual - expected) / np.linalg.norm(expected)))


def new_sizes(profile: list[Size]) -> Iterator[Size]:
    """Evenly over the orders of magnitude, and none twice."""
    least, typical, most = profile
    draw, seen = random.Random(0), {typical}
    while len(seen) <= NEW_SHAPES:
        size = tuple(round(low * (high / low) ** draw.random()) for low, high in zip(least, most, strict=True))
        if size not in seen:
            seen.add(size)
            yield size


def builder(bench: Bench, sample: Sample, folder: Path) -> Callable[[str, dict[str, Size]], Path]:
    """Gives a function that builds an engine with sizes for trtexec's shape flags, and leaves its log beside it."""

    def build(name: str, sizes: dict[str, Size]) -> Path:
        path = folder / f"{sample.model.name}-{name}.engine"
        if not path.exists():
            shapes = [f"--{flag}={at_size(sample.model, size).shapes(size[0])}" for flag, size in sizes.items()]
            command = [
                *build_arguments(sample, "fp16"),
                *shapes,
                f"--saveEngine={path}",
                "--planOnly",
                "--skipInference",
            ]
            path.with_suffix(".log").write_text(bench.trtexec.run(path.stem, command, folder))
            report(f"built {path.stem}")
        return path

    return build


def measure(args: argparse.Namespace, bench: Bench, sample: Sample, folder: Path) -> Result:
    model, build = sample.model, builder(bench, sample, folder)
    rank = 2 if model.any_length else 1
    profile = PROFILES[rank]
    sizes = [size for size in args.sizes or sorted(profile + BETWEEN[rank], key=math.prod) if len(size) == rank]
    path = build("dynamic", dict(zip(("minShapes", "optShapes", "maxShapes"), profile, strict=True)))
    result = Result(model.name, figure(path.with_suffix(".log").read_text(), "Engine built in "))
    dynamic = Session(path, model, profile[-1])
    result.plan_mib = path.stat().st_size / 2**20
    result.activations_mib = dynamic.engine.native.device_memory_size_v2 / 2**20
    dynamic.output(profile[1])
    dynamic.burst_ms(3)
    result.new_shape_us = [dynamic.move_us(size) for size in new_sizes(profile)]
    report(f"{model.name}, new shapes: {' '.join(f'{us:.0f}' for us in result.new_shape_us)} µs")
    for size in sizes:
        with closing(Session(build(label(size), {"shapes": size}), model, size)) as static:
            result.rows.append(row := compare(dynamic, static, size, args.seconds))
        report(f"{model.name} at {label(size)}: {row.dynamic_ms:.4g} ms, static {row.static_ms:.4g} ms")
    dynamic.close()
    return result


def print_tables(results: list[Result]) -> None:
    titles = ["Model", "Shape", "Dynamic, ms", "Static, ms", "Slower by", "Outputs differ by"]
    rows = [
        [
            result.model, label(row.size), f"{row.dynamic_ms:.4g}", f"{row.static_ms:.4g}",
            f"{row.dynamic_ms / row.static_ms - 1:.0%}", f"{row.difference:.1e}",
        ]
        for result in results
        for row in result.rows
    ]  # fmt: skip
    print(f"\n{markdown(titles, rows)}\n")
    titles = ["Model", "Build, s", "Plan + activations, MiB", "New shape, median µs", "New shape, worst µs"]
    rows = [
        [
            result.model, f"{result.build_s:.1f}", f"{result.plan_mib:.0f} + {result.activations_mib:.0f}",
            f"{statistics.median(result.new_shape_us):.0f}", f"{max(result.new_shape_us):.0f}",
        ]
        for result in results
    ]  # fmt: skip
    print(markdown(titles, rows))


def run(args: argparse.Namespace, bench: Bench) -> bool:
    ingotrt.set_device(args.device)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.engines or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        results = [measure(args, bench, sample, folder) for sample in bench.samples(chosen_models(args.models))]
    print_tables(results)
    bench.save("dynamic", list(map(asdict, results)))
    return all(row.difference <= TOLERANCES["fp16"] for result in results for row in result.rows)
