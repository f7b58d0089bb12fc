"""What a call from Python costs on a model that does next to nothing: a bare enqueue, and ingotrt.Engine.

The tensors are NumPy's on the CPU, and PyTorch's on a GPU.
"""

import argparse
import itertools
import timeit
from collections.abc import Callable

import numpy as np
import onnx.parser

import ingotrt
from harness import Bench, markdown

CALLS = 100
MODEL = '<ir_version: 9, opset_import: ["" : 20]> relu (float[n] x) => (float[n] y) { y = Relu(x) }'


def best_microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=CALLS, repeat=50)) / CALLS * 1e6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(args: argparse.Namespace, bench: Bench) -> bool:
    ingotrt.set_device("cpu" if bench.on_cpu else int(args.device))
    engine = ingotrt.build(onnx.parser.parse_model(MODEL).SerializeToString(), shapes={"x": [[2], [4], [4]]})

    if bench.on_cpu:
        x, y = (np.zeros(4, np.float32) for _ in range(2))
        addresses = [x.ctypes.data, y.ctypes.data]
    else:
        import torch

        x, y = (torch.zeros(4, device=f"cuda:{args.device}") for _ in range(2))
        addresses = [x.data_ptr(), y.data_ptr()]
    context = engine.native.create_execution_context()
    context.set_input_shape("x", x.shape)
    in_turn = itertools.cycle([x, x[:2]])
    times = {
        "enqueue": best_microseconds(lambda: context.enqueue(addresses, 0)),
        "engine(x)": best_microseconds(lambda: engine(x)),
        "engine(x=x)": best_microseconds(lambda: engine(x=x)),
        "engine(x), with another shape each time": best_microseconds(lambda: engine(next(in_turn))),
    }
    print(markdown(["Call", "µs"], [[call, f"{time:.1f}"] for call, time in times.items()]))
    bench.save("calls", times)
    return True
