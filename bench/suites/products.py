"""Large FP16 matrix products: Ingot's own kernels beside PyTorch's, which are cuBLAS's. It needs a GPU."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import torch

from catalog import Array
from harness import Bench, markdown, mean_line
from measure import MEDIAN, NO_LIBRARIES, TIMED, TOLERANCES, figure, read_dump
from samples import BenchError
from torch_timing import capture, median_ms

#: Rows x columns x depth: a square one, and those of bert_base at its large batch.
SIZES = ["4096x4096x4096", "8192x2304x768", "8192x768x768", "8192x3072x768", "8192x768x3072"]


def size(text: str) -> tuple[int, int, int]:
    rows, columns, depth = map(int, text.split("x"))
    return rows, columns, depth


def time_ingot(bench: Bench, x: Array, weights: Array, seconds: float) -> tuple[float, Array]:
    rows, depth = x.shape
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 20]>
        product (float16[{rows}, {depth}] x) => (float16[{rows}, {weights.shape[1]}] y) {{ y = MatMul(x, w) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(model, folder / "product.onnx")
        np.save(folder / "x.npy", x)
        flags = ["--onnx=product.onnx", "--fp16", NO_LIBRARIES, "--loadInputs=x:x.npy", "--dumpRawBindingsToFile"]
        log = bench.trtexec.run(f"product {x.shape} {weights.shape}", [*flags, *TIMED, f"--duration={seconds}"], folder)
        return figure(log, MEDIAN), read_dump(next(folder.glob("y.output.*.raw")))


def time_peer(x: Array, weights: Array, device: str, seconds: float) -> tuple[float, Array]:
    with torch.cuda.device(int(device)):
        inputs = [torch.from_numpy(array).cuda() for array in (x, np.ascontiguousarray(weights.T))]
        graph, output = capture(torch.nn.functional.linear, inputs)
        return median_ms(graph, seconds), output.float().cpu().numpy().ravel()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sizes", nargs="*", type=size, default=list(map(size, SIZES)), metavar="ROWSxCOLUMNSxDEPTH")


def run(args: argparse.Namespace, bench: Bench) -> bool:
    if bench.on_cpu:
        raise BenchError("this suite needs a GPU")
    random, table, ratios, errors = np.random.default_rng(0), [], [], []
    for rows, columns, depth in args.sizes:
        x = random.standard_normal((rows, depth), np.float32).astype(np.float16)
        weights = (random.standard_normal((depth, columns), np.float32) / depth**0.5).astype(np.float16)
        ms, actual = time_ingot(bench, x, weights, args.seconds)
        peer_ms, expected = time_peer(x, weights, args.device, args.seconds)
        ratios.append(peer_ms / ms)
        errors.append(float(np.linalg.norm(actual - expected) / np.linalg.norm(expected)))
        figures = [f"{ms:.4g}", f"{2e-9 * rows * columns * depth / ms:.0f}", f"{peer_ms:.4g}", f"{ratios[-1]:.2f}"]
        table.append([f"{rows} x {columns} x {depth}", *figures, f"{errors[-1]:.1e}"])
    print(markdown(["Product", "Ingot, ms", "TFLOP/s", "cuBLAS, ms", "Ratio", "Error"], table))
    print(f"\n{mean_line(ratios)}")
    return all(error <= TOLERANCES["fp16"] for error in errors)
