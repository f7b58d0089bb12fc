"""Random graphs give what ONNX Runtime gives, on every device. INGOT_TEST_GRAPHS sets how many are tried."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from random_graphs import RandomGraph

ingotrt = pytest.importorskip("ingotrt")

SEEDS = range(int(os.environ.get("INGOT_TEST_GRAPHS", 60)))
# The bounds that the benchmark's whole models must keep.
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


@pytest.fixture(params=["reference", "cpu", pytest.param("0", id="gpu", marks=pytest.mark.gpu)])
def device(request):
    ingotrt.set_device(request.param)
    yield
    ingotrt.set_device("")


def error_of(actual, expected):
    """Relative in the L2 norm; but to values of 0.1, where the expected ones are smaller through cancellation."""
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 0.1 * np.sqrt(expected.size))


@pytest.mark.parametrize("seed", SEEDS)
def test_matches_onnx_runtime(device, seed):
    graph = RandomGraph(seed)
    model = graph.model()
    precision, batches = ["fp32", "fp16"][seed % 2], [(1, 2, 5), (2, 2, 2), (1, 1, 1)][seed % 3]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    oracle = onnxruntime.InferenceSession(model.SerializeToString(), options)

    print(precision, batches, graph.input, *map(onnx.printer.to_text, model.graph.node), sep="\n")
    shapes = {"x": [(batch, *graph.input.item) for batch in batches]}
    engine = ingotrt.build(model.SerializeToString(), shapes=shapes, fp16=precision == "fp16", tf32=False)
    for batch in dict.fromkeys(batches):
        inputs = {"x": np.random.default_rng(batch).standard_normal((batch, *graph.input.item), np.float32)}
        for (name, actual), expected in zip(engine.infer(inputs).items(), oracle.run(None, inputs), strict=True):
            assert error_of(actual, expected) <= TOLERANCES[precision], f"{name} at batch {batch}"
