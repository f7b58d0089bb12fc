#include "runtime/host_run.h"

#include <algorithm>
#include <deque>

#include "support/error.h"

namespace ingot {
namespace {

/// One port's memory on the device, lent to the context for as long as it lives.
class Transfer final : public OutputAllocator {
 public:
  Transfer(Context& context, int port) : context_(context), port_(port) {}
  Transfer(const Transfer&) = delete;
  ~Transfer() override {
    context_.set_address(port_, nullptr);
    if (!description().is_input) context_.set_output_allocator(port_, nullptr);
  }

  void upload(const Tensor& tensor) {
    require(tensor.dtype == description().dtype, "input '{}' is {}, but was given {}", description().name,
            description().dtype, tensor.dtype);
    context_.set_input_shape(port_, tensor.shape);
    if (description().is_shape_tensor) return context_.set_address(port_, const_cast<std::byte*>(tensor.bytes.data()));
    memory_ = DeviceMemory(placement(), tensor.bytes.size());
    if (memory_.data()) placement().device->copy(memory_.data(), tensor.bytes.data(), memory_.size(), nullptr);
    context_.set_address(port_, memory_.data());
  }

  Tensor download() const {
    Tensor tensor = Tensor::allocate(description().dtype, context_.shape(port_));
    if (tensor.bytes.size() > 0) {
      placement().device->copy(tensor.bytes.mutable_data(), memory_.data(), tensor.bytes.size(), nullptr);
      placement().device->synchronize(nullptr);
    }
    return tensor;
  }

  void* reallocate(const std::string& /*name*/, void* /*current*/, size_t bytes, size_t /*alignment*/,
                   Stream /*stream*/) override {
    memory_ = DeviceMemory(placement(), bytes);
    return memory_.data();
  }
  void notify_shape(const std::string& /*name*/, std::span<const int64_t> /*shape*/) override {}

 private:
  const Port& description() const { return context_.engine().manifest().ports[port_]; }
  const Placement& placement() const { return context_.engine().placement(); }

  Context& context_;
  int port_;
  DeviceMemory memory_;
};

}  // namespace

std::vector<Tensor> run(Context& context, std::span<const Tensor> inputs) {
  const std::vector<Port>& ports = context.engine().manifest().ports;
  const size_t expected = std::ranges::count(ports, true, &Port::is_input);
  require(inputs.size() == expected, "the engine has {} inputs, but was given {}", expected, inputs.size());

  std::deque<Transfer> transfers;
  for (int port = 0; port < ports.size(); ++port) {
    Transfer& transfer = transfers.emplace_back(context, port);
    ports[port].is_input ? transfer.upload(inputs[port]) : context.set_output_allocator(port, &transfer);
  }
  context.seed_random_operators(0);
  context.execute();

  std::vector<Tensor> outputs;
  for (size_t port = inputs.size(); port < ports.size(); ++port) outputs.push_back(transfers[port].download());
  return outputs;
}

std::vector<Tensor> run(const Plan& plan, std::shared_ptr<Device> device, std::span<const Tensor> inputs) {
  Context context(std::make_shared<Engine>(plan, Placement{std::move(device)}));
  return run(context, inputs);
}

}  // namespace ingot
