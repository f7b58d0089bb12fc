import ctypes

import numpy as np
import pytest
from clients import run, trt
from numpy.testing import assert_array_equal

from small_models import onnx_model

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def floats_at(address, desc):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), tuple(desc.dims))


class AddAndRepeat(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    """Adds `scalar`, and repeats the result along axis 0."""

    plugin_name = "AddAndRepeat"
    kept_expressions = []

    def __init__(self, scalar):
        self.scalar = scalar

    def get_output_data_types(self, input_types):
        return [trt.float32]

    def get_output_shapes(self, inputs, shape_inputs, builder):
        shape = trt.DimsExprs(inputs[0])
        shape[0] = builder.operation(trt.DimensionOperation.PROD, shape[0], builder.constant(2))
        self.kept_expressions.append(shape[0])
        return [shape]

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].desc.type == trt.float32 and in_out[pos].desc.format == trt.TensorFormat.LINEAR

    def get_fields_to_serialize(self):
        return trt.PluginFieldCollection([trt.PluginField("scalar", [self.scalar], trt.PluginFieldType.FLOAT32)])

    def enqueue_on_host(self, input_desc, output_desc, inputs, outputs, workspace):
        x = floats_at(inputs[0], input_desc[0])
        if np.isnan(x).any():
            raise ArithmeticError("no NaN, please")
        floats_at(outputs[0], output_desc[0])[:] = np.concatenate([x, x]) + self.scalar


class Creator(trt.IPluginCreatorV3One):
    name = "AddAndRepeat"
    field_names = trt.PluginFieldCollection([trt.PluginField("scalar", None, trt.PluginFieldType.FLOAT32)])

    def create_plugin(self, name, fields, phase):
        return AddAndRepeat(float(fields[0].data[0]))


@pytest.fixture
def creator():
    creator = Creator()
    assert trt.get_plugin_registry().register_creator(creator, "")
    yield creator
    assert trt.get_plugin_registry().deregister_creator(creator)


def test_added_by_hand_saved_and_loaded(client, creator):
    assert trt.get_plugin_registry().get_creator("AddAndRepeat", "1") is creator
    x = client.network.add_input("x", trt.float32, X.shape)
    engine = client.build(client.network.add_plugin_v3([x], [], AddAndRepeat(0.5)))
    assert_array_equal(run(engine.create_execution_context(), X), np.concatenate([X, X]) + 0.5)
    with pytest.raises(RuntimeError, match="only inside get_output_shapes"):
        AddAndRepeat.kept_expressions[0].is_constant()


def test_onnx_node_with_dynamic_shapes_and_an_exception(client, creator):
    model = onnx_model("g (float[n, 3] x) => (float[m, 3] y) { y = test.AddAndRepeat<scalar = 2.0>(x) }")
    engine = trt.build(model, shapes={"x": [(1, 3), (2, 3), (4, 3)]})
    with pytest.raises(trt.Error, match="no NaN, please"):
        engine(X * np.nan)
    for x in (X, X[:1]):
        assert_array_equal(engine(x), np.concatenate([x, x]) + 2)


def test_stock_plugin(client):
    assert trt.init_libnvinfer_plugins(client.logger, "")
    creator = trt.get_plugin_registry().get_plugin_creator("EfficientNMS_TRT", "1")
    assert creator in trt.get_plugin_registry().plugin_creator_list
    settings = {"score_threshold": 0.3, "iou_threshold": 0.5, "max_output_boxes": 3, "background_class": -1}
    fields = [trt.PluginField(field.name, settings.get(field.name, 0), field.type) for field in creator.field_names]
    boxes = np.array([[[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]]], np.float32)
    scores = np.array([[[0.9], [0.8], [0.7]]], np.float32)
    inputs = [client.network.add_input(name, trt.float32, x.shape) for name, x in (("b", boxes), ("s", scores))]
    layer = client.network.add_plugin_v2(inputs, creator.create_plugin("nms", trt.PluginFieldCollection(fields)))
    for index in range(2):
        client.network.mark_output(layer.get_output(index))
    count, kept = run(client.build().create_execution_context(), boxes, scores)
    assert count.tolist() == [[2]]
    assert_array_equal(kept[0, :2], boxes[0, [0, 2]])


class Shift(trt.IPluginV2DynamicExt):
    plugin_type = "Shift"

    def __init__(self, scalar):
        trt.IPluginV2DynamicExt.__init__(self)
        self.scalar = scalar

    def get_output_datatype(self, index, input_types):
        return trt.float32

    def get_output_dimensions(self, index, inputs, builder):
        return trt.DimsExprs(inputs[0])

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].type == trt.float32 and in_out[pos].format == trt.TensorFormat.LINEAR

    def serialize(self):
        return str(self.scalar)

    def configure_plugin(self, inp, out):
        self.rows = inp[0].desc.dims[0]

    def initialize(self):
        self.addend = np.float32(self.scalar)

    def enqueue_on_host(self, input_desc, output_desc, inputs, outputs, workspace):
        floats_at(outputs[0], output_desc[0])[:] = floats_at(inputs[0], input_desc[0]) + self.addend * self.rows

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        import cupy

        def floats(address):
            memory = cupy.cuda.UnownedMemory(address, 4 * trt.volume(input_desc[0].dims), self)
            return cupy.ndarray(tuple(input_desc[0].dims), np.float32, cupy.cuda.MemoryPointer(memory, 0))

        with cupy.cuda.ExternalStream(stream):
            cupy.add(floats(inputs[0]), self.addend * self.rows, out=floats(outputs[0]))


class ShiftCreator(trt.IPluginCreator):
    name = "Shift"
    field_names = Creator.field_names

    def create_plugin(self, name, fields):
        return Shift(float(fields[0].data[0]))

    def deserialize_plugin(self, name, data):
        return Shift(float(data))


def test_a_v2_plugin_from_onnx_and_by_hand(client):
    registry, creator = trt.get_plugin_registry(), ShiftCreator()
    assert registry.register_creator(creator, "")
    assert registry.get_plugin_creator("Shift", "1") is creator
    client.parse(onnx_model("g (float[2, 3] x) => (float[2, 3] y) { y = test.Shift<scalar = 1.5>(x) }"))
    engine = client.build(client.network.add_plugin_v2([client.network.get_output(0)], Shift(0.25)))
    assert_array_equal(run(engine.create_execution_context(), X), [X + 3, X + 3.5])
    assert registry.deregister_creator(creator)


@pytest.mark.gpu
def test_a_plugin_queues_work_on_the_gpu():
    pytest.importorskip("cupy")
    creator = ShiftCreator()
    assert trt.get_plugin_registry().register_creator(creator, "")
    trt.set_device(0)
    model = onnx_model("g (float[2, 3] x) => (float[2, 3] y) { n = Neg(x) y = test.Shift<scalar = 1.5>(n) }")
    engine = trt.build(model)
    trt.set_device("")
    for x in (X, 2 * X):
        assert_array_equal(engine(x), 3 - x)
    assert trt.get_plugin_registry().deregister_creator(creator)


def test_plugins_share_a_resource_until_the_last_lets_go():
    released = []

    class Resource(trt.IPluginResource):
        def clone(self):
            return Resource()

        def release(self):
            released.append(self)

    registry = trt.get_plugin_registry()
    shared = registry.acquire_plugin_resource("key", Resource())
    assert registry.acquire_plugin_resource("key", Resource()) is shared
    assert (registry.release_plugin_resource("key"), released) == (0, [])
    assert (registry.release_plugin_resource("key"), released) == (0, [shared])
    assert registry.release_plugin_resource("key") != 0
