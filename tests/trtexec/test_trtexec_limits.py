"""Small files that ask for more than the stated limits. Each is refused within a cap on memory and on time."""

import resource

import numpy as np
import onnx
import pytest

from small_models import onnx_model

pytestmark = pytest.mark.capped


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.fixture
def build(trtexec):
    """Returns the error's text, or with `succeeds` the log."""

    def run(model, succeeds=False):
        (trtexec.folder / "m.onnx").write_bytes(model)
        flags = ["--onnx=m.onnx", "--device=cpu", "--cpuThreads=1", "--skipInference"]
        return (trtexec if succeeds else trtexec.fails)(*flags, preexec_fn=cap)

    return run


def nested_branches(depth):
    """Put together as bytes, since protobuf's own reader stops at a depth of 33."""

    def field(number, content):
        length, size = bytearray(), len(content)
        while size > 127:
            length.append(size & 127 | 128)
            size >>= 7
        return bytes([number << 3 | 2, *length, size]) + content

    def returning(name):
        return onnx.GraphProto(output=[onnx.ValueInfoProto(name=name)]).SerializeToString()

    def branch(name, graph):
        header = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH).SerializeToString()
        return field(onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER, header + field(onnx.AttributeProto.G_FIELD_NUMBER, graph))

    innermost = onnx.NodeProto(op_type="Neg", input=["x"], output=["y"]).SerializeToString()
    graph = field(onnx.GraphProto.NODE_FIELD_NUMBER, innermost) + returning("y")
    for level in range(depth):
        node = onnx.NodeProto(op_type="If", input=["c"], output=[f"y{level}"]).SerializeToString()
        node += branch("then_branch", graph) + branch("else_branch", returning("x"))
        graph = field(onnx.GraphProto.NODE_FIELD_NUMBER, node) + returning(f"y{level}")
    return onnx_model("g (bool c, float[2] x) => () {}") + field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)


def test_nesting(build):
    build(nested_branches(64), succeeds=True)
    for depth in (65, 3000):
        assert "limit of 64" in build(nested_branches(depth))


def test_node_count(build):
    """Each function calls the one before it twice."""
    header = '<domain: "test", opset_import: ["": 20, "test": 1]>'
    functions = [f"{header} F0 (a) => (b) {{ b = Neg(a) }}"]
    functions += [f"{header} F{i + 1} (a) => (b) {{ t = test.F{i}(a) b = test.F{i}(t) }}" for i in range(40)]
    message = build(onnx_model("g (float[2] x) => (float[2] y) { y = test.F40(x) }" + " ".join(functions)))
    assert "nodes, which is the limit" in message


def test_rank(build):
    assert "rank" in build(onnx_model(f"g (float[{', '.join('1' * 9)}] x) => (y) {{ y = Neg(x) }}"))
    through = "g (float[1] x) => (y) { t = Reshape(x, ones)  u = Neg(t)  y = Reshape(u, one) }"
    for rank in (65, 1 << 20):
        assert "limit" in build(onnx_model(through, ones=np.ones(rank, np.int64), one=np.ones(1, np.int64)))


@pytest.mark.parametrize(
    "nodes",
    [
        "big = ConstantOfShape(size)",
        "big = Expand(half, size)",
        "big = Tile(half, size)",
        "n = Squeeze(size)  steps = Range(zero, n, one)  big = Cast<to = 1>(steps)",
    ],
)
def test_a_constant_too_large_to_fold_is_not_made_by_the_build(build, nodes):
    graph = f"g (float[1] x) => (y) {{ {nodes}  t = Add(x, big)  y = ReduceMax(t) }}"
    weights = {"size": np.array([1 << 36]), "half": np.float32([0.5]), "zero": np.array(0), "one": np.array(1)}
    build(onnx_model(graph, **weights), succeeds=True)


def test_many_folded_constants(build):
    """Each is small enough to fold, and together they are 4 GB."""
    nodes = " ".join(f"c{i} = Add(steps, k{i})  r{i} = Mul(x, c{i})  y{i} = ReduceMax(r{i})" for i in range(64))
    graph = f"g (float[1] x) => ({', '.join(f'y{i}' for i in range(64))}) {{ steps = Range(k0, n, k1) {nodes} }}"
    weights = {f"k{i}": np.array(i, np.float32) for i in range(64)}
    assert "the limit is" in build(onnx_model(graph, n=np.array(1 << 24, np.float32), **weights))


def test_sparse_weights(build):
    model = onnx.load_from_string(onnx_model("g (float[1] x) => (y) { y = Add(x, w) }"))
    values, indices = onnx.numpy_helper.from_array(np.float32([1]), "w"), onnx.numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [1 << 40]))
    assert "elements" in build(model.SerializeToString())
