"""What trtexec says and does on GPUs that are not here: old ones, broken ones and full ones."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from small_models import onnx_model

pytestmark = pytest.mark.checkout

# Both are large enough for a library to be worth asking.
PRODUCT = onnx_model("g (float[256, 512] x) => (float[256, 512] y) { y = MatMul(x, w) }", w=(512, 512))
CONVOLUTION = onnx_model("g (float[1, 64, 34, 34] x) => (y) { y = Conv(x, w) }", w=(64, 64, 3, 3))
BUILD = ["--onnx=m.onnx", "--noTF32", "--builderOptimizationLevel=1"]


class Machine:
    """A folder with a model, and with libraries that hide the real ones."""

    def __init__(self, program, driver, folder):
        self.program, self.driver, self.folder = program, driver, folder
        (folder / "m.onnx").write_bytes(PRODUCT)
        self.install("libcuda.so.1")

    def install(self, name):
        """Under another name, the mock is a library that has none of the expected functions."""
        shutil.copy(self.driver, self.folder / name)

    def break_library(self, name):
        (self.folder / name).write_bytes(b"")

    def run(self, status, *arguments, **settings):
        environment = {
            **os.environ,
            "LD_LIBRARY_PATH": str(self.folder),
            "CUDA_HOME": str(self.folder),
            "INGOT_DEVICE": "",
        }
        environment |= {f"MOCK_GPU_{name.upper()}": str(value) for name, value in settings.items()}
        command = [self.program, *arguments, "--iterations=1", "--duration=0", "--warmUp=0"]
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr


@pytest.fixture
def machine(bin_dir, lib_dir, tmp_path):
    return Machine(bin_dir / "trtexec", lib_dir / "mock_gpu/libcuda.so.1", tmp_path)


@pytest.mark.parametrize(
    ("settings", "cause", "cure"),
    [
        ({"version": 12040}, "supports CUDA 12.4", "driver 580"),
        ({"architecture": 70}, "'sm_70' is not one of sm_75", "another GPU"),
        ({"init": 803}, "the driver's reason (CUDA error 803)", "nvidia-smi"),
        ({"context": 46}, "GPU 0, Mock GPU, cannot be used", "what else is using it"),
    ],
)
def test_an_unusable_gpu_gets_its_cause_and_cure_named(machine, settings, cause, cure):
    log = machine.run(1, *BUILD, **settings)
    assert cause in log and cure in log and "--device=cpu" in log
    assert "Target: cpu" in machine.run(0, *BUILD, "--device=cpu", **settings)


def test_a_driver_with_no_gpu_may_be_of_any_age(machine):
    assert "Target: cpu" in machine.run(0, *BUILD, version=11080, init=100)


def test_a_broken_driver_matters_only_where_there_is_a_gpu(machine):
    machine.break_library("libcuda.so.1")
    if Path("/dev/nvidiactl").exists():
        assert "its driver's library does not load" in machine.run(1, *BUILD)
    else:
        assert "Target: cpu" in machine.run(0, *BUILD)


def test_a_fitting_plan_needs_only_the_driver(machine):
    machine.run(0, *BUILD, "--saveEngine=m.plan", "--tacticSources=-CUBLAS_LT")
    for name in ("libnvrtc.so.13", "libcublasLt.so.13", "libcudnn.so.9"):
        machine.break_library(name)
    assert "[W] [TRT]" not in machine.run(0, "--loadEngine=m.plan")
    for log in (machine.run(1, "--loadEngine=m.plan", architecture=86), machine.run(1, *BUILD)):
        assert "needs NVRTC 13" in log and "nvidia-cuda-nvrtc" in log


def test_an_engine_of_another_gpu_is_planned_again_once(machine):
    machine.run(0, *BUILD, "--saveEngine=m.plan", "--targetArch=sm_75", "--skipInference")
    assert machine.run(0, "--loadEngine=m.plan").count("planning it again") == 1
    machine.break_library("libnvrtc.so.13")
    assert "planning it again" not in machine.run(0, "--loadEngine=m.plan")


@pytest.mark.parametrize(
    ("model", "needed", "older"),
    [(PRODUCT, "libcublasLt.so.13", "libcublasLt.so.12"), (CONVOLUTION, "libcudnn.so.9", "libcudnn.so.8")],
    ids=["cublas", "cudnn"],
)
def test_an_old_library_is_passed_over_with_a_note(machine, model, needed, older):
    (machine.folder / "m.onnx").write_bytes(model)
    machine.break_library(needed)
    machine.install(older)
    assert f"{older} is too old: Ingot needs {needed}; it was passed over" in machine.run(0, *BUILD)
    machine.install(needed)
    assert f"{needed} is too old: it has no function" in machine.run(0, *BUILD)
    assert f"{needed} is too old" in machine.run(0, "--version")


def test_weights_that_cannot_fit_are_refused_before_tuning(machine):
    machine.break_library("libnvrtc.so.13")  # Tuning would fail for that.
    assert "the weights need 1048576 bytes, but Mock GPU has 1000000 free" in machine.run(1, *BUILD, bytes=1000000)


def test_a_load_that_cannot_fit_says_what_it_needs(machine):
    machine.run(0, *BUILD, "--saveEngine=m.plan", "--skipInference", "--targetArch=sm_80", "--device=cpu")
    assert "bytes are needed and 1000000 are free" in machine.run(1, "--loadEngine=m.plan", bytes=1000000)
