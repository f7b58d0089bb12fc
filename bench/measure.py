"""Checks and times Ingot through trtexec, as a user would run it."""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from catalog import Array
from samples import SAMPLE_SIZE, BenchError, Sample

CHECKED_BATCHES = (1, SAMPLE_SIZE)
PRECISION_FLAGS = {
    "fp32": ["--noTF32"],
    "tf32": [],
    "fp16": ["--fp16"],
    "bf16": ["--bf16"],
    "int8": ["--fp16", "--int8"],
    "fp8": ["--fp16", "--fp8"],
}
#: BF16 has three bits less than FP16 and TF32. The builder keeps 8-bit engines within 0.1 over the samples that it
#: set aside, and here the worst item of other inputs counts.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 8e-2, "int8": 0.15, "fp8": 0.15}
QUANTIZED = ("int8", "fp8")
CALIBRATION_ITEMS = 32
NO_LIBRARIES = "--tacticSources=-CUBLAS,-CUBLAS_LT,-CUDNN"
ONE_RUN = ["--iterations=1", "--duration=0", "--warmUp=0"]
#: How a time is taken, and where `figure` finds it in the log.
TIMED = ["--noDataTransfers", "--useCudaGraph", "--useSpinWait"]
MEDIAN = "GPU Compute Time: .*?median = "


def read_dump(path: Path) -> Array:
    """Reads floats of --dumpRawBindingsToFile, whose name ends in their type."""
    kind = path.suffixes[-2]
    if kind == ".BFloat16":
        return (np.fromfile(path, np.uint16).astype(np.uint32) << 16).view(np.float32)
    return np.fromfile(path, {".Float": np.float32, ".Half": np.float16}[kind])


@dataclass(frozen=True)
class Trtexec:
    program: Path
    #: Added to every command, and to those that build.
    flags: list[str]
    build_flags: list[str]
    timeout: float
    #: Where each command's output is kept, if anywhere.
    logs: Path | None

    def run(self, label: str, arguments: list[str], folder: Path, cold: bool = False) -> str:
        """Runs in `folder` and returns the log. A `cold` run finds no compiled kernels in the cache."""
        is_build = any(argument.startswith("--onnx=") for argument in arguments)
        command = [str(self.program), *arguments, *self.flags, *(self.build_flags if is_build else [])]
        environment = os.environ | ({"INGOT_CACHE_DIR": str(folder / "cache")} if cold else {})
        try:
            result = subprocess.run(
                command,
                cwd=folder,
                env=environment,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self.timeout,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise BenchError(f"trtexec ran for more than {self.timeout:g} s") from error
        if self.logs:
            with open(self.logs / "trtexec.log", "a") as log:
                log.write(f"##### {label}\n{result.stdout}{result.stderr}")
        if result.returncode:
            raise BenchError(f"trtexec ended with status {result.returncode}: {result.stderr.strip()[-600:]}")
        return result.stdout

    def infer(
        self, label: str, sample: Sample, batch: int, arguments: list[str], folder: Path, *, cold: bool = False
    ) -> tuple[str, float]:
        """Runs on the sample's inputs, and returns the log and the output's error."""
        inputs = sample.inputs(batch)
        for name, x in inputs.items():
            np.save(folder / f"{name}.npy", x)
        load = "--loadInputs=" + ",".join(f"{name}:{name}.npy" for name in inputs)
        log = self.run(
            label, [*arguments, f"--shapes={sample.model.shapes(batch)}", load, "--dumpRawBindingsToFile"], folder, cold
        )
        (dump,) = folder.glob(f"output.output.{batch}.*.raw")
        return log, sample.relative_error(read_dump(dump), batch)


def check(trtexec: Trtexec, sample: Sample, precision: str) -> list[float]:
    """The errors at CHECKED_BATCHES of one engine with a dynamic batch, saved and loaded again."""
    label, shapes = f"check {sample.model.name} {precision}", sample.model.shapes
    profile = [f"--minShapes={shapes(1)}", f"--optShapes={shapes(2)}", f"--maxShapes={shapes(4)}"]
    with tempfile.TemporaryDirectory() as name:
        build = [*build_arguments(sample, precision, narrow_io=False), *profile, "--saveEngine=engine"]
        trtexec.run(label, [*build, "--skipInference"], Path(name))
        load = ["--loadEngine=engine", *ONE_RUN]
        return [trtexec.infer(label, sample, batch, load, Path(name))[1] for batch in CHECKED_BATCHES]


@dataclass
class Timing:
    """One model at one static batch size."""

    model: str
    batch: int
    precision: str
    ms: float = 0
    error: float = 0
    build_s: float = 0
    weights_mib: float = 0
    activations_mib: float = 0
    peers_ms: dict[str, float] = field(default_factory=dict)
    failure: str = ""

    @property
    def label(self) -> str:
        return f"{self.model}-{self.batch}" + ("" if self.precision == "fp16" else f"-{self.precision}")

    @property
    def ratio(self) -> float | None:
        return min(self.peers_ms.values()) / self.ms if self.peers_ms and not self.failure else None


def figure(log: str, pattern: str) -> float:
    match = re.search(pattern + r"([0-9.e+-]*[0-9])", log)
    if not match:
        raise BenchError(f"trtexec's log has no line like '{pattern}'")
    return float(match[1])


def build_arguments(sample: Sample, precision: str, narrow_io: bool = True) -> list[str]:
    """With `narrow_io`, float inputs and outputs have 16 bits if the engine may, as those of the peers on a GPU do."""
    arguments = [f"--onnx={sample.path}", *PRECISION_FLAGS[precision]]
    if precision in QUANTIZED:
        arguments += [f"--calibData={calibration_folder(sample)}", f"--optShapesCalib={sample.model.shapes(1)}"]
    if narrow_io and precision not in ("fp32", "tf32"):
        kind = "bf16" if precision == "bf16" else "fp16"
        arguments.append(f"--outputIOFormats={kind}:chw")
        if not sample.model.takes_tokens:
            arguments.append(f"--inputIOFormats={kind}:chw")
    return arguments


def calibration_folder(sample: Sample) -> Path:
    """Kept beside the model. It appears whole, since builds may run side by side."""
    folder = sample.path.with_suffix(".calibration")
    if not folder.exists():
        partial = sample.write_calibration(Path(tempfile.mkdtemp(dir=folder.parent)), CALIBRATION_ITEMS)
        try:
            partial.rename(folder)
        except OSError:
            shutil.rmtree(partial)
    return folder


@dataclass(frozen=True)
class Timer:
    """Builds and times engines for static shapes. The timed engine's output is checked too."""

    trtexec: Trtexec
    folder: Path
    seconds: float
    cold: bool
    profiles: Path | None
    on_cpu: bool = False

    def _build_arguments(self, sample: Sample, timing: Timing) -> list[str]:
        return build_arguments(sample, timing.precision, narrow_io=not self.on_cpu)

    def build_ahead(self, sample: Sample, timing: Timing) -> None:
        """Saves the engine for `time`, which otherwise builds it itself."""
        folder = self.folder / timing.label
        folder.mkdir()
        save = [f"--shapes={sample.model.shapes(timing.batch)}", "--saveEngine=engine", "--skipInference"]
        log = self.trtexec.run(f"build {timing.label}", self._build_arguments(sample, timing) + save, folder, self.cold)
        timing.build_s = figure(log, "Engine built in ")

    def time(self, sample: Sample, timing: Timing) -> None:
        saved = self.folder / timing.label / "engine"
        arguments = [f"--loadEngine={saved}"] if saved.exists() else self._build_arguments(sample, timing)
        arguments += [*TIMED, f"--duration={self.seconds}"]
        if self.profiles:
            arguments += [f"--exportProfile={self.profiles / timing.label}.json", "--separateProfileRun"]
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            label = f"time {timing.label}"
            log, timing.error = self.trtexec.infer(label, sample, timing.batch, arguments, Path(name), cold=self.cold)
        timing.ms = figure(log, MEDIAN)
        timing.build_s = timing.build_s or figure(log, "Engine built in ")
        timing.weights_mib = figure(log, "Device memory: weights ")
        timing.activations_mib = figure(log, "Device memory: .*?activations ")
        if not timing.error <= TOLERANCES[timing.precision]:
            raise BenchError(f"wrong output: relative error {timing.error:.2g} (it took {timing.ms:.4g} ms)")
