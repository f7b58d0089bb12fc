"""Files under stress: full disks, odd paths, shared and damaged caches, and engines that fill the memory."""

import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from trtexec_support import node

ONE_DIGIT = "--shapes=tensorX:1x1x28x28"


def capped(which, limit):
    return {"preexec_fn": lambda: resource.setrlimit(which, (limit, limit))}


@pytest.mark.parametrize(
    "flag",
    ["--saveEngine", "--exportTimes", "--exportOutput", "--exportProfile", "--exportLayerInfo", "--exportReport"],
)
def test_a_full_disk_fails_the_run_and_keeps_the_old_file(trtexec, digits, flag):
    old = trtexec.folder / "old"
    old.write_text("precious")
    assert "cannot write 'old'" in trtexec.fails(digits, ONE_DIGIT, f"{flag}=old", **capped(resource.RLIMIT_FSIZE, 16))
    assert old.read_text() == "precious"
    assert "No space left" in trtexec.fails(digits, ONE_DIGIT, f"{flag}=/dev/full")


def test_a_full_disk_keeps_the_old_timing_cache(trtexec, digits):
    build = [digits, ONE_DIGIT, "--timingCacheFile=cache", "--skipInference"]
    trtexec(*build)
    old = (trtexec.folder / "cache").read_bytes()
    assert "cannot be written" in trtexec(*build, **capped(resource.RLIMIT_FSIZE, 16)).err
    assert (trtexec.folder / "cache").read_bytes() == old


def test_a_full_disk_leaves_no_half_of_a_calibration_cache(trtexec, digits):
    np.save(trtexec.folder / "data.npy", np.random.default_rng(0).random((8, 1, 28, 28), np.float32))
    calibrate = [digits, ONE_DIGIT, "--int8", "--calibData=data.npy", "--calib=cache", "--skipInference"]
    assert "cannot write 'cache'" in trtexec.fails(*calibrate, **capped(resource.RLIMIT_FSIZE, 16))


@pytest.mark.parametrize("path", ["absent/m.plan", "m" * 256])
def test_an_output_path_is_checked_before_the_model_is_read(trtexec, path):
    assert f"cannot write '{path}'" in trtexec.fails("--onnx=absent.onnx", f"--saveEngine={path}")


def test_an_engine_can_go_to_a_pipe(trtexec, digits):
    os.mkfifo(pipe := trtexec.folder / "pipe")
    with ThreadPoolExecutor() as pool:
        content = pool.submit(pipe.read_bytes)
        trtexec(digits, ONE_DIGIT, "--saveEngine=pipe")
    assert content.result().startswith(b"INGOTENG")


def test_paths_may_be_long_and_chinese(trtexec):
    folder = trtexec.folder.joinpath(*["模型 文件夹 " * 10] * 16)
    folder.mkdir(parents=True)
    model, engine, timings, x, y = (
        folder / f"我的 {name}" for name in ("模型.onnx", "引擎", "缓存", "输入.npy", "输出.json")
    )
    tensor = (np.float32, [2])
    trtexec.model([node("Add", ["x", "w"], "y")], {"x": tensor}, {"y": tensor}, {"w": np.float32([1, 2])}, model)
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="权重 数据", size_threshold=0)
    np.save(x, [10.0, 20.0])
    cache = {"env": {**os.environ, "INGOT_CACHE_DIR": str(folder)}}

    trtexec(f"--onnx={model}", f"--saveEngine={engine}", f"--timingCacheFile={timings}", "--device=reference")
    trtexec(f"--loadEngine={engine}", f"--loadInputs=x:{x}", f"--exportOutput={y}", **cache)
    assert trtexec.json(y)[0]["values"] == [11, 22]
    assert timings.exists() and len(list((folder / "plans").iterdir())) == 1


def test_the_kernel_cache_never_changes_the_engine(trtexec):
    tensor = (np.float32, [1000])
    model = trtexec.model([node("Exp", ["x"], "y")], {"x": tensor}, {"y": tensor})
    kernels = trtexec.folder / "cache/kernels"

    def build(name):
        options = {"env": {**os.environ, "INGOT_CACHE_DIR": str(kernels.parent)}, "umask": 0}
        flags = ["--targetArch=sm_80", "--device=cpu", "--timingCacheFile=timings", "--skipInference"]
        assert trtexec(model, f"--saveEngine={name}", *flags, **options).err == ""
        return (trtexec.folder / name).read_bytes()

    with ThreadPoolExecutor() as pool:
        (engine,) = set(pool.map(build, ["a", "b", "c"]))
    assert stat.S_IMODE(kernels.stat().st_mode) == 0o700
    (entry,) = kernels.iterdir()
    sound = entry.read_bytes()

    damaged = sound[:100] + b"damage" + sound[106:]
    entry.write_bytes(damaged)
    assert build("a") == engine and entry.read_bytes() == sound

    entry.write_bytes(damaged)
    kernels.chmod(0o777)
    assert build("a") == engine and entry.read_bytes() == damaged


def save_table_model(trtexec, rows, width):
    """A lookup in a table that is zeros but for its last row, and so takes no room on the disk."""
    tensors = {"ids": (np.int64, [2])}, {"y": (np.float32, [2, width])}
    trtexec.model([node("Gather", ["table", "ids"], "y")], *tensors)
    model = onnx.load(trtexec.folder / "model.onnx")
    table = model.graph.initializer.add(name="table", data_type=onnx.TensorProto.FLOAT, dims=[rows, width])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    (trtexec.folder / "model.onnx").write_bytes(model.SerializeToString())
    with open(trtexec.folder / "table", "wb") as file:
        file.seek((rows - 1) * width * 4)
        file.write(np.arange(width, dtype=np.float32).tobytes())


@pytest.mark.capped
def test_a_large_engine_is_never_copied_in_host_memory(trtexec):
    """With INGOT_SOAK set, the weights are over 4 GB."""
    table_bytes, width = (4200 if "INGOT_SOAK" in os.environ else 192) << 20, 1024
    rows = table_bytes // 4 // width
    save_table_model(trtexec, rows, width)
    np.save(trtexec.folder / "ids.npy", [rows - 1, 0])
    # The cap counts what the process allocates, but not the files that it maps.
    cpu, allowance = ["--device=cpu", "--cpuThreads=1"], 128 << 20
    # A build holds the table once, for its network, and so does a load, for its device.
    no_copy, one_copy = (capped(resource.RLIMIT_DATA, allowance + n * table_bytes) for n in (0, 1))
    try:
        trtexec("--onnx=model.onnx", "--saveEngine=m.plan", "--skipInference", *cpu, **one_copy)
        assert (trtexec.folder / "m.plan").stat().st_size > table_bytes
        trtexec("--loadEngine=m.plan", "--loadInputs=ids:ids.npy", "--exportOutput=y.json", *cpu, **one_copy)
        assert trtexec.json("y.json")[0]["values"] == [*range(width), *[0] * width]
        assert "host memory" in trtexec.fails("--loadEngine=m.plan", *cpu, **no_copy)
    finally:
        (trtexec.folder / "m.plan").unlink(missing_ok=True)
