import subprocess
import sys

import pytest
from package_support import clean_environment, output_of

from checkout import ROOT


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The archive, unpacked as ~/ingot."""
    home = tmp_path_factory.mktemp("home")
    subprocess.run([ROOT / "dev", "archive", home], check=True)
    (archive,) = home.glob("ingot-*-linux-x86_64.tar.xz")
    output_of("tar", "xf", archive, folder=home)
    return (home / archive.name.removesuffix(".tar.xz")).rename(home / "ingot")


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    subprocess.run([ROOT / "dev", "wheel", "--python=3.12", folder], check=True)
    return list(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def python(wheels, tmp_path_factory):
    """That of a clean environment with the wheels installed."""
    python = clean_environment(tmp_path_factory.mktemp("venv"))
    output_of(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", *wheels)
    return python
