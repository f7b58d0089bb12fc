"""How a build's time and peak memory grow with the graph, and how much memory it takes beside the weights.

The graphs are made up, at two sizes. Times are the processor's, so that a busy machine changes them little. The target
is the CPU, and sm_90 at level 0 with its kernels already compiled, which needs no GPU.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness import Bench, chosen_models, markdown, report
from samples import BenchError

WIDTH = 64
TARGETS = {"cpu": ["--device=cpu"], "sm_90": ["--targetArch=sm_90", "--fp16", "--builderOptimizationLevel=0"]}
#: A child's peak memory starts at its parent's, so a small process of its own runs each build.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


class Graph:
    """Of values that are all [8, WIDTH]."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, operator: str, *inputs: str, **attributes: int) -> str:
        name = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def weight(self, *shape: int) -> str:
        values = self.random.standard_normal(shape, np.float32) / WIDTH
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def layer(self, x: str) -> str:
        """Three nodes."""
        return self.add("Relu", self.add("Add", self.add("MatMul", x, self.weight(WIDTH, WIDTH)), self.weight(WIDTH)))

    def save(self, outputs: list[str], path: Path) -> None:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [8, WIDTH])
        ys = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "growth", [x], ys, self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def chain(graph: Graph, nodes: int) -> list[str]:
    x = "x"
    while len(graph.nodes) < nodes:
        x = graph.add("Add", x, graph.layer(graph.add("LayerNormalization", x, graph.weight(WIDTH))))
    return [x]


def elementwise(graph: Graph, nodes: int) -> list[str]:
    x = "x"
    while len(graph.nodes) < nodes:
        x = graph.add("Tanh", graph.add("Add", x, graph.weight(WIDTH)))
    return [x]


def branches(graph: Graph, nodes: int) -> list[str]:
    return [graph.layer(graph.layer("x")) for _ in range(nodes // 6)]


def concatenated(graph: Graph, nodes: int) -> list[str]:
    return [graph.add("Concat", *branches(graph, nodes), axis=1)]


def skips(graph: Graph, nodes: int) -> list[str]:
    """As in a U-Net, half of the values are live in the middle."""
    values = ["x"]
    while len(graph.nodes) < nodes * 3 // 7:
        values.append(graph.layer(values[-1]))
    x = values.pop()
    for skipped in reversed(values):
        x = graph.add("Add", graph.layer(x), skipped)
    return [x]


def data_dependent(graph: Graph, nodes: int) -> list[str]:
    """Each NonZero adds a symbol."""
    x = "x"
    while len(graph.nodes) < nodes:
        found = graph.add("Cast", graph.add("NonZero", x), to=onnx.TensorProto.FLOAT)
        x = graph.add("Add", graph.layer(x), graph.add("ReduceSum", found))
    return [x]


GRAPHS: dict[str, Callable[[Graph, int], list[str]]] = {
    make.__name__: make for make in (chain, elementwise, branches, concatenated, skips, data_dependent)
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--graphs", nargs="*", choices=GRAPHS, default=list(GRAPHS))
    add("--nodes", nargs=2, type=int, default=[2000, 20000], help="the two sizes (default: 2000 20000)")
    add("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    add("--models", nargs="*", default=["resnet50", "gpt2"], help="whose memory to measure (default: resnet50 gpt2)")


def build(trtexec: Path, model: Path, target: str, folder: Path) -> Cost:
    command = [str(trtexec), f"--onnx={model}", *TARGETS[target], "--skipInference", f"--saveEngine={folder}/engine"]
    result = subprocess.run([sys.executable, "-Sc", METER, *command], capture_output=True, text=True, check=False)
    if result.returncode:
        raise BenchError(f"building {model.name} for {target} failed: {result.stderr[-600:]}")
    return Cost(*map(float, result.stdout.split()))


def measure_graph(args: argparse.Namespace, name: str, folder: Path) -> dict[str, list[Cost]]:
    costs: dict[str, list[Cost]] = {target: [] for target in args.targets}
    for nodes in args.nodes:
        graph, path = Graph(), folder / f"{name}.onnx"
        graph.save(GRAPHS[name](graph, nodes), path)
        for target, found in costs.items():
            if target != "cpu":
                build(args.trtexec, path, target, folder)  # Compiles the kernels.
            found.append(build(args.trtexec, path, target, folder))
            report(f"{name}, {nodes} nodes, {target}: {found[-1].seconds:.2f} s")
    return costs


def run(args: argparse.Namespace, bench: Bench) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        graphs = {graph: measure_graph(args, graph, folder) for graph in args.graphs}
        samples = bench.samples(chosen_models(args.models)) if args.models else []
        models = [(s, target, build(args.trtexec, s.path, target, folder)) for s in samples for target in args.targets]

    few, many = args.nodes
    titles = ["Graph", "Target", f"{few} nodes, s", f"{many}, s", "Ratio", f"{few} nodes, MiB", f"{many}, MiB"]
    rows = [
        [
            graph, target, f"{a.seconds:.2f}", f"{b.seconds:.2f}", f"{b.seconds / a.seconds:.1f}",
            f"{a.mib:.0f}", f"{b.mib:.0f}",
        ]
        for graph, costs in graphs.items()
        for target, (a, b) in costs.items()
    ]  # fmt: skip
    print(f"\n{markdown(titles, rows)}\n")
    rows = []
    for sample, target, cost in models:
        weights = sample.path.stat().st_size / 2**20
        rows.append([sample.model.name, target, f"{weights:.0f}", f"{cost.mib:.0f}", f"{cost.mib / weights:.2f}"])
    print(markdown(["Model", "Target", "Weights, MiB", "Peak, MiB", "Ratio"], rows))
    bench.save(
        "growth", {graph: {t: list(map(asdict, c)) for t, c in costs.items()} for graph, costs in graphs.items()}
    )
    return True
