"""ingotrt.ray on a real cluster of two nodes on loopback. It is slow to install and start: run ./dev test-ray."""

import json
import os
import re
import socket
import time
import urllib.error
import urllib.request

import numpy as np
import pytest
from numpy.testing import assert_allclose

from checkout import BUILD
from small_models import TOKEN_SHAPES, onnx_model, token_inputs, token_model

import ingotrt  # isort: skip


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Yields the port that Serve listens on. Nothing of it contacts another host."""
    home = tmp_path_factory.mktemp("home")
    # Without this file Ray asks the clouds' metadata services where it runs, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    variables = {
        "HOME": str(home),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")])),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this makes loopback each node's address.
    }
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        import ray
        from ray import serve
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            for _ in range(2):
                nodes.add_node(num_cpus=2, num_gpus=0, node_ip_address="127.0.0.1", include_dashboard=False)
            ray.init(address=nodes.address)
            serve.start(http_options={"host": "127.0.0.1", "port": port, "location": "HeadOnly"})
            yield port
            serve.shutdown()
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    """The engine, and its file."""
    ingotrt.set_device("cpu")
    engine, path = ingotrt.build(token_model(), shapes=TOKEN_SHAPES), tmp_path_factory.mktemp("engine") / "tokens.plan"
    engine.save(path)
    return engine, path


@pytest.fixture
def deploy(cluster):
    from ray import serve

    from ingotrt.ray import application

    yield lambda path, **options: serve.run(application(path, **options))
    serve.delete("default")


def replicas():
    import ray

    names = [actor["name"] for actor in ray.util.list_named_actors(all_namespaces=True) if "REPLICA" in actor["name"]]
    return {name: ray.get_actor(name, namespace="serve") for name in names}


def post(port, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}/", json.dumps(body).encode()) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_serves_requests_of_any_length_and_a_bad_one_fails_alone(cluster, deploy, tokens):
    engine, path = tokens
    handle = deploy(path, padding={"ids": 0, "mask": 0}, batch_wait_s=0.05)
    assert len(replicas()) == 2
    requests = [token_inputs(1, 1 + seed % 16, seed) for seed in range(24)]
    responses = [handle.infer.remote(request) for request in requests[:12]]
    bad = handle.infer.remote({"ids": [[100]], "mask": [[1]]})
    responses += [handle.infer.remote(request) for request in requests[12:]]
    for request, response in zip(requests, responses, strict=True):
        for name, expected in engine.infer(request).items():
            assert_allclose(response.result()[name], expected, atol=1e-6, strict=True)
    with pytest.raises(ingotrt.Error, match="out of range"):
        bad.result()

    status, answer = post(cluster, {"ids": [[1, 2]], "mask": [[1, 1]]})
    assert status == 200
    assert_allclose(answer["total"], engine([[1, 2]], [[1, 1]])["total"], atol=1e-6)
    status, answer = post(cluster, {"ids": [[1, 2]]})
    assert status == 400 and "mask" in answer["error"]


def test_recovers_from_a_killed_replica(deploy, tokens):
    import ray

    engine, path = tokens
    handle = deploy(path, health_check_period_s=0.5)
    name, replica = replicas().popitem()
    ray.kill(replica)
    deadline = time.monotonic() + 120
    while len(replicas().keys() - {name}) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.5)
    request = token_inputs(1, 3)
    for _ in range(10):
        assert_allclose(handle.infer.remote(request).result()["total"], engine(**request)["total"], atol=1e-6)


def test_batching_raises_throughput(deploy, tmp_path):
    """Reading 256 MB of weights takes the same time for one request as for sixteen, so the gain is large anywhere."""
    model = onnx_model("g (float[n, 8192] x) => (float[n, 8192] y) { y = MatMul(x, w) }", w=(8192, 8192))
    ingotrt.set_device("cpu")
    ingotrt.build(model, shapes={"x": [(1, 8192), (16, 8192), (16, 8192)]}).save(tmp_path / "product.plan")

    def requests_a_second(max_batch_size):
        handle = deploy(tmp_path / "product.plan", max_batch_size=max_batch_size, num_replicas=1)
        for count in (16, 96):  # The first round warms up.
            started = time.perf_counter()
            for response in [handle.infer.remote({"x": np.ones((1, 8192), np.float32)}) for _ in range(count)]:
                response.result()
        return count / (time.perf_counter() - started)

    alone, batched = requests_a_second(1), requests_a_second(16)
    print(f"{alone:.0f} requests a second alone, {batched:.0f} batched")
    assert batched > alone


def test_offline_inference(cluster, tokens):
    import ray

    from ingotrt.ray import Predictor

    engine, path = tokens
    rows = [{name: x[0] for name, x in token_inputs(1, 6, seed).items()} | {"row": seed} for seed in range(20)]
    dataset = ray.data.from_items(rows, override_num_blocks=2)
    results = dataset.map_batches(Predictor, fn_constructor_args=[path], batch_size=8, concurrency=2).take_all()
    assert sorted(result["row"] for result in results) == list(range(20))
    for result in results:
        assert_allclose(result["total"], engine(**token_inputs(1, 6, result["row"]))["total"][0], atol=1e-6)


def test_the_example_in_the_manual(cluster, source_dir, tmp_path):
    import ray
    from ray import serve

    graph = """g (int64[n, t] input_ids, int64[n, t] attention_mask) => (int64[n, t] y) {
        y = Mul(input_ids, attention_mask) }"""
    ingotrt.set_device("cpu")
    shapes = dict.fromkeys(("input_ids", "attention_mask"), [(1, 1), (4, 4), (64, 8)])
    ingotrt.build(onnx_model(graph), shapes=shapes).save(tmp_path / "encoder.plan")
    ids, mask = np.array([[7, 8, 9]]), np.array([[1, 1, 0]])
    dataset = ray.data.from_items([{"input_ids": ids[0], "attention_mask": mask[0]}])
    names = {"path": tmp_path / "encoder.plan", "ids": ids, "mask": mask, "dataset": dataset}
    (example,) = re.findall(r"## Ray.*?```python\n(.*?)```", (source_dir / "docs/python.md").read_text(), re.DOTALL)
    exec(example, names)
    serve.delete("default")
    assert names["outputs"]["y"].tolist() == [row["y"].tolist() for row in names["results"].take_all()] == [[7, 8, 0]]
