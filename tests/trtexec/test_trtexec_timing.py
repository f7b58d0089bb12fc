"""The log's format, the timing loop and the per-layer profile. No test here depends on how fast anything is."""

import os
import pty
import re
import subprocess
import time
from itertools import pairwise

import numpy as np
import onnx
import pytest
from trtexec_support import PREFIX


def test_the_log_has_tensorrts_lines_in_order(trtexec, digits):
    log = trtexec(digits, "--iterations=20")
    first, *middle, _ = log.out.splitlines()
    assert first.startswith("&&&& RUNNING TensorRT.trtexec [TensorRT v101600] [b0] # ")
    assert all(re.match(PREFIX, line) for line in middle + log.err.splitlines())

    statistics = "min = # ms, max = # ms, mean = # ms, median = # ms" + "".join(
        f", percentile({percent}%) = # ms" for percent in (90, 95, 99)
    )
    expected = [
        *(f"=== {group} Options ===" for group in ("Model", "Build", "System", "Inference", "Reporting")),
        "=== Device Information ===",
        "TensorRT version: 10.16.0",
        "Created engine with size: # MiB",
        "Engine built in # sec.",
        "Engine deserialized in # sec.",
        "Device memory: weights # MiB, activations # MiB",
        "Starting inference",
        "Warmup completed 0 queries over 0 ms",
        "Timing trace has 20 queries over # s",
        "=== Trace details ===",
        "Trace averages of 10 runs:",
        "Average on 10 runs - GPU latency: # ms - Host latency: # ms (enqueue # ms)",
        "=== Performance summary ===",
        "Throughput: # qps",
        *(f"{title}: {statistics}" for title in ("Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time")),
        f"D2H Latency: {statistics}",
        "Total Host Walltime: # s",
        "Total GPU Compute Time: # s",
    ]
    remaining = iter(log.lines())
    for line in expected:
        pattern = re.escape(line).replace(r"\#", r"[\d.e+-]+")
        assert any(re.fullmatch(pattern, candidate) for candidate in remaining), line


def test_the_summary_follows_from_the_exported_times(trtexec, loaded):
    log = trtexec(loaded, "--iterations=50", "--percentile=0,80,100", "--exportTimes=times.json")
    times = trtexec.json("times.json")
    compute = np.sort([query["computeMs"] for query in times])
    expected = {"min": compute[0], "max": compute[-1], "mean": compute.mean(), "median": np.median(compute)}
    expected |= {"percentile(0%)": compute[0], "percentile(80%)": compute[39], "percentile(100%)": compute[-1]}
    printed = {"rel": 1e-5, "abs": 2e-6}  # Six digits in the log, six decimals in the file.
    assert log.statistics("GPU Compute Time") == pytest.approx(expected, **printed)

    wall_ms = times[-1]["endD2hMs"] - times[0]["startH2dMs"]
    assert 50_000 / log.number(r"Throughput: (\S+)") == pytest.approx(wall_ms, **printed)
    for query in times:
        assert query["latencyMs"] == pytest.approx(query["h2dMs"] + query["computeMs"] + query["d2hMs"], **printed)


def test_a_run_meets_both_minimums_after_the_warm_up(trtexec, loaded):
    start = time.monotonic()
    trtexec(loaded, "--warmUp=50", "--duration=0.2", "--iterations=2", "--idleTime=10", "--exportTimes=times.json")
    times = trtexec.json("times.json")
    assert time.monotonic() - start >= 0.25
    assert times[0]["startEnqMs"] >= 50
    assert 2 <= len(times) <= 20
    assert all(later["startEnqMs"] - earlier["endEnqMs"] >= 10 for earlier, later in pairwise(times))


@pytest.mark.parametrize(
    "flags", ["", "--threads", "--useCudaGraph --noDataTransfers", "--exposeDMA --useManagedMemory"]
)
def test_several_contexts_give_the_result_of_one(trtexec, loaded, flags):
    alone = trtexec.outputs(loaded)["logits"]
    together = trtexec.outputs(loaded, "--infStreams=3", "--iterations=5", "--exportTimes=times.json", *flags.split())
    np.testing.assert_array_equal(together["logits"], alone)
    assert len(trtexec.json("times.json")) == 15


@pytest.mark.gpu
def test_a_gpu_copies_and_captures(trtexec, loaded):
    log = trtexec(loaded, "--useCudaGraph")
    assert "cannot be captured" not in log.err
    assert log.statistics("H2D Latency")["min"] > 0
    assert log.statistics("D2H Latency")["min"] > 0


def test_the_profile_accounts_for_the_model(trtexec, loaded, digits_model):
    log = trtexec(loaded, "--shapes=tensorX:2x1x28x28", "--dumpProfile", "--exportProfile=profile.json")
    _, *rows = trtexec.json("profile.json")
    assert sum(row["percentage"] for row in rows) == pytest.approx(100)
    assert all(row["timeMs"] == pytest.approx(3 * row["averageMs"]) and row["medianMs"] > 0 for row in rows)
    assert rows[-1]["OutputShapes"] == [[2, 10]]

    for convolution in (node for node in onnx.load(digits_model).graph.node if node.op_type == "Conv"):
        row = next(row for row in rows if convolution.name in row["OnnxNodes"] and row["Kernel"])
        assert row["Kernel"] == list(onnx.helper.get_node_attr_value(convolution, "kernel_shape"))
        assert row["Precision"] == "FP32"

    lines = log.lines()
    start = lines.index("=== Profile (3 iterations ) ===")
    assert lines[start + 1].split() == ["Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)", "Layer"]
    assert lines[start + 2 + len(rows)].split()[-2:] == ["100.0", "Total"]


def test_a_build_shows_progress_on_a_terminal_only(trtexec, digits):
    assert "\r" not in trtexec(digits, "--skipInference").err
    screen, terminal = pty.openpty()
    command = [trtexec.program, digits, "--skipInference"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True, timeout=300)
    assert re.search(rb"\[[=> ]+\] .* \d+/\d+", os.read(screen, 1 << 16))
    os.close(screen)
    os.close(terminal)


def test_averages_span_as_many_runs_as_asked(trtexec, loaded):
    log = trtexec(loaded, "--iterations=6", "--avgRuns=2", "--sleepTime=1", "--streams=1")
    assert sum(line.startswith("Average on 2 runs - GPU latency: ") for line in log.lines()) == 3


def test_the_flags_of_release_11_undo_their_opposites(trtexec, loaded):
    flags = "--noDataTransfers --useSpinWait --useCudaGraph --includeDataTransfers --noSpinWait --noCudaGraph"
    lines = trtexec(loaded, *flags.split()).lines()
    assert {"Data transfers: Enabled", "Spin-wait: Disabled", "CUDA Graph: Disabled"} <= set(lines)


@pytest.mark.parametrize("strategy", ["profile", "runtime"])
def test_the_allocation_strategy_changes_no_result(trtexec, loaded, strategy):
    expected = trtexec.outputs(loaded)["logits"]
    np.testing.assert_array_equal(trtexec.outputs(loaded, f"--allocationStrategy={strategy}")["logits"], expected)
