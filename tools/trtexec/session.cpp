#include "session.h"

#include <ingot/engine.h>

#include "ports.h"

namespace trtexec {

/// One input or output. As an allocator, it serves an output whose size only the inference knows.
struct Session::Binding final : nvinfer1::IOutputAllocator {
  Binding(Device& device, ingot::MemoryKind kind, std::string name, DataType type, Shape shape, Layout layout)
      : device(device),
        kind(kind),
        name(std::move(name)),
        type(type),
        shape(std::move(shape)),
        layout(layout),
        is_sized(is_static(this->shape)) {
    reserve(is_sized ? bytes() : 0);
  }

  void reserve(size_t size) {
    if (memory && size <= capacity) return;
    memory = allocate(device, size, kind);
    capacity = size;
  }

  void* reallocateOutput(const char* /*name*/, void* /*current*/, uint64_t size, uint64_t /*alignment*/) override {
    reserve(size);
    return memory.get();
  }
  void notifyShape(const char* /*name*/, const nvinfer1::Dims& dims) override { shape = to_shape(dims); }

  size_t bytes() const { return byte_size(type, layout.padded(shape)); }

  Device& device;
  ingot::MemoryKind kind;
  std::string name;
  DataType type;
  Shape shape;
  Layout layout;
  bool is_sized;  ///< Whether the shape is known before the inference.
  Memory memory, pinned;
  size_t capacity = 0, pinned_bytes = 0;
};

Session::Session(Device& device, nvinfer1::ICudaEngine& engine, const NamedTensors& inputs, const RunOptions& options)
    : device_(device),
      memory_kind_(options.managed_memory ? ingot::MemoryKind::kMANAGED : ingot::MemoryKind::kDEVICE),
      implicit_batch_(engine.hasImplicitBatchDimension() ? options.batch : 0),
      stream_(make_stream(device)),
      context_(own(engine.createExecutionContext(options.allocation), "create an execution context")) {
  check(context_->setOptimizationProfileAsync(options.profile, stream()), "select the profile");
  bind_inputs(inputs);
  bind_outputs(engine);
  enqueue();
  finish();
}

Session::~Session() {
  const ErrorsExpected already_reported;
  device_.synchronize(stream());
}

void Session::bind_inputs(const NamedTensors& inputs) {
  for (const auto& [name, tensor] : inputs) {
    if (implicit_batch_ == 0) check(context_->setInputShape(name.c_str(), to_dims(tensor.shape)), "set a shape");
    if (context_->getEngine().isShapeInferenceIO(name.c_str())) {
      check(context_->setInputTensorAddress(name.c_str(), tensor.bytes.data()), "set a shape tensor");
      continue;
    }
    const Binding& input = *inputs_.emplace_back(
        std::make_unique<Binding>(device_, memory_kind_, name, tensor.type, tensor.shape, tensor.layout));
    copy_now(device_, input.memory.get(), tensor.stored_bytes().data(), input.bytes(), stream());
    check(context_->setTensorAddress(name.c_str(), input.memory.get()), "set an input's address");
    addresses_.push_back(input.memory.get());
  }
}

void Session::bind_outputs(nvinfer1::ICudaEngine& engine) {
  for (const Port& port : engine_outputs(engine, implicit_batch_)) {
    const char* name = port.name.c_str();
    const Shape shape = implicit_batch_ > 0 ? port.shape : to_shape(context_->getTensorShape(name));
    Binding& output =
        *outputs_.emplace_back(std::make_unique<Binding>(device_, memory_kind_, name, port.type, shape, port.layout));
    check(output.is_sized ? context_->setTensorAddress(name, output.memory.get())
                          : context_->setOutputAllocator(name, &output),
          "set an output's address");
    addresses_.push_back(output.memory.get());
  }
}

bool Session::try_enqueue() {
  if (graph_) return device_.launch(graph_.get(), stream());
  if (implicit_batch_ > 0) return context_->enqueue(implicit_batch_, addresses_.data(), stream(), nullptr);
  return context_->enqueueV3(stream());
}

void Session::enqueue() { check(try_enqueue(), "start an inference"); }

void Session::finish() { check(device_.synchronize(stream()) && ingot::checkStatus(*context_), "run an inference"); }

bool Session::capture_graph() {
  if (!std::ranges::all_of(outputs_, [](const auto& output) { return output->is_sized; })) return false;
  graph_ = capture(device_, stream(), [this] { return try_enqueue(); });
  return graph_ != nullptr;
}

void Session::prepare_transfers() {
  for (const auto* bindings : {&inputs_, &outputs_}) {
    for (const auto& binding : *bindings) {
      binding->pinned_bytes = binding->bytes();
      binding->pinned = allocate(device_, binding->pinned_bytes, ingot::MemoryKind::kPINNED);
      copy_now(device_, binding->pinned.get(), binding->memory.get(), binding->pinned_bytes, stream());
    }
  }
}

void Session::upload(cudaStream_t stream) {
  for (const auto& input : inputs_) {
    check(device_.copy(input->memory.get(), input->pinned.get(), input->pinned_bytes, stream), "copy an input");
  }
}

void Session::download(cudaStream_t stream) {
  for (const auto& output : outputs_) {
    check(device_.copy(output->pinned.get(), output->memory.get(), output->pinned_bytes, stream), "copy an output");
  }
}

NamedTensors Session::outputs() {
  NamedTensors tensors;
  for (const auto& output : outputs_) {
    std::string stored(output->bytes(), '\0');
    copy_now(device_, stored.data(), output->memory.get(), stored.size(), stream());
    Tensor tensor(output->type, output->shape, output->layout.restore(stored, output->shape, size_of(output->type)));
    tensor.layout = output->layout;
    tensors.push_back({output->name, std::move(tensor)});
  }
  return tensors;
}

}  // namespace trtexec
