"""--calibData and --calib."""

import numpy as np
import pytest
from trtexec_support import expected_logits, node, relative_error

# Untuned, so that two builds choose the same kernels.
INT8 = ["--int8", "--imitateGpu", "--builderOptimizationLevel=0", "--shapes=tensorX:4x1x28x28"]


@pytest.fixture(scope="module")
def sevens(digits_model):
    """One digit, moved about."""
    seven = np.load(digits_model.with_name("seven.npy"))
    return np.concatenate([np.roll(seven, (down, right), (2, 3)) for down in range(-3, 3) for right in range(-3, 3)])


@pytest.fixture
def samples(trtexec, sevens):
    """A folder of 32 samples, and unseen.npy with four more."""
    folder = trtexec.folder / "samples"
    folder.mkdir()
    np.save(folder / "all.npy", sevens[4:])
    np.save(trtexec.folder / "unseen.npy", sevens[:4])
    return folder


def test_calibration_quantizes_and_its_cache_gives_the_same_engine(trtexec, digits, digits_model, samples, sevens):
    run = [digits, *INT8, "--loadInputs=tensorX:unseen.npy", "--calib=digits.cache"]
    logits = trtexec.outputs(*run, f"--calibData={samples}")["logits"]
    assert 1e-3 < relative_error(logits, expected_logits(digits_model, sevens[:4])) < 0.1  # The default budget.

    cache = trtexec.folder / "digits.cache"
    assert cache.read_text().startswith("TRT-")
    cache.write_text(cache.read_text(), "utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(trtexec.outputs(*run)["logits"], logits)


def test_how_samples_are_spread_over_files_does_not_matter(trtexec, digits, samples, sevens):
    trtexec(digits, *INT8, f"--calibData={samples}", "--calib=one.cache", "--skipInference")
    (samples / "all.npy").unlink()
    np.save(samples / "a.npy", sevens[4])
    np.save(samples / "b.npy", sevens[5:10].astype(np.float64))
    np.savez_compressed(samples / "c.npz", tensorX=sevens[10:30])
    np.savez(samples / "d.npz", sevens[30:])
    (samples / "labels.txt").write_text("7\n")
    (samples / "._a.npy").write_text("what macOS leaves in an archive")
    trtexec(digits, *INT8, f"--calibData={samples}", "--calib=many.cache", "--skipInference")
    assert (trtexec.folder / "many.cache").read_text() == (trtexec.folder / "one.cache").read_text()


def test_a_tight_budget_keeps_layers_in_floating_point(trtexec, digits, digits_model, samples, sevens):
    run = [digits, *INT8, f"--calibData={samples}", "--maxError=0.002", "--loadInputs=tensorX:unseen.npy"]
    assert relative_error(trtexec.outputs(*run)["logits"], expected_logits(digits_model, sevens[:4])) < 0.002


def test_the_calibration_profile_may_lie_outside_the_engines(trtexec, digits, digits_model, samples, sevens):
    run = [digits, *INT8, "--fp16", f"--calibData={samples}", "--optShapesCalib=tensorX:1x1x28x28"]
    logits = trtexec.outputs(*run, "--loadInputs=tensorX:unseen.npy")["logits"]
    assert relative_error(logits, expected_logits(digits_model, sevens[:4])) < 0.1  # The default budget.


def test_ranges_are_never_made_up_unasked(trtexec, digits):
    assert "stay in floating point" in trtexec(digits, *INT8).err
    plain = trtexec.outputs(digits, *INT8[1:], "--noTF32")["logits"]
    assert relative_error(trtexec.outputs(digits, *INT8, "--noTF32")["logits"], plain) < 1e-4  # The bound for FP32.
    trtexec(digits, *INT8, "--calibData=random", "--saveEngine=m.plan", "--skipInference")
    assert "timing only" in trtexec("--loadEngine=m.plan").err


def test_bad_samples_are_named(trtexec, digits, samples, sevens):
    build = [digits, *INT8, "--saveEngine=m.plan"]
    assert "no folder 'absent'" in trtexec.fails(*build, "--calibData=absent")
    assert "absent.cache" in trtexec.fails(*build, "--calib=absent.cache")
    np.save(samples / "last.npy", sevens.transpose(0, 2, 3, 1))
    assert "last.npy" in trtexec.fails(*build, f"--calibData={samples}", "--calib=new.cache")
    (samples / "last.npy").unlink()
    np.save(samples / "all.npy", sevens[:3])
    assert "too few samples" in trtexec.fails(*build, f"--calibData={samples}")
    (samples / "all.npy").unlink()
    assert "no .npy or .npz files" in trtexec.fails(*build, f"--calibData={samples}")


def test_samples_of_several_inputs_go_by_name_and_give_the_dynamic_extents(trtexec, samples):
    tensor = (np.float32, ["batch", "length", 16])
    nodes = [node("Add", ["a", "b"], "sum"), node("MatMul", ["sum", "w"], "y")]
    model = trtexec.model(nodes, {"a": tensor, "b": tensor}, {"y": tensor}, {"w": np.eye(16, dtype=np.float32)})
    build = [model, "--int8", "--minShapes=*:1x1x16", "--optShapes=*:4x8x16", "--maxShapes=*:8x32x16"]
    assert "numpy.savez" in trtexec.fails(*build, f"--calibData={samples}")

    (samples / "all.npy").unlink()
    np.savez(samples / "all.npz", b=np.full((6, 5, 16), 2), a=np.full((6, 5, 16), 125))
    trtexec(*build, f"--calibData={samples}", "--calib=m.cache", "--skipInference")
    scales = dict(line.split(": ") for line in (trtexec.folder / "m.cache").read_text().splitlines()[1:])
    assert np.uint32(int(scales["sum"], 16)).view(np.float32) == pytest.approx(1, rel=0.01)  # A histogram's bin.


def test_an_int8_input_gets_its_range_from_float_samples(trtexec):
    (trtexec.folder / "samples").mkdir()
    np.save(trtexec.folder / "samples/0.npy", [[-254.0, 254]] * 2)
    np.save(trtexec.folder / "x.npy", [[5, -127]])
    tensor = (np.float32, ["n", 2])
    model = trtexec.model([node("Neg", ["x"], "y")], {"x": tensor}, {"y": tensor})
    shapes = [f"--{bound}ShapesCalib=x:2x2" for bound in ("min", "opt", "max")]
    flags = ["--int8", "--calibData=samples", "--calibProfile=0", "--inputIOFormats=int8:chw", "--loadInputs=x:x.npy"]
    np.testing.assert_allclose(trtexec.outputs(model, *shapes, *flags)["y"], [[-10, 254]], rtol=1e-6)
