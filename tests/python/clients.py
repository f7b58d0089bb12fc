"""What the tests of TensorRT's Python API share. They run on the reference device, where addresses are NumPy's."""

import numpy as np
import pytest

trt = pytest.importorskip("ingotrt")


class Recorder(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.errors = []

    def log(self, severity, message):
        if severity <= trt.ILogger.ERROR:
            self.errors.append(message)


class Client:
    def __init__(self):
        self.logger = Recorder()
        self.builder = trt.Builder(self.logger)
        self.network = self.builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
        self.config = self.builder.create_builder_config()

    def parse(self, model):
        assert trt.OnnxParser(self.network, self.logger).parse(model), self.logger.errors

    def build(self, *outputs):
        for layer in outputs:
            self.network.mark_output(layer.get_output(0))
        serialized = self.builder.build_serialized_network(self.network, self.config)
        assert serialized is not None, self.logger.errors
        return trt.Runtime(self.logger).deserialize_cuda_engine(serialized)


def run(context, *inputs):
    engine, outputs = context.engine, []
    for index, name in enumerate(engine):
        if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
            array = inputs[index]
            assert context.set_input_shape(name, array.shape)
        else:
            array = np.empty(context.get_tensor_shape(name), trt.nptype(engine.get_tensor_dtype(name)))
            outputs.append(array)
        assert context.set_tensor_address(name, array.ctypes.data)
    assert context.execute_async_v3(stream_handle=0)
    return outputs[0] if len(outputs) == 1 else outputs
