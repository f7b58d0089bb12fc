"""Whether trtexec overlaps work on a GPU: copies with compute, several contexts, and a model's branches.

With transfers, an inference should take at most a tenth longer than the slowest of its upload, compute and download.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from harness import Bench, absolute, add_models_argument, chosen_models, markdown
from measure import build_arguments, figure
from samples import BenchError

BRANCHES, DEPTH, WIDTH = 4, 8, 256


def branching_model(path: Path) -> None:
    """Independent chains of small products, each of which leaves most of a GPU idle."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for branch in range(BRANCHES):
        for layer in range(DEPTH):
            x, y = f"x{branch}_{layer}", f"x{branch}_{layer + 1}"
            matrix = random.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
            weights.append(numpy_helper.from_array(matrix, f"w{y}"))
            nodes += [helper.make_node("MatMul", [x, f"w{y}"], [f"p{y}"]), helper.make_node("Tanh", [f"p{y}"], [y])]
    inputs, outputs = (
        [helper.make_tensor_value_info(f"x{i}_{layer}", TensorProto.FLOAT, [64, WIDTH]) for i in range(BRANCHES)]
        for layer in (0, DEPTH)
    )
    graph = helper.make_graph(nodes, "branches", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


class Engine:
    """Built unless `folder` has it already."""

    def __init__(self, bench: Bench, folder: Path, seconds: float, label: str, arguments: list[str]) -> None:
        self.label, self._bench, self._folder, self._seconds = label, bench, folder, seconds
        if not (folder / label).exists():
            bench.trtexec.run(label, [*arguments, f"--saveEngine={label}", "--skipInference"], folder)

    def run(self, *flags: str) -> str:
        arguments = [f"--loadEngine={self.label}", f"--duration={self._seconds}", "--warmUp=50", *flags]
        return self._bench.trtexec.run(self.label, arguments, self._folder)

    def throughput(self, *flags: str) -> float:
        return figure(self.run(*flags), "Throughput: ")


def transfers_row(engine: Engine) -> list[str]:
    apart = engine.run("--exposeDMA")
    upload, download = (figure(apart, f"{way} Latency: .*?median = ") for way in ("H2D", "D2H"))
    compute, together = 1000 / engine.throughput("--noDataTransfers"), 1000 / engine.throughput()
    times = [upload, compute, download, together]
    return [engine.label, *(f"{time:.3f}" for time in times), f"{max(upload, compute, download) / together:.0%}"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models_argument(parser, ["resnet50"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--engines", type=absolute, help="folder that keeps the engines for later runs")


def run(args: argparse.Namespace, bench: Bench) -> bool:
    if bench.on_cpu:
        raise BenchError("the CPU neither copies nor has streams")
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.engines or Path(temporary)

        def engine(label: str, *arguments: str) -> Engine:
            return Engine(bench, folder, args.seconds, label, list(arguments))

        engines = [
            engine(
                f"{sample.model.name}-{batch}",
                *build_arguments(sample, "fp16", False),
                f"--shapes={sample.model.shapes(batch)}",
            )
            for sample in bench.samples(chosen_models(args.models))
            for batch in args.batches
        ]
        branching_model(folder / "branches.onnx")
        forked = [
            engine(f"branches-{aux}", "--onnx=branches.onnx", "--fp16", f"--maxAuxStreams={aux}") for aux in (0, 3)
        ]

        transfers = [transfers_row(each) for each in engines]
        streams = [
            [each.label, *(f"{each.throughput('--noDataTransfers', f'--infStreams={count}'):.0f}" for count in (1, 4))]
            for each in [engines[0], *forked]
        ]
    print(markdown(["Engine", "Upload, ms", "Compute", "Download", "All, overlapped", "Of the bound"], transfers))
    print(markdown(["Engine", "Inferences a second", "With --infStreams=4"], streams))
    bench.save("overlap", {"transfers": transfers, "streams": streams})
    return True
