"""Small ONNX models written as text, for the Python tests."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def onnx_model(text, **weights):
    """The bytes of a graph in ONNX's text form. Each weight is an array, or a shape to fill with random floats."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20, "test" : 1]> {text}')
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        if isinstance(weight, tuple):
            weight = (random.standard_normal(weight) / np.sqrt(np.prod(weight[1:]))).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model.SerializeToString()


def expected_outputs(model, **inputs):
    return onnxruntime.InferenceSession(model).run(None, inputs)


def token_model():
    """Looks tokens up and sums those that the mask keeps, so padding changes nothing."""
    return onnx_model(
        """tokens (int64[n, length] ids, int32[n, length] mask) => (float[n, length, 8] each, float[n, 8] total) {
            vectors = Gather(table, ids)
            kept = Cast<to = 1>(mask)
            column = Unsqueeze(kept, two)
            each = Mul(vectors, column)
            total = ReduceSum<keepdims = 0>(each, one)
        }""",
        table=(100, 8),
        one=np.array([1]),
        two=np.array([2]),
    )


TOKEN_SHAPES = dict.fromkeys(["ids", "mask"], [(1, 1), (2, 8), (8, 16)])


def token_inputs(batch, length, seed=0):
    ids = np.random.default_rng(seed).integers(0, 100, (batch, length))
    return {"ids": ids, "mask": np.ones((batch, length), np.int32)}
