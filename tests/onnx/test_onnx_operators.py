"""What ONNX's node tests leave out, against ONNX Runtime: dynamic shapes, rare attributes and com.microsoft."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_support import assert_close, assert_matches_onnxruntime, normal, parse

RNG = np.random.default_rng(0)


def weights(*shape):
    return RNG.standard_normal(shape).astype(np.float32) / 2


def levels(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def floats(*values):
    return np.array(values, np.float32)


def node(op, *inputs, outputs=1, opset=20, tolerance=1e-5, **attributes):
    """One node. A list gives the shapes of an input in several runs; an array is an initializer; None is absent."""
    runs = max(len(given) for given in inputs if isinstance(given, list))
    names = ["" if given is None else f"in{i}" for i, given in enumerate(inputs)]
    feeds = [
        {
            name: given[run] if isinstance(given[run], np.ndarray) else normal(*given[run], i + 1)[..., i]
            for i, (name, given) in enumerate(zip(names, inputs, strict=True))
            if isinstance(given, list)
        }
        for run in range(runs)
    ]
    fixed = {name: given for name, given in zip(names, inputs, strict=True) if name and not isinstance(given, list)}
    model = parse("() => () {}", opset, **fixed)
    for name, value in feeds[0].items():
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, [None] * value.ndim))
    results = [f"out{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in results if name)
    domain, _, op_type = op.rpartition(".")
    model.graph.node.append(helper.make_node(op_type, names, results, domain=domain, **attributes))
    return pytest.param(model, feeds, tolerance, id=op_type)


IMAGES = [(2, 4, 7, 9), (1, 4, 12, 6), (3, 4, 5, 5)]
TOKENS = [(2, 5, 16), (1, 1, 16), (3, 8, 16)]
STEPS = [(5, 3, 4), (12, 3, 4)]
LENGTHS = [ints(5, 2, 1, dtype=np.int32), ints(3, 12, 7, dtype=np.int32)]
MASKS = [(np.arange(n) < RNG.integers(1, n + 1, (b, 1))).astype(np.int32) for b, n, _ in TOKENS]
BYTES = [levels(np.uint8, *shape) for shape in IMAGES]
ROWS = [levels(np.uint8, *shape) for shape in TOKENS]
GRID = (np.float32(0.03), np.uint8(120))
ANGLES = weights(32, 2)
BOXES = floats([0, 1, 1, 6, 5], [0, 0, 2, 3, 3], [0, -2, 1, 20, 4])

STANDARD = [
    node("Conv", IMAGES, weights(6, 2, 3, 2), weights(6), group=2, strides=[2, 3], auto_pad="SAME_LOWER"),
    node("ConvTranspose", IMAGES, weights(4, 3, 4, 3), weights(3), strides=[2, 2], pads=[1, 0, 1, 2]),
    node("ConvTranspose", IMAGES, weights(4, 32, 4, 3), weights(32), strides=[2, 2], pads=[1, 1, 1, 0]),
    node("ConvTranspose", IMAGES, weights(4, 32, 5, 3), strides=[3, 1], pads=[1, 1, 1, 1]),
    node("ConvTranspose", IMAGES, weights(4, 3, 2, 2), weights(3), strides=[2, 2]),
    node("ConvTranspose", IMAGES, weights(4, 3, 1, 5), strides=[3, 2], pads=[0, 5, 0, 1], output_padding=[2, 1]),
    node("ConvTranspose", IMAGES, weights(4, 3, 3, 3), weights(6), group=2, strides=[2, 1], pads=[3, 1, 0, 1]),
    node("ConvTranspose", IMAGES, weights(4, 3, 3, 4), strides=[2, 3], auto_pad="SAME_LOWER"),
    node("AveragePool", IMAGES, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1),
    node("MaxPool", IMAGES, outputs=2, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1),
    node("MaxRoiPool", IMAGES, BOXES, pooled_shape=[2, 3], spatial_scale=0.9),
    node("RoiAlign", IMAGES, BOXES[:, 1:], ints(0, 0, 0), output_height=2, output_width=3),
    node("Resize", IMAGES, None, floats(1, 1, 2, 3), mode="nearest"),
    node("Resize", IMAGES, None, floats(1, 1, 0.7, 1.3), mode="linear"),
    node("Resize", IMAGES, None, floats(1, 1, 1.5, 0.5), mode="cubic", coordinate_transformation_mode="align_corners"),
    node("Resize", IMAGES, None, None, ints(8, 8), axes=[2, 3], mode="linear", keep_aspect_ratio_policy="not_larger"),
    node("Resize", IMAGES, floats(1, 1, 0.6, 0.6), opset=10),
    node("Upsample", IMAGES, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    node("GridSample", IMAGES, [(n, 3, 2, 2) for n, *_ in IMAGES], mode="cubic", padding_mode="reflection"),
    node("GridSample", IMAGES, [(n, 3, 2, 2) for n, *_ in IMAGES], mode="cubic", padding_mode="border"),
    node("Pad", IMAGES, ints(0, 0, 2, -1, 0, 0, -2, 3), mode="reflect"),
    node("Pad", IMAGES, opset=10, pads=[0, 1, 0, 0, 0, 0, 2, 0], value=1.5),
    node("Slice", IMAGES, ints(-2, 6), ints(-(2**63), 2**63 - 1), ints(2, 3), ints(-2, 1)),
    node("Slice", IMAGES, opset=9, starts=[1], ends=[-1], axes=[3]),
    node("Split", IMAGES, outputs=2, axis=3, num_outputs=2),
    node("Softmax", IMAGES, opset=11),
    node("Clip", IMAGES, opset=7, min=-0.5, max=0.25),
    node("TopK", IMAGES, outputs=2, opset=9, k=3, axis=2),
    node("LRN", IMAGES, size=3, alpha=0.5),
    node("GroupNormalization", IMAGES, weights(4), weights(4), opset=21, num_groups=2),
    node("Einsum", TOKENS, weights(16, 3), weights(3), equation="...ij,jk,k->i..."),
    node("Unique", [np.sign(normal(n, 2)) for n in (9, 1, 20)], outputs=4, axis=0, sorted=1),
    node("Det", [(3, 4, 4), (1, 11, 11)], tolerance=1e-4),
    node("DFT", [(2, 1200, 1), (1, 1200, 1)], onesided=1, tolerance=1e-3),  # ONNX Runtime's own error is 1e-4.
    node("RNN", STEPS, weights(1, 6, 4), weights(1, 6, 6), outputs=2, hidden_size=6, direction="reverse", clip=0.5),
    node(
        "GRU",
        *(STEPS, weights(2, 18, 4), weights(2, 18, 6), weights(2, 36), LENGTHS, weights(2, 3, 6)),
        outputs=2,
        hidden_size=6,
        direction="bidirectional",
        linear_before_reset=1,
    ),
    node(
        "LSTM",
        *(STEPS, weights(2, 24, 4), weights(2, 24, 6), weights(2, 48), LENGTHS, None, weights(2, 3, 6), weights(2, 18)),
        outputs=3,
        hidden_size=6,
        direction="bidirectional",
        activations=["HardSigmoid", "Tanh", "Softsign", "Sigmoid", "LeakyRelu", "Tanh"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
    node("Attention", TOKENS, TOKENS, TOKENS, opset=23, q_num_heads=2, kv_num_heads=2, is_causal=1),
    node("MatMulInteger", ROWS, levels(np.uint8, 16, 5), np.uint8(7), levels(np.uint8, 5)),
    node("ConvInteger", BYTES, levels(np.uint8, 3, 4, 3, 3), np.uint8(7), np.uint8(99), pads=[1] * 4),
    node("SimplifiedLayerNormalization", TOKENS, weights(16), epsilon=1e-3),
]


def microsoft(op, *inputs, **options):
    return node(f"com.microsoft.{op}", *inputs, **options)


def grouped_attention(new, past, lengths, **attributes):
    batch = len(lengths)
    shapes = [[(batch, new, width)] for width in (64, 32, 32)] + [[(batch, 2, past, 16)]] * 2
    extra = [[ints(*lengths, dtype=np.int32) - 1], np.int32(past + new)]
    angles = weights(32, 8)
    inputs = [*shapes, *extra, np.cos(angles), np.sin(angles)]
    return microsoft("GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1, **attributes)


MICROSOFT = [
    microsoft("Gelu", TOKENS),
    microsoft("BiasGelu", TOKENS, weights(16)),
    microsoft("FastGelu", TOKENS, weights(16)),
    microsoft("QuickGelu", TOKENS),
    microsoft("SkipLayerNormalization", TOKENS, TOKENS, *weights(3, 16), outputs=["y", "", "", "sum"]),
    microsoft("SkipSimplifiedLayerNormalization", TOKENS, TOKENS, weights(16), outputs=["y", "", "", "sum"]),
    microsoft(
        "EmbedLayerNormalization", *(MASKS, MASKS, *weights(3, 8, 16), *weights(2, 16), MASKS), outputs=3, epsilon=1e-5
    ),
    microsoft("FusedMatMul", TOKENS, TOKENS, transB=1, alpha=0.5),
    microsoft("FusedMatMul", [(5, 2, 3)], [(2, 5, 4)], transA=1, transBatchA=1),
    microsoft("FusedGemm", [(3, 4)], weights(4, 5), weights(5), activation="LeakyRelu", activation_alpha=0.2),
    microsoft("FusedConv", IMAGES, weights(3, 4, 3, 3), weights(3), activation="Clip", activation_params=[0.0, 1.0]),
    microsoft("Attention", TOKENS, weights(16, 48), weights(48), MASKS, num_heads=2),
    microsoft("Attention", TOKENS, weights(16, 48), weights(48), [m.sum(1, np.int32) for m in MASKS], num_heads=4),
    microsoft(
        "Attention",
        *(TOKENS, weights(16, 48), weights(48), None, [(2, b, 2, 3, 8) for b, *_ in TOKENS]),
        outputs=2,
        num_heads=2,
        unidirectional=1,
    ),
    microsoft("MultiHeadAttention", TOKENS, TOKENS, TOKENS, weights(48), MASKS, num_heads=2),
    microsoft(
        "MultiHeadAttention",
        *[TOKENS] * 3,
        *[None] * 3,
        *[[(b, 2, 3, 8) for b, *_ in TOKENS]] * 2,
        outputs=3,
        num_heads=2,
    ),
    grouped_attention(5, 0, [5, 5]),
    grouped_attention(1, 6, [7, 7], local_window_size=3, rotary_interleaved=1),
    grouped_attention(3, 4, [7], softcap=2.0),
    microsoft("RotaryEmbedding", TOKENS, ints(3), np.cos(ANGLES), np.sin(ANGLES)),
    microsoft(
        "RotaryEmbedding", TOKENS, [m.astype(np.int64) for m in MASKS], np.cos(ANGLES), np.sin(ANGLES), interleaved=1
    ),
    microsoft("MatMulNBits", [(2, 3, 40)], levels(np.uint8, 5, 3, 8), weights(5, 3), K=40, N=5, bits=4, block_size=16),
    microsoft(
        "MatMulNBits",
        *([(1, 48)], levels(np.uint8, 5, 3, 8), weights(15), levels(np.uint8, 10), None, weights(5)),
        K=48,
        N=5,
        bits=4,
        block_size=16,
    ),
    *(
        microsoft("MatMulBnb4", TOKENS, levels(np.uint8, 40), weights(3), K=16, N=5, block_size=32, quant_type=kind)
        for kind in (0, 1)
    ),
    microsoft("GatherBlockQuantized", levels(np.uint8, 4, 24), MASKS, weights(4, 3), block_size=16),
    microsoft(
        "GatherBlockQuantized", levels(np.uint8, 4, 24), MASKS, weights(4, 3), levels(np.uint8, 4, 2), block_size=16
    ),
    microsoft(
        "QAttention",
        *([levels(np.uint8, *shape) for shape in TOKENS], levels(np.uint8, 16, 48), weights(48)),
        *(np.float32(0.01), weights(48) / 100, MASKS, np.uint8(120), levels(np.uint8, 48)),
        num_heads=2,
    ),
    microsoft(
        "QEmbedLayerNormalization",
        *(MASKS, MASKS, *levels(np.uint8, 3, 8, 16), *levels(np.uint8, 2, 16), MASKS),
        *(np.array(scale) for scale in weights(5)),
        *(np.array(zero) for zero in levels(np.uint8, 5)),
        outputs=2,
        epsilon=1e-5,
    ),
    # ONNX Runtime rounds the activations to 8 bits too. With signed weights, its sums saturate on some processors.
    microsoft(
        "DynamicQuantizeLSTM",
        *(TOKENS, levels(np.uint8, 2, 16, 12), levels(np.uint8, 2, 3, 12), weights(2, 24), *[None] * 4),
        *(abs(weights(2, 12)) / 200, np.full((2, 12), 128, np.uint8), abs(weights(2)) / 100, np.uint8([120, 130])),
        outputs=3,
        tolerance=2e-2,
        hidden_size=3,
        direction="bidirectional",
    ),
    microsoft("DynamicQuantizeMatMul", TOKENS, levels(np.uint8, 16, 5), weights(5), levels(np.uint8, 5), weights(5)),
    microsoft("MatMulIntegerToFloat", ROWS, levels(np.uint8, 16, 5), GRID[0], weights(5), GRID[1]),
    microsoft(
        "QGemm", [ROWS[0][0]], *GRID, levels(np.uint8, 3, 16), *GRID, ints(9, -900, 50, dtype=np.int32), transB=1
    ),
    microsoft("QLinearAdd", BYTES, *GRID, levels(np.uint8, 4, 1, 1), *GRID, np.float32(0.0511), GRID[1]),
    microsoft("QLinearSigmoid", BYTES, *GRID, np.float32(1 / 256), np.uint8(0)),
    microsoft("QLinearGlobalAveragePool", BYTES, *GRID, np.float32(0.0111), GRID[1]),
    microsoft("QLinearConcat", np.float32(0.0511), GRID[1], BYTES, *GRID, BYTES, *GRID, axis=1),
]


@pytest.mark.parametrize(("model", "feeds", "tolerance"), STANDARD + MICROSOFT)
def test_node(runner, model, feeds, tolerance):
    assert_matches_onnxruntime(runner, model, feeds, tolerance)


PACKED_FORMATS = "q1_0 q2_0 q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 q2_k q3_k q4_k q5_k q6_k q8_k iq4_nl iq4_xs tq2_0 mxfp4"


@pytest.mark.parametrize("name", PACKED_FORMATS.split())
def test_packed_weights_match_the_reference_evaluator(runner, name):
    packed = pytest.importorskip("onnx.reference.ops.op_dequantize_packed")
    elements, size = packed.GGUF_BLOCK_SIZES[packed.GGUF_FORMATS[f"gguf:{name}"]]
    attributes = f'format = "gguf:{name}", shape = [8, {2 * elements}]'
    model = parse(f"(uint8[{16 * size}] x) => (y) {{ y = DequantizePacked <{attributes}> (x) }}", 29)
    feed = {"x": levels(np.uint8, 16 * size)}
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feed)
    # Random bytes make scales of every size, NaN too. A GPU may fuse the last product and difference.
    np.testing.assert_allclose(runner.run(model, [feed]).runs[0][0], expected, rtol=1e-3)


def test_group_norm_with_a_skip(runner):
    """ONNX Runtime has no kernel for it on the CPU."""
    model = parse(
        """(float[2, 3, 3, 8] x, float[2, 8] skip) => (y, sum) {
            y, sum = com.microsoft.SkipGroupNorm <groups = 2, activation = 0> (x, gain, shift, skip, bias)
        }""",
        **(parameters := {name: weights(8) for name in ("gain", "shift", "bias")}),
    )
    y, total = runner.run(model, [{"x": normal(2, 3, 3, 8), "skip": normal(2, 8)}]).runs[0]
    expected = normal(2, 3, 3, 8) + parameters["bias"] + normal(2, 8)[:, None, None]
    groups = expected.reshape(2, 9, 2, 4)
    unit = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    assert_close(total, expected, 1e-6)
    assert_close(y, unit.reshape(y.shape) * parameters["gain"] + parameters["shift"], 1e-5)


def test_random_numbers_have_the_right_distribution(runner):
    model = parse(
        """(float[1, 3] logits) => (uniform, normal, other, classes) {
            uniform = RandomUniform <shape = [20000], low = 1.0, high = 3.0> ()
            normal = RandomNormalLike <mean = 5.0, scale = 2.0> (uniform)
            other = RandomNormalLike (uniform)
            classes = Multinomial <sample_size = 20000> (logits)
        }"""
    )
    outcome = runner.run(model, [{"logits": np.log(floats([0.2, 0.3, 0.5]))}])
    uniform, normal, other, classes = outcome.runs[0]
    assert uniform.min() >= 1 and uniform.max() < 3
    # Four standard errors of 20,000 draws.
    assert [uniform.mean(), normal.mean(), normal.std()] == pytest.approx([2, 5, 2], abs=0.06)
    assert np.corrcoef(normal, other)[0, 1] == pytest.approx(0, abs=0.03)
    assert np.bincount(classes[0]) / 20000 == pytest.approx([0.2, 0.3, 0.5], abs=0.015)


def test_every_inference_and_iteration_draws_anew(runner):
    model = parse(
        """(float[2000] x) => (first, second, looped) {
            first = RandomNormalLike (x)
            second = RandomNormalLike (x)
            three = Constant <value = int64 {3}> ()
            looped = Loop (three, "") <body = body (int64 i, bool go) => (bool again, float[2000] item) {
                again = Identity (go)
                item = RandomNormalLike (x)
            }>
        }"""
    )
    runs = runner.run(model, [{"x": normal(2000)}] * 3).runs
    draws = np.vstack([output for run in runs for output in run])
    # Four and a half standard errors, for 105 pairs.
    assert np.corrcoef(draws) == pytest.approx(np.eye(15), abs=0.1)
