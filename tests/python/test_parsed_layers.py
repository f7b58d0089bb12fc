"""Parsed nodes report TensorRT's layer types, and can be read and edited as those layers."""

import numpy as np
import pytest
from clients import run, trt
from numpy.testing import assert_allclose

from small_models import expected_outputs, onnx_model

X = np.random.default_rng(1).uniform(-2, 2, (2, 4, 5, 6)).astype(np.float32)
WEIGHTS = {
    "kernel": (4, 2, 3, 3),
    "four": (4,),
    "six": (6,),
    "matrix": (6, 6),
    "variance": np.array([1, 2, 3, 4], np.float32),
    "half": np.array(0.5, np.float32),
    "scales": np.array([1, 1, 2, 2], np.float32),
    "zero": np.array(0, np.int8),
    "one": np.array([1]),
    "three": np.array([3]),
    "minus_two": np.array([-2]),
    "far_back": np.array([-99]),
    "rows": np.array([-1, 6]),
    "sizes": np.array([2, 4, 7, 3]),
}

# The type of the last node, and the nodes.
CASES = [
    ("CONVOLUTION", "y = Conv<group = 2, strides = [2, 1], pads = [0, 1, 2, 1], dilations = [1, 2]>(x, kernel, four)"),
    ("CONVOLUTION", 'k = Neg(kernel) y = Conv<group = 2, auto_pad = "SAME_LOWER", strides = [2, 2]>(x, k, four)'),
    ("DECONVOLUTION", "y = ConvTranspose<group = 2, strides = [2, 2], output_padding = [1, 0]>(x, kernel, four)"),
    ("POOLING", "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)"),
    ("POOLING", "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(x)"),
    ("LRN", "y = LRN<size = 3, alpha = 0.5>(x)"),
    ("RESIZE", "y = Resize(x, , scales)"),
    ("RESIZE", 'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , , sizes)'),
    ("ELEMENTWISE", "y = Sub(six, x)"),
    ("UNARY", "y = Erf(x)"),
    ("ACTIVATION", "y = HardSigmoid<beta = 0.25>(x)"),
    ("ACTIVATION", "y = Selu<gamma = 2.0>(x)"),
    ("ACTIVATION", "y = Clip(x, , half)"),
    ("PARAMETRIC_RELU", "y = PRelu(x, six)"),
    ("SCALE", "y = BatchNormalization<epsilon = 0.5>(x, four, four, four, variance)"),
    ("SELECT", "c = Less(x, half) y = Where(c, x, six)"),
    ("CAST", "h = Cast<to = 6>(x) r = Abs(h) y = Cast<to = 1>(r)"),
    ("IDENTITY", "y = Dropout(x)"),
    ("DEQUANTIZE", "q = QuantizeLinear(x, half, zero) y = DequantizeLinear(q, half, zero)"),
    ("MATRIX_MULTIPLY", "y = MatMul(x, six)"),
    ("MATRIX_MULTIPLY", "r = Reshape(x, rows) y = Gemm<transB = 1>(r, matrix, six)"),
    ("EINSUM", 'y = Einsum<equation = "nchw,wk->nkh">(x, matrix)'),
    ("SOFTMAX", "y = Softmax<axis = -2>(x)"),
    ("TOPK", "y, i = TopK<largest = 0>(x, three)"),
    ("REDUCE", "y = ReduceMean<keepdims = 0>(x, minus_two)"),
    ("REDUCE", "y = GlobalAveragePool(x)"),
    ("NORMALIZATION", "y = LayerNormalization(x, six)"),
    ("NORMALIZATION", "y = InstanceNormalization(x, four, variance)"),
    ("CONCATENATION", "y = Concat<axis = -1>(x, x)"),
    ("SLICE", "y = Slice(x, minus_two, far_back, three, minus_two)"),
    ("SHUFFLE", "y = Transpose<perm = [2, 0, 3, 1]>(x)"),
    ("SHUFFLE", "y = Flatten<axis = 2>(x)"),
    ("SHUFFLE", "s = Shape(x) f = Flatten(x) y = Reshape(f, s)"),
    ("SQUEEZE", "u = Unsqueeze(x, one) y = Squeeze(u, one)"),
    ("GATHER", "i = Constant<value = int64[2] {3, -1}>() y = Gather<axis = 2>(x, i)"),
    ("ONNX_NODE", "y = LogSoftmax(x)"),
    ("ONNX_NODE", "r = Reshape(x, rows) y = Gemm<alpha = 2.0>(r, matrix)"),
]


def parse(client, nodes):
    used = {name: weight for name, weight in WEIGHTS.items() if name in nodes}
    model = onnx_model(f"graph (float[2, 4, 5, 6] x) => (float[] y) {{ {nodes} }}", **used)
    client.parse(model)
    return model


def result(client):
    return run(client.build().create_execution_context(), X)


@pytest.mark.parametrize(("kind", "nodes"), CASES)
def test_an_edited_layer_computes_what_its_node_did(client, kind, nodes):
    model = parse(client, nodes)
    layers = list(client.network)
    assert layers[-1].type == getattr(trt.LayerType, kind)
    for layer in layers:
        assert layer.type != trt.LayerType.ONNX_NODE or kind == "ONNX_NODE"
        if layer.num_inputs > 0:
            layer.set_input(0, layer.get_input(0))
    # A few roundings of FP32, on values near 1.
    assert_allclose(result(client), expected_outputs(model, x=X)[0], rtol=1e-5, atol=1e-5)


def test_settings_read_as_the_model_has_them_and_edits_count(client):
    parse(client, "c = Conv<group = 2, strides = [2, 1]>(x, kernel, four) s = Add(c, half) y = Softmax<axis = 1>(s)")
    conv, add, softmax = client.network
    assert (conv.num_inputs, conv.num_output_maps, conv.num_groups) == (1, 4, 2)
    assert (conv.kernel_size_nd, conv.stride_nd, conv.kernel.size) == ((3, 3), (2, 1), 72)
    assert (add.op, add.get_input(1).name, softmax.axes) == (trt.ElementWiseOperation.SUM, "half", 1 << 1)

    conv.stride_nd = (1, 1)
    add.op = trt.ElementWiseOperation.MAX
    softmax.axes = 1 << 3
    assert softmax.get_output(0).shape == (2, 4, 3, 4)
    edited = onnx_model(
        """graph (float[2, 4, 5, 6] x) => (float[] y) {
            c = Conv<group = 2>(x, kernel, four) s = Max(c, half) y = Softmax(s)
        }""",
        kernel=conv.kernel.reshape(4, 2, 3, 3),
        four=conv.bias,
        half=WEIGHTS["half"],
    )
    engine = client.build()
    assert_allclose(run(engine.create_execution_context(), X), expected_outputs(edited, x=X)[0], rtol=1e-5)
    assert set(trt.Refitter(engine, client.logger).get_all_weights()) == {"kernel", "four", "half"}


def test_a_pin_on_every_output_converts_nothing(client):
    model = parse(client, "i = Cast<to = 7>(x) j = Identity(i) y = Cast<to = 1>(j)")
    for layer in client.network:
        layer.set_output_type(0, trt.float32)
    assert_allclose(result(client), expected_outputs(model, x=X)[0])
