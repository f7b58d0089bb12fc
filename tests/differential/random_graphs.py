"""Seeded random ONNX graphs of the operators that layouts, fusion and the memory plan have to get right together.

Every tensor is [n, a, b, c] with a dynamic n. Every operator is continuous and keeps magnitudes near 1, so that
rounding cannot turn into a large difference.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

# One, sizes that fit no vector, and sizes that fit the tensor cores.
CHANNELS = [1, 3, 5, 8, 12, 16, 32, 64]
SIDES = [1, 2, 4, 7, 8, 13, 16]
MAX_ITEM_SIZE = 20000


@dataclass(frozen=True)
class Value:
    name: str
    item: tuple[int, ...]  # The shape without the batch axis.


class RandomGraph:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.initializers = [], []
        self.input = Value("x", (self.pick(CHANNELS), self.pick(SIDES), self.pick(SIDES)))
        self.values = [self.input]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        steps += [self.add_convolution, self.add_arithmetic, self.add_activation] * 2
        for _ in range(self.random.randint(4, 14)):
            x = self.pick(self.values[-2:] * 3 + self.values)
            y = self.pick(steps)(x)
            if y and math.prod(y.item) <= MAX_ITEM_SIZE:
                self.values.append(y)
        used = {name for node in self.nodes for name in node.input}
        self.outputs = [y for y in self.values[1:] if y.name not in used or self.random.random() < 0.1]
        self.outputs = self.outputs or [self.node("Neg", [self.values[-1]])]

    def model(self):
        def describe(value):
            return helper.make_tensor_value_info(value.name, TensorProto.FLOAT, ["n", *value.item])

        outputs = list(map(describe, self.outputs))
        graph = helper.make_graph(self.nodes, "random", [describe(self.input)], outputs, self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)

    def pick(self, choices):
        return self.random.choice(choices)

    def constant(self, array):
        self.initializers.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.initializers)}"))
        return Value(self.initializers[-1].name, ())

    def weights(self, *shape, fan_in=1):
        return self.constant((self.numbers.standard_normal(shape) / math.sqrt(fan_in)).astype(np.float32))

    def positive(self, *shape):
        return self.constant(self.numbers.uniform(0.5, 1.5, shape).astype(np.float32))

    def node(self, op, inputs, item=None, **attributes):
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [x.name if x else "" for x in inputs], [name], name, **attributes))
        return Value(name, tuple(item or inputs[0].item))

    def with_extent(self, x, axis, extent):
        return [extent if index == axis else old for index, old in enumerate(x.item, 1)]

    def window(self, x, dilation=1):
        """Attributes of a window that fits `x`, and the output's height and width."""
        kernel, stride = [self.pick([1, 3, 3, 5, 2]) for _ in "hw"], self.pick([1, 1, 2])
        kernel = self.pick([kernel, kernel[:1] * 2])
        pads = [k // 2 for k in kernel] + [self.pick([k // 2, k // 2, 0]) for k in kernel]
        spans = [x.item[1 + i] + pads[i] + pads[2 + i] - dilation * (kernel[i] - 1) for i in range(2)]
        if min(spans) < 1:
            return self.window(x, dilation)
        return {"kernel_shape": kernel, "strides": [stride] * 2, "pads": pads}, [-(-s // stride) for s in spans]

    def add_convolution(self, x):
        channels, dilation = x.item[0], self.pick([1, 1, 1, 2])
        group = self.pick([1, 1, 1, channels, math.gcd(channels, 4)])
        maps = self.pick([channels, self.pick(CHANNELS) if group == 1 else group * 2])
        attributes, sides = self.window(x, dilation)
        kernel = [channels // group, *attributes["kernel_shape"]]
        inputs = [x, self.weights(maps, *kernel, fan_in=math.prod(kernel)), *self.pick([[], [self.weights(maps)]])]
        return self.node("Conv", inputs, [maps, *sides], group=group, dilations=[dilation] * 2, **attributes)

    def add_deconvolution(self, x):
        maps, (kernel, pad) = self.pick(CHANNELS), self.pick([(2, 0), (4, 1), (3, 1)])
        sides = [2 * (side - 1) + kernel - 2 * pad for side in x.item[1:]]
        weights = self.weights(x.item[0], maps, kernel, kernel, fan_in=2 * x.item[0])
        return self.node(
            "ConvTranspose", [x, weights, self.weights(maps)], [maps, *sides], strides=[2, 2], pads=[pad] * 4
        )

    def add_pooling(self, x):
        attributes, sides = self.window(x)
        op, extra = self.pick([("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})])
        return self.node(op, [x], [x.item[0], *sides], **attributes, **extra)

    def add_activation(self, x):
        op = self.pick(["Relu", "Relu", "Tanh", "Gelu", "HardSwish", "LeakyRelu", "Abs", "Erf", "Silu"])
        return self.node("Mul", [x, self.node("Sigmoid", [x])]) if op == "Silu" else self.node(op, [x])

    def add_arithmetic(self, x):
        fitting = [y for y in self.values if y != x and all(b in (1, a) for a, b in zip(x.item, y.item, strict=True))]
        constant = self.positive(*(self.pick([1, extent]) for extent in x.item))
        operands = self.random.sample([x, self.pick([*fitting, *fitting, constant])], 2)
        return self.node(self.pick(["Add", "Add", "Sub", "Mul", "Max"]), operands, x.item)

    def add_batch_norm(self, x):
        c = x.item[0]
        return self.node(
            "BatchNormalization", [x, self.positive(c), self.weights(c), self.weights(c), self.positive(c)]
        )

    def add_layer_norm(self, x):
        return self.node("LayerNormalization", [x, self.positive(x.item[2]), self.weights(x.item[2])], epsilon=0.1)

    def add_softmax(self, x):
        return self.node("Softmax", [x], axis=self.pick([1, 2, 3]))

    def add_reduction(self, x):
        axes = self.pick([[1], [2], [3], [2, 3], [1, 3]])
        item = [1 if axis in axes else extent for axis, extent in enumerate(x.item, 1)]
        return self.node(self.pick(["ReduceMean", "ReduceMax"]), [x, self.constant(axes)], item)

    def add_gate(self, x):
        pooled = self.node("GlobalAveragePool", [x], [x.item[0], 1, 1])
        for maps, activation in ((self.pick(CHANNELS), "Relu"), (x.item[0], "Sigmoid")):
            weights = self.weights(maps, pooled.item[0], 1, 1, fan_in=pooled.item[0])
            pooled = self.node(activation, [self.node("Conv", [pooled, weights, self.weights(maps)], [maps, 1, 1])])
        return self.node("Mul", [x, pooled])

    def add_product(self, x, width=None):
        width = width or self.pick(CHANNELS)
        y = self.node("MatMul", [x, self.weights(x.item[2], width, fan_in=x.item[2])], self.with_extent(x, 3, width))
        return self.node("Add", [y, self.weights(width, fan_in=4)])

    def add_attention(self, x):
        heads, length, width = *x.item[:2], self.pick(CHANNELS)
        q, k, v = (self.add_product(x, width) for _ in "qkv")
        k = self.node("Transpose", [k], perm=[0, 1, 3, 2])
        scores = self.node("Div", [self.node("MatMul", [q, k]), self.constant(np.float32(2 * math.sqrt(width)))])
        if self.pick([True, False]):
            scores = self.node("Add", [scores, self.constant(np.triu(np.full((length, length), -1e4, np.float32), 1))])
        return self.node("MatMul", [self.node("Softmax", [scores]), v], [heads, length, width])

    def add_transposition(self, x):
        order = self.random.sample([1, 2, 3], 3)
        return self.node("Transpose", [x], [x.item[axis - 1] for axis in order], perm=[0, *order])

    def add_reshape(self, x):
        item, rest = [], math.prod(x.item)
        for _ in range(2):
            item.append(self.pick([divisor for divisor in range(1, 65) if rest % divisor == 0]))
            rest //= item[-1]
        return (
            self.node("Reshape", [x, self.constant([self.pick([0, -1]), *item, rest])], [*item, rest])
            if rest <= 256
            else None
        )

    def add_slice(self, x):
        axis, step = self.pick([1, 1, 2, 3]), self.pick([1, 1, 1, 2, -1])
        extent = x.item[axis - 1]
        start, end = self.pick([0, extent // 2, self.random.randrange(extent)]), extent if step > 0 else -extent - 1
        bounds = [self.constant([number]) for number in (start, end, axis, step)]
        return self.node("Slice", [x, *bounds], self.with_extent(x, axis, len(range(extent)[start:end:step])))

    def add_concatenation(self, x):
        axis = self.pick([1, 1, 2, 3])
        fitting = [y for y in self.values if self.with_extent(y, axis, 0) == self.with_extent(x, axis, 0)]
        parts = [*self.random.choices(fitting, k=self.pick([1, 2])), x]
        self.random.shuffle(parts)
        return self.node("Concat", parts, self.with_extent(x, axis, sum(y.item[axis - 1] for y in parts)), axis=axis)

    def add_gather(self, x):
        axis, count = self.pick([1, 2, 3]), self.pick(SIDES)
        indices = self.constant(self.numbers.integers(-x.item[axis - 1], x.item[axis - 1], count))
        return self.node("Gather", [x, indices], self.with_extent(x, axis, count), axis=axis)

    def add_padding(self, x):
        before, after = ([self.pick([0, 0, 1, 2]) for _ in x.item] for _ in range(2))
        pads, item = self.constant([0, *before, 0, *after]), list(map(sum, zip(before, x.item, after, strict=True)))
        return self.node("Pad", [x, pads], item, mode=self.pick(["constant", "edge"]))

    def add_resize(self, x):
        scales, item = self.constant(np.array([1, 1, 2, 2], np.float32)), [x.item[0], 2 * x.item[1], 2 * x.item[2]]
        return self.node("Resize", [x, None, scales], item, mode=self.pick(["nearest", "linear"]))
