"""The archive, the installed tree and the wheels, used away from the checkout with none of its tools in reach."""

import subprocess
from pathlib import Path

import pytest
from package_support import assert_classifies, needs_release, output_of, system_tool

from checkout import BUILD, DEPS, ENV, ROOT
from package import NVRTC

pytestmark = needs_release

CLIENT = Path(__file__).parent / "client"


def test_nothing_is_loaded_from_the_checkout(prefix):
    for binary in [prefix / "bin/trtexec", *prefix.glob("lib/libingot_*.so")]:
        libraries = output_of("ldd", binary)
        assert not any(text in libraries for text in (str(DEPS), str(BUILD), "not found", "libstdc++.so")), libraries


def test_running_an_engine_on_a_gpu_takes_little(prefix):
    needed = {prefix / "lib" / line.split()[0] for line in output_of("ldd", prefix / "lib/libingot.so").splitlines()}
    ours = [path for path in needed if path.name.startswith("libingot")]
    assert prefix / "lib/libingot_core.so" in ours
    assert sum(path.stat().st_size for path in [prefix / "lib/libingot.so", *ours]) < 25e6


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


def test_an_installed_tree_can_be_upgraded_and_moved(digits_model, tmp_path):
    for _ in range(2):
        subprocess.run([ROOT / "dev", "install", tmp_path / "first"], check=True)
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert "&&&& PASSED" in output_of(moved / "bin/trtexec", f"--onnx={digits_model}", "--duration=0")


def test_wheels(wheels, python, digits_model):
    assert len(wheels) == 2 and sum(wheel.stat().st_size for wheel in wheels) < 60e6
    assert_classifies(python, "tensorrt", digits_model)


def test_a_wheel_finds_nvrtc_where_pip_puts_it(python, digits_model, tmp_path):
    (site,) = python.parents[1].glob("lib/python3.*/site-packages")
    folder = site / "nvidia/cu13/lib"
    folder.mkdir(parents=True)
    for library in NVRTC:
        output_of(
            ENV / "bin/patchelf", "--remove-rpath", library, "--output", folder / library.name
        )  # As in the wheel.
    flags = [f"--onnx={digits_model}", "--targetArch=sm_90", "--skipInference"]
    empty_cache = {"INGOT_CACHE_DIR": tmp_path}
    loaded = output_of(
        "bash", "-c", '"$@" 2>&1', "-", python.with_name("trtexec"), *flags, LD_DEBUG="files", **empty_cache
    )
    assert "&&&& PASSED" in loaded
    assert all(f"nvidia/cu13/lib/{library.name}" in loaded for library in NVRTC)
