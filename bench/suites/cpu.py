"""Ingot on the CPU in each precision beside its peers in FP32, at batch 1, and how they scale with threads.

All run in this process and take turns, so that a machine whose speed drifts treats them alike.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

import ingotrt
from cpu_peers import installed_peers
from harness import Bench, add_models_argument, chosen_models, markdown, mean_line, report
from measure import TOLERANCES
from samples import BenchError, Sample

ROUNDS = 3
#: Long enough for one contender's threads to stop spinning before the next starts.
PAUSE_S = 0.1


@dataclass(frozen=True)
class Result:
    model: str
    threads: int
    ingot_ms: dict[str, float]
    peers_ms: dict[str, float]

    def ratio(self, precision: str) -> float:
        return min(self.peers_ms.values()) / self.ingot_ms[precision]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models_argument(parser)
    add = parser.add_argument
    add("--precision", nargs="+", choices=["fp32", "fp16", "bf16"], default=["fp32"], help="Ingot's (default: fp32)")
    add("--scale-from", type=int, metavar="N", help="also time on N threads, and show the gain from there to --threads")
    add("--cpu-time", action="store_true", help="read the process's own clock, for one thread on a busy machine")


def ingot(sample: Sample, precision: str, threads: int) -> Callable[[], object]:
    ingotrt.set_cpu_threads(threads)
    inputs = sample.inputs(1)
    shapes = {name: x.shape for name, x in inputs.items()}
    engine = ingotrt.build(sample.path, shapes=shapes, fp16=precision == "fp16", bf16=precision == "bf16")
    error = sample.relative_error(engine(**inputs), 1)
    if not error <= TOLERANCES[precision]:
        raise BenchError(f"{sample.model.name} in {precision} is wrong: relative error {error:.2g}")
    return lambda: engine(**inputs)


def take_turns(args: argparse.Namespace, contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Each one's median time in ms. The first run of its turn only wakes its threads and fills the caches."""
    clock = time.process_time if args.cpu_time else time.perf_counter
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, run_once in contenders.items():
            time.sleep(min(PAUSE_S, args.seconds))
            run_once()
            spent = 0.0
            while spent < args.seconds / ROUNDS:
                started = clock()
                run_once()
                times[name].append(clock() - started)
                spent += times[name][-1]
    return {name: 1000 * statistics.median(each) for name, each in times.items()}


def measure(args: argparse.Namespace, sample: Sample, threads: int) -> Result:
    ours = {precision: ingot(sample, precision, threads) for precision in args.precision}
    peers = {name: prepare(sample, 1, threads) for name, prepare in installed_peers().items()}
    ms = take_turns(args, ours | peers)
    report(f"{sample.model.name} on {threads}: " + ", ".join(f"{name} {each:.4g} ms" for name, each in ms.items()))
    return Result(sample.model.name, threads, {name: ms[name] for name in ours}, {name: ms[name] for name in peers})


def times_table(results: list[Result]) -> str:
    """A ratio is the faster peer's time over Ingot's."""
    precisions, peers = list(results[0].ingot_ms), list(results[0].peers_ms)
    titles = ["Model", *(f"{name}, ms" for name in precisions + peers), *(f"Ratio, {name}" for name in precisions)]
    rows = [
        [
            result.model,
            *(f"{ms:.4g}" for ms in (result.ingot_ms | result.peers_ms).values()),
            *(f"{result.ratio(precision):.2f}" for precision in precisions),
        ]
        for result in results
    ]
    means = [f"{name}: {mean_line([result.ratio(name) for result in results])}" for name in precisions]
    return "\n".join([f"\n### {results[0].threads} threads\n", markdown(titles, rows), "", *means])


def scaling_table(few: list[Result], many: list[Result]) -> str:
    names = list(few[0].ingot_ms | few[0].peers_ms)
    gains = {
        a.model: [(a.ingot_ms | a.peers_ms)[name] / (b.ingot_ms | b.peers_ms)[name] for name in names]
        for a, b in zip(few, many, strict=True)
    }
    gains["Geometric mean"] = [statistics.geometric_mean(column) for column in zip(*gains.values(), strict=True)]
    rows = [[model, *(f"{gain:.2f}" for gain in row)] for model, row in gains.items()]
    return f"\n### Speedup from {few[0].threads} to {many[0].threads} threads\n\n{markdown(['Model', *names], rows)}"


def run(args: argparse.Namespace, bench: Bench) -> bool:
    ingotrt.set_device("cpu")
    samples = bench.samples(chosen_models(args.models))
    counts = [args.scale_from, args.threads] if args.scale_from else [args.threads]
    groups = [[measure(args, sample, threads) for sample in samples] for threads in counts]
    for group in groups:
        print(times_table(group))
    if args.scale_from:
        print(scaling_table(*groups))
    bench.save("cpu", [asdict(result) for group in groups for result in group])
    return True
