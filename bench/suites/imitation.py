"""How well the CPU's imitation of FP16 (--imitateGpu) foretells a GPU's error against FP32, at batch 1."""

import argparse
import dataclasses
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import Bench, add_models_argument, chosen_models, markdown
from measure import ONE_RUN, Trtexec, build_arguments
from samples import BenchError, Sample

#: The two round the same tensors, but fuse differently and sum in other orders.
LARGEST_FACTOR = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models_argument(parser, ("main", "odd"))


def error_of(trtexec: Trtexec, sample: Sample) -> float:
    arguments = [*build_arguments(sample, "fp16", narrow_io=False), "--builderOptimizationLevel=0", *ONE_RUN]
    with tempfile.TemporaryDirectory() as folder:
        return trtexec.infer(f"imitation {sample.model.name}", sample, 1, arguments, Path(folder))[1]


def run(args: argparse.Namespace, bench: Bench) -> bool:
    if bench.on_cpu:
        raise BenchError("this suite needs a GPU")
    threads = max(args.threads // args.jobs, 1)
    imitator = dataclasses.replace(bench.trtexec, flags=["--device=cpu", f"--cpuThreads={threads}", "--imitateGpu"])
    samples = bench.samples(chosen_models(args.models))
    with ThreadPoolExecutor(args.jobs) as pool:
        sides = [pool.map(partial(error_of, trtexec), samples) for trtexec in (bench.trtexec, imitator)]
        errors = {sample.model.name: (gpu, cpu) for sample, gpu, cpu in zip(samples, *sides, strict=True)}
    rows = [[name, f"{gpu:.1e}", f"{cpu:.1e}", f"{cpu / gpu:.2f}"] for name, (gpu, cpu) in errors.items()]
    print(markdown(["Model", "GPU", "Imitation", "Ratio"], rows))
    bench.save("imitation", errors)
    return all(1 / LARGEST_FACTOR <= cpu / gpu <= LARGEST_FACTOR for gpu, cpu in errors.values())
