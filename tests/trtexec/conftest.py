import pytest
from trtexec_support import DIGIT_RANGE, Trtexec


@pytest.fixture
def trtexec(bin_dir, tmp_path):
    return Trtexec(bin_dir / "trtexec", tmp_path)


@pytest.fixture(scope="session")
def digits(digits_model):
    return f"--onnx={digits_model}"


@pytest.fixture(scope="session")
def digits_engine(bin_dir, digits, tmp_path_factory):
    """The classifier in FP32, for batches of 1 to 16."""
    folder = tmp_path_factory.mktemp("engine")
    Trtexec(bin_dir / "trtexec", folder)(
        digits, *DIGIT_RANGE, "--noTF32", "--saveEngine=digits.plan", "--skipInference"
    )
    return folder / "digits.plan"


@pytest.fixture(scope="session")
def loaded(digits_engine):
    return f"--loadEngine={digits_engine}"
