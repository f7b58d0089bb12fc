"""Exports the benchmark models, checks Ingot's outputs against ONNX Runtime's, and times Ingot beside its peers."""

import argparse
import json
import os
import shlex
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from builds import TITLES, measure_builds
from catalog import MAIN, MODELS, ODD, Model
from cpu_peers import time_peers
from measure import CHECKED_BATCHES, TOLERANCES, Timer, Timing, Trtexec, build_arguments, check
from samples import BenchError, Sample, prepare

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
MODEL_SETS = {"main": MAIN, "odd": ODD} | {name: [model] for name, model in MODELS.items()}
STARTED = time.monotonic()

Samples = dict[Model, Future[Sample]]


def parse_arguments() -> argparse.Namespace:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    built = Path(os.environ.get("INGOT_BUILD", HERE.parent)) / "bin/trtexec"
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"any of: {', '.join(MODEL_SETS)} (default: main)")
    add("--device", default="0" if shutil.which("nvidia-smi") else "cpu", help="cpu or a GPU's number")
    add("--only", choices=["check", "time", "builds"], help="builds, which needs a GPU, is done only on request")
    add("--batches", nargs="+", metavar="N", help="to time: numbers or 'large' (default: 1 large; on the CPU, 1)")
    add("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES), help="to check (default: both)")
    add("--flags", type=shlex.split, default=[], help="more flags for each build, as in --flags='--best --verbose'")
    add("--seconds", type=float, default=0.5, help="length of a timing run (default: 0.5)")
    add("--jobs", type=int, default=max(CORES // 2, 1), help="exports and checks at once (default: half the cores)")
    add("--build-jobs", type=int, default=1, help="timed engines built at once; more than 1 disturbs their tuning")
    add("--warm-cache", action="store_true", help="let timed builds reuse compiled kernels, which shortens them")
    add("--threads", type=int, default=CORES, help="of Ingot and its peers on the CPU (default: all cores)")
    add("--timeout", type=float, default=600, help="seconds after which a trtexec command counts as failed")
    add("--peers", type=absolute, default=HERE / "peers-h100.jsonl", help="GPU times written by peers.py")
    add("--cache", type=absolute, default=HERE.parent / "build/models", help="keeps the models and expected outputs")
    add("--out", type=absolute, help="folder for timings.json and trtexec.log")
    add("--profiles", type=absolute, help="folder for each timed engine's per-layer profile")
    add("--trtexec", type=absolute, default=built)
    args = parser.parse_args()
    for name in args.models:
        if name not in MODEL_SETS:
            parser.error(f"there is no model '{name}'; choose from {', '.join(MODEL_SETS)}")
    for batch in args.batches or []:
        if batch != "large" and not (batch.isdecimal() and int(batch)):
            parser.error(f"a batch is a positive number or 'large', not '{batch}'")
    if not args.trtexec.is_file():
        parser.error(f"there is no {args.trtexec}; use ./dev bench or --trtexec")
    return args


def report(line: str) -> None:
    print(f"[{time.monotonic() - STARTED:4.0f} s] {line}", flush=True)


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
    rows = map(json.loads, path.read_text().splitlines())
    return {row["peer"]: row["ms"] for row in rows if (row["model"], row["batch"]) == (timing.model, timing.batch)}


def time_all(args: argparse.Namespace, timer: Timer, samples: Samples) -> dict[str, list[Timing]]:
    """The timings of each batch size as the command line names it."""
    on_cpu = args.device == "cpu"
    groups = {
        batch: [
            Timing(model.name, model.large_batch if batch == "large" else int(batch), "fp32" if on_cpu else "fp16")
            for model in samples
        ]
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


def markdown(titles: list[str], body: list[list[str]]) -> str:
    rows = [titles, ["---"] * len(titles), *body]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def table(timings: list[Timing]) -> str:
    """In Markdown. The ratio is the best peer's time over Ingot's, so more is better."""
    peers = list(dict.fromkeys(name for timing in timings for name in timing.peers_ms))
    titles = ["Model", "Batch", "Ingot, ms", *peers, "Ratio", "Error", "Build, s", "Weights + activations, MiB"]
    rows = []
    for t in timings:
        figures = [
            f"{t.ms:.4g}",
            *(f"{t.peers_ms[name]:.4g}" if name in t.peers_ms else "" for name in peers),
            f"{t.ratio:.2f}" if t.ratio else "",
            f"{t.error:.1e}",
            f"{t.build_s:.1f}",
            f"{t.weights_mib:.0f} + {t.activations_mib:.0f}",
        ]
        rows.append([t.model, str(t.batch), *(["failed"] + [""] * (len(figures) - 1) if t.failure else figures)])
    lines = [markdown(titles, rows)]
    if ratios := [timing.ratio for timing in timings if timing.ratio]:
        mean = statistics.geometric_mean(ratios)
        lines.append(f"\nGeometric mean of the ratio: {mean:.2f}, over {len(ratios)} of {len(timings)} models")
    return "\n".join(lines)


def main() -> None:
    args = parse_arguments()
    for folder in filter(None, (args.cache, args.out, args.profiles)):
        folder.mkdir(parents=True, exist_ok=True)
    device = [f"--device={args.device}", *([f"--cpuThreads={args.threads}"] if args.device == "cpu" else [])]
    trtexec = Trtexec(args.trtexec, device, args.flags, args.timeout, args.out)
    models = dict.fromkeys(model for name in args.models or ["main"] for model in MODEL_SETS[name])

    # Checks start as their models arrive. Timing waits until all else is over.
    with ThreadPoolExecutor(args.jobs) as pool:
        threads = max(args.threads // min(args.jobs, len(models)), 1)
        samples = {model: pool.submit(prepare, model, args.cache, threads) for model in models}
        passed = args.only in ("time", "builds") or check_all(args, trtexec, samples)
    if args.only == "builds":
        ready = [sample.result() for sample in samples.values()]
        print(markdown(TITLES, [measure_builds(trtexec, sample, build_arguments(sample, "fp16")) for sample in ready]))
    elif args.only != "check":
        with tempfile.TemporaryDirectory() as scratch:
            timer = Timer(trtexec, Path(scratch), args.seconds, not args.warm_cache, args.profiles)
            groups = time_all(args, timer, samples)
        peers = f"timed in this run on {args.threads} threads" if args.device == "cpu" else f"from {args.peers.name}"
        print(f"\nThe peers' times are in ms, {peers}.", *map(table, groups.values()), sep="\n\n")
        timings = [timing for group in groups.values() for timing in group]
        passed &= not any(timing.failure for timing in timings)
        if args.out:
            (args.out / "timings.json").write_text(json.dumps(list(map(asdict, timings)), indent=1))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
