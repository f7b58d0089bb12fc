"""Shape arithmetic, control flow, sequences and functions, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_support import assert_matches_onnxruntime, normal, parse

NUMBERS = {"zero": 0, "one": 1, "zeros": [0], "ones": [1], "twos": [2], "minus": [-1], "yes": True}
MATRICES = [{"x": normal(*shape)} for shape in ((3, 4), (1, 6), (11, 2))]


def model_of(graph, **options):
    return parse(graph, **options, **NUMBERS)


def test_shape_arithmetic_through_floats_stays_symbolic(runner):
    model = model_of(
        """(float[n, 2, h, w] x) => (y) <float half = {0.5}, float three = {3.0}> {
            shape = Shape(x)
            real = Cast <to = 1> (shape)
            height = Gather(real, twos)
            width = Gather(real, minus)
            halved = Mul(height, half)
            lower = Floor(halved)
            third = Div(width, three)
            narrower = Ceil(third)
            spatial = Concat <axis = 0> (lower, narrower)
            whole = Cast <to = 7> (spatial)
            leading = Slice(shape, zeros, twos)
            sizes = Concat <axis = 0> (leading, whole)
            y = Resize <mode = "linear"> (x, "", "", sizes)
        }"""
    )
    feeds = [{"x": normal(*shape)} for shape in ((1, 2, 8, 9), (2, 2, 5, 13))]
    assert "read_dims" not in assert_matches_onnxruntime(runner, model, feeds).graph


def test_a_shape_from_data_keeps_its_constant_extents(runner):
    model = model_of(
        """(float[n, m] x) => (y) {
            largest = ArgMax <axis = 1, keepdims = 0> (x)
            first = Slice(largest, zeros, ones)
            count = Add(first, ones)
            shape = Concat <axis = 0> (count, twos, count)
            filled = ConstantOfShape <value = float[1] {1.5}> (shape)
            y = Softmax <axis = 1> (filled)
        }"""
    )
    graph = assert_matches_onnxruntime(runner, model, MATRICES).graph
    assert graph.count("read_dims") == 1
    assert ", 2, " in graph


GRAPHS = {
    "branches_of_different_shapes": """{
        total = ReduceSum <keepdims = 0> (x)
        limit = Constant <value_float = -0.5> ()
        is_large = Greater(total, limit)
        y = If(is_large) <
            then_branch = g () => (a) { a = Concat <axis = 1> (x, x) },
            else_branch = g () => (b) { t = Transpose(x)  b = Relu(t) }>
    }""",
    "nested_loops_capture_outer_values": """{
        rows = Shape <end = 1> (x)
        count = Squeeze(rows)
        y = Loop(count, yes, x) <body = g (int64 i, bool go, float[?, ?] outer) => (bool more, float[?, ?] next) {
            more = Identity(go)
            row = Gather(x, i)
            next = Loop(i, yes, outer) <body = g (int64 j, bool on, float[?, ?] inner) => (bool still, float[?, ?] s) {
                still = Identity(on)
                s = Add(inner, row)
            }>
        }>
    }""",
    "scan_backward_along_columns": """{
        start = ReduceSum <keepdims = 0> (x, ones)
        last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                                  scan_output_axes = [-1], scan_output_directions = [1],
            body = g (float[?] state, float[?] column) => (float[?] next, float[?] item) {
                next = Add(state, column)
                item = Tanh(next)
            }>
    }""",
    "a_loop_collects_pieces_of_growing_length": """{
        rows = Shape <end = 1> (x)
        count = Squeeze(rows)
        none = SequenceEmpty()
        all = Loop(count, yes, none) <
          body = g (int64 i, bool go, seq(float[?, ?]) s) => (bool more, seq(float[?, ?]) t) {
            more = Identity(go)
            end = Add(i, ones)
            piece = Slice(x, zeros, end)
            t = SequenceInsert(s, piece, zero)
        }>
        last = SequenceAt(all, zero)
        longer = SequenceInsert(all, last)
        shorter = SequenceErase(longer, zero)
        y = ConcatFromSequence <axis = 0> (shorter)
    }""",
    "a_sequence_of_dynamic_length_is_mapped": """{
        two = Squeeze(twos)
        pieces = SplitToSequence(x, two)
        sums = SequenceMap(pieces) <body = g (float[?, ?] piece) => (float[?] sum) {
            sum = ReduceSum <keepdims = 0> (piece, zeros)
        }>
        y = ConcatFromSequence <axis = 1, new_axis = 1> (sums)
    }""",
    "branches_give_sequences_of_different_lengths": """{
        rows = Shape <end = 1> (x)
        is_tall = Greater(rows, twos)
        all = If(is_tall) <
            then_branch = g () => (a) { n = Neg(x)  a = SequenceConstruct(x, n) },
            else_branch = g () => (b) { b = SequenceConstruct(x) }>
        y = ConcatFromSequence <axis = 1> (all)
    }""",
    "nothing_is_selected": """{
        limit = Constant <value_float = 1.5> ()
        is_large = Greater(x, limit)
        places = NonZero(is_large)
        y = Transpose(places)
    }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graph(runner, name):
    assert_matches_onnxruntime(runner, model_of(f"(float[n, m] x) => (y) {GRAPHS[name]}"), MATRICES)


@pytest.mark.parametrize("axis", [0, 1])
def test_an_expanded_index_scatters_whole_rows(runner, axis):
    model = parse(
        f"""(float[4, 4, 3, 2] x, int64[n, 1, 1, 1] rows, float[n, 2, 3, 2] updates) => (y) {{
            shape = Shape (updates)
            indices = Expand (rows, shape)
            y = ScatterElements <axis = {axis}, reduction = "add"> (x, indices, updates)
        }}"""
    )
    feeds = [
        {"x": normal(4, 4, 3, 2), "rows": np.reshape(rows, (-1, 1, 1, 1)), "updates": normal(len(rows), 2, 3, 2)}
        for rows in ([3, 0, 3], [-2])
    ]
    assert "i64[n, 2] = iota" in assert_matches_onnxruntime(runner, model, feeds).graph


def test_a_loop_may_not_run_at_all(runner):
    model = model_of(
        """(float[2] x, int64 count) => (y, items) {
            y, items = Loop(count, yes, x) <
              body = g (int64 i, bool go, float[2] v) => (bool on, float[2] w, float[2] k) {
                on = Identity(go)
                w = Add(v, x)
                k = Neg(w)
            }>
        }"""
    )
    assert_matches_onnxruntime(runner, model, [{"x": normal(2), "count": np.array(n)} for n in (3, 0, 20)])


def test_functions_nest_and_pass_attributes_on(runner):
    model = model_of(
        "(float[n, m] x) => (y) { a = local.Outer <slope = 0.3> (x)  y = local.Outer(a) }",
        functions="""
            <domain: "local", opset_import: ["": 20]>
            Inner <leak> (v) => (w) { w = LeakyRelu <alpha: float = @leak> (v) }
            <domain: "local", opset_import: ["": 20, "local": 1]>
            Outer <slope: float = 0.7> (v) => (w) { u = local.Inner <leak: float = @slope> (v)  w = Add(u, v) }""",
    )
    assert_matches_onnxruntime(runner, model, MATRICES)
