"""The parts of TensorRT's Python API that fewer programs use: streams, recorders, debug tensors, RNNs, attention."""

import ctypes
import gc
import io

import numpy as np
import pytest
from clients import run, trt
from numpy.testing import assert_allclose, assert_array_equal

from small_models import onnx_model

X = np.array([[-1, 2, -3], [4, -5, 6]], np.float32)


def add_relu(network):
    return network.add_activation(network.add_input("x", trt.float32, X.shape), trt.ActivationType.RELU)


def test_a_listed_layer_has_its_layer_type_until_it_is_cast(client):
    added = add_relu(client.network)
    listed = client.network.get_layer(0)
    assert listed.type is trt.LayerType.ACTIVATION and added.type is trt.ActivationType.RELU
    assert {listed} == {added} == set(client.network)
    with pytest.raises(TypeError, match="cannot become an IConvolutionLayer"):
        listed.__class__ = trt.IConvolutionLayer
    listed.__class__ = trt.IActivationLayer
    assert listed.type is trt.ActivationType.RELU
    listed.type = trt.ActivationType.TANH
    assert added.type is trt.ActivationType.TANH and client.network[0].type is trt.LayerType.ACTIVATION


def test_numbers_stand_for_bools(client):
    layer = client.network.add_reduce(add_relu(client.network).get_output(0), trt.ReduceOperation.SUM, 2, 1)
    assert layer.get_output(0).shape == (2, 1)
    layer.keep_dims = np.False_
    assert layer.get_output(0).shape == (2,)
    with pytest.raises(TypeError):
        layer.keep_dims = "no"


class Writer(trt.IStreamWriter):
    def __init__(self):
        super().__init__()
        self.file = io.BytesIO()

    def write(self, data):
        return self.file.write(data)


@pytest.mark.parametrize("interface", [trt.IStreamReader, trt.IStreamReaderV2])
def test_an_engine_through_streams(client, interface):
    class Reader(interface):
        def read(self, size, *stream):
            return writer.file.read(min(size, 100))

    writer = Writer()
    client.network.mark_output(add_relu(client.network).get_output(0))
    assert client.builder.build_serialized_network_to_stream(client.network, client.config, writer)
    writer.file.seek(0)
    engine = trt.Runtime(client.logger).deserialize_cuda_engine(Reader())
    assert_array_equal(run(engine.create_execution_context(), X), np.maximum(X, 0))


def test_an_error_recorder_is_passed_on_and_kept_alive(client):
    errors = []

    class Recorder(trt.IErrorRecorder):
        def report_error(self, code, description):
            errors.append((code, description))

    engine = client.build(add_relu(client.network))
    engine.error_recorder = Recorder()
    context = engine.create_execution_context()
    engine.error_recorder = None
    gc.collect()
    assert not context.set_input_shape("nothing", (1,))
    ((code, description),) = errors
    assert code is trt.ErrorCodeTRT.INVALID_ARGUMENT and "nothing" in description and not client.logger.errors


def test_a_listener_sees_a_debug_tensor(client):
    seen = {}

    class Listener(trt.IDebugListener):
        def process_debug_tensor(self, address, location, dtype, shape, name, stream):
            seen[name] = np.frombuffer(ctypes.string_at(address, 4 * trt.volume(shape)), np.float32).reshape(shape)

    inner = add_relu(client.network).get_output(0)
    inner.name = "inner"
    assert client.network.mark_debug(inner)
    context = client.build(client.network.add_unary(inner, trt.UnaryOperation.NEG)).create_execution_context()
    context.set_debug_listener(Listener())
    run(context, X)
    assert_array_equal(seen["inner"], np.maximum(X, 0))


def test_the_builder_of_tensorrt_7(client):
    client.network.mark_output(add_relu(client.network).get_output(0))
    client.builder.fp16_mode, client.builder.max_workspace_size = True, 1 << 20
    assert client.builder.fp16_mode and not client.builder.int8_mode
    engine = client.builder.build_cuda_engine(client.network)
    assert_array_equal(run(engine.create_execution_context(), X), np.maximum(X, 0))


def test_a_recurrent_layer(client):
    rnn = client.network.add_rnn_v2(
        client.network.add_input("x", trt.float32, (1, 2, 3)), 1, 3, 2, trt.RNNOperation.RELU
    )
    for is_w in (True, False):
        rnn.set_weights_for_gate(0, trt.RNNGateType.INPUT, is_w, np.eye(3, dtype=np.float32))
        rnn.set_bias_for_gate(0, trt.RNNGateType.INPUT, is_w, np.full(3, 0.5, np.float32))
    first = np.maximum(X[0] + 1, 0)
    expected = [[first, np.maximum(X[1] + first + 1, 0)]]
    assert_array_equal(run(client.build(rnn).create_execution_context(), X[None]), expected)


def test_attention_with_a_mask(client):
    x = client.network.add_input("x", trt.float32, (1, 1, 2, 3))
    attention = client.network.add_attention(x, x, x, trt.AttentionNormalizationOp.SOFTMAX, False)
    attention.mask = client.network.add_constant((1, 1, 2, 2), np.array([[False, True], [True, False]])).get_output(0)
    assert_allclose(run(client.build(attention).create_execution_context(), X[None, None])[0, 0], X[::-1], rtol=1e-6)


def test_refitting_from_another_model(client):
    graph = "g (float[2, 3] x) => (float[2, 3] y) { y = Mul(x, w) }"
    client.parse(onnx_model(graph, w=X))
    engine = client.build()
    refitter = trt.Refitter(engine, client.logger)
    assert refitter.get_weights_prototype("w").size == 6
    assert trt.OnnxParserRefitter(refitter, client.logger).refit_from_bytes(onnx_model(graph, w=X + 1))
    assert_array_equal(refitter.get_named_weights("w").numpy(), X.ravel() + 1)
    assert refitter.refit_cuda_engine()
    assert_array_equal(run(engine.create_execution_context(), X), X * (X + 1))


def test_the_short_way_refuses_a_padded_layout(client):
    x = client.network.add_input("x", trt.float32, (1, 3, 2, 2))
    x.allowed_formats = 1 << int(trt.TensorFormat.CHW32)
    engine = client.build(client.network.add_identity(x))
    with pytest.raises(trt.Error, match="layout of 'x'"):
        trt.Engine(engine)


def test_an_algorithm_selector_is_refused(client):
    client.config.algorithm_selector = None
    with pytest.raises(NotImplementedError, match="timing cache"):
        client.config.algorithm_selector = trt.IAlgorithmSelector()
