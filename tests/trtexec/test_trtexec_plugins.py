"""Plugin libraries: where they are looked for, engines that hold them, and ranges for Nsight."""

import os
import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from trtexec_support import node

X = np.array([[-3, 0, 2]], np.float32)
TENSOR = (np.float32, X.shape)


@pytest.fixture
def model(trtexec):
    """Relu(Neg(x) + 1), where a plugin adds."""
    np.save(trtexec.folder / "x.npy", X)
    nodes = [
        node("Neg", ["x"], "a", "negate"),
        node("AddScalar", ["a"], "b", "mine", scalar=1.0),
        node("Relu", ["b"], "y", "rectify"),
    ]
    return trtexec.model(nodes, {"x": TENSOR}, {"y": TENSOR})


def test_a_bare_name_is_found_along_the_library_path(trtexec, model, lib_dir):
    assert "No such file" in trtexec.fails(model, "--plugins=libmine.so")
    (trtexec.folder / "lib").mkdir()
    shutil.copy(lib_dir / "AddScalarPlugin.so", trtexec.folder / "lib/libmine.so")
    path = f"{trtexec.folder / 'lib'}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    trtexec(model, "--plugins=libmine.so", env=os.environ | {"LD_LIBRARY_PATH": path})


@pytest.mark.parametrize("flags", [[], ["--useCudaGraph"]])
def test_an_engine_brings_its_library(trtexec, model, lib_dir, flags):
    library = shutil.copy(lib_dir / "AddScalarPlugin.so", trtexec.folder)
    log = trtexec(
        model, f"--dynamicPlugins={library}", f"--setPluginsToSerialize={library}", "--saveEngine=m.plan", *flags
    )
    assert log.err == ""
    os.remove(library)
    assert_array_equal(trtexec.outputs("--loadEngine=m.plan", "--loadInputs=x:x.npy", *flags)["y"], [[4, 1, 0]])


def test_a_plugin_replaces_an_operator_only_when_asked(trtexec, lib_dir):
    # A copy of the library whose plugin has the name of an operator, of the same length.
    library = (lib_dir / "AddScalarPlugin.so").read_bytes().replace(b"\0AddScalar\0", b"\0HardSwish\0")
    (trtexec.folder / "swish.so").write_bytes(library)
    np.save(trtexec.folder / "x.npy", X)
    model = trtexec.model([node("HardSwish", ["x"], "y", scalar=1.0)], {"x": TENSOR}, {"y": TENSOR})
    flags = [model, "--staticPlugins=./swish.so", "--loadInputs=x:x.npy"]
    assert "the attribute 'scalar' is unknown" in trtexec.fails(*flags)
    assert_array_equal(trtexec.outputs(*flags, "--enablePluginOverride")["y"], X + 1)


def test_each_enqueue_layer_and_plugin_has_a_range(trtexec, model, lib_dir):
    profiled = os.environ | {"NVTX_INJECTION64_PATH": str(lib_dir / "libtest_nvtx_printer.so")}
    log = trtexec(model, f"--plugins={lib_dir / 'AddScalarPlugin.so'}", env=profiled)
    ranges = re.findall(r"(?m)^NVTX (.*)", log.out)
    assert ranges[:4] == ["0 Ingot enqueue Unnamed Network 0", "1 negate", "1 mine", "1 rectify"]
