"""Times PyTorch on a GPU as trtexec times Ingot: one CUDA graph, replayed with its data on the device."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

Output = TypeVar("Output")


def capture(run: Callable[..., Output], inputs: Sequence[Tensor] = ()) -> tuple[torch.cuda.CUDAGraph, Output]:
    """The graph, and the output that each replay fills. The graph holds no reference to `run` or `inputs`."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(4):  # Libraries choose their kernels, and TorchScript optimizes, in the first calls.
            run(*inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run(*inputs)
    return graph, output


def median_ms(graph: torch.cuda.CUDAGraph, seconds: float) -> float:
    """The first third of the time is a warm-up."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(11)]
        events[0].record()
        for event in events[1:]:
            graph.replay()
            event.record()
        torch.cuda.synchronize()
        times += [start.elapsed_time(end) for start, end in itertools.pairwise(events[1:])]
    return statistics.median(times[len(times) // 3 :])
