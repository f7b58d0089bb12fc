"""Runs libFuzzer targets of the asan preset, on seeds made from the project's own small models and files.

The corpus and any findings stay in build/asan/fuzz/NAME. To run one finding again: bin/NAME_fuzzer FILE.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("INGOT_BUILD", ROOT / "build/asan"))
MAX_BYTES = 16384


def onnx_seeds():
    """The first model that each of the importer's own tests would run."""
    models = []

    def keep(_runner, model, *_feeds, **_options):
        models.append(model.read_bytes() if isinstance(model, Path) else model.SerializeToString())
        pytest.skip("only its model is wanted")

    class Collector:
        def pytest_collection_finish(self):
            sys.modules["onnx_support"].Runner.run = keep

    tests = [ROOT / f"tests/onnx/test_onnx_{name}.py" for name in ("cases", "files", "graphs", "operators")]
    pytest.main([*tests, "-qq", "-rN", "--tb=no"], [Collector()])
    return [model for model in models if len(model) <= MAX_BYTES]


def engine_seeds():
    """The stored engines, whose plans are stale, and new ones of every fourth model."""
    yield from (path.read_bytes() for path in ROOT.glob("tests/build/stored/*.plan"))
    flags = ["--onnx=model", "--saveEngine=engine", "--device=reference", "--skipInference"]
    with tempfile.TemporaryDirectory() as folder:
        for model in onnx_seeds()[::4]:
            Path(folder, "model").write_bytes(model)
            if subprocess.run([BUILD / "bin/trtexec", *flags], cwd=folder, capture_output=True).returncode == 0:
                yield Path(folder, "engine").read_bytes()


def npy_seeds():
    arrays = [np.arange(6).reshape(2, 3).astype(dtype) for dtype in ("<f4", ">f8", "f2", "i8", "u1", "?")]
    for array in [*arrays, arrays[0].T, np.float32(1), np.zeros((0, 3))]:
        for save in (np.save, np.savez, np.savez_compressed):
            save(file := io.BytesIO(), array)
            yield file.getvalue()


SEEDS = {
    "calibration_cache": lambda: [
        b"TRT-101600-EntropyCalibration2\nx: 3c010a14\nconv:0: 0\n",
        b"TRT-101600-MinMaxCalibration\n#ingot-layer bytes " + b"3f800000" * 9 + b" conv: 0\n",
        b"\xef\xbb\xbfTRT-8601-MinMaxCalibration\r\n(Unnamed Layer* 0): 3f800000\r\n",
    ],
    "engine": engine_seeds,
    "npy": npy_seeds,
    "onnx": onnx_seeds,
    "shapes": lambda: [
        b"images:1x3x224x224,a:scalar",
        b"'input:0':8X1, \"b,c\":2",
        b"*:4x-1,im*s:1",
        b"1.5GiB",
        b"1e-3",
    ],
    "timing_cache": lambda: [b"5d41402a 12.5 tiled rows 128 stages -3\n7d793037 1e-3 pointwise\n"],
}


def fuzz(name, seconds):
    folder = BUILD / "fuzz" / name
    corpus = folder / "corpus"
    if not corpus.exists():
        seeds = [seed for seed in SEEDS[name]() if len(seed) <= MAX_BYTES]
        corpus.mkdir(parents=True)
        for index, seed in enumerate(seeds):
            (corpus / f"seed-{index}").write_bytes(seed)
    flags = [f"-max_total_time={seconds}", f"-max_len={MAX_BYTES}", "-timeout=60", "-print_final_stats=1"]
    # These favour quick inputs, and leave the search for leaks to the end of the run.
    flags += ["-entropic_scale_per_exec_time=1", "-detect_leaks=0", "-print_funcs=0"]
    # Ingot turns an allocation that fails into an error, which it can only do if it sees the failure.
    memory = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=64"}
    environment = {**os.environ, **memory, "INGOT_CACHE_DIR": "/dev/null"}
    return subprocess.run([BUILD / f"bin/{name}_fuzzer", corpus, *flags], cwd=folder, env=environment).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SEEDS), help=f"any of {', '.join(SEEDS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=600, help="for each target (default: 600)")
    args = parser.parse_args()
    failed = [name for name in args.names if not fuzz(name, args.seconds)]
    sys.exit(f"findings in {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
