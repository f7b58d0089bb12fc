"""Tensors of PyTorch, CuPy and JAX. Each test is skipped where its library is not installed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from small_models import TOKEN_SHAPES, onnx_model, token_inputs, token_model

ingotrt = pytest.importorskip("ingotrt")

INPUTS = token_inputs(3, 7)


@pytest.fixture(scope="module")
def tokens():
    return ingotrt.build(token_model(), shapes=TOKEN_SHAPES)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_in_torch_out(tokens, device):
    torch = pytest.importorskip("torch")
    ids = torch.from_numpy(INPUTS["ids"]).to(device)
    shifted = torch.cat([ids.flatten()[:1], ids.flatten()])[1:].view(3, 7)
    for given in (ids, ids.t().contiguous().t(), ids.int(), shifted):
        total = tokens(ids=given, mask=INPUTS["mask"].astype(np.int64))["total"]
        assert total.device.type == device
        assert_array_equal(total.cpu().numpy(), tokens(**INPUTS)["total"])


@pytest.mark.gpu
def test_work_is_ordered_on_the_current_stream():
    torch = pytest.importorskip("torch")
    engine = ingotrt.build(onnx_model("g (float[1024, 1024] x) => (float[1024, 1024] y) { y = Neg(x) }"))
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1024, 1024, device="cuda")
        engine(x)
        torch.cuda._sleep(10**8)
        x += 3
        assert bool((engine(x) == -3).all())


@pytest.mark.gpu
def test_calls_can_be_captured_in_graphs(digits_model):
    torch = pytest.importorskip("torch")
    engine = ingotrt.build(digits_model, shapes={"tensorX": [(1, 1, 28, 28), (2, 1, 28, 28), (4, 1, 28, 28)]})
    captured = []
    for batch in (1, 4):
        x, graph = torch.zeros(batch, 1, 28, 28, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured.append((graph, x, engine(x)))
    for graph, x, y in captured:
        x.uniform_()
        graph.replay()
        assert torch.equal(y, engine(x))


@pytest.mark.gpu
def test_shapes_that_depend_on_data_on_the_gpu():
    torch = pytest.importorskip("torch")
    engine = ingotrt.build(onnx_model("g (float[4] x) => (int64[1, n] y) { y = NonZero(x) }"))
    assert engine(torch.tensor([0.0, 1, 0, 2], device="cuda")).tolist() == [[1, 3]]


@pytest.mark.gpu
def test_a_fault_in_queued_work_is_reported(tokens):
    torch = pytest.importorskip("torch")
    tokens(ids=torch.full((3, 7), 100, device="cuda"), mask=INPUTS["mask"])
    torch.cuda.synchronize()
    with pytest.raises(ingotrt.Error, match="out of range"):
        tokens.check_status()


@pytest.mark.gpu
def test_cupy_in_cupy_out(tokens):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        total = tokens(**{name: cupy.asfortranarray(cupy.asarray(x)) for name, x in INPUTS.items()})["total"]
        assert_array_equal(total.get(), tokens(**INPUTS)["total"])


@pytest.mark.gpu
def test_cupy_captures_a_call():
    cupy = pytest.importorskip("cupy")
    engine = ingotrt.build(onnx_model("g (float[4] x) => (float[4] y) { y = Neg(x) }"))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(4, np.float32)
        stream.begin_capture()
        y = engine(x)
        graph = stream.end_capture()
        x += 3
        graph.launch(stream)
        assert y.tolist() == [-3] * 4


@pytest.mark.gpu
def test_another_dlpack_library(tokens, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    total = tokens(**{name: jax.numpy.asarray(x) for name, x in INPUTS.items()})["total"]
    assert total.tolist() == tokens(**INPUTS)["total"].tolist()
