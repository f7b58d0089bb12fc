"""The installed tree and the wheels, used away from the checkout with none of its tools in reach."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from checkout import BUILD, DEPS, ENV, ROOT

pytestmark = [
    pytest.mark.checkout,
    pytest.mark.skipif(BUILD.name != "release", reason="only the release preset is packaged"),
]

CLIENT = Path(__file__).parent / "client"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def output_of(*command, **variables):
    environment = {"PATH": SYSTEM_PATH, "INGOT_CACHE_DIR": os.environ["INGOT_CACHE_DIR"]} | variables
    result = subprocess.run(command, cwd="/", env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def system_tool(name):
    return shutil.which(name, path=SYSTEM_PATH) or pytest.skip(f"needs the system's {name}")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed twice in one place, as in an upgrade, and then moved to another."""
    folder = tmp_path_factory.mktemp("install")
    for _ in range(2):
        subprocess.run([ROOT / "dev", "install", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


def test_nothing_is_loaded_from_the_checkout(prefix):
    for binary in [prefix / "bin/trtexec", *prefix.glob("lib/libingot_*.so")]:
        libraries = output_of("ldd", binary)
        assert not any(text in libraries for text in (str(DEPS), str(BUILD), "not found", "libstdc++.so")), libraries


def test_no_symbol_is_shared_with_another_cxx_runtime(prefix):
    def symbols(*libraries):
        return set(
            output_of(ENV / "bin/x86_64-conda-linux-gnu-nm", "-Dj", "--without-symbol-versions", *libraries).split()
        )

    shared = symbols(*prefix.glob("lib/libingot*")) & symbols("--defined-only", ENV / "lib/libstdc++.so.6")
    assert not {name for name in shared if name.startswith("_")}


@pytest.mark.parametrize("flags", [["--device=cpu", "--duration=0"], ["--targetArch=sm_90", "--skipInference"]])
def test_trtexec(prefix, digits_model, flags):
    assert "&&&& PASSED" in output_of(prefix / "bin/trtexec", f"--onnx={digits_model}", *flags)


def test_client_with_tensorrt_link_names(prefix, digits_model, tmp_path):
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-std=c++11"]
    libraries = ["-lnvinfer", "-lnvonnxparser", "-lnvinfer_plugin"]
    output_of(system_tool("c++"), CLIENT / "client.cpp", "-o", tmp_path / "client", *flags, *libraries)
    assert output_of(tmp_path / "client", digits_model) == "1\n"


def test_client_with_pkg_config(prefix, digits_model, tmp_path):
    query = [system_tool("pkg-config"), "--cflags", "--libs", "ingot"]
    flags = output_of(*query, PKG_CONFIG_PATH=prefix / "lib/pkgconfig").split()
    output_of(system_tool("c++"), CLIENT / "client.cpp", "-o", tmp_path / "client", *flags)
    assert output_of(tmp_path / "client", digits_model) == "1\n"


def test_client_with_cmake(prefix, digits_model, tmp_path):
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_MAKE_PROGRAM={ENV}/bin/ninja"]
    output_of(ENV / "bin/cmake", "-S", CLIENT, "-B", tmp_path, "-GNinja", *settings, CXX=system_tool("c++"))
    output_of(ENV / "bin/cmake", "--build", tmp_path)
    assert output_of(tmp_path / "client", digits_model) == "1\n"


def test_an_installed_tensorrt_is_left_alone(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/NvInfer.h").write_text("another's")
    result = subprocess.run([ROOT / "dev", "install", tmp_path], capture_output=True, text=True)
    assert result.returncode == 1 and "would be overwritten" in result.stderr
    assert (tmp_path / "include/NvInfer.h").read_text() == "another's"


def test_wheels(digits_model, tmp_path):
    subprocess.run([ROOT / "dev", "wheel", "--python=3.12", tmp_path], check=True)
    wheels = list(tmp_path.glob("*.whl"))
    assert len(wheels) == 2 and sum(wheel.stat().st_size for wheel in wheels) < 60e6

    # The environment borrows NumPy alone, so that the test needs no network.
    output_of(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    output_of(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", *wheels)
    (site,) = tmp_path.glob("venv/lib/python3.*/site-packages")
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (site / folder.name).symlink_to(folder)

    assert "&&&& PASSED" in output_of(
        python.with_name("trtexec"), f"--onnx={digits_model}", "--device=cpu", "--duration=0"
    )
    classify = f"""import numpy, tensorrt
tensorrt.set_device("cpu")
engine = tensorrt.build("{digits_model}", shapes={{"tensorX": (1, 1, 28, 28)}})
print(engine(numpy.load("{digits_model.with_name("seven.npy")}")).argmax())"""
    assert output_of(python, "-c", classify) == "7\n"
