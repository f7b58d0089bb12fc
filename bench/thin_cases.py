"""Long and thin cases: small ONNX models made on the spot, each beside the same function in PyTorch."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import onnx
import onnx.numpy_helper
import onnx.parser
import torch
from torch import Tensor
from torch.nn import functional as f
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ONNX_TYPES = {
    torch.float16: onnx.TensorProto.FLOAT16,
    torch.float32: onnx.TensorProto.FLOAT,
    torch.uint8: onnx.TensorProto.UINT8,
    torch.int64: onnx.TensorProto.INT64,
}
Function = Callable[[], Tensor]


@dataclass
class Case:
    #: Nodes in ONNX's text form. The first of `outputs` is checked.
    nodes: str
    inputs: dict[str, Tensor]
    #: The first is the reference. With `is_memory_bound` it is no more than that: the peer is a copy of as many bytes.
    peers: dict[str, Function]
    weights: dict[str, Tensor] = field(default_factory=dict)
    outputs: tuple[str, ...] = ("y",)
    fp16: bool = True
    is_memory_bound: bool = False
    #: The size of the result depends on the data, so neither side can run as a graph.
    waits: bool = False

    def model(self) -> bytes:
        model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : 23]> g () => () {{ {self.nodes} }}')
        graph = model.graph
        for name, x in self.inputs.items():
            graph.input.append(onnx.helper.make_tensor_value_info(name, ONNX_TYPES[x.dtype], x.shape))
        graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, self.outputs))
        graph.initializer.extend(onnx.numpy_helper.from_array(w.cpu().numpy(), n) for n, w in self.weights.items())
        return bytes(model.SerializeToString())


def noise(*shape: int, scale: float = 1, dtype: torch.dtype = torch.float16) -> Tensor:
    return (torch.randn(shape, device=DEVICE) * scale).to(dtype)


def integers(*values: int) -> Tensor:
    return torch.tensor(values)


def attention_peers(run: Function, dtype: torch.dtype = torch.float16) -> dict[str, Function]:
    backends = {"efficient": SDPBackend.EFFICIENT_ATTENTION, "math": SDPBackend.MATH}
    if dtype == torch.float16 and DEVICE == "cuda":
        backends = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
    return {name: partial(run_within, partial(sdpa_kernel, backend), run) for name, backend in backends.items()}


def run_within(context: Callable[[], contextlib.AbstractContextManager[Any]], run: Function) -> Tensor:
    with context():
        return run()


def attention(
    batch: int,
    tokens: int,
    heads: int,
    size: int,
    key_heads: int = 0,
    causal: bool = False,
    masked: bool = False,
    dtype: torch.dtype = torch.float16,
) -> Case:
    """The operands lie side by side, as one product leaves them. A mask hides a different tail of each sequence."""
    key_heads = key_heads or heads
    widths = [heads * size, key_heads * size, key_heads * size]
    inputs = {"x": noise(batch, tokens, sum(widths), dtype=dtype)}
    if masked:
        lengths = torch.linspace(tokens, tokens // 2, batch, device=DEVICE).view(-1, 1, 1, 1)
        inputs["mask"] = (torch.arange(tokens, device=DEVICE) >= lengths).to(dtype) * -1e4
    q, k, v = (part.unflatten(2, (-1, size)).transpose(1, 2) for part in inputs["x"].split(widths, 2))

    def run() -> Tensor:
        y = f.scaled_dot_product_attention(q, k, v, inputs.get("mask"), is_causal=causal, enable_gqa=key_heads < heads)
        return y.transpose(1, 2).flatten(2)

    nodes = f"""q, k, v = Split<axis = 2>(x, widths)
        y = Attention<q_num_heads = {heads}, kv_num_heads = {key_heads}, is_causal = {causal:d}>
            (q, k, v{", mask" * masked})"""
    return Case(nodes, inputs, attention_peers(run, dtype), {"widths": integers(*widths)}, fp16=dtype == torch.float16)


def convolution(
    shape: tuple[int, ...],
    outputs: int,
    kernel: int,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    transposed: bool = False,
) -> Case:
    """`shape` is channels-last, as tensors are inside a network on both sides. PyTorch adds no bias, to save a pass."""
    rank, channels = len(shape) - 2, shape[-1]
    padding = (kernel - stride) // 2 if transposed else dilation * (kernel // 2)
    pair = (channels, outputs // groups) if transposed else (outputs, channels // groups)
    x, w = noise(*shape), noise(pair[0], *[kernel] * rank, pair[1], scale=0.05).movedim(-1, 1)
    function = getattr(f, f"conv{'_transpose' * transposed}{rank}d")

    def run() -> Tensor:
        y: Tensor = function(x.movedim(-1, 1), w, stride=stride, padding=padding, dilation=dilation, groups=groups)
        return y.movedim(1, -1)

    nodes = f"""a = Transpose<perm = {[0, rank + 1, *range(1, rank + 1)]}>(x)
        b = Conv{"Transpose" * transposed}<strides = {[stride] * rank}, dilations = {[dilation] * rank},
            pads = {[padding] * 2 * rank}, group = {groups}>(a, w)
        y = Transpose<perm = {[0, *range(2, rank + 2), 1]}>(b)"""
    return Case(nodes, {"x": x}, {"cudnn": run}, {"w": w})


def top_k(rows: int, length: int, k: int) -> Case:
    x = noise(rows, length, dtype=torch.float32)
    return Case(
        "y, places = TopK(x, k)", {"x": x}, {"eager": lambda: x.topk(k)[0]}, {"k": integers(k)}, ("y", "places")
    )


def suppression(count: int, objects: int) -> Case:
    """The boxes cluster around `objects` places, as a detector's do."""
    from torchvision.ops import nms

    centers = torch.rand(objects, 2, device=DEVICE)[torch.arange(count) % objects] * 1000
    boxes = torch.cat([centers - 30, centers + 30], 1) + noise(count, 4, scale=4, dtype=torch.float32)
    scores = torch.randperm(count, device=DEVICE).float() / count
    nodes = "kept = NonMaxSuppression(boxes, scores, most, overlap)  y = Gather<axis = 1>(kept, column)"
    inputs = {"boxes": boxes[None], "scores": scores[None, None]}
    weights = {"most": integers(count), "overlap": torch.tensor([0.5]), "column": torch.tensor(2)}
    return Case(nodes, inputs, {"torchvision": lambda: nms(boxes, scores, 0.5)}, weights, fp16=False, waits=True)


def lstm(steps: int, batch: int, size: int, directions: int = 1, dtype: torch.dtype = torch.float16) -> Case:
    layer = torch.nn.LSTM(size, size, bidirectional=directions == 2, device=DEVICE, dtype=dtype)
    x = noise(steps, batch, size, dtype=dtype)

    def stacked(name: str) -> Tensor:
        """ONNX has the gates in another order."""
        parts = [getattr(layer, f"{name}_l0{suffix}") for suffix in ("", "_reverse")[:directions]]
        return torch.stack([part.detach().unflatten(0, (4, size))[[0, 3, 1, 2]].flatten(0, 1) for part in parts])

    nodes = f"""h = LSTM<hidden_size = {size}, direction = "{"bidirectional" if directions == 2 else "forward"}">
            (x, w, r, b)
        t = Transpose<perm = [0, 2, 1, 3]>(h)
        y = Reshape(t, shape)"""
    biases = torch.cat([stacked("bias_ih"), stacked("bias_hh")], 1)
    weights = {"w": stacked("weight_ih"), "r": stacked("weight_hh"), "b": biases, "shape": integers(0, 0, -1)}
    return Case(nodes, {"x": x}, {"cudnn": lambda: layer(x)[0]}, weights, fp16=dtype == torch.float16)


def decoding_step(past: int, compiles: bool) -> Case:
    """One token through gpt2, logits included. The ONNX model returns its cache grown by one, as exporters write it.

    PyTorch is spared that copy: it writes into a cache of fixed size.
    """
    layers, width, heads, words = 12, 768, 12, 50257
    products = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    token = torch.tensor([[1234]], device=DEVICE)
    inputs, outputs = {"token": token}, ["y"]
    w = {"words": noise(words, width, scale=0.1), "place": noise(width, scale=0.1)}
    nodes = ["e = Gather(words, token)  x0 = Add(e, place)"]
    caches = [[noise(1, heads, past + 1, width // heads) for _ in "kv"] for _ in range(layers)]
    blocks = []
    for i, cache in enumerate(caches):
        block = {"gain1": 1 + noise(width, scale=0.1), "gain2": 1 + noise(width, scale=0.1)}
        block |= {"shift1": noise(width, scale=0.1), "shift2": noise(width, scale=0.1)}
        for name, (rows, columns) in products.items():
            block[name] = noise(columns * width, rows * width, scale=0.02).T
            block[f"{name}_bias"] = noise(columns * width, scale=0.02)
        blocks.append(block)
        w |= {f"{name}_{i}": value for name, value in block.items()}
        inputs |= {f"past_{name}_{i}": part[:, :, :past].contiguous() for name, part in zip("kv", cache, strict=True)}
        outputs += [f"keys_{i}", f"values_{i}"]
        nodes.append(DECODER_BLOCK.replace("#", f"_{i}").format(x=f"x{i}", y=f"x{i + 1}", heads=heads))
    w |= {"gain": 1 + noise(width, scale=0.1), "shift": noise(width, scale=0.1)}
    nodes.append(f"n = LayerNormalization(x{layers}, gain, shift)  t = Transpose(words)  y = MatMul(n, t)")

    def run_block(x: Tensor, p: dict[str, Tensor], keys: Tensor, values: Tensor) -> Tensor:
        def linear(name: str, x: Tensor) -> Tensor:
            return f.linear(x, p[name].T, p[f"{name}_bias"])

        q, k, v = linear("qkv", f.layer_norm(x, (width,), p["gain1"], p["shift1"])).view(3, 1, heads, 1, -1)
        keys[:, :, past:], values[:, :, past:] = k, v
        x = x + linear("out", f.scaled_dot_product_attention(q, keys, values).view_as(x))
        hidden = linear("up", f.layer_norm(x, (width,), p["gain2"], p["shift2"]))
        return x + linear("down", f.gelu(hidden, approximate="tanh"))

    def run(step: Callable[..., Tensor]) -> Tensor:
        x = f.embedding(token, w["words"]) + w["place"]
        for block, cache in zip(blocks, caches, strict=True):
            x = step(x, block, *cache)
        return f.linear(f.layer_norm(x, (width,), w["gain"], w["shift"]), w["words"])

    peers = attention_peers(partial(run, run_block))
    if compiles:  # This option turns products with one row into tuned reductions.
        options: dict[str, Any] = {"coordinate_descent_tuning": True}
        peers["compiled"] = partial(run, torch.compile(run_block, dynamic=False, options=options))
    return Case("\n".join(nodes), inputs, peers, w, tuple(outputs))


DECODER_BLOCK = """
    a# = LayerNormalization({x}, gain1#, shift1#)  b# = MatMul(a#, qkv#)  c# = Add(b#, qkv_bias#)
    q#, k#, v# = Split<axis = 2, num_outputs = 3>(c#)
    d#, keys#, values# = Attention<q_num_heads = {heads}, kv_num_heads = {heads}>(q#, k#, v#, , past_k#, past_v#)
    e# = MatMul(d#, out#)  f# = Add(e#, out_bias#)  g# = Add({x}, f#)
    h# = LayerNormalization(g#, gain2#, shift2#)  i# = MatMul(h#, up#)  j# = Add(i#, up_bias#)
    l# = Gelu<approximate = "tanh">(j#)  m# = MatMul(l#, down#)  n# = Add(m#, down_bias#)  {y} = Add(g#, n#)"""


def streaming(nodes: str, shape: tuple[int, ...], function: Callable[[Tensor], Tensor], **weights: Tensor) -> Case:
    x = noise(*shape)
    return Case(nodes, {"x": x}, {"eager": lambda: function(x)}, weights, is_memory_bound=True)


def memory_bound() -> Iterator[tuple[str, Callable[[], Case]]]:
    rows, image = (65536, 1024), (128, 64, 64, 128)

    def on_pixels(node: str, function: Callable[[Tensor], Tensor], **weights: Tensor) -> Case:
        nodes = f"a = Transpose<perm = [0, 3, 1, 2]>(x)  b = {node}  y = Transpose<perm = [0, 2, 3, 1]>(b)"
        return streaming(nodes, image, lambda x: function(x.movedim(-1, 1)).movedim(1, -1), **weights)

    def layer_norm() -> Case:
        g, b = noise(rows[1]), noise(rows[1])
        return streaming("y = LayerNormalization(x, g, b)", rows, lambda x: f.layer_norm(x, g.shape, g, b), g=g, b=b)

    def depthwise() -> Case:
        w = noise(image[3], 1, 3, 3, scale=0.3)
        node = f"Conv<group = {image[3]}, pads = [1, 1, 1, 1]>(a, w)"
        return on_pixels(node, lambda x: f.conv2d(x, w, padding=1, groups=image[3]), w=w)

    def mean(axis: int) -> Case:
        return streaming("y = ReduceMean<keepdims = 0>(x, axes)", rows, lambda x: x.mean(axis), axes=integers(axis))

    def quantized_norm() -> Case:
        g, b, step = noise(rows[1]), noise(rows[1]), torch.tensor(1 / 32).half()
        nodes = "n = LayerNormalization(x, g, b)  y = QuantizeLinear(n, step)"
        return streaming(
            nodes, rows, lambda x: (f.layer_norm(x, g.shape, g, b) * 32).round().clamp(0, 255), g=g, b=b, step=step
        )

    def pool_of_bytes() -> Case:
        case = on_pixels(pool, lambda x: f.max_pool2d(x, 3, 2, 1))
        levels = case.inputs["x"].mul_(60).abs_().clamp_(0, 255).round_()
        return replace(case, inputs={"x": levels.byte()})

    pool = "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)"
    yield "gelu", partial(streaming, "y = Gelu(x)", rows, f.gelu)
    yield "transpose", partial(streaming, "y = Transpose<perm = [0, 3, 1, 2]>(x)", image, lambda x: x.movedim(-1, 1))
    yield "softmax", partial(streaming, "y = Softmax(x)", rows, lambda x: x.softmax(-1))
    yield "long-softmax", partial(streaming, "y = Softmax(x)", (2048, 32768), lambda x: x.softmax(-1))
    yield "layer-norm", layer_norm
    yield "row-mean", partial(mean, 1)
    yield "column-mean", partial(mean, 0)
    yield "max-pool", partial(on_pixels, pool, lambda x: f.max_pool2d(x, 3, 2, 1))
    yield "layer-norm-to-bytes", quantized_norm
    yield "max-pool-of-bytes", pool_of_bytes
    yield "depthwise", depthwise


def cases(compiles: bool) -> dict[str, Callable[[], Case]]:
    return {
        "attention/64": partial(attention, 4, 4096, 32, 64),
        "attention/64-causal": partial(attention, 4, 4096, 32, 64, causal=True),
        "attention/128": partial(attention, 4, 4096, 16, 128),
        "attention/128-causal": partial(attention, 4, 4096, 16, 128, causal=True),
        "attention/128-grouped": partial(attention, 1, 4096, 32, 128, key_heads=8, causal=True),
        "attention/vit": partial(attention, 64, 197, 12, 64),
        "attention/bert": partial(attention, 64, 128, 12, 64, masked=True),
        "attention/gpt2": partial(attention, 32, 256, 12, 64, causal=True),
        "attention/tf32": partial(attention, 64, 197, 12, 64, dtype=torch.float32),
        "decoding/gpt2": partial(decoding_step, 255, compiles),
        "conv/grouped": partial(convolution, (32, 56, 56, 128), 128, 3, groups=32),
        "conv/dilated": partial(convolution, (8, 65, 65, 512), 256, 3, dilation=12),
        "conv/transposed": partial(convolution, (16, 32, 32, 256), 128, 4, stride=2, transposed=True),
        "conv/transposed-2x2": partial(convolution, (8, 64, 64, 256), 128, 2, stride=2, transposed=True),
        "conv/3d": partial(convolution, (2, 32, 56, 56, 64), 64, 3),
        "top-k/words": partial(top_k, 32, 50257, 50),
        "top-k/anchors": partial(top_k, 1, 200000, 1000),
        "top-k/classes": partial(top_k, 4096, 1000, 5),
        "nms/1000": partial(suppression, 1000, 50),
        "nms/10000": partial(suppression, 10000, 500),
        "lstm/1x256": partial(lstm, 100, 1, 256),
        "lstm/32x512-both-ways": partial(lstm, 100, 32, 512, directions=2),
        "lstm/8x256-tf32": partial(lstm, 100, 8, 256, dtype=torch.float32),
        **{f"memory/{name}": make for name, make in memory_bound()},
    }
