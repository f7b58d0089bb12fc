"""Engines on a Ray cluster: a Serve application, and a stage for Ray Data. Every node must be able to read the file."""

import asyncio
import os
from collections.abc import Mapping
from typing import Any

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

from ingotrt.batching import REQUEST_ERRORS, Batcher, Tensors
from ingotrt.engine import Engine, FilePath, load, set_device

__all__ = ["Predictor", "Server", "application"]


def load_on_worker(path: str) -> Engine:
    """On the GPU that Ray gave this worker, which is the only one that it sees; or else on the CPU."""
    set_device(0 if ray.get_gpu_ids() else "cpu")
    return load(path)


class Server:
    """One replica. Call `infer` through a handle, or post a JSON object of inputs by name."""

    def __init__(self, path: str, max_batch_size: int, batch_wait_s: float, padding: Mapping[str, float]) -> None:
        self.batcher = Batcher(load_on_worker(path), padding)
        self.infer_batch.set_max_batch_size(max_batch_size)
        self.infer_batch.set_batch_wait_timeout_s(batch_wait_s)

    @serve.batch
    async def infer_batch(self, requests: list[Mapping[str, Any]]) -> list[Tensors | Exception]:
        # On a thread, so that the replica gathers the next batch and answers health checks meanwhile.
        return await asyncio.to_thread(self.batcher, requests)

    async def infer(self, inputs: Mapping[str, Any]) -> Tensors:
        result = await self.infer_batch(inputs)
        if isinstance(result, Exception):
            raise result
        return result

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            outputs = await self.infer(await request.json())
            return JSONResponse({name: y.tolist() for name, y in outputs.items()})
        except REQUEST_ERRORS as error:
            return JSONResponse({"error": str(error)}, status_code=400)


def application(
    path: FilePath,
    *,
    max_batch_size: int = 8,
    batch_wait_s: float = 0.002,
    padding: Mapping[str, float] | None = None,
    use_gpus: bool | None = None,
    **options: Any,
) -> Any:
    """What `serve.run` takes: a replica on each GPU of the cluster or, if there is none, on each node.

    Requests have a batch axis, and are joined along it; see ingotrt.batching.Batcher for `padding`.
    `options` go to `serve.deployment`, and override the placement.
    """
    if not ray.is_initialized():
        ray.init()
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if gpus if use_gpus is None else use_gpus:
        placement = {"num_replicas": max(gpus, 1), "ray_actor_options": {"num_gpus": 1}}
    else:
        nodes = sum(node["Alive"] and node["Resources"].get("CPU", 0) >= 1 for node in ray.nodes())
        placement = {"num_replicas": max(nodes, 1), "max_replicas_per_node": 1}
    # Room for one batch to fill while another runs.
    deployment = serve.deployment(Server, **placement | {"max_ongoing_requests": 2 * max_batch_size} | options)
    return deployment.bind(os.path.abspath(path), max_batch_size, batch_wait_s, padding or {})


class Predictor:
    """For `dataset.map_batches(Predictor, fn_constructor_args=[path], batch_size=...)`.

    Takes the columns that are named like the engine's inputs, and adds one for each output.
    """

    def __init__(self, path: FilePath) -> None:
        self.engine = load_on_worker(os.fspath(path))

    def __call__(self, batch: Tensors) -> Tensors:
        inputs = {info.name: batch[info.name] for info in self.engine.inputs if info.name in batch}
        return batch | self.engine.infer(inputs)
