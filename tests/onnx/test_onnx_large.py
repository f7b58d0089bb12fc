"""Tensors of more than 2^31 elements, and external data of more than 2 GB."""

import numpy as np
import onnx
import pytest
from onnx_support import assert_close, normal, parse, run_in_onnxruntime

ROWS, WIDTH = 2**21 + 2**14, 1024

# Each treats the rows of `big` apart, so ONNX Runtime needs to compute only a few.
AS_IMAGES = "images = Reshape (big, image_shape)"
ROW_OPERATORS = {
    "pointwise": "y = Sigmoid (big)",
    "softmax": "y = Softmax (big)",
    "norm": "y = LayerNormalization (big, b)",
    "reduce": f"{AS_IMAGES} y = GlobalAveragePool (images)",
    "scan": "y = CumSum (big, one)",
    "top_k": "y, places = TopK (big, two)",
    "transpose": f"{AS_IMAGES} y = Transpose <perm = [0, 2, 3, 1]> (images)",
    "concat": "soft = Softmax (big) y = Concat <axis = 1> (soft, a)",
    "product": "y = MatMul (big, matrix)",
    "convolution": f"{AS_IMAGES} y = Conv <pads = [1, 1, 1, 1]> (images, filters)",
    "depthwise": f"{AS_IMAGES} y = Conv <pads = [1, 1, 1, 1], group = 64> (images, taps)",
    "pooling": f"{AS_IMAGES} y = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (images)",
    "attention": """
        q = Reshape (big, token_shape)
        k = Transpose <perm = [0, 2, 1]> (q)
        scores = MatMul (q, k)
        shares = Softmax (scores)
        y = MatMul (shares, q)""",
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ROW_OPERATORS)
def test_more_than_2_to_the_31_elements(runner, name):
    """The maximum reads all of the result, so that all of it is computed."""
    model = parse(
        f"""(float[n, 1] a, int64[3] chosen) => (rows, largest) {{
            outer = Mul (a, b)
            big = Sin (outer)
            {ROW_OPERATORS[name]}
            rows = Gather (y, chosen)
            largest = ReduceMax (y)
        }}""",
        b=normal(WIDTH),
        matrix=normal(WIDTH, WIDTH) / 32,
        filters=normal(64, 64, 3, 3) / 24,
        taps=normal(64, 1, 3, 3),
        image_shape=[-1, 64, 4, 4],
        token_shape=[-1, 16, 64],
        one=np.int64(1),
        two=[2],
    )
    a, chosen = normal(ROWS, 1), np.array([5, 2**21, ROWS - 1])
    few = {"a": a[chosen], "chosen": np.arange(3)}
    ((expected, _),) = run_in_onnxruntime(model, [few])
    for rows, _ in runner.run(model, [{"a": a, "chosen": chosen}, few], fp16=True).runs:
        assert_close(rows, expected, 1e-2)


def test_one_tensor_of_external_data_beyond_2_gb(runner, tmp_path):
    """The file is sparse: only the rows that are read take room."""
    chosen, written = np.array([0, 2**21, ROWS - 1]), np.random.default_rng(0).integers(1, 256, (3, WIDTH), np.uint8)
    table = np.memmap(tmp_path / "table.bin", np.uint8, "w+", shape=(ROWS, WIDTH))
    table[chosen] = written
    table.flush()

    model = parse("(int64[3] chosen) => (rows) { rows = Gather (table, chosen) }")
    tensor = model.graph.initializer.add(name="table", data_type=onnx.TensorProto.UINT8, dims=table.shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="table.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert_close(runner.run(tmp_path / "model.onnx", [{"chosen": chosen}]).runs[0][0], written, 0)
