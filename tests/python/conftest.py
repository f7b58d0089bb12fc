import os
import subprocess
import sys

import pytest

from checkout import BUILD, ENV, IS_PACKED, ROOT


@pytest.fixture
def client():
    from clients import Client, trt

    trt.set_device("reference")
    yield Client()
    trt.set_device("")


@pytest.fixture
def run_python():
    """Runs code in a new interpreter, which must end cleanly, and returns what it printed."""

    def run(code, folder=ROOT):
        # The source folder comes last, where it adds only the package `tensorrt`.
        path = os.pathsep.join(map(str, [BUILD / "python", ROOT / "python"]))
        environment = os.environ | {"PYTHONPATH": path}
        if not IS_PACKED:  # Only packages have a private libstdc++, and PyTorch would load the system's older one.
            environment["LD_PRELOAD"] = str(ENV / "lib/libstdc++.so.6")
        result = subprocess.run(
            [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
