"""Compiles the kernels of a small model of each kind for every supported GPU, which takes no GPU."""

import subprocess

import numpy as np
import pytest

from small_models import onnx_model

ARCHITECTURES = ["sm_75", "sm_80", "sm_87", "sm_90", "sm_120"]

MODELS = {
    "classifier": onnx_model(
        """g (float[n, 3, 64, 64] x) => (float[n, 10] y) {
            a = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(x, stem)
            b = Relu(a)
            c = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)
            d = Conv<pads = [1, 1, 1, 1]>(c, spatial, bias)
            e = Add(c, d)
            f = Conv<group = 64, pads = [1, 1, 1, 1]>(e, depthwise)
            g = GlobalAveragePool(f)
            h = Flatten(g)
            y = Gemm<transB = 1>(h, head)
        }""",
        stem=(64, 3, 7, 7), spatial=(64, 64, 3, 3), bias=(64,), depthwise=(64, 1, 3, 3), head=(10, 64),
    ),
    "volume": onnx_model(
        """g (float[n, 32, 8, 8] x, float[n, 16, 4, 2] grid) => (float[n, 16, 8, 8, 8] y) {
            a = Resize<mode = "nearest">(x, , scales)
            gate = Sigmoid(a)
            b = Concat<axis = 1>(a, gate)
            c = GridSample(b, grid)
            d = Reshape(c, voxels)
            e = Conv<pads = [1, 1, 1, 1, 1, 1]>(d, cube)
            y = ConvTranspose<strides = [2, 2, 2]>(e, up)
        }""",
        scales=np.array([1, 1, 2, 2], np.float32), voxels=np.array([0, 64, 4, 4, 4]), cube=(32, 64, 3, 3, 3),
        up=(32, 16, 2, 2, 2),
    ),
    "transformer": onnx_model(
        """g (int64[n, 32] x) => (float[n, 32, 128] y) {
            a = Gather(table, x)
            b = LayerNormalization(a, gain)
            c = MatMul(b, project)
            d = Reshape(c, heads)
            q = Transpose<perm = [0, 2, 1, 3]>(d)
            k = Transpose<perm = [0, 2, 3, 1]>(d)
            scores = MatMul(q, k)
            weights = Softmax(scores)
            e = MatMul(weights, q)
            f = Transpose<perm = [0, 2, 1, 3]>(e)
            g = Reshape(f, rows)
            h = MatMul(g, mix)
            y = Gelu(h)
        }""",
        table=(100, 128), gain=(128,), project=(128, 128), mix=(128, 128), heads=np.array([0, 32, 2, 64]),
        rows=np.array([0, 32, 128]),
    ),
}  # fmt: skip


@pytest.mark.parametrize("precision", ["--fp16", "--noTF32"])
@pytest.mark.parametrize("kind", MODELS)
def test_kernels_compile(bin_dir, tmp_path, kind, precision):
    def trtexec(*arguments):
        command = [bin_dir / "trtexec", *arguments, "--skipInference"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.partition("\n")[2].rpartition("&&&&")[0]

    (tmp_path / "model.onnx").write_bytes(MODELS[kind])
    targets = f"--targetArch={','.join(ARCHITECTURES)}"
    trtexec("--onnx=model.onnx", "--saveEngine=engine", "--builderOptimizationLevel=0", targets, precision)
    description = trtexec("--loadEngine=engine", "--dumpLayerInfo")
    assert [name for name in ARCHITECTURES if name in description] == ARCHITECTURES
