"""Exports a model, and has ONNX Runtime compute the outputs that Ingot's are compared with. Both are kept on disk."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from catalog import Array, Model

SAMPLE_SIZE = 3


class BenchError(Exception):
    """Ends one case of the benchmark, and none of the others."""


@dataclass(frozen=True)
class Sample:
    """A model with a few inputs and their outputs. A batch of any size repeats them."""

    model: Model
    path: Path
    output: Array

    def inputs(self, batch: int) -> dict[str, Array]:
        return {name: x[np.arange(batch) % SAMPLE_SIZE] for name, x in self.model.inputs(SAMPLE_SIZE).items()}

    def write_calibration(self, folder: Path, count: int) -> Path:
        """Fills a folder for --calibData with other inputs of the same distribution, one item a file."""
        folder.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            np.savez(folder / f"{index:04}.npz", allow_pickle=False, **self.model.inputs(1, seed=1 + index))
        return folder

    def relative_error(self, actual: Array, batch: int) -> float:
        """Relative L2 error of the worst item, so that one wrong item cannot hide in a large batch."""
        expected = self.output.reshape(SAMPLE_SIZE, -1)
        if actual.size != batch * expected.shape[1]:
            raise BenchError(f"the output has {actual.size} values, not {batch * expected.shape[1]}")
        errors = [
            np.linalg.norm(item - expected[index % SAMPLE_SIZE]) / np.linalg.norm(expected[index % SAMPLE_SIZE])
            for index, item in enumerate(actual.reshape(batch, -1))
        ]
        return float(np.max(errors))


def open_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def export(model: Model, folder: Path, threads: int) -> None:
    command = [sys.executable, str(Path(__file__).with_name("zoo.py")), str(folder), model.name]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise BenchError(f"the export failed: {result.stderr[-600:]}")


def prepare(model: Model, folder: Path, threads: int) -> Sample:
    path, expected = folder / f"{model.name}.onnx", folder / f"{model.name}.expected.npy"
    if not path.exists():
        export(model, folder, threads)
    if not expected.exists() or expected.stat().st_mtime < path.stat().st_mtime:
        (output,) = open_session(path, threads).run(None, model.inputs(SAMPLE_SIZE))
        partial = expected.with_suffix(".partial.npy")
        np.save(partial, output)
        partial.rename(expected)
    return Sample(model, path, np.load(expected))
