"""Engines as files: other devices, damage, caches and refits."""

import numpy as np
from trtexec_support import node, relative_error


def test_an_engine_for_another_device_runs_and_can_be_tuned(trtexec, digits, loaded):
    trtexec(digits, "--device=reference", "--noTF32", "--saveEngine=m.plan", "--skipInference")
    logits = trtexec.outputs("--loadEngine=m.plan", "--device=cpu")["logits"]
    assert relative_error(logits, trtexec.outputs(loaded)["logits"]) < 1e-4  # The bound for FP32.

    def plans():
        log = trtexec("--loadEngine=m.plan", "--getPlanVersionOnly")
        return [target for target in ("reference", "cpu") if target in "".join(log.lines()[1:-1])]

    assert plans() == ["reference"]
    trtexec("--loadEngine=m.plan", "--device=cpu", "--saveEngine=m.plan", "--skipInference")
    assert plans() == ["reference", "cpu"]


def test_a_plan_only_engine_is_tied_to_its_target(trtexec, digits):
    trtexec(digits, "--targetArch=sm_90", "--planOnly", "--saveEngine=m.plan", "--skipInference", "--device=cpu")
    assert "sm_90" in trtexec.fails("--loadEngine=m.plan", "--device=cpu")
    log = trtexec("--loadEngine=m.plan", "--device=cpu", "--dumpLayerInfo", "--skipInference")
    assert all(word in log.out for word in ("sm_90", "tensorX", "logits"))


def test_the_layers_that_are_listed_are_those_of_the_stored_plan(trtexec, digits):
    def tactics(*arguments):
        log = trtexec(*arguments, "--device=cpu", "--skipInference", "--exportLayerInfo=layers.json")
        assert "planning it again" not in log.err
        return [layer["TacticName"] for layer in trtexec.json("layers.json")["Layers"]]

    on_the_cpu = tactics(digits)
    assert tactics(digits, "--targetArch=sm_90", "--saveEngine=m.plan") == tactics("--loadEngine=m.plan") != on_the_cpu
    assert tactics(digits, "--targetArch=sm_90,cpu") == on_the_cpu


def test_the_layers_of_an_earlier_release_are_those_of_a_new_plan(trtexec, source_dir):
    log = trtexec(f"--loadEngine={source_dir}/tests/build/stored/v1_layers.plan", "--dumpLayerInfo", "--skipInference")
    assert "format version 1" in log.out and "LayerType: Convolution" in log.out


def test_damage_is_found(trtexec, digits_engine):
    engine = bytearray(digits_engine.read_bytes())
    (trtexec.folder / "cut.plan").write_bytes(engine[:-100])
    trtexec.fails("--loadEngine=cut.plan")
    engine[len(engine) // 4] ^= 1
    (trtexec.folder / "flipped.plan").write_bytes(engine)
    assert "damaged" in trtexec.fails("--loadEngine=flipped.plan", "--dumpLayerInfo", "--skipInference")


def test_a_damaged_timing_cache_is_replaced(trtexec, digits):
    (trtexec.folder / "m.cache").write_text("not a cache")
    build = [digits, "--shapes=tensorX:1x1x28x28", "--timingCacheFile=m.cache", "--skipInference"]
    assert "cache" in trtexec(*build).err
    assert trtexec(*build).err == ""


def test_loading_can_be_timed(trtexec, loaded):
    log = trtexec(loaded, "--timeDeserialize")
    assert log.number(r"Average deserialization time = (\S+)") > 0
    assert "Starting inference" not in log.lines()


def test_refit_takes_the_weights_of_another_model(trtexec):
    tensor = (np.float32, [2])
    for name, bias in [("old.onnx", [1, 2]), ("new.onnx", [10, 20])]:
        trtexec.model([node("Add", ["x", "bias"], "y")], {"x": tensor}, {"y": tensor}, {"bias": np.float32(bias)}, name)
    np.save(trtexec.folder / "x.npy", [0.5, 0.5])

    log = trtexec("--onnx=old.onnx", "--saveEngine=old.plan", "--dumpRefit", "--timeRefit", "--skipInference")
    assert "bias: 2 values" in log.lines()
    assert log.number(r"Engine refitted in (\S+) ms") > 0
    trtexec("--loadEngine=old.plan", "--refitFromOnnx=new.onnx", "--saveEngine=new.plan", "--skipInference")
    np.testing.assert_array_equal(trtexec.outputs("--loadEngine=new.plan", "--loadInputs=x:x.npy")["y"], [10.5, 20.5])


def test_a_second_build_finds_all_of_its_timings(trtexec, digits):
    trtexec(digits, "--timingCacheFile=cache", "--buildOnly")
    saved = (trtexec.folder / "cache").read_bytes()
    trtexec(digits, "--timingCacheFile=cache", "--buildOnly", "--errorOnTimingCacheMiss")
    trtexec(digits, "--timingCacheFile=cache", "--buildOnly", "--noBuilderCache", "--shapes=tensorX:2x1x28x28")
    assert (trtexec.folder / "cache").read_bytes() == saved
