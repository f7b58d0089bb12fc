"""Checks the benchmark models against ONNX Runtime, and times them beside their peers."""

import argparse
import json
import math
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

from builds import TITLES, measure_builds
from catalog import MODELS, Model
from cpu_peers import time_peers
from harness import HERE, Bench, absolute, add_models_argument, batch_size, chosen_models, markdown, mean_line, report
from measure import CHECKED_BATCHES, NO_LIBRARIES, QUANTIZED, TOLERANCES, Timer, Timing, Trtexec, build_arguments, check
from samples import BenchError, Sample

Samples = dict[Model, Future[Sample]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models_argument(parser)
    add = parser.add_argument
    add("--only", choices=["check", "time", "builds"], help="builds, which needs a GPU, is done only on request")
    add("--batches", nargs="+", type=batch_size, help="to time: numbers or 'large' (default: 1 large; on the CPU, 1)")
    add("--precisions", nargs="+", choices=TOLERANCES, default=["fp32", "fp16"], help="to check (default: fp32 fp16)")
    add("--precision", nargs="+", choices=TOLERANCES, help="to time (default: fp16; on the CPU, fp32)")
    add("--no-libraries", action="store_true", help="build without cuDNN and cuBLASLt")
    add("--mma-sync", action="store_true", help="on an H100, use the kernels that other GPUs get")
    add("--build-jobs", type=int, default=1, help="timed engines built at once; more than 1 disturbs their tuning")
    add("--warm-cache", action="store_true", help="let timed builds reuse compiled kernels, which shortens them")
    add("--peers", type=absolute, default=HERE / "peers-h100.jsonl", help="GPU times written by peers.py")
    add("--profiles", type=absolute, help="folder for each timed engine's per-layer profile")


def check_all(args: argparse.Namespace, trtexec: Trtexec, samples: Samples) -> bool:
    def passes(model: Model, precision: str) -> bool:
        try:
            errors = check(trtexec, samples[model].result(), precision)
        except BenchError as error:
            report(f"check {model.name} {precision}: FAILED: {error}")
            return False
        passed = all(error <= TOLERANCES[precision] for error in errors)
        figures = ", ".join(f"{x:.1e} at batch {batch}" for x, batch in zip(errors, CHECKED_BATCHES, strict=True))
        report(f"check {model.name} {precision}: {'ok' if passed else 'WRONG'}, relative error {figures}")
        return passed

    with ThreadPoolExecutor(args.jobs) as pool:
        results = [pool.submit(passes, model, precision) for model in samples for precision in args.precisions]
    return all(result.result() for result in results)


def recorded_peers(path: Path, timing: Timing) -> dict[str, float]:
    """Each peer's best time. 8-bit engines are compared with FP16."""
    precision = "fp16" if timing.precision in QUANTIZED else timing.precision
    best: dict[str, float] = {}
    for row in map(json.loads, path.read_text().splitlines()):
        if (row["model"], row["batch"], row["precision"]) == (timing.model, timing.batch, precision):
            best[row["peer"]] = min(row["ms"], best.get(row["peer"], math.inf))
    return best


def time_all(args: argparse.Namespace, timer: Timer, samples: Samples) -> dict[str, list[Timing]]:
    """The timings of each precision and batch size, under a heading."""
    on_cpu = args.device == "cpu"
    groups = {
        f"{precision}, batch {batch}": [Timing(model.name, model.batch(batch), precision) for model in samples]
        for precision in args.precision or ["fp32" if on_cpu else "fp16"]
        for batch in args.batches or (["1"] if on_cpu else ["1", "large"])
    }
    timings = [timing for group in groups.values() for timing in group]

    def attempt(step: Callable[[Sample, Timing], None], timing: Timing) -> None:
        try:
            if not timing.failure:
                step(samples[MODELS[timing.model]].result(), timing)
        except BenchError as error:
            timing.failure = str(error)

    def compare(sample: Sample, timing: Timing) -> None:
        if on_cpu:
            timing.peers_ms = time_peers(sample, timing.batch, args.threads, args.seconds)
        else:
            timing.peers_ms = recorded_peers(args.peers, timing)

    if args.build_jobs > 1:
        with ThreadPoolExecutor(args.build_jobs) as pool:
            list(pool.map(lambda timing: attempt(timer.build_ahead, timing), timings))
    for timing in timings:
        attempt(timer.time, timing)
        attempt(compare, timing)
        report(f"time {timing.label}: " + (f"FAILED: {timing.failure}" if timing.failure else f"{timing.ms:.4g} ms"))
    return groups


def table(timings: list[Timing]) -> str:
    """In Markdown. The ratio is the best peer's time over Ingot's, so more is better."""
    peers = list(dict.fromkeys(name for timing in timings for name in timing.peers_ms))
    titles = [
        "Model",
        "Batch",
        "Ingot, ms",
        "Items/s",
        *peers,
        "Ratio",
        "Error",
        "Build, s",
        "Weights + activations, MiB",
    ]
    rows = []
    for t in timings:
        figures = [
            f"{t.ms:.4g}",
            f"{1000 * t.batch / (t.ms or math.inf):.0f}",
            *(f"{t.peers_ms[name]:.4g}" if name in t.peers_ms else "" for name in peers),
            f"{t.ratio:.2f}" if t.ratio else "",
            f"{t.error:.1e}",
            f"{t.build_s:.1f}",
            f"{t.weights_mib:.0f} + {t.activations_mib:.0f}",
        ]
        rows.append([t.model, str(t.batch), *(["failed"] + [""] * (len(figures) - 1) if t.failure else figures)])
    return f"{markdown(titles, rows)}\n\n{mean_line([timing.ratio for timing in timings])}"


def better_quantized(groups: dict[str, list[Timing]]) -> dict[str, list[Timing]]:
    """Where both INT8 and FP8 were timed, the faster for each model."""
    return {
        heading.replace("int8", "the faster of int8 and fp8"): [
            min(pair, key=lambda timing: (bool(timing.failure), timing.ms)) for pair in zip(group, twins, strict=True)
        ]
        for heading, group in groups.items()
        if heading.startswith("int8") and (twins := groups.get(heading.replace("int8", "fp8")))
    }


def run(args: argparse.Namespace, bench: Bench) -> bool:
    trtexec = bench.trtexec
    if args.no_libraries:
        trtexec = replace(trtexec, build_flags=[*trtexec.build_flags, NO_LIBRARIES])
    if args.mma_sync:
        os.environ["INGOT_CUDA_WGMMA"] = "0"
    if args.profiles:
        args.profiles.mkdir(parents=True, exist_ok=True)
    # Checks start as their models arrive. Timing waits until all else is over.
    with ThreadPoolExecutor(args.jobs) as pool:
        samples = bench.start_samples(chosen_models(args.models), pool)
        passed = args.only in ("time", "builds") or check_all(args, trtexec, samples)
    if args.only == "builds":
        ready = [sample.result() for sample in samples.values()]
        rows = []
        for sample in ready:
            rows.append(measure_builds(trtexec, sample, build_arguments(sample, "fp16")))
            report(", ".join(rows[-1]))
        print(markdown(TITLES, rows))
    elif args.only != "check":
        with tempfile.TemporaryDirectory() as scratch:
            timer = Timer(trtexec, Path(scratch), args.seconds, not args.warm_cache, args.profiles, bench.on_cpu)
            groups = time_all(args, timer, samples)
        peers = f"timed in this run on {args.threads} threads" if bench.on_cpu else f"from {args.peers.name}"
        print(f"\nThe peers' times are in ms, {peers}.")
        for heading, group in (groups | better_quantized(groups)).items():
            print(f"\n### {heading}\n\n{table(group)}")
        timings = [timing for group in groups.values() for timing in group]
        passed &= not any(timing.failure for timing in timings)
        bench.save("timings", list(map(asdict, timings)))
    return passed
