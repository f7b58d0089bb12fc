"""Tiny models, each made around one thing that goes wrong when real models are deployed.

All runs of a case share one engine and one context. Expected values come from ONNX Runtime in FP32, also for the FP16
cases, in each of which keeping every tensor in FP16 misses the tolerance by far.
"""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import convert_model_to_external_data
from onnx_support import assert_matches_onnxruntime

Array = npt.NDArray[Any]
Feed = dict[str, Array]
Dims = Sequence[int | str]

F32, I32, I64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64
U8, BOOL = TensorProto.UINT8, TensorProto.BOOL

FP32_TOLERANCE = 1e-4
FP16_TOLERANCE = 1e-2


class Graph:
    """Collects the nodes of one graph. Tensors are referred to by name."""

    def __init__(self, rng: np.random.Generator, serial: Iterator[int] | None = None) -> None:
        self.rng = rng
        self._serial = serial or itertools.count()
        self._proto = onnx.GraphProto(name=self._fresh("graph"))

    def _fresh(self, stem: str) -> str:
        return f"{stem}_{next(self._serial)}"

    def subgraph(self) -> "Graph":
        return Graph(self.rng, self._serial)

    def normal(self, *shape: int, scale: float = 1.0) -> Array:
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def uniform(self, low: float, high: float, *shape: int) -> Array:
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def input(self, name: str, element: int, dims: Dims) -> str:
        self._proto.input.append(helper.make_tensor_value_info(name, element, dims))
        return name

    def output(self, name: str, element: int, dims: Dims) -> str:
        self._proto.output.append(helper.make_tensor_value_info(name, element, dims))
        return name

    def sequence_input(self, name: str, element: int) -> str:
        self._proto.input.append(helper.make_tensor_sequence_value_info(name, element, None))
        return name

    def sequence_output(self, name: str, element: int) -> str:
        self._proto.output.append(helper.make_tensor_sequence_value_info(name, element, None))
        return name

    def const(self, value: npt.ArrayLike, dtype: npt.DTypeLike, name: str | None = None) -> str:
        name = name or self._fresh("const")
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def f32(self, value: npt.ArrayLike) -> str:
        return self.const(value, np.float32)

    def i64(self, value: npt.ArrayLike) -> str:
        return self.const(value, np.int64)

    def weight(self, *shape: int, scale: float = 0.3) -> str:
        return self.f32(self.normal(*shape, scale=scale))

    def ops(self, kind: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> Sequence[str]:
        self._proto.node.append(helper.make_node(kind, inputs, outputs, self._fresh(kind), **attributes))
        return outputs

    def op(self, kind: str, *inputs: str, out: str | None = None, **attributes: Any) -> str:
        return self.ops(kind, inputs, [out or self._fresh(kind.lower())], **attributes)[0]

    def dim(self, tensor: str, axis: int) -> str:
        """One extent of a tensor, as a scalar."""
        return self.op("Gather", self.op("Shape", tensor), self.i64(axis))

    def proto(self) -> onnx.GraphProto:
        return self._proto


@dataclass(frozen=True)
class Case:
    about: str
    feeds: list[Feed]  # The profile spans them all, and is tuned for the first.
    fp16: bool = False
    tolerance: float = FP32_TOLERANCE
    opset: int = 17
    external_data: dict[str, Any] | None = None  # Arguments of convert_model_to_external_data.


Recipe = Callable[[Graph], Case]


# FP16 range


def fp16_layernorm_outliers(g: Graph) -> Case:
    x = g.input("hidden", F32, [2, "tokens", 64])
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
    variance = g.op("ReduceMean", g.op("Pow", centred, g.f32(2)), axes=[-1])
    unit = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, g.f32(1e-12))))
    scaled = g.op("Mul", unit, g.f32(g.uniform(0.5, 1.5, 64)))
    g.output(g.op("Add", scaled, g.weight(64, scale=0.05), out="normalized"), F32, [2, "tokens", 64])

    def hidden(tokens: int) -> Array:
        value = g.normal(2, tokens, 64, scale=20)
        value[..., [7, 40]] += g.uniform(900, 4000, 2, tokens, 2)
        return value

    return Case(
        "LayerNorm spelled out in single operators, on activations whose squares exceed the FP16 range",
        [{x: hidden(tokens)} for tokens in (8, 1, 13)],
        fp16=True,
        tolerance=FP16_TOLERANCE,
        opset=13,
    )


def fp16_attention_mask(g: Graph) -> Case:
    x = g.input("hidden", F32, ["batch", "tokens", 16])
    mask = g.input("attention_mask", I64, ["batch", "tokens"])

    def heads(order: list[int]) -> str:
        projected = g.op("MatMul", x, g.weight(16, 16))
        return g.op("Transpose", g.op("Reshape", projected, g.i64([0, 0, 2, 8])), perm=order)

    scores = g.op("Mul", g.op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), g.f32(8**-0.5))
    padding = g.op("Sub", g.f32(1), g.op("Cast", g.op("Unsqueeze", mask, g.i64([1, 2])), to=F32))
    masked = g.op("Add", scores, g.op("Mul", padding, g.f32(np.finfo(np.float32).min)))
    context = g.op("MatMul", g.op("Softmax", masked, axis=-1), heads([0, 2, 1, 3]))
    merged = g.op("Reshape", g.op("Transpose", context, perm=[0, 2, 1, 3]), g.i64([0, 0, 16]), out="context")
    g.output(merged, F32, ["batch", "tokens", 16])

    def feed(tokens: int, *lengths: int) -> Feed:
        real = np.arange(tokens) < np.array(lengths)[:, None]
        return {x: g.normal(len(lengths), tokens, 16), mask: real.astype(np.int64)}

    return Case(
        "Attention whose padding mask is scaled by the lowest FP32 number; one sample is all padding",
        [feed(12, 12, 5), feed(7, 7), feed(9, 3, 0, 9)],
        fp16=True,
        tolerance=FP16_TOLERANCE,
    )


def fp16_t5_feed_forward(g: Graph) -> Case:
    def rms_norm(value: str, out: str | None = None) -> str:
        mean_square = g.op("ReduceMean", g.op("Pow", value, g.f32(2)), axes=[-1])
        unit = g.op("Div", value, g.op("Sqrt", g.op("Add", mean_square, g.f32(1e-6))))
        return g.op("Mul", unit, g.f32(g.uniform(0.5, 1.5, 32)), out=out)

    stream = x = g.input("hidden", F32, [1, "tokens", 32])
    for _ in range(2):
        inner = g.op("Relu", g.op("MatMul", rms_norm(stream), g.weight(32, 48, scale=25)))
        stream = g.op("Add", stream, g.op("MatMul", inner, g.weight(48, 32, scale=120)))
    g.output(rms_norm(stream, "encoded"), F32, [1, "tokens", 32])
    return Case(
        "Feed-forward blocks of the T5 kind, where the residual stream itself grows beyond the FP16 range",
        [{x: g.normal(1, tokens, 32)} for tokens in (10, 3)],
        fp16=True,
        tolerance=FP16_TOLERANCE,
    )


# Element types and quantization


def uint8_image_pipeline(g: Graph) -> Case:
    image = g.input("image", U8, [1, "height", "width", 3])
    planes = g.op("Transpose", g.op("Gather", image, g.i64([2, 1, 0]), axis=3), perm=[0, 3, 1, 2])
    stretched = g.op("Sub", g.op("Mul", g.op("Cast", planes, to=F32), g.f32(1.25)), g.f32(16))
    levels = g.op("Cast", g.op("Round", g.op("Clip", stretched, g.f32(0), g.f32(255))), to=U8)
    g.output(g.op("Transpose", levels, perm=[0, 2, 3, 1], out="adjusted"), U8, [1, "height", "width", 3])
    g.output(g.op("Greater", levels, g.const(200, np.uint8), out="bright"), BOOL, [1, 3, "height", "width"])
    return Case(
        "An image stays UINT8 on the way in, between operators and on the way out; halves round to even",
        [{image: g.rng.integers(0, 256, (1, *size, 3), np.uint8)} for size in ((16, 24), (5, 7), (1, 33))],
        tolerance=0,
    )


def integer_modulo(g: Graph) -> Case:
    small, large = g.input("int32_ids", I32, [64]), g.input("int64_ids", I64, [64])
    g.output(g.op("Mod", small, g.const(24, np.int32), out="int32_bucket"), I32, [64])
    g.output(g.op("Div", small, g.const(24, np.int32), out="int32_quotient"), I32, [64])
    g.output(g.op("Mod", large, g.i64(1_000_003), out="int64_bucket"), I64, [64])
    ids = g.rng.integers(2**24, 2**31, 64, np.int32)
    ids[::2] -= ids[::2] % 24 + 1  # Just below a multiple, where a floating-point quotient rounds up.
    return Case(
        "Mod and Div on integers too large for a floating-point detour; Mod takes the sign of the divisor",
        [{small: ids, large: g.rng.integers(-(2**62), 2**62, 64)}],
        tolerance=0,
    )


def qdq_asymmetric_conv(g: Graph) -> Case:
    def quantized(value: str, scale: float, zero: int, out: str | None = None) -> str:
        grid = g.f32(scale), g.const(zero, np.uint8)
        return g.op("DequantizeLinear", g.op("QuantizeLinear", value, *grid), *grid, out=out)

    x = g.input("x", F32, [1, 4, 10, 10])
    input_scale, kernel_scales = 0.02, g.uniform(0.001, 0.004, 8)
    kernel_levels = g.const(g.rng.integers(-127, 128, (8, 4, 3, 3)), np.int8)
    kernel = g.op("DequantizeLinear", kernel_levels, g.f32(kernel_scales), g.const(np.zeros(8), np.int8), axis=0)
    bias_levels = g.const(g.rng.integers(-20_000, 20_000, 8), np.int32)
    bias = g.op("DequantizeLinear", bias_levels, g.f32(kernel_scales * input_scale), axis=0)
    convolved = g.op("Conv", quantized(x, input_scale, 77), kernel, bias, pads=[1, 1, 1, 1])
    g.output(quantized(convolved, 0.04, 141, "y"), F32, [1, 8, 10, 10])
    return Case(
        "Q/DQ convolution with UINT8 activations, non-zero zero points, per-channel weights and an INT32 bias",
        [{x: g.uniform(-1.8, 3.8, 1, 4, 10, 10)}],
        tolerance=5e-3,  # Lets a few values land on the neighbouring level.
        opset=19,
    )


# Operators and their attributes


def topk_large_k(g: Graph) -> Case:
    scores = g.input("scores", F32, [1, 4500])
    best, where = g.ops("TopK", [scores, g.i64([4200])], ["best", "where"])
    g.output(best, F32, [1, 4200])
    g.output(g.op("Cast", where, to=I32, out="order"), I32, [1, 4200])
    return Case(
        "TopK keeps 4200 of 4500 scores; equal scores come in the order of their indices",
        [{scores: (g.rng.integers(-3000, 3000, (1, 4500)) / 16).astype(np.float32)}],
        tolerance=0,
    )


def grid_sample_volume(g: Graph) -> Case:
    volume, grid = g.input("volume", F32, [2, 3, 4, 5, 6]), g.input("grid", F32, [2, 3, 4, 5, 3])
    for padding, corners in (("zeros", 0), ("border", 1)):
        sampled = g.op("GridSample", volume, grid, padding_mode=padding, align_corners=corners, out=padding)
        g.output(sampled, F32, [2, 3, 3, 4, 5])
    return Case(
        "Trilinear GridSample of a volume, with some points outside of it",
        [{volume: g.normal(2, 3, 4, 5, 6), grid: g.uniform(-1.2, 1.2, 2, 3, 4, 5, 3)}],
        opset=20,
    )


def sequence_operators(g: Graph) -> Case:
    x = g.input("x", F32, ["batch", 5, 12])
    chunks = g.op("SplitToSequence", x, g.i64(4), axis=2)

    body = g.subgraph()
    step, go = body.input("step", I64, []), body.input("go", BOOL, [])
    so_far = body.sequence_input("so_far", F32)
    gated = body.op("Mul", body.op("SequenceAt", chunks, step), g.op("Tanh", g.op("SequenceAt", chunks, g.i64(-1))))
    body.output(body.op("Identity", go), BOOL, [])
    body.sequence_output(body.op("SequenceInsert", so_far, gated), F32)

    collected = g.op("Loop", g.i64(3), g.const(True, bool), g.op("SequenceEmpty", dtype=F32), body=body.proto())
    g.output(g.op("ConcatFromSequence", collected, axis=1, new_axis=1, out="stacked"), F32, ["batch", 3, 5, 4])
    return Case(
        "A tensor is split into a list, and a loop appends to another list that is then stacked",
        [{x: g.normal(batch, 5, 12)} for batch in (2, 1, 5)],
    )


# Results that go wrong without a warning


def scatter_add_duplicates(g: Graph) -> Case:
    nodes = g.input("nodes", F32, [6, 8])
    messages, targets = g.input("messages", F32, ["edges", 8]), g.input("targets", I64, ["edges", 1])
    indices = g.op("Expand", targets, g.op("Shape", messages))
    g.output(g.op("ScatterElements", nodes, indices, messages, axis=0, reduction="add", out="summed"), F32, [6, 8])
    return Case(
        "ScatterElements adds up repeated and negative indices, with more updates than there are rows",
        [
            {nodes: g.normal(6, 8), messages: g.normal(edges, 8), targets: g.rng.integers(-6, 6, (edges, 1))}
            for edges in (40, 1, 150)
        ],
    )


def resize_antialias(g: Graph) -> Case:
    image = g.input("image", F32, [1, 2, "height", "width"])
    for mode in ("linear", "cubic"):
        resized = g.op(
            "Resize", image, "", "", g.i64([1, 2, 7, 9]), mode=mode, antialias=1, exclude_outside=1, out=mode
        )
        g.output(resized, F32, [1, 2, 7, 9])
    return Case(
        "Linear and cubic downscaling with antialiasing, where the filter's width depends on the input size",
        [{image: g.normal(1, 2, *size)} for size in ((28, 36), (17, 40), (10, 11))],
        opset=18,
    )


def fusion_shared_intermediate(g: Graph) -> Case:
    def conv(value: str, out: str | None = None) -> str:
        return g.op("Conv", value, g.weight(8, 8, 3, 3, scale=0.15), g.weight(8), pads=[1, 1, 1, 1], out=out)

    shape = [1, 8, 9, 9]
    x = g.input("x", F32, shape)
    first = g.output(conv(x, "before_activation"), F32, shape)
    active = g.op("Relu", first)
    second = conv(active)
    total = g.output(g.op("Add", second, active, out="before_last_activation"), F32, shape)
    g.output(g.op("Add", g.op("Relu", total), g.op("Mul", second, first), out="y"), F32, shape)
    return Case(
        "Tensors in the middle of fusable Conv, Add and Relu chains are also outputs and feed later operators",
        [{x: g.normal(*shape)}],
    )


# Shapes: dynamic, data-dependent and empty


def dynamic_skip_connection(g: Graph) -> Case:
    image = g.input("image", F32, ["batch", 3, "height", "width"])
    down = g.op("Conv", image, g.weight(4, 3, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1])
    normal = g.op("InstanceNormalization", down, g.f32(g.uniform(0.5, 1.5, 4)), g.weight(4))
    pooled = g.op("MaxPool", normal, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    sizes = g.op("Concat", g.op("Shape", pooled, end=2), g.op("Shape", image, start=2), axis=0)
    joined = g.op("Concat", g.op("Resize", pooled, "", "", sizes, mode="linear"), image, axis=1)
    g.output(g.op("Conv", joined, g.weight(2, 7, 1, 1), out="y"), F32, ["batch", 2, "height", "width"])
    return Case(
        "Encoder and decoder with InstanceNorm and a skip connection, where batch, height and width all vary",
        [{image: g.normal(n, 3, h, w)} for n, h, w in ((1, 16, 16), (3, 9, 13), (1, 5, 30), (2, 21, 6))],
    )


def masked_row_selection(g: Graph) -> Case:
    rows, scores = g.input("rows", F32, ["count", 6]), g.input("scores", F32, ["count"])
    indices = g.op("Transpose", g.op("NonZero", g.op("Greater", scores, g.f32(0.5))), out="indices")
    g.output(indices, I64, ["kept", 1])
    features = g.output(
        g.op("MatMul", g.op("GatherND", rows, indices), g.weight(6, 4), out="features"), F32, ["kept", 4]
    )
    total = g.op("Add", g.op("ReduceSum", features, g.i64([0]), keepdims=0), g.weight(4), out="total")
    g.output(total, F32, [4])
    return Case(
        "Rows picked by a mask go through MatMul and a sum; some, none and all of them are picked",
        [
            {rows: g.normal(count, 6), scores: g.uniform(low, high, count)}
            for count, low, high in ((20, 0, 1), (20, 0, 0.4), (20, 0.6, 1), (3, 0.6, 1), (70, 0, 1))
        ],
    )


def empty_kv_cache(g: Graph) -> Case:
    query, key, value = (g.input(name, F32, [1, 2, "new", 8]) for name in ("query", "key", "value"))
    past_key, past_value = (g.input(name, F32, [1, 2, "past", 8]) for name in ("past_key", "past_value"))
    keys = g.output(g.op("Concat", past_key, key, axis=2, out="present_key"), F32, [1, 2, "total", 8])
    values = g.output(g.op("Concat", past_value, value, axis=2, out="present_value"), F32, [1, 2, "total", 8])
    key_positions = g.op("Range", g.i64(0), g.dim(keys, 2), g.i64(1))
    query_positions = g.op("Range", g.dim(past_key, 2), g.dim(keys, 2), g.i64(1))
    visible = g.op("LessOrEqual", key_positions, g.op("Unsqueeze", query_positions, g.i64([1])))
    scores = g.op("MatMul", query, g.op("Transpose", keys, perm=[0, 1, 3, 2]))
    weights = g.op("Softmax", g.op("Where", visible, scores, g.f32(-np.inf)), axis=-1)
    g.output(g.op("MatMul", weights, values, out="context"), F32, [1, 2, "new", 8])

    def feed(past: int, new: int) -> Feed:
        lengths = {query: new, key: new, value: new, past_key: past, past_value: past}
        return {name: g.normal(1, 2, length, 8) for name, length in lengths.items()}

    return Case(
        "Causal attention with a key and value cache that has length zero at the start of a sequence",
        [feed(5, 1), feed(0, 6), feed(17, 2), feed(0, 1)],
    )


# Control flow


def if_branch_ranks(g: Graph) -> Case:
    image = g.input("image", F32, ["batch", 3, "height", "width"])
    head = g.op("Conv", image, g.weight(1, 3, 3, 3), pads=[1, 1, 1, 1])
    squeeze, keep = g.subgraph(), g.subgraph()
    squeeze.output(squeeze.op("Squeeze", head, squeeze.i64([1])), F32, ["batch", "height", "width"])
    keep.output(keep.op("Identity", head), F32, ["batch", "channels", "height", "width"])
    single = g.op("Equal", g.dim(head, 1), g.i64(1))
    squeezed = g.op("If", single, then_branch=squeeze.proto(), else_branch=keep.proto())
    g.output(g.op("Sigmoid", squeezed, out="depth"), F32, ["batch", "height", "width"])
    return Case(
        "An exported squeeze(1): the branches of an If differ in rank, and the shapes decide which one runs",
        [{image: g.normal(n, 3, h, w)} for n, h, w in ((2, 8, 10), (1, 1, 5), (3, 11, 4))],
    )


def loop_growing_state(g: Graph) -> Case:
    prompt = g.input("prompt", I64, ["length"])
    # Small whole numbers and a distinct fraction for each token: the arithmetic is exact and ArgMax has no ties.
    embedding, head = g.f32(g.rng.integers(-3, 4, (8, 6))), g.f32(g.rng.integers(-3, 4, (6, 8)))
    fractions = g.f32(np.arange(8) / 8)

    body = g.subgraph()
    step = body.input("step", I64, [])
    body.input("go", BOOL, [])
    so_far = body.input("so_far", I64, ["before"])
    state = body.op("ReduceSum", body.op("Gather", embedding, so_far), body.i64([0]), keepdims=0)
    logits = body.op("Add", body.op("MatMul", state, head), fractions)
    token = body.op("Mod", body.op("Add", body.op("ArgMax", logits), step), body.i64(8))
    body.output(body.op("Greater", body.op("Squeeze", token), body.i64(0)), BOOL, [])
    body.output(body.op("Concat", so_far, token, axis=0), I64, ["after"])
    body.output(logits, F32, [8])

    tokens, history = g.ops("Loop", [g.i64(9), g.const(True, bool), prompt], ["tokens", "logits"], body=body.proto())
    g.output(tokens, I64, ["total"])
    g.output(history, F32, ["steps", 8])
    return Case(
        "Greedy decoding in a Loop: the carried tensor grows with each step, and the data decides when to stop",
        [{prompt: g.rng.integers(1, 8, length)} for length in (4, 1, 7, 4, 2, 12)],
    )


# Files and names


def external_weights(g: Graph) -> Case:
    value = x = g.input("x", F32, [3, 24])
    for inputs, outputs in ((24, 33), (33, 17)):
        value = g.op("Relu", g.op("Gemm", value, g.weight(outputs, inputs), g.weight(outputs), transB=1))
    g.output(g.op("MatMul", value, g.weight(17, 10), out="y"), F32, [3, 10])
    return Case(
        "Weights lie at several offsets of one file, to be found beside the model from any working directory",
        [{x: g.normal(3, 24)}],
        external_data={"location": "model.onnx.data", "size_threshold": 256},
    )


def odd_tensor_names(g: Graph) -> Case:
    shape: Dims = ["batch", 4]
    first, second = g.input("serving/input:0", F32, shape), g.input("onnx::Mul_7", F32, shape)
    gain = g.input("gain (größe) [0]", F32, [4])
    # These three become one and the same if punctuation is replaced.
    dotted, slashed = g.op("Add", first, second, out="a.b"), g.op("Sub", first, second, out="a/b")
    plain = g.op("Mul", dotted, gain, out="a_b")
    for kind, operand, name in (
        ("Neg", dotted, "1234"),
        ("Abs", slashed, "输出 0"),
        ("Tanh", plain, 'say "%s"'),
        ("Sigmoid", slashed, "/model/block.0" * 24 + "/Sigmoid_output_0"),
    ):
        g.output(g.op(kind, operand, out=name), F32, shape)
    return Case(
        "Tensor names with colons, slashes, spaces, quotes, only digits, non-ASCII letters and over 300 characters",
        [{first: g.normal(batch, 4), second: g.normal(batch, 4), gain: g.normal(4)} for batch in (2, 1, 5)],
    )


RECIPES: list[Recipe] = [
    fp16_layernorm_outliers,
    fp16_attention_mask,
    fp16_t5_feed_forward,
    uint8_image_pipeline,
    integer_modulo,
    qdq_asymmetric_conv,
    topk_large_k,
    grid_sample_volume,
    sequence_operators,
    scatter_add_duplicates,
    resize_antialias,
    fusion_shared_intermediate,
    dynamic_skip_connection,
    masked_row_selection,
    empty_kv_cache,
    if_branch_ranks,
    loop_growing_state,
    external_weights,
    odd_tensor_names,
]


@pytest.mark.parametrize("recipe", RECIPES)
def test_case(runner, tmp_path, recipe):
    graph = Graph(np.random.default_rng(zlib.crc32(recipe.__name__.encode())))
    case = recipe(graph)
    model = helper.make_model_gen_version(graph.proto(), opset_imports=[helper.make_opsetid("", case.opset)])
    if case.external_data is not None:
        convert_model_to_external_data(model, **case.external_data)
    onnx.save(model, tmp_path / "model.onnx")
    assert_matches_onnxruntime(runner, tmp_path / "model.onnx", case.feeds, case.tolerance, fp16=case.fp16, level=3)
