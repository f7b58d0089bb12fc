"""What a batch-1 FP16 engine costs to build, to load and to call, on a GPU."""

import re
import statistics
import tempfile
import time
from pathlib import Path

from measure import MEDIAN, TIMED, Trtexec, figure
from samples import Sample

TITLES = [
    "Model", "Cold build, s", "With a timing cache, s", "With both caches, s", "Same bytes",
    "Level 0, s", "Level 0 slower by", "Load, ms",
    "Plain enqueue slower by", "Host, µs a call", "Arena over live bytes",
]  # fmt: skip
BRIEFLY_TIMED = [*TIMED, "--duration=0.3"]


def enqueue_loop(path: Path) -> tuple[float, float, float]:
    """Loads an engine and calls it with two sets of buffers in turn: ms to load, ms a run, and the host's µs a call."""
    import torch

    import ingotrt as trt

    stream = torch.cuda.Stream()
    runtime, blob = trt.Runtime(trt.Logger(trt.Logger.WARNING)), path.read_bytes()
    started = time.perf_counter()
    engine = runtime.deserialize_cuda_engine(blob)
    context = engine.create_execution_context()
    load_ms = (time.perf_counter() - started) * 1e3

    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    sizes = [trt.volume(context.get_tensor_shape(name)) for name in names]
    buffers = [[torch.ones(size, dtype=torch.int64, device="cuda") for size in sizes] for _ in range(2)]
    addresses = [[buffer.data_ptr() for buffer in group] for group in buffers]
    torch.cuda.synchronize()
    brackets = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(1500)]
    host_us = []
    for index, (start, end) in enumerate(brackets):  # As trtexec times its runs.
        start.record(stream)
        started = time.perf_counter()
        for name, address in zip(names, addresses[index % 2], strict=True):
            context.set_tensor_address(name, address)
        context.execute_async_v3(stream.cuda_stream)
        host_us.append((time.perf_counter() - started) * 1e6)
        end.record(stream)
    stream.synchronize()
    run_ms = statistics.median(start.elapsed_time(end) for start, end in brackets)
    return load_ms, run_ms, statistics.median(host_us[:200])  # Later calls may wait for room in the queue.


def measure_builds(trtexec: Trtexec, sample: Sample, arguments: list[str]) -> list[str]:
    """A row under TITLES. Builds that share a folder share their compiled kernels."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def build(engine: str, *flags: str) -> str:
            (folder / engine).mkdir(exist_ok=True)
            command = [*arguments, f"--shapes={sample.model.shapes(1)}", "--saveEngine=engine", *flags]
            return trtexec.run(f"{engine} {sample.model.name}", command, folder / engine, cold=True)

        cache = f"--timingCacheFile={folder / 'timings'}"
        tuned = build("tuned", cache, *BRIEFLY_TIMED)
        cached = build("cached", cache, "--skipInference", "--verbose")
        warm = build("cached", cache, "--skipInference")
        untuned = build("untuned", "--builderOptimizationLevel=0", *BRIEFLY_TIMED)
        is_same = (folder / "tuned/engine").read_bytes() == (folder / "cached/engine").read_bytes()
        load_ms, run_ms, host_us = enqueue_loop(folder / "tuned/engine")

    arena, live = map(int, re.findall(r"the arena has (\d+) bytes, of which at most (\d+)", cached)[-1])
    *tuned_s, untuned_s = (f"{figure(log, 'Engine built in '):.1f}" for log in (tuned, cached, warm, untuned))
    tuned_ms = figure(tuned, MEDIAN)
    return [
        sample.model.name, *tuned_s, "yes" if is_same else "no", untuned_s,
        f"{figure(untuned, MEDIAN) / tuned_ms - 1:.0%}", f"{load_ms:.0f}", f"{run_ms / tuned_ms - 1:.0%}",
        f"{host_us:.1f}", f"{arena / live:.2f}",
    ]  # fmt: skip
