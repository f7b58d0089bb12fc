#include "ports.h"

#include "options.h"

namespace trtexec {
namespace {

using nvinfer1::ICudaEngine;
using nvinfer1::OptProfileSelector;
using nvinfer1::TensorIOMode;

int64_t value_count(const Port& port) { return byte_size(DataType::kUINT8, port.shape); }

std::vector<Port> engine_ports(const ICudaEngine& engine, TensorIOMode mode, int batch) {
  std::vector<Port> ports;
  for (int i = 0; i < engine.getNbIOTensors(); ++i) {
    const char* name = engine.getIOTensorName(i);
    if (engine.getTensorIOMode(name) != mode) continue;
    Port port{name, engine.getTensorDataType(name), to_shape(engine.getTensorShape(name)),
              engine.isShapeInferenceIO(name)};
    port.layout = Layout(bit(engine.getTensorFormat(name)), port.shape.size());
    if (engine.hasImplicitBatchDimension()) port.shape.insert(port.shape.begin(), batch);
    ports.push_back(std::move(port));
  }
  return ports;
}

Shape profile_bound(const ICudaEngine& engine, const Port& port, int profile, OptProfileSelector which) {
  if (!port.needs_profile()) return port.shape;
  if (!port.is_shape_tensor) return to_shape(engine.getProfileShape(port.name.c_str(), profile, which));
  const int64_t* values = engine.getProfileTensorValuesV2(port.name.c_str(), profile, which);
  check(values != nullptr, "find the range of the shape tensor " + port.name);
  return {values, values + value_count(port)};
}

}  // namespace

std::vector<Port> network_inputs(const nvinfer1::INetworkDefinition& network) {
  std::vector<Port> ports;
  for (int i = 0; i < network.getNbInputs(); ++i) {
    const nvinfer1::ITensor& input = *network.getInput(i);
    Port port{input.getName(), input.getType(), to_shape(input.getDimensions()), input.isShapeTensor()};
    for (const int64_t extent : port.is_shape_tensor ? Shape(value_count(port), -1) : port.shape) {
      port.min.push_back(extent < 0 ? 1 : extent);
      port.max.push_back(extent < 0 ? INT64_MAX : extent);
    }
    port.opt = port.min;
    port.layout = Layout(input.getAllowedFormats(), port.shape.size());
    ports.push_back(std::move(port));
  }
  return ports;
}

std::vector<Port> engine_inputs(const ICudaEngine& engine, int profile, int batch) {
  std::vector<Port> ports = engine_ports(engine, TensorIOMode::kINPUT, batch);
  for (Port& port : ports) {
    port.min = profile_bound(engine, port, profile, OptProfileSelector::kMIN);
    port.opt = profile_bound(engine, port, profile, OptProfileSelector::kOPT);
    port.max = profile_bound(engine, port, profile, OptProfileSelector::kMAX);
  }
  return ports;
}

std::vector<Port> engine_outputs(const ICudaEngine& engine, int batch) {
  return engine_ports(engine, TensorIOMode::kOUTPUT, batch);
}

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  return std::ranges::to<std::vector>(std::views::transform(ports, &Port::name));
}

bool agrees(const Port& port, const Shape& shape) {
  return std::ranges::equal(port.shape, shape, [](int64_t own, int64_t given) { return own < 0 || own == given; });
}

void require_agrees(const Port& port, const Shape& given, std::string_view flag) {
  if (port.is_shape_tensor) {
    require(std::ssize(given) == value_count(port), "{} gives {} values for the shape tensor '{}', which has {}", flag,
            given.size(), port.name, value_count(port));
    return;
  }
  require(is_static(given), "{} gives {} for '{}', but each extent must be 0 or more", flag, to_string(given),
          port.name);
  require(agrees(port, given), "{} gives {} for '{}', but the model has {}{}", flag, to_string(given), port.name,
          to_string(port.shape),
          is_static(port.shape) ? ". To vary its shape, export the model with dynamic axes, and build it for a range"
                                : ", where -1 is free");
}

void require_in_range(const std::vector<Port>& ports, const NamedList<Shape>& shapes) {
  require_known("--shapes", shapes, "input", names_of(ports));
  for (const Port& port : ports) {
    const Shape* given = lookup(shapes, port.name);
    if (given == nullptr) continue;
    require_agrees(port, *given, "--shapes");
    require(fits_within(port.min, *given) && fits_within(*given, port.max),
            "--shapes gives {} for '{}', but the profile allows {} to {}. Select another profile with --useProfile, or "
            "build with wider --minShapes and --maxShapes",
            to_string(*given), port.name, to_string(port.min), to_string(port.max));
  }
}

bool fits_within(const Shape& a, const Shape& b) { return std::ranges::equal(a, b, std::less_equal()); }

}  // namespace trtexec
