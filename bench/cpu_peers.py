"""Times ONNX Runtime and, where it is installed, OpenVINO. CPU times hold only within one run."""

import importlib.util
import statistics
import time
from collections.abc import Callable

from samples import Sample, open_session


def median_ms(run: Callable[[], object], seconds: float) -> float:
    for _ in range(2):
        run()
    times: list[float] = []
    while len(times) < 10 or sum(times) < seconds:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def onnx_runtime(sample: Sample, batch: int, threads: int) -> Callable[[], object]:
    session, inputs = open_session(sample.path, threads), sample.inputs(batch)
    return lambda: session.run(None, inputs)


def open_vino(sample: Sample, batch: int, threads: int) -> Callable[[], object]:
    import openvino

    core, inputs = openvino.Core(), sample.inputs(batch)
    model = core.read_model(sample.path)
    model.reshape({name: list(x.shape) for name, x in inputs.items()})
    # Left to itself, OpenVINO computes in BF16 where the processor has it.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def installed_peers() -> dict[str, Callable[[Sample, int, int], Callable[[], object]]]:
    peers: dict[str, Callable[[Sample, int, int], Callable[[], object]]] = {"ONNX Runtime": onnx_runtime}
    if importlib.util.find_spec("openvino"):
        peers["OpenVINO"] = open_vino
    return peers


def time_peers(sample: Sample, batch: int, threads: int, seconds: float) -> dict[str, float]:
    return {name: median_ms(prepare(sample, batch, threads), seconds) for name, prepare in installed_peers().items()}
