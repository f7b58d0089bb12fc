"""Runs trtexec, reads its log, and writes the small models that its tests need."""

import json
import re
import subprocess
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

BRIEFLY = {"--iterations": 3, "--duration": 0, "--warmUp": 0}
DIGIT_RANGE = ["--minShapes=tensorX:1x1x28x28", "--optShapes=tensorX:4x1x28x28", "--maxShapes=tensorX:16x1x28x28"]
PREFIX = r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[[VIWEF]\] "


@dataclass
class Log:
    out: str
    err: str

    def lines(self):
        """Standard output, without the prefixes."""
        return re.sub(f"(?m)^{PREFIX}", "", self.out).splitlines()

    def number(self, pattern):
        return float(re.search(pattern, self.out)[1])

    def statistics(self, title):
        line = next(line for line in self.lines() if line.startswith(f"{title}: min"))
        return {key: float(value) for key, value in re.findall(r"(\S+) = (\S+) ms", line)}


class Trtexec:
    """Runs in a folder of its own. Runs are as short as can be, unless the arguments say otherwise."""

    def __init__(self, program, folder):
        self.program = program
        self.folder = folder

    def run(self, arguments, status, **options):
        given = {argument.split("=")[0] for argument in arguments}
        briefly = [f"{flag}={value}" for flag, value in BRIEFLY.items() if arguments and flag not in given]
        command = [self.program, *arguments, *briefly]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=300, **options)
        assert result.returncode == status, result.stdout + result.stderr
        verdict = "FAILED" if status else "PASSED"
        assert result.stdout.splitlines()[-1].startswith(f"&&&& {verdict} TensorRT.trtexec [TensorRT v101600]")
        return Log(result.stdout, result.stderr)

    def __call__(self, *arguments, **options):
        return self.run(arguments, 0, **options)

    def fails(self, *arguments, **options):
        """Returns the error's text. The run must leave no file behind."""
        before = set(self.folder.iterdir())
        log = self.run(arguments, 1, **options)
        assert set(self.folder.iterdir()) == before
        errors = [line.split("[E] ", 1)[1] for line in log.err.splitlines() if "[E] " in line]
        assert errors, log.err
        return "\n".join(errors)

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    def outputs(self, *arguments):
        self(*arguments, "--exportOutput=outputs.json")
        return {
            row["name"]: np.reshape(row["values"], [int(extent) for extent in row["dimensions"].split("x") if extent])
            for row in self.json("outputs.json")
        }

    def model(self, nodes, inputs, outputs, weights=None, name="model.onnx"):
        """Writes a model and returns its --onnx flag. `inputs` and `outputs` map names to (dtype, shape)."""

        def declare(tensors):
            return [
                helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
                for key, (dtype, shape) in tensors.items()
            ]

        constants = [numpy_helper.from_array(np.asarray(value), key) for key, value in (weights or {}).items()]
        graph = helper.make_graph(nodes, "test", declare(inputs), declare(outputs), constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, self.folder / name)
        return f"--onnx={name}"

    def identity(self, dtype, shape, name="x"):
        return self.model([node("Identity", [name], "y")], {name: (dtype, shape)}, {"y": (dtype, shape)})


def node(operator, inputs, output, name=None, **attributes):
    return helper.make_node(operator, inputs, [output], name or f"{output}_node", **attributes)


def expected_logits(model, images):
    return onnxruntime.InferenceSession(model).run(None, {"tensorX": images})[0]


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
