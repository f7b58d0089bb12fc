"""Checks and times Ingot through trtexec, as a user would run it."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from samples import SAMPLE_SIZE, BenchError, Sample

CHECKED_BATCHES = (1, SAMPLE_SIZE)
PRECISION_FLAGS = {"fp32": ["--noTF32"], "fp16": ["--fp16"]}
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
ONE_RUN = ["--iterations=1", "--duration=0", "--warmUp=0"]
#: How a time is taken, and where `figure` finds it in the log.
TIMED = ["--noDataTransfers", "--useCudaGraph", "--useSpinWait"]
MEDIAN = "GPU Compute Time: .*?median = "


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
        self,
        label: str,
        sample: Sample,
        batch: int,
        arguments: list[str],
        folder: Path,
        half: bool = False,
        cold: bool = False,
    ) -> tuple[str, float]:
        """Runs on the sample's inputs, and returns the log and the output's error. `half` is for FP16 I/O."""
        floats = np.float16 if half else np.float32
        inputs = sample.inputs(batch)
        for name, x in inputs.items():
            (x.astype(floats) if x.dtype == np.float32 else x).tofile(folder / f"{name}.in")
        load = "--loadInputs=" + ",".join(f"{name}:{name}.in" for name in inputs)
        log = self.run(
            label, [*arguments, f"--shapes={sample.model.shapes(batch)}", load, "--dumpRawBindingsToFile"], folder, cold
        )
        (dump,) = folder.glob(f"output.output.{batch}.*.raw")
        return log, sample.relative_error(np.fromfile(dump, floats), batch)


def check(trtexec: Trtexec, sample: Sample, precision: str) -> list[float]:
    """The errors at CHECKED_BATCHES of one engine with a dynamic batch, saved and loaded again."""
    label, shapes = f"check {sample.model.name} {precision}", sample.model.shapes
    profile = [f"--minShapes={shapes(1)}", f"--optShapes={shapes(2)}", f"--maxShapes={shapes(4)}"]
    with tempfile.TemporaryDirectory() as name:
        build = [f"--onnx={sample.path}", *profile, *PRECISION_FLAGS[precision], "--saveEngine=engine"]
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
        return f"{self.model}-{self.batch}"

    @property
    def ratio(self) -> float | None:
        return min(self.peers_ms.values()) / self.ms if self.peers_ms and not self.failure else None


def figure(log: str, pattern: str) -> float:
    match = re.search(pattern + r"([0-9.e+-]*[0-9])", log)
    if not match:
        raise BenchError(f"trtexec's log has no line like '{pattern}'")
    return float(match[1])


def build_arguments(sample: Sample, precision: str) -> list[str]:
    arguments = [f"--onnx={sample.path}", *PRECISION_FLAGS[precision]]
    if precision == "fp16":  # The peers' inputs and outputs are FP16 too.
        arguments.append("--outputIOFormats=fp16:chw")
        if not sample.model.takes_tokens:
            arguments.append("--inputIOFormats=fp16:chw")
    return arguments


@dataclass(frozen=True)
class Timer:
    """Builds and times engines for static shapes. The timed engine's output is checked too."""

    trtexec: Trtexec
    folder: Path
    seconds: float
    cold: bool
    profiles: Path | None

    def build_ahead(self, sample: Sample, timing: Timing) -> None:
        """Saves the engine for `time`, which otherwise builds it itself."""
        folder = self.folder / timing.label
        folder.mkdir()
        save = [f"--shapes={sample.model.shapes(timing.batch)}", "--saveEngine=engine", "--skipInference"]
        log = self.trtexec.run(
            f"build {timing.label}", build_arguments(sample, timing.precision) + save, folder, self.cold
        )
        timing.build_s = figure(log, "Engine built in ")

    def time(self, sample: Sample, timing: Timing) -> None:
        saved = self.folder / timing.label / "engine"
        arguments = [f"--loadEngine={saved}"] if saved.exists() else build_arguments(sample, timing.precision)
        arguments += [*TIMED, f"--duration={self.seconds}"]
        if self.profiles:
            arguments += [f"--exportProfile={self.profiles / timing.label}.json", "--separateProfileRun"]
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            half = timing.precision == "fp16"
            label = f"time {timing.label}"
            log, timing.error = self.trtexec.infer(label, sample, timing.batch, arguments, Path(name), half, self.cold)
        timing.ms = figure(log, MEDIAN)
        timing.build_s = timing.build_s or figure(log, "Engine built in ")
        timing.weights_mib = figure(log, "Device memory: weights ")
        timing.activations_mib = figure(log, "Device memory: .*?activations ")
        if not timing.error <= TOLERANCES[timing.precision]:
            raise BenchError(f"wrong output: relative error {timing.error:.2g} (it took {timing.ms:.4g} ms)")
