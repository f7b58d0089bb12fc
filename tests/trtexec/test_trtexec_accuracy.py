"""--checkAccuracy, and the comparison with reference files."""

import shlex

import numpy as np
import pytest
from trtexec_support import node

ROW = (np.float32, [1, 64])


def product_chain(trtexec, biases, tail=(), scales=None):
    """Products with the identity. A large bias that the next layer takes off again leaves FP16 few digits."""
    nodes, weights = [], {"eye": np.eye(64, dtype=np.float32)}
    for i, bias in enumerate(biases):
        weights[f"b{i}"] = np.full(64, bias, np.float32)
        nodes.append(
            node("Gemm", [f"t{i}", "eye", f"b{i}"], f"t{i + 1}", f"layer {i}", alpha=float(scales[i] if scales else 1))
        )
    output = {"y": (np.int64, [1, 1])} if tail else {f"t{len(biases)}": ROW}
    return trtexec.model([*nodes, *tail], {"t0": ROW}, output, weights)


def test_a_sound_fp16_engine_passes_with_a_real_error(trtexec, digits, digits_model):
    trtexec(digits, "--fp16", "--saveEngine=m.plan", "--skipInference")
    seven = digits_model.with_name("seven.npy")
    log = trtexec("--loadEngine=m.plan", f"--loadInputs=tensorX:{seven}", "--checkAccuracy", "--skipInference")
    assert 1e-5 < log.number(r"Output 'logits': relative L2 error (\S+),") < 1e-2


def test_the_first_wrong_layer_is_named_and_the_cure_works(trtexec):
    model = product_chain(trtexec, [0, 0, 0, 2000, -2000, 0, 0, 0])
    log = trtexec.run([model, "--fp16", "--checkAccuracy"], 1)
    assert "first part at layer 'layer 4'" in log.out

    cure = shlex.split(log.err.split("build with ")[1])
    assert "layer 0" not in cure[1]
    assert "layer 7" not in cure[1]
    trtexec(model, "--fp16", "--checkAccuracy", *cure)


def test_an_overflow_is_traced_and_cured(trtexec):
    model = product_chain(trtexec, [0, 0, 0])
    np.save(trtexec.folder / "large.npy", np.full((1, 64), 1e6))
    build = [model, "--fp16", "--imitateGpu", "--saveEngine=m.plan", "--skipInference"]
    check = ["--loadEngine=m.plan", "--checkAccuracy", "--loadInputs=t0:large.npy"]
    trtexec(*build)
    log = trtexec.run(check, 1)
    assert "first part at layer 'layer 0'" in log.out
    trtexec(*build, *shlex.split(log.err.split("build with ")[1]))
    trtexec(*check)


@pytest.mark.parametrize("samples", ["--loadInputs=t0:samples/b.npy", "--calibData=samples"])
def test_samples_keep_wide_what_they_would_overflow(trtexec, samples):
    """Only the first two layers see the large values."""
    model = product_chain(trtexec, [0, -1e3, 0, 0], scales=[1, 1e-3, 1, 1])
    (trtexec.folder / "samples").mkdir()
    np.save(trtexec.folder / "samples/a.npy", np.ones((3, 64)))
    np.save(trtexec.folder / "samples/b.npy", np.full((1, 64), 2e6))
    log = trtexec(model, "--fp16", "--imitateGpu", samples, "--saveEngine=m.plan", "--skipInference")
    assert "on the sample inputs may not fit FP16: layer 0, layer 1\n" in log.out
    trtexec("--loadEngine=m.plan", "--checkAccuracy", "--loadInputs=t0:samples/b.npy")


def test_what_follows_equal_choices_is_judged(trtexec):
    """ArgMax picks the same column on both sides, and the damage is done behind it."""
    nodes = [
        node("ArgMax", ["x"], "best", axis=1),
        node("GatherElements", ["x", "best"], "peak", axis=1),
        node("Sub", ["x", "peak"], "t0"),
        node("Gemm", ["t0", "eye", "up"], "t1", "up"),
        node("Gemm", ["t1", "eye", "down"], "y", "down"),
    ]
    weights = {"eye": np.eye(64, dtype=np.float32), "up": np.float32([2000]), "down": np.float32([-2000])}
    log = trtexec.run([trtexec.model(nodes, {"x": ROW}, {"y": ROW}, weights), "--fp16", "--checkAccuracy"], 1)
    assert "first part at layer 'down'" in log.out


def test_a_choice_is_judged_by_its_input(trtexec):
    """The two largest values are one in FP16, so ArgMax differs from FP32's though nothing is wrong."""
    model = product_chain(trtexec, [0, 0], [node("ArgMax", ["t2"], "y", axis=1)])
    np.save(trtexec.folder / "tie.npy", np.float32([[1, 1.0001] + [0] * 62]))
    log = trtexec(model, "--fp16", "--checkAccuracy", "--loadInputs=t0:tie.npy")
    assert "largest difference 1 (not judged" in log.out
    assert "at layer 'layer 1': relative L2 error" in log.out


@pytest.mark.parametrize(
    ("algorithm", "loss"), [("l0", 0.25), ("l1", 0.5), ("l2", 1), ("lInf", 2), ("cos", 1 - 6 / np.sqrt(4 * 12))]
)
def test_losses_against_a_reference(trtexec, algorithm, loss):
    np.save(trtexec.folder / "x.npy", [1, 1, 1, 1])
    np.float32([1, 1, 1, 3]).tofile(trtexec.folder / "y.raw")
    files = ["--loadInputs=x:x.npy", "--loadRefOutputs=y:y.raw"]
    command = [trtexec.identity(np.float32, [4]), *files, f"--accuracyAlgorithm={algorithm}"]
    log = trtexec(*command, f"--accuracyThreshold={1.01 * loss}")
    assert log.number(r"against y.raw: (\S+)") == pytest.approx(loss, rel=1e-5)
    assert "differ from the references" in trtexec.fails(*command, f"--accuracyThreshold={0.99 * loss}")


def test_every_reference_pair_counts(trtexec):
    model = trtexec.identity(np.float32, ["n"])
    np.save(trtexec.folder / "a.npy", [1, 2])
    np.save(trtexec.folder / "b.npy", [3, np.nan])
    first = ["--refPair=0", "--loadInputs=x:a.npy", "--loadRefOutputs=y:a.npy", "--refPair=1", "--loadInputs=x:b.npy"]
    trtexec(model, *first, "--loadRefOutputs=y:b.npy")
    trtexec.fails(model, *first, "--loadRefOutputs=y:a.npy", "--accuracyThreshold=1")


@pytest.mark.parametrize("tolerance", ["--atol=0.2", "--rtol=0.02"])
def test_either_tolerance_lets_a_near_value_pass(trtexec, tolerance):
    np.save(trtexec.folder / "x.npy", [10.0])
    np.save(trtexec.folder / "y.npy", [10.1])
    flags = [trtexec.identity(np.float32, [1]), "--loadInputs=x:x.npy", "--loadRefOutputs=y:y.npy"]
    assert "differ" in trtexec.fails(*flags)
    trtexec(*flags, tolerance)


def test_a_pin_says_what_an_output_is_stored_in(trtexec):
    tensor = (np.float32, [1, 4])
    nodes = [node("Softmax", ["x"], "a", "first"), node("Softmax", ["a"], "y", "second")]
    model = trtexec.model(nodes, {"x": tensor}, {"y": tensor})
    flags = ["--bf16", "--imitateGpu", "--precisionConstraints=obey", "--exportLayerInfo=layers.json"]
    for kind in ("fp32", "bf16"):
        trtexec(model, *flags, f"--layerOutputTypes=first:{kind}")
        assert trtexec.json("layers.json")["Layers"][0]["Outputs"][0]["Format/Datatype"].endswith(kind.upper())
