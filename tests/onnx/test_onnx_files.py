"""Reading model files, and what is said about those that cannot be imported."""

import subprocess

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_support import Refusal, normal, parse

X = normal(3)
WEIGHTS = np.arange(3, dtype=np.float32)


def adder():
    return parse("(float[3] x) => (y) { y = Add(x, w) }", w=WEIGHTS)


def refusal(runner, model, **options):
    with pytest.raises(Refusal, match="^import: ") as caught:
        runner.run(model, [{"x": X}], **options)
    return str(caught.value)


def assert_adds(runner, model):
    np.testing.assert_array_equal(runner.run(model, [{"x": X}]).runs[0][0], X + WEIGHTS)


def save_with_external_data(path, location, **fields):
    model = adder()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_may_lie_anywhere_in_a_file(runner, tmp_path):
    (tmp_path / "data").write_bytes(b"odd" + WEIGHTS.tobytes() + b"more")
    assert_adds(runner, save_with_external_data(tmp_path / "m.onnx", "data", offset=3, length=12))


def test_the_links_of_a_hugging_face_cache_work(runner, tmp_path):
    save_with_external_data(tmp_path / "blobs/1a", "model.onnx_data")
    (tmp_path / "blobs/2b").write_bytes(WEIGHTS.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1a")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/2b")
    assert_adds(runner, snapshot / "model.onnx")


@pytest.mark.parametrize("location", ["../outside", "sub/../../outside", "{folder}/outside", "link"])
def test_external_data_stays_inside_the_folder(runner, tmp_path, location):
    (tmp_path / "outside").write_bytes(WEIGHTS.tobytes())
    path = save_with_external_data(tmp_path / "model/m.onnx", location.format(folder=tmp_path))
    (tmp_path / "model/link").symlink_to("../outside")
    assert "not inside the model's folder" in refusal(runner, path)


@pytest.mark.parametrize(
    ("location", "fields", "cause"),
    [
        ("absent", {}, "No such file"),
        ("data", {"offset": 4, "length": 12}, "cut short"),
        ("data", {"length": 8}, "has 8 bytes"),
        ("data", {"offset": -1}, "no offset"),
    ],
)
def test_bad_external_data_is_named(runner, tmp_path, location, fields, cause):
    (tmp_path / "data").write_bytes(WEIGHTS.tobytes())
    message = refusal(runner, save_with_external_data(tmp_path / "m.onnx", location, **fields))
    assert "tensor 'w'" in message and cause in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (adder().SerializeToString()[:40], "cut short"),
    ],
    ids=["empty", "page", "pointer", "cut"],
)
def test_a_file_that_is_no_model(runner, tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    assert cause in refusal(runner, tmp_path / "m.onnx")


def test_weights_may_be_sparse_or_in_typed_fields(runner):
    model = adder()
    model.graph.initializer[0].CopyFrom(helper.make_tensor("w", TensorProto.FLOAT, [3], WEIGHTS))
    assert_adds(runner, model)
    del model.graph.initializer[0]
    values, indices = numpy_helper.from_array(WEIGHTS[1:], "w"), numpy_helper.from_array(np.array([1, 2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    assert_adds(runner, model)


def test_nodes_may_come_in_any_order(runner):
    assert_adds(runner, parse("(float[3] x) => (y) { y = Add(t, w)  t = Identity(x) }", w=WEIGHTS))


BROKEN = """(float[3] x) => (y, z) {
    fine = Relu(x)
    [first] a = Mystery(fine)
    [second] b = Softmax <temperature = 2.0> (a)
    [third] y = If(b) <then_branch = g () => (t) { [inner] t = local.Riddle(x) }, else_branch = g () => (x) {}>
    [fourth] z = MatMul(fine, w)
}"""


def test_one_report_lists_every_offending_node(runner):
    message = refusal(runner, parse(BROKEN, w=normal(4, 4)))
    assert "node 'first' (Mystery, opset 20): the operator is not supported" in message
    assert "node 'second' (Softmax, opset 20): the attribute 'temperature' is unknown" in message
    assert "node 'third' (If, opset 20): node 'inner' (local::Riddle, opset 1)" in message
    assert "node 'fourth' (MatMul, opset 20)" in message and "f32[4, 4]" in message


def test_cutting_ignores_what_lies_beyond(runner):
    outcome = runner.run(parse(BROKEN, w=normal(4, 4)), [{"x": X}], outputs=["fine"])
    np.testing.assert_array_equal(outcome.runs[0], [np.maximum(X, 0)])
    assert any("(Relu, opset 20): 'x': f32[3] -> 'fine': f32[3]" in line for line in outcome.log)
    assert "no tensor 'absent'" in refusal(runner, adder(), outputs=["absent"])


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("(float[3] x) => (y) { y = Add(x, ghost) }", "reads 'ghost', which the model does not define"),
        ("(float[3] x) => (y) { y = Add(x, z)  z = Neg(y) }", "cycle"),
        ("(float[3] x) => (y) { y = Neg(x)  y = Abs(x) }", "'y' is defined twice"),
        ("(float[3] x) => (y) { y = Add(x) }", "input 1 is missing"),
        ("(float[3] x) => (y) { y = Softmax <axis = 3> (x) }", "axis 3 is out of range"),
        ("(float[3] x) => (y) { y = Softmax <axis = 0.5> (x) }", "'axis' must be an integer"),
        ("(float[3] x) => (y) { y = SequenceConstruct(x) }", "output 'y' is a sequence"),
        ("(string[3] x) => (y) { y = Identity(x) }", "input 'x' has the type string"),
        ("(float[] x) => (y) { y = Identity(x) }", "input 'x' has no shape"),
    ],
)
def test_a_broken_graph_gets_its_cause_named(runner, graph, cause):
    assert cause in refusal(runner, parse(graph))


def test_limits_are_stated(runner):
    assert "opsets 7 to" in refusal(runner, parse("(float[3] x) => (y) { y = Add(x, x) }", 1000))
    endless = '<domain: "local", opset_import: ["local": 1]> Again (v) => (w) { w = local.Again(v) }'
    assert "limit of 64" in refusal(runner, parse("(float[3] x) => (y) { y = local.Again(x) }", functions=endless))


def test_the_manual_lists_the_operators_that_exist(bin_dir, source_dir):
    if not (source_dir / "docs").is_dir():
        pytest.skip("needs the checkout")
    generated = subprocess.check_output([bin_dir / "onnx_runner", "--operators"], text=True)
    assert (source_dir / "docs/operators.md").read_text() == generated, "write it anew with onnx_runner --operators"
