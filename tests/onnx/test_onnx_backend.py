"""The ONNX project's node tests, from the installed package. INGOT_SHARD=i/n runs every n-th, from the i-th."""

import os
import re
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx_support import Refusal, carried

# These must fail to import, with a message that says why.
REFUSED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "ambiguous"}

# ONNX 1.24 corrected the data of these.
CORRECTED = "test_(maxunpool_export_with_output_shape|resize_downsample_scales_(cubic|linear)_align_corners)"
IS_OLDER = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24)

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}

# The inputs that decide a rank or an axis, which an engine cannot leave open. All others stay inputs.
FIXED_INPUTS = {
    "Col2Im": [2],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [2],
    "Dropout": [1, 2],
    "Pad": [3],
    "Reduce": [1],
    "Slice": [3],
    "Squeeze": [1],
    "Unsqueeze": [1],
}


def is_in_scope(case):
    graph = case.model.graph
    ports = [port.type for port in [*graph.input, *graph.output]]
    return (
        all(port.HasField("tensor_type") and port.tensor_type.elem_type != TensorProto.STRING for port in ports)
        and all(node.domain == "" and node.op_type not in {*RANDOM, "ImageDecoder"} for node in graph.node)
        and not (case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name)
    )


def load_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases(None) if is_in_scope(case)]
    first, step = map(int, os.environ.get("INGOT_SHARD", "0/1").split("/"))
    return cases[first::step]


def to_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def with_fixed_inputs(case, inputs):
    """The model and its feed, with the inputs that must be known when it is built turned into initializers."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    feed = {port.name: to_array(value) for port, value in zip(model.graph.input, inputs, strict=True)}
    # Spelled out, AffineGrid chooses between ranks by the values of its size.
    fixed = {"size"} if re.match("test_affine_grid.*_expanded", case.name) else set()
    for node in model.graph.node:
        for index in FIXED_INPUTS.get("Reduce" if node.op_type.startswith("Reduce") else node.op_type, []):
            fixed.update(node.input[index : index + 1])
    model.graph.initializer.extend(numpy_helper.from_array(feed.pop(name), name) for name in fixed & feed.keys())
    return model, feed


def where_defined(case, inputs):
    """ONNX leaves open what a float out of an integer's range becomes, and its older releases chose otherwise."""
    narrow = re.match(r"test_cast(?:like)?_FLOAT(?:16)?_to_(U?INT[24])", case.name)
    if not narrow or not IS_OLDER:
        return ...
    limits, x = ml_dtypes.iinfo(narrow[1].lower()), to_array(inputs[0])
    return (x >= limits.min) & (x <= limits.max)


def expected_outputs(case, inputs, outputs):
    """Where a case's own rounding errors use up its tolerance, the answer is computed again in float64."""
    # Made in FP32, it has 1.9e-7 where the answer is 0, and allows 1e-7.
    if re.fullmatch("test_dft_inverse(_opset19)?", case.name):
        exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
        return [np.stack([exact.real, exact.imag], -1).astype(np.float32)]
    # Rounded to FP16 after every step, it is up to a whole step off, which is all that it allows.
    if re.fullmatch("test_attention_4d(_causal)?_fp16(_expanded)?", case.name):
        q, k, v = (x.astype(np.float64) for x in inputs)
        shares = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]))
        shares = np.tril(shares) if "causal" in case.name else shares
        return [(shares / shares.sum(3, keepdims=True) @ v).astype(np.float16)]
    return map(to_array, outputs)


def assert_same(actual, expected, case):
    assert (actual.dtype, actual.shape) == (carried(expected).dtype, expected.shape)
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, carried(expected))
        return
    # As in ONNX's own runner, bfloat16 may be two steps off.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    actual = actual.view(expected.dtype)
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=case.atol)


@pytest.mark.parametrize("case", load_cases(), ids=lambda case: case.name.removeprefix("test_"))
def test_node(runner, case):
    if IS_OLDER and re.fullmatch(CORRECTED, case.name):
        pytest.skip("needs onnx 1.24")
    for inputs, outputs in case.data_sets:
        model, feed = with_fixed_inputs(case, inputs)
        if case.name in REFUSED:
            with pytest.raises(Refusal, match=f"import: .*{REFUSED[case.name]}"):
                runner.run(model, [feed])
            pytest.xfail("refused")
        (results,) = runner.run(model, [feed]).runs
        for actual, expected in zip(results, expected_outputs(case, inputs, outputs), strict=True):
            is_defined = where_defined(case, inputs)
            assert_same(actual[is_defined], expected[is_defined], case)
