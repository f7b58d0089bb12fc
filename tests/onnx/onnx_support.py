"""Builds and runs ONNX models through onnx_runner (runner.cpp), on the device that INGOT_DEVICE names."""

import json
import math
import subprocess
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

DTYPES = {
    "boolean": np.bool_,
    "u8": np.uint8,
    "i8": np.int8,
    "u16": np.uint16,
    "i16": np.int16,
    "u32": np.uint32,
    "i32": np.int32,
    "u64": np.uint64,
    "i64": np.int64,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def carried(value):
    """As an engine holds it: a type that Ingot emulates takes a byte, with an integer's value or a float's bits."""
    value = np.asarray(value)
    if value.dtype in NAMES:
        return value
    return value.astype(np.int8) if value.dtype.name.startswith("int") else value.view(np.uint8)


class Refusal(Exception):
    """`stage` is import, build or run."""

    def __init__(self, stage, message):
        super().__init__(f"{stage}: {message}")
        self.stage = stage


@dataclass
class Outcome:
    runs: list  # The outputs of each.
    graph: str  # The IR, before any pass.
    log: list
    cpu_seconds: list  # Of each run, on all threads together.


class Runner:
    def __init__(self, program, folder):
        self.program, self.folder = program, folder
        self.process = None

    def close(self):
        if self.process:
            self.process.communicate()
        self.process = None

    def run(self, model, feeds, **options):
        """One engine for all feeds, with the narrowest profile. The options are fp16, level, outputs and threads."""
        if not isinstance(model, Path):
            (self.folder / "model.onnx").write_bytes(model.SerializeToString())
            model = self.folder / "model.onnx"
        feeds = [{name: carried(value) for name, value in feed.items()} for feed in feeds]
        runs = [[{"name": k, "dtype": NAMES[v.dtype], "shape": v.shape} for k, v in feed.items()] for feed in feeds]
        request = json.dumps({"model": str(model), "runs": runs, **options}).encode() + b"\n"
        reply = self._ask(request + b"".join(value.tobytes() for feed in feeds for value in feed.values()))
        if "error" in reply:
            raise Refusal(reply["stage"], reply["error"])
        runs = [[self._read(**output) for output in run] for run in reply["runs"]]
        return Outcome(runs, reply["graph"], reply["log"], reply["cpu_seconds"])

    def _ask(self, request):
        self.process = self.process or subprocess.Popen([self.program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.process.stdin.write(request)
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        if not line:
            status = self.process.wait()
            self.close()
            raise RuntimeError(f"the runner ended with status {status}")
        return json.loads(line)

    def _read(self, dtype, shape):
        dtype = np.dtype(DTYPES[dtype])
        return np.frombuffer(self.process.stdout.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def parse(graph, opset=20, functions="", **weights):
    """A model from the text form of its graph. Its outputs need no types."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} model {graph} {functions}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    return model


def normal(*shape):
    """The same values for the same shape."""
    return np.random.default_rng([*shape, len(shape)]).standard_normal(shape).astype(np.float32)


def run_in_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return [session.run(None, feed) for feed in feeds]


def assert_close(actual, expected, tolerance):
    """Floats may differ by `tolerance` in relative L2 error. All else must be the same."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f" or tolerance == 0:
        np.testing.assert_array_equal(actual, expected)
        return
    wide = expected.astype(np.float64)
    assert np.linalg.norm((actual - wide).ravel()) <= tolerance * np.linalg.norm(wide.ravel())


def assert_matches_onnxruntime(runner, model, feeds, tolerance=1e-5, **options):
    outcome = runner.run(model, feeds, **options)
    for outputs, expected in zip(outcome.runs, run_in_onnxruntime(model, feeds), strict=True):
        for actual, wanted in zip(outputs, expected, strict=True):
            assert_close(actual, wanted, tolerance)
    return outcome
