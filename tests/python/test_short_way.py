"""build, load and Engine, on the default device: the GPU where there is one."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from small_models import TOKEN_SHAPES, expected_outputs, onnx_model, token_inputs, token_model

ingotrt = pytest.importorskip("ingotrt")

DIGIT_SHAPES = {"tensorX": [(1, 1, 28, 28), (4, 1, 28, 28), (16, 1, 28, 28)]}


@pytest.fixture(scope="module")
def digits(digits_model):
    return ingotrt.build(digits_model, shapes=DIGIT_SHAPES, tf32=False)


@pytest.fixture(scope="module")
def tokens():
    return ingotrt.build(token_model(), shapes=TOKEN_SHAPES)


def images(count, seed=0):
    return np.random.default_rng(seed).random((count, 1, 28, 28), np.float32)


@pytest.mark.parametrize("batch", [1, 5, 16])
def test_matches_onnx_runtime(digits, digits_model, batch):
    (expected,) = expected_outputs(digits_model, tensorX=images(batch))
    assert_allclose(digits(images(batch)), expected, rtol=1e-4, atol=1e-4)


def test_saved_engine_gives_the_same_bits(digits, tmp_path):
    path = tmp_path / "数字 engine.plan"
    digits.save(path)
    for source in (path, str(path), path.read_bytes()):
        assert_array_equal(ingotrt.load(source)(images(3)), digits(images(3)))
    assert_array_equal(pickle.loads(pickle.dumps(digits))(images(3)), digits(images(3)))


def test_fp16_reads_a_seven_and_keeps_a_timing_cache(digits_model, tmp_path):
    for _ in range(2):
        engine = ingotrt.build(digits_model, shapes=DIGIT_SHAPES, fp16=True, timing_cache=tmp_path / "cache")
        assert engine(np.load(digits_model.with_name("seven.npy"))).argmax() == 7
        assert (tmp_path / "cache").stat().st_size > 0


def test_int8_from_samples(digits, digits_model):
    seven = np.load(digits_model.with_name("seven.npy"))
    samples = (np.roll(seven, (shift, -shift), (2, 3)) for shift in range(-4, 4))
    logits = ingotrt.build(digits_model, shapes=DIGIT_SHAPES, int8=True, samples=samples)(seven)
    assert logits.argmax() == 7
    assert np.linalg.norm(logits - digits(seven)) < 0.1 * np.linalg.norm(logits)  # The default budget.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"int8": True, "samples": []}, "no samples"),
        ({"int8": True, "samples": [{"image": images(1)}]}, "names tensorX"),
        ({"int8": True, "samples": [images(2), images(1)]}, "one shape"),
        ({"samples": [images(1)]}, "int8=True"),
    ],
)
def test_bad_samples_say_why(digits_model, options, message):
    with pytest.raises(ingotrt.Error, match=message):
        ingotrt.build(digits_model, shapes=DIGIT_SHAPES, **options)


def test_outputs_are_never_overwritten(digits):
    first = digits(images(2))
    kept = first.copy()
    digits(images(2, seed=1))
    assert_array_equal(first, kept)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(np.float64),
        lambda x: x.astype(">f4"),
        lambda x: x.tolist(),
        OnlyDlpack,
        unaligned,
    ],
)
def test_any_layout_of_an_input_gives_the_same_result(digits, disguise):
    assert_array_equal(digits(disguise(images(2))), digits(images(2)))


def test_named_inputs_and_outputs(tokens):
    inputs = token_inputs(2, 5)
    each, total = expected_outputs(token_model(), **inputs)
    outputs = tokens(mask=inputs["mask"].astype(np.int64), ids=inputs["ids"].astype(np.uint8))
    assert_allclose(outputs["each"], each, atol=1e-6)
    assert_allclose(outputs[1], total, atol=1e-6)
    assert_array_equal(tokens(inputs["ids"], mask=inputs["mask"] > 0)["total"], outputs["total"])
    assert list(tokens.infer(inputs)) == ["each", "total"]
    assert "ids: INT64[-1, -1]" in repr(tokens)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mask": np.full((1, 4), 2**31)}, OverflowError, "'mask' has values that do not fit"),
        ({"ids": np.full((1, 4), 1.5)}, TypeError, "'ids' takes int64, not float64"),
        ({"ids": np.full((1, 4), "a")}, TypeError, "'ids' takes int64"),
        ({"types": np.zeros((1, 4))}, TypeError, "inputs are ids, mask; it was given ids, mask, types"),
        ({"ids": np.full((1, 4), 100)}, ingotrt.Error, "out of range"),
        ({"ids": np.zeros((1, 5), int)}, ingotrt.Error, "mask|ids"),
        ({"ids": np.zeros(4, int)}, ingotrt.Error, "ids"),
        (token_inputs(1, 17), ingotrt.Error, "16"),
    ],
)
def test_a_bad_call_says_why_and_harms_no_other(tokens, change, error, message):
    good = token_inputs(1, 4)
    before = tokens(**good)["total"]
    with pytest.raises(error, match=message):
        tokens(**good | change)
    assert_array_equal(tokens(**good)["total"], before)


def test_failed_builds_and_loads_say_why(digits_model, tmp_path):
    with pytest.raises(ingotrt.Error, match=r"'tensorX' has the dynamic shape \(-1, 1, 28, 28\)"):
        ingotrt.build(digits_model)
    with pytest.raises(ingotrt.Error, match="shapes names image"):
        ingotrt.build(digits_model, shapes={"image": (1, 1, 28, 28)})
    with pytest.raises(ingotrt.Error, match="missing.onnx"):
        ingotrt.build(tmp_path / "missing.onnx")
    with pytest.raises(ingotrt.Error, match="Unheard"):
        ingotrt.build(onnx_model("g (float[2] x) => (float[2] y) { y = test.Unheard(x) }"))
    with pytest.raises(ingotrt.Error, match="ONNX"):
        ingotrt.load(digits_model)


def test_threads_share_an_engine(digits):
    inputs = [images(1 + seed % 7, seed) for seed in range(40)]
    expected = [digits(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        for actual, wanted in zip(pool.map(digits, inputs * 3), expected * 3, strict=True):
            assert_array_equal(actual, wanted)


def test_shapes_that_depend_on_data():
    engine = ingotrt.build(onnx_model("g (float[6] x) => (int64[1, n] y) { y = NonZero(x) }"))
    results = [engine(x) for x in ([0, 1, 0, 2, 3, 0], [0] * 6, [1] * 6)]
    assert [y.tolist() for y in results] == [[[1, 3, 4]], [[]], [list(range(6))]]


def test_shapes_that_depend_on_data_and_on_a_shape_tensor():
    model = onnx_model("g (float[6] x, int64[1] size) => (int64[1, n] y) { all = Expand(x, size) y = NonZero(all) }")
    engine = ingotrt.build(model, shapes={"size": [6]})
    assert [engine([1] * count + [0] * (6 - count), [6]).shape for count in (1, 6, 0)] == [(1, 1), (1, 6), (1, 0)]
    assert engine.output_shapes([0] * 6, [6]) == [(1, -1)]


def test_shape_tensor_input():
    model = onnx_model("g (float[1] x, int64[2] size) => (float[a, b] y) { y = Expand(x, size) }")
    engine = ingotrt.build(model, shapes={"size": [(1, 1), (2, 2), (5, 5)]})
    for size in ([2, 3], [5, 1]):
        assert_array_equal(engine([7], size), np.full(size, 7))


def test_the_first_profile_that_fits_is_used(capsys):
    logger = ingotrt.Logger()
    builder = ingotrt.Builder(logger)
    network, config = builder.create_network(), builder.create_builder_config()
    model = onnx_model("g (float[n] x, int64[2] size) => (float[a, b] y) { y = Expand(x, size) }")
    assert ingotrt.OnnxParser(network, logger).parse(model)
    for width, low, high in ((2, 1, 2), (2, 3, 9), (5, 1, 9)):
        profile = builder.create_optimization_profile()
        profile.set_shape("x", *[(width,)] * 3)
        profile.set_shape_input("size", (low, width), (low, width), (high, width))
        config.add_optimization_profile(profile)
    engine = ingotrt.Engine(builder.build_engine_with_config(network, config))
    for size in ((7, 2), (4, 5), (1, 2)):
        assert_array_equal(engine(np.arange(size[1]), size), np.broadcast_to(np.arange(size[1]), size))
    with pytest.raises(ingotrt.Error, match="has the cause"):
        engine([1, 2], (10, 2))
    assert "'size' has values [10, 2]" in capsys.readouterr().err


def test_a_call_keeps_no_array_alive(digits):
    x = images(1)
    references = [weakref.ref(x), weakref.ref(digits(x))]
    del x
    assert [reference() for reference in references] == [None, None]


def test_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    engine = ingotrt.build(onnx_model("g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"))
    assert engine(np.array([1, 2], bfloat16)).tolist() == engine([1.0, 2.0]).tolist() == [-1, -2]


def test_scalars():
    engine = ingotrt.build(onnx_model("g (float x) => (float y) { y = Neg(x) }"))
    assert engine(2.5).tolist() == -2.5


def test_outputs_outlive_their_engine():
    engine = ingotrt.build(onnx_model("g (float[2] x) => (float[2] y) { y = Neg(x) }"))
    y = engine([1, 2])
    del engine
    gc.collect()
    assert y.tolist() == [-1, -2]
