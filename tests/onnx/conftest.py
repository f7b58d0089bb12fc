import pytest
from onnx_support import Runner


@pytest.fixture(scope="session")
def runner(bin_dir, tmp_path_factory):
    runner = Runner(bin_dir / "onnx_runner", tmp_path_factory.mktemp("onnx"))
    yield runner
    runner.close()
