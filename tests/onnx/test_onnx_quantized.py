"""Models that ONNX Runtime's own tools have quantized give what ONNX Runtime gives."""

import numpy as np
import onnx
import pytest
from onnx_support import assert_close, normal, parse, run_in_onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType


def weights(**shapes):
    """Each keeps the size of what it multiplies."""
    return {name: normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in shapes.items()}


def convolutional():
    graph = """(float[n, 3, 20, 20] x) => (float[n, 10] y) {
        a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, stem, bias)
        b = Relu(a)
        c = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(b)
        d = Conv<pads = [1, 1, 1, 1]>(c, block)
        e = Add(d, c)
        f = Conv<pads = [1, 1, 1, 1], group = 32>(e, depthwise)
        g = Sigmoid(f)
        h = Mul(f, g)
        i = Concat<axis = 1>(h, c)
        j = Conv(i, mix)
        k = GlobalAveragePool(j)
        l = Flatten(k)
        y = Gemm<transB = 1>(l, head, last)
    }"""
    shapes = {"stem": (32, 3, 3, 3), "block": (32, 32, 3, 3), "depthwise": (32, 1, 3, 3), "mix": (48, 64, 1, 1)}
    return parse(graph, **weights(**shapes, bias=(32,), head=(10, 48), last=(10,))), (3, 20, 20)


def transformer():
    graph = """(float[n, 12, 64] x) => (float[n, 12, 64] y) {
        q = MatMul(x, queries)
        keys = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(q, keys)
        shares = Softmax(scores)
        mixed = MatMul(shares, x)
        a = LayerNormalization(mixed, gain)
        b = MatMul(a, up)
        c = Add(b, bias)
        d = Relu(c)
        e = MatMul(d, down)
        y = Add(e, a)
    }"""
    matrices = weights(queries=(64, 64), up=(64, 320), down=(320, 64), bias=(320,), gain=(64,))
    return parse(graph, **matrices | {"queries": matrices["queries"] / 8}), (12, 64)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, shape):
        self.feeds = iter([{"x": normal(count, *shape)} for count in (4, 5)])

    def get_next(self):
        return next(self.feeds, None)


def static(form, activations, per_channel, weight_type=QuantType.QInt8, **extra):
    # Without VNNI, ONNX Runtime's sums saturate on weights that use all 8 bits.
    options = {"per_channel": per_channel, "reduce_range": weight_type == QuantType.QInt8, "extra_options": extra}
    return lambda source, target, shape: quantization.quantize_static(
        source, target, Samples(shape), form, activation_type=activations, weight_type=weight_type, **options
    )


def dynamic(weight_type, per_channel):
    return lambda source, target, _: quantization.quantize_dynamic(
        source, target, weight_type=weight_type, per_channel=per_channel, reduce_range=True
    )


def four_bits(form, is_symmetric):
    def quantize(source, target, _):
        pytest.importorskip("onnx_ir")
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        tool = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=is_symmetric, quant_format=form)
        tool.process()
        onnx.save(tool.model.model, target)

    return quantize


TOOLS = {
    "qdq_int8": static(QuantFormat.QDQ, QuantType.QInt8, False),
    "qdq_symmetric": static(QuantFormat.QDQ, QuantType.QInt8, True, ActivationSymmetric=True),
    "qdq_uint8": static(QuantFormat.QDQ, QuantType.QUInt8, True),
    "qdq_uint8_weights": static(QuantFormat.QDQ, QuantType.QUInt8, False, QuantType.QUInt8),
    "qdq_int4_weights": static(QuantFormat.QDQ, QuantType.QUInt8, True, QuantType.QInt4),
    "operators": static(QuantFormat.QOperator, QuantType.QUInt8, True),
    "operators_uint8_weights": static(QuantFormat.QOperator, QuantType.QUInt8, False, QuantType.QUInt8),
    "dynamic": dynamic(QuantType.QUInt8, False),
}
MATRIX_TOOLS = {
    "dynamic_int8": dynamic(QuantType.QInt8, True),
    "blocks_of_int4": four_bits(QuantFormat.QOperator, False),
    "qdq_blocks_of_int4": four_bits(QuantFormat.QDQ, True),
}
CASES = [(convolutional, name) for name in TOOLS] + [(transformer, name) for name in TOOLS | MATRIX_TOOLS]


@pytest.mark.parametrize(("make", "tool"), CASES)
def test_a_quantized_model_matches_onnxruntime(runner, tmp_path, make, tool):
    model, shape = make()
    onnx.save(model, tmp_path / "float.onnx")
    (TOOLS | MATRIX_TOOLS)[tool](tmp_path / "float.onnx", tmp_path / "quantized.onnx", shape)
    feeds = [{"x": normal(8, *shape)}]
    [[exact]] = run_in_onnxruntime(model, feeds)
    [[expected]] = run_in_onnxruntime(tmp_path / "quantized.onnx", feeds)
    [[actual]] = runner.run(tmp_path / "quantized.onnx", feeds).runs

    # A value on a tie may round either way, which moves a few others by one level. A wrong scale, zero point or
    # rounding would differ by as much as quantization itself does.
    quantization_error = np.linalg.norm(expected - exact) / np.linalg.norm(exact)
    assert quantization_error > 1e-3
    assert_close(actual, expected, quantization_error / 4)
