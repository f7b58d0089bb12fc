"""Inputs on their way in, and outputs on their way out."""

import numpy as np
import pytest
from trtexec_support import DIGIT_RANGE, expected_logits, node, relative_error

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3) / 4


def images(count):
    return np.random.default_rng(count).random((count, 1, 28, 28), np.float32)


def test_default_shapes_are_opt_after_a_build_and_min_after_a_load(trtexec, digits, loaded):
    assert "tensorX with dimensions 4x1x28x28" in trtexec(digits, *DIGIT_RANGE).out
    assert "tensorX with dimensions 1x1x28x28" in trtexec(loaded).out


def test_a_shape_outside_the_profile_is_refused(trtexec, loaded):
    assert "allows 1x1x28x28 to 16x1x28x28" in trtexec.fails(loaded, "--shapes=tensorX:1000000000x1x28x28")
    np.save(trtexec.folder / "many.npy", images(17))
    assert "16" in trtexec.fails(loaded, "--loadInputs=tensorX:many.npy")


def test_several_profiles(trtexec, digits):
    profiles = ["--profile=0", "--optShapes=tensorX:2x1x28x28", "--profile=1", "--optShapes=tensorX:5x1x28x28"]
    log = trtexec(digits, *profiles, "--saveEngine=two.plan", "--dumpOptimizationProfile", "--skipInference")
    assert "Model input tensorX (profile 1): min=5x1x28x28, opt=5x1x28x28, max=5x1x28x28" in log.lines()
    assert trtexec.outputs("--loadEngine=two.plan", "--useProfile=1")["logits"].shape == (5, 10)
    assert "last profile is 1" in trtexec.fails("--loadEngine=two.plan", "--useProfile=2")


@pytest.mark.parametrize("built", [False, True])
def test_the_size_of_a_raw_file_settles_the_shape(trtexec, digits, loaded, digits_model, built):
    images(3).tofile(trtexec.folder / "three.raw")
    engine = [digits, "--noTF32"] if built else [loaded]
    logits = trtexec.outputs(*engine, "--loadInputs=tensorX:three.raw")["logits"]
    assert relative_error(logits, expected_logits(digits_model, images(3))) < 1e-4  # The bound for FP32.


def test_a_raw_file_of_the_wrong_or_an_ambiguous_size_is_refused(trtexec):
    MATRIX.astype(np.float64).tofile(trtexec.folder / "x.raw")
    assert "wider type" in trtexec.fails(trtexec.identity(np.float32, [2, 3]), "--loadInputs=x:x.raw")
    assert "fit no fp32" in trtexec.fails(trtexec.identity(np.float32, ["n", 5]), "--loadInputs=x:x.raw")
    assert "say which" in trtexec.fails(trtexec.identity(np.float32, ["n", "m"]), "--loadInputs=x:x.raw")


def test_a_dump_is_found_under_either_type_name(trtexec):
    model = trtexec.identity(np.float32, [2, 3])
    for stored, named in [("a.fp32.raw", "a.Float.raw"), ("b.Float.raw", "b.fp32.raw")]:
        MATRIX.tofile(trtexec.folder / stored)
        np.testing.assert_array_equal(trtexec.outputs(model, f"--loadInputs=x:{named}")["y"], MATRIX)


@pytest.mark.parametrize(
    "array",
    [
        MATRIX[None],
        MATRIX,
        MATRIX.astype(np.float64),
        MATRIX.astype(np.float16),
        MATRIX.astype(">f4"),
        MATRIX.copy("F"),
    ],
    ids=["exact", "no batch axis", "double", "half", "big-endian", "Fortran order"],
)
def test_npy_files_as_numpy_saves_them(trtexec, array):
    np.save(trtexec.folder / "数据 1.npy", array)
    outputs = trtexec.outputs(trtexec.identity(np.float32, ["n", 2, 3]), "--loadInputs=x:数据 1.npy")
    np.testing.assert_array_equal(outputs["y"], MATRIX[None])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_one_npz_file_feeds_all_inputs(trtexec, save):
    save(trtexec.folder / "sample.npz", b=MATRIX, a=3 * MATRIX)
    tensor = (np.float32, [2, 3])
    model = trtexec.model([node("Sub", ["a", "b"], "y")], {"a": tensor, "b": tensor}, {"y": tensor})
    np.testing.assert_array_equal(trtexec.outputs(model, "--loadInputs=*:sample.npz")["y"], 2 * MATRIX)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((3, 2), np.int32), "its shape is 3x2, not 2x3"),
        (MATRIX, "int32 cannot hold its value 0.25"),
        (np.full((2, 3), 2**40), "int32 cannot hold"),
        (np.full((2, 3), "text"), "not plain numbers"),
    ],
)
def test_an_array_that_would_change_is_refused(trtexec, array, cause):
    np.save(trtexec.folder / "x.npy", array)
    assert cause in trtexec.fails(trtexec.identity(np.int32, [2, 3]), "--loadInputs=x:x.npy")


@pytest.mark.parametrize("length", [0, 7, 40, 140])
def test_a_truncated_npy_file_is_refused(trtexec, length):
    path = trtexec.folder / "x.npy"
    np.save(path, MATRIX)
    path.write_bytes(path.read_bytes()[:length])
    assert "x.npy" in trtexec.fails(trtexec.identity(np.float32, [2, 3]), "--loadInputs=x:x.npy")


@pytest.mark.parametrize(
    "values",
    [
        np.array([0.1, 1 / 3, 1e-45, -3.4028235e38, -0.0, np.inf, np.nan], np.float32),
        np.array([0.1, 65504, 6e-8], np.float16),
        np.array([2**63 - 1, -(2**63), 2**53 + 1], np.int64),
        np.array([True, False]),
        np.array(255, np.uint8),
        np.zeros((0, 3), np.float32),
    ],
    ids=["fp32", "fp16", "int64", "bool", "scalar", "empty"],
)
def test_exported_values_are_exact(trtexec, values):
    np.save(trtexec.folder / "x.npy", values)
    exported = trtexec.outputs(trtexec.identity(values.dtype, values.shape), "--loadInputs=x:x.npy")["y"]
    assert exported.shape == values.shape
    assert exported.astype(values.dtype).tobytes() == values.tobytes()


def test_random_inputs_are_in_range_and_repeat(trtexec):
    assert set(trtexec.outputs(trtexec.identity(np.int64, [100]))["y"]) == {0, 1}
    model = trtexec.identity(np.float32, [1000])
    values = trtexec.outputs(model)["y"]
    assert -1 <= values.min() < -0.9 and 0.9 < values.max() <= 1
    np.testing.assert_array_equal(trtexec.outputs(model)["y"], values)


def test_names_are_escaped_in_json_and_made_safe_for_files(trtexec):
    tensor = (np.float32, [2])
    names = ['../a"b', "../a:b"]
    nodes = [node("Neg", ["x"], names[0]), node("Abs", ["x"], names[1])]
    outputs = trtexec.outputs(
        trtexec.model(nodes, {"x": tensor}, dict.fromkeys(names, tensor)), "--dumpRawBindingsToFile"
    )
    for name, file in zip(names, [".._a_b.output.2.Float.raw", ".._a_b~1.output.2.Float.raw"], strict=True):
        np.testing.assert_array_equal(np.fromfile(trtexec.folder / file, np.float32), outputs[name])


def test_one_float_format_for_all_leaves_integers_alone(trtexec):
    table = np.arange(3000, dtype=np.float32)[::-1] % 1000
    nodes = [node("Gather", ["table", "ids"], "row"), node("Add", ["row", "x"], "y")]
    floats = (np.float32, [1])
    model = trtexec.model(nodes, {"ids": (np.int64, [1]), "x": floats}, {"y": floats}, {"table": table})
    np.savez(trtexec.folder / "in.npz", ids=[2999], x=[0.5])
    formats = ["--inputIOFormats=fp16:chw", "--outputIOFormats=fp16:chw"]
    trtexec(model, *formats, "--loadInputs=*:in.npz", "--dumpRawBindingsToFile")
    assert np.fromfile(trtexec.folder / "y.output.1.Half.raw", np.float16) == [0.5]


def test_a_shape_tensor_takes_its_values_from_the_shape_flags(trtexec):
    inputs = {"x": (np.float32, [12]), "shape": (np.int64, [2])}
    model = trtexec.model([node("Reshape", ["x", "shape"], "y")], inputs, {"y": (np.float32, [None, None])})
    bounds = ["--minShapes=shape:2x2", "--optShapes=shape:3x4", "--maxShapes=shape:6x6"]
    assert trtexec.outputs(model, *bounds, "--shapes=shape:6x2")["y"].shape == (6, 2)


@pytest.mark.parametrize("values", [[0, 3, 0, 1], [0, 0, 0, 0]])
def test_an_output_whose_size_depends_on_the_data(trtexec, values):
    model = trtexec.model([node("NonZero", ["x"], "y")], {"x": (np.float32, [4])}, {"y": (np.int64, [1, None])})
    np.save(trtexec.folder / "x.npy", values)
    outputs = trtexec.outputs(model, "--loadInputs=x:x.npy", "--useCudaGraph")
    np.testing.assert_array_equal(outputs["y"], np.nonzero(values))


def test_an_index_out_of_range_fails_and_names_the_layer(trtexec):
    nodes = [node("Gather", ["table", "ids"], "y", "embedding")]
    model = trtexec.model(nodes, {"ids": (np.int64, [1])}, {"y": (np.float32, [1, 3])}, {"table": MATRIX})
    np.save(trtexec.folder / "ids.npy", [2])
    assert trtexec.fails(model, "--loadInputs=ids:ids.npy", "--exportOutput=y.json").count("embedding") == 1


def test_inner_tensors_can_be_outputs(trtexec):
    tensor = (np.float32, [2, 3])
    np.save(trtexec.folder / "x.npy", MATRIX)
    negate = node("Neg", ["x"], "inner")

    model = trtexec.model([negate, node("Frobnicate", ["inner"], "y")], {"x": tensor}, {"y": tensor})
    outputs = trtexec.outputs(model, "--loadInputs=x:x.npy", "--outputs=inner")
    assert list(outputs) == ["inner"]
    np.testing.assert_array_equal(outputs["inner"], -MATRIX)

    model = trtexec.model([negate, node("Exp", ["inner"], "y")], {"x": tensor}, {"y": tensor})
    saves = ["--saveDebugTensors=inner:inner.bin", "--saveAllDebugTensors=numpy,summary"]
    trtexec(model, "--loadInputs=x:x.npy", "--markDebug=inner", *saves)
    assert (trtexec.folder / "inner.bin").read_bytes() == (-MATRIX).tobytes()
    np.testing.assert_array_equal(np.load(trtexec.folder / "inner.debug.2.3.Float.npy"), -MATRIX)
    assert "min: -1.25" in (trtexec.folder / "inner.debug.2.3.Float.summary").read_text()


@pytest.mark.parametrize(("layout", "lanes"), [("hwc", 3), ("hwc8", 8), ("chw4", 4), ("chw2", 2)])
def test_raw_files_have_the_engines_layout_and_all_else_the_plain_one(trtexec, layout, lanes):
    x = np.arange(24, dtype=np.float16).reshape(2, 3, 2, 2)
    padded = np.pad(x, [(0, 0), (0, -3 % lanes), (0, 0), (0, 0)])
    stored = np.moveaxis(padded.reshape(2, -1, lanes, 2, 2), 2, -1)
    stored.tofile(trtexec.folder / "x.raw")
    np.save(trtexec.folder / "x.npy", x)
    tensor = (np.float32, ["n", 3, 2, 2])
    trtexec(
        trtexec.model([node("Neg", ["x"], "y")], {"x": tensor}, {"y": tensor}),
        *["--minShapes=x:1x3x2x2", "--optShapes=x:1x3x2x2", "--maxShapes=x:4x3x2x2", "--saveEngine=m.plan"],
        *[f"--inputIOFormats=fp16:{layout}", f"--outputIOFormats=fp16:{layout}", "--checkAccuracy"],
        *["--fp16", "--loadInputs=x:x.raw"],
    )
    for file in ("x.raw", "x.npy"):
        outputs = trtexec.outputs("--loadEngine=m.plan", f"--loadInputs=x:{file}", "--dumpRawBindingsToFile")
        np.testing.assert_array_equal(outputs["y"], -x)
        dumped = np.fromfile(trtexec.folder / "y.output.2.3.2.2.Half.raw", np.float16)
        np.testing.assert_array_equal(dumped, -stored.ravel())
