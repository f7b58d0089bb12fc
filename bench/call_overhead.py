"""Times a call of ingotrt.Engine on a model that does next to nothing, beside a bare enqueue of the same engine."""

import argparse
import timeit
from collections.abc import Callable

import numpy as np
import onnx.parser

import ingotrt

CALLS = 100
MODEL = '<ir_version: 9, opset_import: ["" : 20]> relu (float[4] x) => (float[4] y) { y = Relu(x) }'


def best_microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=CALLS, repeat=1000)) / CALLS * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="call with PyTorch tensors on GPU 0, not NumPy on the CPU")
    on_gpu = parser.parse_args().gpu
    ingotrt.set_device(0 if on_gpu else "cpu")
    engine = ingotrt.build(onnx.parser.parse_model(MODEL).SerializeToString())

    if on_gpu:
        import torch

        x, y = (torch.zeros(4, device="cuda") for _ in range(2))
        addresses = [x.data_ptr(), y.data_ptr()]
    else:
        x, y = (np.zeros(4, np.float32) for _ in range(2))
        addresses = [x.ctypes.data, y.ctypes.data]
    context = engine.native.create_execution_context()
    print(f"enqueue: {best_microseconds(lambda: context.enqueue(addresses, 0)):.1f} µs")
    print(f"engine(x): {best_microseconds(lambda: engine(x)):.1f} µs")
    print(f"engine(x=x): {best_microseconds(lambda: engine(x=x)):.1f} µs")


if __name__ == "__main__":
    main()
