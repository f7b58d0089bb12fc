"""What the suites share: the common options, the models, trtexec, and the printing of results."""

import argparse
import json
import os
import shlex
import shutil
import statistics
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from catalog import MAIN, MODELS, ODD, Model
from measure import Trtexec
from samples import BenchError, Sample, prepare

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
MODEL_SETS = {"main": MAIN, "odd": ODD} | {name: [model] for name, model in MODELS.items()}
STARTED = time.monotonic()


def absolute(text: str) -> Path:
    return Path(text).resolve()


def batch_size(text: str) -> str:
    if text != "large" and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"a batch is a positive number or 'large', not '{text}'")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    built = Path(os.environ.get("INGOT_BUILD", HERE.parent)) / "bin/trtexec"
    add = parser.add_argument_group("options of every suite").add_argument
    add("--device", default="0" if shutil.which("nvidia-smi") else "cpu", help="cpu or a GPU's number")
    add("--threads", type=int, default=CORES, help="of Ingot and its peers on the CPU (default: all cores)")
    add("--seconds", type=float, default=0.5, help="length of a timing run (default: 0.5)")
    add("--jobs", type=int, default=max(CORES // 2, 1), help="exports and checks at once (default: half the cores)")
    add("--flags", type=shlex.split, default=[], help="more flags for each build, as in --flags='--best --verbose'")
    add("--timeout", type=float, default=600, help="seconds after which a trtexec command counts as failed")
    add("--cache", type=absolute, default=HERE.parent / "build/models", help="keeps the models and expected outputs")
    add("--out", type=absolute, help="folder for the results as JSON, and trtexec.log")
    add("--trtexec", type=absolute, default=built)


def add_models_argument(parser: argparse.ArgumentParser, default: Sequence[str] = ("main",)) -> None:
    """Gives `args.models`, which `chosen_models` reads."""
    text = f"any of: {', '.join(MODEL_SETS)} (default: {' '.join(default)})"
    parser.add_argument("models", nargs="*", metavar="MODEL", default=list(default), help=text)


def chosen_models(names: Iterable[str]) -> list[Model]:
    try:
        return list(dict.fromkeys(model for name in names for model in MODEL_SETS[name]))
    except KeyError as error:
        raise BenchError(f"there is no model {error}; choose from {', '.join(MODEL_SETS)}") from None


class Bench:
    """One run of a suite."""

    def __init__(self, args: argparse.Namespace) -> None:
        if not args.trtexec.is_file():
            raise BenchError(f"there is no {args.trtexec}; use ./dev bench or --trtexec")
        for folder in filter(None, (args.cache, args.out)):
            folder.mkdir(parents=True, exist_ok=True)
        self._args = args
        self.on_cpu: bool = args.device == "cpu"
        device = [f"--device={args.device}", *([f"--cpuThreads={args.threads}"] if self.on_cpu else [])]
        self.trtexec = Trtexec(args.trtexec, device, args.flags, args.timeout, args.out)

    def start_samples(self, models: Sequence[Model], pool: ThreadPoolExecutor) -> dict[Model, Future[Sample]]:
        """Has `pool` export the models that the cache lacks, and compute their expected outputs."""
        threads = max(self._args.threads // min(self._args.jobs, len(models)), 1)
        return {model: pool.submit(prepare, model, self._args.cache, threads) for model in models}

    def samples(self, models: Sequence[Model]) -> list[Sample]:
        with ThreadPoolExecutor(self._args.jobs) as pool:
            return [sample.result() for sample in self.start_samples(models, pool).values()]

    def save(self, name: str, results: object) -> None:
        """Writes NAME.json to the folder of --out, if there is one."""
        if self._args.out:
            (self._args.out / f"{name}.json").write_text(json.dumps(results, indent=1))


def report(line: str) -> None:
    """A line of progress, which shows at once."""
    print(f"[{time.monotonic() - STARTED:4.0f} s] {line}", flush=True)


def markdown(titles: list[str], body: list[list[str]]) -> str:
    rows = [titles, ["---"] * len(titles), *body]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def mean_line(ratios: Sequence[float | None]) -> str:
    """What goes under a table. A case that failed, or has no peer, is None."""
    known = [ratio for ratio in ratios if ratio]
    if not known:
        return "No case has a ratio"
    return f"Geometric mean of the ratio: {statistics.geometric_mean(known):.2f}, over {len(known)} of {len(ratios)}"
