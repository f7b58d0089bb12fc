import numpy as np
import pytest
from numpy.testing import assert_allclose

from small_models import TOKEN_SHAPES, onnx_model, token_inputs, token_model

ingotrt = pytest.importorskip("ingotrt")
Batcher = pytest.importorskip("ingotrt.batching").Batcher

PADDING = {"ids": 0, "mask": 0}


@pytest.fixture(scope="module")
def engine():
    return ingotrt.build(token_model(), shapes=TOKEN_SHAPES)


def run_batched(engine, requests, padding=None):
    """The results, and the batch size of each inference."""
    sizes, infer = [], engine.infer
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "infer", lambda inputs: sizes.append(len(next(iter(inputs.values())))) or infer(inputs))
        return Batcher(engine, padding)(requests), sizes


def assert_as_if_alone(engine, requests, results):
    for request, result in zip(requests, results, strict=True):
        for name, expected in engine.infer(request).items():
            assert_allclose(result[name], expected, atol=1e-6, strict=True)


@pytest.mark.parametrize(("padding", "expected_sizes"), [(None, [4, 1, 2]), (PADDING, [7])])
def test_requests_of_several_lengths(engine, padding, expected_sizes):
    requests = [token_inputs(*shape, seed) for seed, shape in enumerate([(1, 4), (1, 9), (3, 4), (2, 1)])]
    results, sizes = run_batched(engine, requests, padding)
    assert sizes == expected_sizes
    assert_as_if_alone(engine, requests, results)


def test_more_than_the_profile_takes(engine):
    requests = [token_inputs(3, 4, seed) for seed in range(5)]
    assert_as_if_alone(engine, requests, run_batched(engine, requests)[0])


@pytest.mark.parametrize(
    "bad",
    [{"ids": [[1, 2]]}, {"ids": [[100]], "mask": [[1]]}, token_inputs(1, 17), {"ids": "text", "mask": None}, [1], None],
)
def test_a_bad_request_fails_alone(engine, bad):
    good = [token_inputs(1, 4, seed) for seed in range(3)]
    results, _ = run_batched(engine, [good[0], bad, *good[1:]], PADDING)
    assert isinstance(results.pop(1), Exception)
    assert_as_if_alone(engine, good, results)


def test_an_output_without_a_batch_axis_is_not_shared():
    model = onnx_model("g (float[n, 2] x) => (float[1, 1] y) { y = ReduceSum(x) }")
    engine = ingotrt.build(model, shapes={"x": [(1, 2), (2, 2), (4, 2)]})
    results, _ = run_batched(engine, [{"x": np.full((1, 2), value)} for value in (1, 2)])
    assert [result["y"].item() for result in results] == [2, 4]
