"""Long and thin cases on a GPU, beside PyTorch's fastest form in the same run.

Both sides run as CUDA graphs, unless the size of the result depends on the data. The peer of a memory-bound case is
a copy of as many bytes. Outputs are checked against PyTorch's.
"""

import argparse
import logging
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

import ingotrt
from harness import Bench, markdown, report
from samples import BenchError
from thin_cases import Case, Function, cases
from torch_timing import capture, median_ms

#: Both sides round to 11 bits at every step.
TOLERANCE = 1e-2
TITLES = ["Case", "Ingot, µs", "Best peer", "Its time, µs", "Ratio", "Error"]


@dataclass
class Result:
    name: str
    us: float
    peers_us: dict[str, float]
    error: float

    def row(self) -> list[str]:
        peer, best = min(self.peers_us.items(), key=lambda item: item[1])
        error = f"{self.error:.1e}" + ("" if self.error <= TOLERANCE else " WRONG")
        return [self.name, f"{self.us:.1f}", peer, f"{best:.1f}", f"{best / self.us:.2f}", error]


@dataclass
class Calls:
    """Stands in for the graph of a function that cannot be captured."""

    replay: Function


def copy_of(tensors: list[Tensor]) -> Function:
    """Moves as many bytes as `tensors` have."""
    source, target = torch.rand(2, sum(x.nbytes for x in tensors) // 32 * 4, device="cuda")
    return lambda: torch.neg(source, out=target)


def working_peers(case: Case) -> dict[str, Function]:
    """Not every attention back end takes every case."""
    peers = {}
    for name, peer in case.peers.items():
        try:
            peer()
            peers[name] = peer
        except RuntimeError as error:
            report(f"PyTorch's {name} form drops out: {str(error)[:80]}")
    return peers


def measure(name: str, case: Case, seconds: float, level: int) -> Result:
    engine = ingotrt.build(case.model(), fp16=case.fp16, optimization_level=level)

    def infer() -> Tensor:
        output: Tensor = engine.infer(case.inputs)[case.outputs[0]]
        return output

    context, buffers = engine.native.create_execution_context(), case.inputs | engine.infer(case.inputs)
    addresses = [buffers[tensor].data_ptr() for tensor in engine.native]

    def enqueue() -> Tensor:
        if not context.enqueue(addresses, torch.cuda.current_stream().cuda_stream):
            raise RuntimeError("the engine refused to run")
        return buffers[case.outputs[0]]

    def time_us(function: Function) -> float:
        return 1e3 * median_ms(Calls(function) if case.waits else capture(function)[0], seconds)

    peers = working_peers(case)
    actual, expected = infer(), next(iter(peers.values()))().float()
    error = float((actual - expected).norm() / expected.norm()) if actual.shape == expected.shape else float("inf")
    if case.is_memory_bound:
        peers = {"copy": copy_of([*case.inputs.values(), actual])}
    return Result(
        name, time_us(infer if case.waits else enqueue), {key: time_us(peer) for key, peer in peers.items()}, error
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", default=[""], help=f"beginnings of: {', '.join(cases(compiles=False))}")
    add("--compile", action="store_true", help="also time the decoding step under torch.compile, which takes a minute")
    add("--level", type=int, default=3, help="the builder's optimization level (default: 3)")
    add("--verbose", action="store_true", help="log the time of every tactic")


@torch.no_grad()
def run(args: argparse.Namespace, bench: Bench) -> bool:
    known = cases(args.compile)
    chosen = {start: [name for name in known if name.startswith(start)] for start in args.cases}
    if unknown := [start for start, names in chosen.items() if not names]:
        raise BenchError(f"no case begins with '{unknown[0]}'")
    if bench.on_cpu:
        raise BenchError("these cases need a GPU")
    torch.cuda.set_device(int(args.device))
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    logging.basicConfig(format="%(message)s")
    logging.getLogger("ingotrt").setLevel(logging.DEBUG if args.verbose else logging.WARNING)

    names = dict.fromkeys(name for names in chosen.values() for name in names)
    results = []
    for name in names:
        torch.manual_seed(0)
        try:
            results.append(measure(name, known[name](), args.seconds, args.level))
            report(" ".join(results[-1].row()))
        except RuntimeError as error:
            report(f"{name}: FAILED: {error}")
    print(markdown(TITLES, [result.row() for result in results]))
    bench.save("thin", list(map(asdict, results)))
    return len(results) == len(names) and all(result.error <= TOLERANCE for result in results)
