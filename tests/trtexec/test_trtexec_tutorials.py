"""The commands that users copy from tutorials, in the order in which they run them."""

import shutil

import numpy as np
from trtexec_support import DIGIT_RANGE, expected_logits, node, relative_error


def dumped_output(log):
    lines = log.lines()
    return np.array(lines[lines.index("logits: (1x10)") + 1].split(), dtype=np.float32)


def test_commands_on_the_digit_classifier(trtexec, digits_model):
    folder = trtexec.folder
    shutil.copy(digits_model, folder / "modelA.onnx")

    def run(command):
        return trtexec(*command.split())

    log = run("--onnx=modelA.onnx")
    assert "--shapes=tensorX:1x1x28x28" in log.err
    assert "=== Performance summary ===" in log.lines()

    log = run(
        f"--onnx=modelA.onnx --saveEngine=m.plan --timingCacheFile=m.cache {' '.join(DIGIT_RANGE)} --fp16 --noTF32 "
        "--memPoolSize=workspace:1024MiB --builderOptimizationLevel=5 --maxAuxStreams=4 --skipInference --verbose"
    )
    assert "Memory Pools: workspace: 1024 MiB" in log.lines()
    assert "Starting inference" not in log.lines()
    assert "[V]" in log.out
    assert (folder / "m.cache").is_file()

    log = run("--loadEngine=m.plan --shapes=tensorX:4x1x28x28 --noDataTransfers --useSpinWait --useCudaGraph --verbose")
    assert "logits with dimensions 4x10" in log.out
    assert log.statistics("H2D Latency")["max"] == 0

    log = run(
        "--onnx=modelA.onnx --skipInference --profilingVerbosity=detailed --dumpLayerInfo --exportLayerInfo=layers.log"
    )
    layers = trtexec.json("layers.log")
    assert layers["Bindings"] == ["tensorX", "logits"]
    for layer in layers["Layers"]:
        assert {"LayerType", "Inputs", "Outputs", "ParameterType", "TacticValue", "Metadata"} <= layer.keys()
        assert layer["Outputs"][0].keys() >= {"Name", "Location", "Dimensions", "Format/Datatype"}
        if layer["LayerType"] == "Convolution":
            assert len(layer["Kernel"]) == len(layer["Stride"]) == len(layer["PrePadding"]) == 2
        assert layer["Name"] in log.out

    log = run("--loadEngine=m.plan --dumpProfile --exportTimes=times.json --exportProfile=profile.json")
    assert "=== Performance summary ===" in log.lines()
    assert len(trtexec.json("times.json")) == 3
    count, *rows = trtexec.json("profile.json")
    assert count == {"count": 3}
    assert all(row["Name"] == row["name"] and row["Type"] for row in rows)

    first = dumped_output(run("--loadEngine=m.plan --dumpOutput --dumpRawBindingsToFile"))
    image = np.fromfile(folder / "tensorX.input.1.1.28.28.Float.raw", np.float32).reshape(1, 1, 28, 28)
    logits = np.fromfile(folder / "logits.output.1.10.Float.raw", np.float32)
    assert relative_error(logits, expected_logits(digits_model, image)) < 1e-2  # The bound for FP16.
    np.testing.assert_allclose(first, logits, rtol=1e-5)  # The log has six digits.

    log = run("--loadEngine=m.plan --loadInputs=tensorX:tensorX.input.1.1.28.28.Float.raw --dumpOutput")
    np.testing.assert_array_equal(dumped_output(log), first)

    run("--onnx=modelA.onnx --saveEngine=m.engine --workspace=2048 --fp16 --batch=1")
    assert (folder / "m.engine").is_file()

    log = run(
        "--loadEngine=m.plan --shapes=tensorX:1x1x28x28 --iterations=100 --dumpProfile --exportProfile=profile.json"
    )
    assert "=== Profile (100 iterations ) ===" in log.lines()


def test_command_with_a_plugin(trtexec, lib_dir):
    shutil.copy(lib_dir / "AddScalarPlugin.so", trtexec.folder)
    tensor = (np.float32, [2, 3])
    model = trtexec.model([node("AddScalar", ["x"], "y", scalar=1.5)], {"x": tensor}, {"y": tensor}, name="modelB.onnx")
    np.save(trtexec.folder / "x.npy", np.arange(6).reshape(2, 3))

    assert "AddScalar" in trtexec.fails(model)
    outputs = trtexec.outputs(model, "--plugins=./AddScalarPlugin.so", "--loadInputs=x:x.npy", "--saveEngine=b.plan")
    np.testing.assert_array_equal(outputs["y"].ravel(), np.arange(6) + 1.5)

    # Without its plugin, the engine cannot run, but can still be inspected.
    assert "AddScalar" in trtexec.fails("--loadEngine=b.plan")
    assert "AddScalar" in trtexec("--loadEngine=b.plan", "--dumpLayerInfo", "--skipInference").out
