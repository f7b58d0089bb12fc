#include "api/accuracy.h"

#include "api/engine.h"
#include "build/accuracy.h"
#include "network/conversions.h"

namespace ingot {
namespace api {
namespace {

class ClientAccuracyReport final : public IAccuracyReport {
 public:
  explicit ClientAccuracyReport(AccuracyReport report) : report_(std::move(report)) {}

  bool passed() const noexcept override { return report_.passed; }
  const char* getText() const noexcept override { return report_.text.c_str(); }
  int32_t getNbCureLayers() const noexcept override { return static_cast<int32_t>(report_.cure.size()); }
  const char* getCureLayer(int32_t index) const noexcept override {
    return index >= 0 && index < getNbCureLayers() ? report_.cure[index].c_str() : nullptr;
  }
  bool cureNeedsNoTf32() const noexcept override { return report_.cure_needs_no_tf32; }

 private:
  AccuracyReport report_;
};

std::vector<Tensor> copy_inputs(const SharedEngine& engine, const HostTensor* inputs) {
  std::vector<Tensor> tensors;
  for (const Port& port : engine.manifest().ports) {
    if (!port.is_input) break;
    require(inputs != nullptr, "the inputs are null");
    const HostTensor& input = inputs[tensors.size()];
    const Ints shape = engine.packings[tensors.size()].stored(to_ints(input.dims));
    tensors.push_back(copy_input(port.name, port.dtype, shape, input.data));
  }
  return tensors;
}

}  // namespace

Tensor copy_input(std::string_view name, DType dtype, const Ints& shape, const void* data) {
  require(std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }), "input '{}' has a negative extent",
          name);
  Tensor tensor{dtype, shape};
  tensor.bytes = Blob::copy_of(borrow(data, tensor.count() * size_of(dtype)).bytes());
  return tensor;
}

}  // namespace api

IAccuracyReport* checkAccuracy(const nvinfer1::ICudaEngine& engine, int32_t profile, const HostTensor* inputs,
                               double tolerance) noexcept {
  return static_cast<const api::Reporting<nvinfer1::ICudaEngine>&>(engine).reporter().attempt(__func__, [&] {
    const api::SharedEngine& shared = *api::shared_of(engine);
    api::item_at(shared.manifest().profiles, profile, "profiles");
    const std::vector<Tensor> tensors = api::copy_inputs(shared, inputs);
    return new api::ClientAccuracyReport(check_accuracy(shared.engine, profile, tensors, tolerance));
  });
}

}  // namespace ingot
