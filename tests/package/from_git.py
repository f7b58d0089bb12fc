"""pip installs the last commit from its git address. That builds everything again, so only `./dev test-git` runs it."""

import os
import subprocess
import sys

from package_support import assert_classifies, clean_environment

from checkout import DEPS, ROOT


def test_pip_installs_from_a_git_address(digits_model, tmp_path):
    python = clean_environment(tmp_path / "venv")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("INGOT_")}
    command = [sys.executable, "-m", "pip", "--python", python, "install", "--no-index", f"git+{ROOT.as_uri()}"]
    subprocess.run(command, cwd="/", env=environment | {"INGOT_DEPS": str(DEPS)}, check=True)
    assert_classifies(python, "ingotrt", digits_model)
