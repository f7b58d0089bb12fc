"""Lets pip install Ingot from source, by way of `./dev wheel`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


class UnsupportedOperation(Exception):
    """By this name, a build back end tells its caller to go straight to the wheel."""


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    dev = Path(__file__).resolve().parents[1] / "dev"
    # pip isolates the build through variables that would hide the packages of ./dev's own Python from it.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([dev, "wheel", f"--python=3.{sys.version_info.minor}", folder], env=environment, check=True)
        (wheel,) = Path(folder).glob("ingotrt-*.whl")
        shutil.copy(wheel, wheel_directory)
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("Ingot's source is distributed as its git repository")
