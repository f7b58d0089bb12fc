"""Ingot's calibrated INT8 on the CPU at batch 1, beside ONNX Runtime's INT8 on as many threads in the same run.

ONNX Runtime's tool quantizes each model in two ways, statically and dynamically, and the faster counts.
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import onnx
from onnxruntime import quantization

from catalog import Array
from cpu_peers import median_ms, onnx_runtime
from harness import Bench, add_models_argument, chosen_models, markdown, mean_line, report
from measure import Timer, Timing
from samples import BenchError, Sample, open_session


class Items(quantization.CalibrationDataReader):
    def __init__(self, sample: Sample) -> None:
        self._feeds = (sample.model.inputs(1, seed) for seed in range(1, 5))

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def load(sample: Sample) -> onnx.ModelProto:
    """Without the exporter's shapes of tensors, which the tool trips over once it has transposed a weight."""
    model = onnx.load(sample.path)
    del model.graph.value_info[:]
    return model


def quantize_statically(sample: Sample, target: Path) -> None:
    """A transformer keeps all but its products in floats."""
    only = ["MatMul", "Gemm"] if sample.model.takes_tokens else None
    activations = quantization.QuantType.QUInt8
    quantization.quantize_static(
        load(sample), target, Items(sample), op_types_to_quantize=only, per_channel=True, activation_type=activations
    )


def quantize_dynamically(sample: Sample, target: Path) -> None:
    quantization.quantize_dynamic(load(sample), target, op_types_to_quantize=["MatMul", "Gemm"], per_channel=True)


QUANTIZERS = {"static": quantize_statically, "dynamic": quantize_dynamically}


def quantized(sample: Sample, way: str) -> Sample:
    """Kept beside the model."""
    path = sample.path.with_suffix(f".{way}.onnx")
    if not path.exists():
        QUANTIZERS[way](sample, path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)
    return dataclasses.replace(sample, path=path)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models_argument(parser, ("resnet50", "bert_base"))


def run(args: argparse.Namespace, bench: Bench) -> bool:
    if not bench.on_cpu:
        raise BenchError("this suite needs --device cpu")
    timings, rows = [], []
    for sample in bench.samples(chosen_models(args.models)):
        timing = Timing(sample.model.name, 1, "int8")
        peers = {way: quantized(sample, way) for way in QUANTIZERS}
        with tempfile.TemporaryDirectory() as folder:
            Timer(bench.trtexec, Path(folder), args.seconds, cold=False, profiles=args.out, on_cpu=True).time(
                sample, timing
            )
        for way, peer in peers.items():
            timing.peers_ms[way] = median_ms(onnx_runtime(peer, 1, args.threads), args.seconds)
        best = min(peers, key=timing.peers_ms.__getitem__)
        (output,) = open_session(peers[best].path, args.threads).run(None, sample.inputs(1))
        figures = [timing.ms, *timing.peers_ms.values(), timing.ratio, timing.error, sample.relative_error(output, 1)]
        rows.append([timing.model, *(f"{figure:.3g}" for figure in figures)])
        timings.append(timing)
        report("  ".join(rows[-1]))
    print(markdown(["Model", "Ingot, ms", "Static, ms", "Dynamic, ms", "Ratio", "Error", "Peer's error"], rows))
    print(mean_line([timing.ratio for timing in timings]))
    bench.save("cpu_int8", [dataclasses.asdict(timing) for timing in timings])
    return True
