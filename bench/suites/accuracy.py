"""What INT8 or FP8, with default settings, costs pretrained models on inputs that calibration has not seen.

The models, their inputs and ONNX Runtime's FP32 outputs are kept in the cache folder.
The CPU imitates the rounding of a GPU.
"""

import argparse
import re
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from accuracy_tasks import TASKS, Task, Tensors
from catalog import Array
from harness import Bench, markdown, report
from measure import ONE_RUN, PRECISION_FLAGS, QUANTIZED, figure, read_dump
from samples import BenchError, open_session


@dataclass(frozen=True)
class Result:
    model: str
    score: float
    cases: int
    error: float
    quantized: str
    build_s: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", default=list(TASKS), help=f"any of: {', '.join(TASKS)}")
    parser.add_argument("--precision", choices=QUANTIZED, default="int8")


def prepare(task: Task, folder: Path, threads: int) -> tuple[Tensors, Tensors]:
    """The test's inputs and outputs. The latter are written last, and so mark a folder that is complete."""
    if not (folder / "expected.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        inputs = task.inputs(task.test_items, False)
        np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
        np.savez(folder / "samples.npz", allow_pickle=False, **task.inputs(task.calibration_items, True))
        task.export(folder / "model.onnx", inputs)
        session = open_session(folder / "model.onnx", threads)
        runs = [
            session.run(None, {name: x[i : i + 4] for name, x in inputs.items()}) for i in range(0, task.test_items, 4)
        ]
        outputs = {port.name: np.concatenate([run[i] for run in runs]) for i, port in enumerate(session.get_outputs())}
        np.savez(folder / "partial.npz", allow_pickle=False, **outputs)
        (folder / "partial.npz").rename(folder / "expected.npz")
    return dict(np.load(folder / "inputs.npz")), dict(np.load(folder / "expected.npz"))


def shapes(inputs: Tensors, batch: int) -> str:
    return ",".join(f"{name}:" + "x".join(map(str, (batch, *x.shape[1:]))) for name, x in inputs.items())


def relative_error(actual: Array, expected: Array) -> float:
    """As the accuracy budget measures it."""
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected - expected.mean()))


def evaluate(name: str, args: argparse.Namespace, bench: Bench) -> Result:
    task, folder = TASKS[name], args.cache / "pretrained" / name
    inputs, expected = prepare(task, folder, args.threads)
    arguments = [
        f"--onnx={folder / 'model.onnx'}",
        *PRECISION_FLAGS[args.precision],
        *(["--imitateGpu"] if bench.on_cpu else []),
        f"--calibData={folder / 'samples.npz'}",
        f"--minShapes={shapes(inputs, 1)}",
        *(f"--{flag}={shapes(inputs, task.test_items)}" for flag in ("optShapes", "maxShapes")),
        "--loadInputs=" + ",".join(f"{key}:{key}.npy" for key in inputs),
        "--dumpRawBindingsToFile",
        *ONE_RUN,
    ]
    with tempfile.TemporaryDirectory() as scratch:
        for key, x in inputs.items():
            np.save(Path(scratch, f"{key}.npy"), x)
        log = bench.trtexec.run(f"accuracy {name}", arguments, Path(scratch))
        actual = [
            read_dump(next(Path(scratch).glob(f"{key}.output.*"))).reshape(x.shape) for key, x in expected.items()
        ]
    quantized = re.findall(r"(\d+ of \d+) layers with weights are quantized", log) or ["none"]
    score, cases = task.score(inputs, list(expected.values()), actual)
    error = max(map(relative_error, actual, expected.values()))
    return Result(name, float(score), cases, error, quantized[-1], figure(log, "Engine built in "))


def run(args: argparse.Namespace, bench: Bench) -> bool:
    if unknown := set(args.models) - set(TASKS):
        raise BenchError(f"there is no model {unknown.pop()}; choose from {', '.join(TASKS)}")
    results, rows = [], []
    for name in args.models:
        result, task = evaluate(name, args, bench), TASKS[name]
        results.append(result)
        figures = [f"{result.score:.5g}", f"{task.target:g}", str(result.cases), f"{result.error:.3f}"]
        rows.append([name, task.measure, *figures, result.quantized, f"{result.build_s:.0f}"])
        report("  ".join(rows[-1]))
    print(markdown(["Model", "Measure", "Result", "Target", "Cases", "Error", "Layers in 8 bits", "Build, s"], rows))
    bench.save("accuracy", [asdict(result) for result in results])
    return all(result.score >= TASKS[result.model].target for result in results)
