"""What all Python tests share. INGOT_BUILD names the folder whose bin/ and lib/ are under test."""

import ctypes
import sys
from functools import cache

import pytest

from checkout import BUILD, IS_PACKED, ROOT

sys.path.insert(0, str(BUILD / "python"))


@cache
def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("checkout") and IS_PACKED:
        pytest.skip("needs the build tools")
    if item.get_closest_marker("capped") and "san" in BUILD.name:
        pytest.skip("a sanitizer needs more memory than the cap")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the kernels and plans that tests make out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INGOT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def source_dir():
    return ROOT


@pytest.fixture(scope="session")
def bin_dir():
    return BUILD / "bin"


@pytest.fixture(scope="session")
def lib_dir():
    return BUILD / "lib"


@pytest.fixture(scope="session")
def digits_model():
    """The trained classifier: input tensorX, N x 1 x 28 x 28; output logits, N x 10."""
    return ROOT / "examples/digits/digits.onnx"
