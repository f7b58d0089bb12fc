"""Running programs as a user would: away from the checkout, with none of its tools in reach."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from checkout import BUILD

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

needs_release = [
    pytest.mark.checkout,
    pytest.mark.skipif(BUILD.name != "release", reason="only the release preset is packaged"),
]


def output_of(*command, folder="/", **variables):
    environment = {"PATH": SYSTEM_PATH, "INGOT_CACHE_DIR": os.environ["INGOT_CACHE_DIR"]} | variables
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def system_tool(name):
    return shutil.which(name, path=SYSTEM_PATH) or pytest.skip(f"needs the system's {name}")


def clean_environment(folder):
    """A virtual environment's Python. It borrows NumPy alone, so that no test needs a network."""
    output_of(sys.executable, "-m", "venv", "--without-pip", folder)
    (site,) = folder.glob("lib/python3.*/site-packages")
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (site / package.name).symlink_to(package)
    return folder / "bin/python"


def assert_classifies(python, module, digits_model):
    """Both the module and trtexec work in the environment of `python`."""
    flags = [f"--onnx={digits_model}", "--device=cpu", "--duration=0"]
    assert "&&&& PASSED" in output_of(python.with_name("trtexec"), *flags)
    classify = f"""import numpy, {module}
{module}.set_device("cpu")
engine = {module}.build("{digits_model}", shapes={{"tensorX": (1, 1, 28, 28)}})
print(engine(numpy.load("{digits_model.with_name("seven.npy")}")).argmax())"""
    assert output_of(python, "-c", classify) == "7\n"
