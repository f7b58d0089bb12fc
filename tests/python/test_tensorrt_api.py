"""Programs as they are written for TensorRT's Python API."""

import ast
import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from clients import Client, run, trt
from numpy.testing import assert_allclose, assert_array_equal

from small_models import expected_outputs, onnx_model

X = np.arange(-8, 8, dtype=np.float32).reshape(1, 1, 4, 4)


def add_convolution(network, scale=2):
    """A 1 x 1 convolution whose weights nothing but the network refers to."""
    x = network.add_input("x", trt.float32, X.shape)
    return network.add_convolution_nd(x, 1, (1, 1), np.full(1, scale, np.float32), trt.Weights())


def test_value_types():
    shape = trt.Dims((1, 3))
    assert shape == (1, 3) and shape == [1, 3] and str(shape) == "(1, 3)"
    assert trt.volume(trt.Dims4(1, 2, 3, 4)) == 24 and trt.DimsHW((2, 3)).w == 3
    assert trt.nptype(trt.float16) is np.float16 and trt.int64.itemsize == 8
    assert str(trt.float32) == "DataType.FLOAT" and trt.Logger.Severity.INFO == trt.Logger.INFO
    assert trt.Weights(X.T).numpy().tolist() == X.T.ravel().tolist()
    assert trt.__version__.startswith("10.")


def test_network_by_hand(client):
    network = client.network
    convolution = add_convolution(network)
    convolution.stride_nd = trt.DimsHW(2, 2)
    convolution.bias = np.array([1], np.float32)
    relu = network.add_activation(input=convolution.get_output(0), type=trt.ActivationType.RELU)
    shuffle = network.add_shuffle(relu.get_output(0))
    shuffle.first_transpose = (0, 1, 3, 2)
    shuffle.reshape_dims = (1, -1)
    both = network.add_concatenation([shuffle.get_output(0)] * 2)
    both.axis = 0
    assert both.get_output(0).shape == (2, 4)
    assert convolution.kernel.tolist() == [2]
    assert [type(layer) for layer in network][:2] == [trt.IConvolutionLayer, trt.IActivationLayer]

    expected = np.maximum(2 * X[0, 0, ::2, ::2] + 1, 0).T.ravel()
    assert_array_equal(run(client.build(both).create_execution_context(), X), [expected] * 2)


def test_every_property_of_every_layer_of_a_parsed_model_reads(client, digits_model):
    client.parse(digits_model.read_bytes())
    for layer in client.network:
        values = {name: getattr(layer, name) for name in dir(layer) if not name.startswith("_")}
        assert values["name"] and values["num_outputs"] >= 1


def test_dynamic_batch_through_a_file(client, digits_model, tmp_path):
    with trt.OnnxParser(client.network, client.logger) as parser:
        assert parser.parse_from_file(str(digits_model))
    assert client.network.get_input(0).shape == (-1, 1, 28, 28)
    profile = client.builder.create_optimization_profile()
    profile.set_shape("tensorX", min=(1, 1, 28, 28), opt=(2, 1, 28, 28), max=(4, 1, 28, 28))
    assert client.config.add_optimization_profile(profile) == 0
    client.config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 20)
    (tmp_path / "engine").write_bytes(client.builder.build_serialized_network(client.network, client.config))

    with trt.Runtime(client.logger) as runtime:
        engine = runtime.deserialize_cuda_engine((tmp_path / "engine").read_bytes())
    assert engine.get_tensor_profile_shape("tensorX", 0)[2] == (4, 1, 28, 28)
    x = np.random.default_rng(0).random((3, 1, 28, 28), np.float32)
    assert_allclose(run(engine.create_execution_context(), x), expected_outputs(digits_model, tensorX=x)[0], atol=1e-4)
    layers = json.loads(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))
    assert len(layers["Layers"]) == engine.num_layers


def test_the_short_way_chooses_a_profile(client):
    x = client.network.add_input("x", trt.float32, (-1,))
    for low, high in ((1, 2), (5, 9)):
        profile = client.builder.create_optimization_profile()
        profile.set_shape("x", (low,), (low,), (high,))
        client.config.add_optimization_profile(profile)
    engine = trt.Engine(client.build(client.network.add_unary(x, trt.UnaryOperation.NEG)))
    for size in (7, 2, 5):
        assert engine([1] * size).tolist() == [-1] * size


def test_binding_indices_of_tensorrt_8(client):
    client.config.max_workspace_size = 1 << 20
    client.network.mark_output(add_convolution(client.network).get_output(0))
    client.network.get_output(0).name = "y"
    engine = client.builder.build_engine(client.network, client.config)
    assert (engine.num_bindings, engine["y"], engine[0]) == (2, 1, "x")
    assert [engine.binding_is_input(name) for name in engine] == [True, False]
    y = np.empty(engine.get_binding_shape(1), trt.nptype(engine.get_binding_dtype("y")))
    context = engine.create_execution_context()
    assert context.execute_async_v2(bindings=[X.ctypes.data, y.ctypes.data], stream_handle=0)
    assert_array_equal(y, 2 * X)
    with pytest.raises(ValueError, match="an address for each"):
        context.execute_v2([X.ctypes.data])


def test_failures_return_none_and_are_logged(client):
    parser = trt.OnnxParser(client.network, client.logger)
    assert not parser.parse(onnx_model("g (float[2] x) => (float[2] y) { y = test.Unheard(x) }"))
    error = parser.get_error(0)
    parser.clear_errors()
    assert "Unheard" in error.desc()
    assert client.builder.build_serialized_network(client.builder.create_network(), client.config) is None
    assert trt.Runtime(client.logger).deserialize_cuda_engine(b"not an engine") is None
    assert client.network.get_layer(99) is None
    assert len(client.logger.errors) >= 3
    with pytest.raises(TypeError):
        client.network.add_concatenation([None])


def test_a_loop(client):
    network = client.network
    loop = network.add_loop()
    loop.add_trip_limit(network.add_constant((), np.int32(3)).get_output(0), trt.TripLimit.COUNT)
    state = loop.add_recurrence(network.add_input("x", trt.float32, X.shape))
    doubled = network.add_elementwise(state.get_output(0), state.get_output(0), trt.ElementWiseOperation.SUM)
    state.set_input(1, doubled.get_output(0))
    last = loop.add_loop_output(state.get_output(0), trt.LoopOutput.LAST_VALUE)
    assert_array_equal(run(client.build(last).create_execution_context(), X), 8 * X)


def test_objects_keep_alive_what_they_need(client):
    own = Client()
    logger = weakref.ref(own.logger)
    add_convolution(own.network).kernel = np.full(1, 3, np.float32)
    litter = [np.zeros(1, np.float32) for _ in range(1000)]
    tensor = own.network[0].get_output(0)
    context = own.build(own.network[0]).create_execution_context()
    del own, litter
    gc.collect()
    assert tensor.shape == X.shape
    assert_array_equal(run(context, X), 3 * X)
    assert not context.set_input_shape("nothing", (1,)) and "nothing" in logger().errors[-1]
    del context, tensor
    gc.collect()
    assert logger() is None


def test_profiler(client):
    class Times(trt.IProfiler):
        rows = []

        def report_layer_time(self, name, ms):
            self.rows.append((name, ms))

    engine = client.build(add_convolution(client.network))
    context = engine.create_execution_context()
    context.profiler = Times()
    run(context, X)
    assert len(Times.rows) == engine.num_layers and all(name and ms >= 0 for name, ms in Times.rows)


class Calibrator(trt.IInt8MinMaxCalibrator):
    def __init__(self, batches, cache=None):
        trt.IInt8MinMaxCalibrator.__init__(self)
        self.batches, self.cache = iter(batches), cache

    def get_batch_size(self):
        return 1

    def get_batch(self, names):
        self.batch = next(self.batches, None)
        return None if self.batch is None else [self.batch.ctypes.data]

    def read_calibration_cache(self):
        return self.cache

    def write_calibration_cache(self, cache):
        self.cache = bytes(cache)


def test_calibrator(client):
    client.config.set_flag(trt.BuilderFlag.INT8)
    client.config.int8_calibrator = Calibrator([X, X / 2])
    y = run(client.build(add_convolution(client.network)).create_execution_context(), X)
    assert_allclose(y, 2 * X, atol=0.2)  # Half a step of the input's scale, doubled, and half of the output's.
    cache = client.config.int8_calibrator.cache
    assert f"x: {np.float32(8 / 127).view(np.uint32):x}" in cache.decode()

    client.config.int8_calibrator = Calibrator([], cache)
    assert_array_equal(run(client.build().create_execution_context(), X), y)


def test_an_exception_in_a_calibrator_fails_the_build(client):
    client.config.set_flag(trt.BuilderFlag.INT8)
    client.config.int8_calibrator = Calibrator(1 / 0 for _ in range(1))
    client.network.mark_output(add_convolution(client.network).get_output(0))
    assert client.builder.build_serialized_network(client.network, client.config) is None
    assert "ZeroDivisionError" in client.logger.errors[-1]


def test_a_progress_monitor_cancels(client):
    class Cancel(trt.IProgressMonitor):
        def phase_start(self, phase, parent, steps):
            pass

        def step_complete(self, phase, step):
            return False

        def phase_finish(self, phase):
            pass

    client.config.progress_monitor = Cancel()
    client.network.mark_output(add_convolution(client.network).get_output(0))
    assert client.builder.build_serialized_network(client.network, client.config) is None
    assert "cancel" in client.logger.errors[-1]


def test_allocator_gets_back_all_that_it_gave(client):
    class Allocator(trt.IGpuAllocator):
        blocks, count = {}, 0

        def allocate(self, size, alignment, flags):
            block = np.empty(size + alignment, np.uint8)
            address = block.ctypes.data + -block.ctypes.data % alignment
            self.blocks[address] = block
            Allocator.count += 1
            return address

        def deallocate(self, memory):
            del self.blocks[memory]

    runtime = trt.Runtime(client.logger)
    runtime.gpu_allocator = Allocator()
    inner = add_convolution(client.network).get_output(0)  # An activation, which takes memory on every device.
    pooling = client.network.add_pooling_nd(inner, trt.PoolingType.MAX, (4, 4))
    engine = runtime.deserialize_cuda_engine(client.build(pooling).serialize())
    assert run(engine.create_execution_context(), X).item() == 2 * X.max()
    del runtime, engine
    assert Allocator.count > 0 and not Allocator.blocks


def test_refit(client):
    client.parse(onnx_model("g (float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y) { y = Conv(x, w) }", w=(1, 1, 1, 1)))
    engine = client.build()
    refitter = trt.Refitter(engine, client.logger)
    assert refitter.get_all_weights() == ["w"]
    assert refitter.set_named_weights("w", np.full(1, 5, np.float32)) and refitter.refit_cuda_engine()
    assert_array_equal(run(engine.create_execution_context(), X), 5 * X)


def test_threads_that_log_do_not_deadlock(client):
    engine = client.build(add_convolution(client.network))

    def misuse(_):
        context = engine.create_execution_context()
        return any(context.set_input_shape("nothing", (1,)) for _ in range(200))

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(misuse, range(4)))
    assert len(client.logger.errors) == 800


def test_stubs_describe_every_class():
    stub = Path(trt.__file__).with_name("_core.pyi").read_text()
    described = {node.name for node in ast.parse(stub).body if isinstance(node, ast.ClassDef)}
    assert described == {name for name, value in vars(trt._core).items() if isinstance(value, type)}
    assert "nvinfer1::" not in stub
