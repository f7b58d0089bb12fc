// Describes the steps of a plan, for IEngineInspector and ingot::describeLayers.

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "api/context.h"
#include "api/network_definition.h"
#include "ingot/engine.h"
#include "support/hash.h"

namespace ingot::api {
namespace {

using Json = nlohmann::ordered_json;

/// Names come from users' models, and need not be UTF-8.
std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

std::string precision_name(DType dtype) {
  if (dtype == DType::boolean) return "BOOL";
  if (dtype == DType::bf16) return "BF16";
  const char* family = is_float(dtype) ? "FP" : is_signed(dtype) ? "INT" : "UINT";
  return fmt::format("{}{}", family, size_of(dtype) * 8);
}

std::string layer_type(const Problem& problem) {
  const Node* core = problem.core();
  const auto computes = [](const Node* node) { return node->op.is<Map>(); };
  if (!core) return std::ranges::any_of(problem.group->nodes(), computes) ? "PointWise" : "Reformat";
  if (core->op.is<Conv>()) return "Convolution";
  if (core->op.is<MatMul>()) return "MatrixMultiply";
  if (core->op.is<Pool>()) return "Pooling";
  std::string name(core->op.name());
  name.front() = static_cast<char>(std::toupper(name.front()));
  return name;
}

/// What products multiply in, and otherwise what the step writes.
DType precision_of(const Problem& problem) {
  const Node* core = problem.core();
  if (core && core->op.is<Conv, MatMul, Attention>()) return core->inputs[0].dtype();
  return (problem.outputs.empty() ? problem.inputs : problem.outputs).front().type.dtype;
}

Shape kernel_size(const Node* core) {
  if (core && core->op.is<Pool>()) return to_shape(core->op.as<Pool>()->size);
  if (!core || !core->op.is<Conv>()) return {};
  const Shape& weights = core->inputs[1].shape();
  return {weights.begin() + 1, weights.end() - 1};
}

/// Of products only: all else is bound by memory.
Dim flops(const Node* core) {
  if (!core || !core->op.is<Conv, MatMul, Attention>()) return 0;
  const Dim outputs = core->results[0].count();
  const Shape& second = core->inputs[1].shape();
  if (core->op.is<Conv>()) return 2 * outputs * product(std::span(second).subspan(1));
  if (core->op.is<MatMul>()) return 2 * outputs * core->inputs[0].shape().back();
  return 2 * (core->inputs[0].type().count() + outputs) * second[1];
}

/// The keys that TensorRT has for a convolution or a pooling.
Json window_keys(const Node* core, std::span<const int64_t> symbols) {
  if (!core || !core->op.is<Conv, Pool>()) return Json::object();
  const auto* conv = core->op.as<Conv>();
  const Window& window = conv ? conv->window : core->op.as<Pool>()->window;
  Json keys{{"PaddingMode", "kEXPLICIT_ROUND_DOWN"},
            {"PrePadding", evaluate(window.pad_before, symbols)},
            {"PostPadding", evaluate(window.pad_after, symbols)},
            {"Stride", window.strides},
            {"Dilation", window.dilations}};
  if (!conv) return keys;
  const Type& weights = core->inputs[1].type();
  keys["OutMaps"] = weights.shape.front().evaluate(symbols);
  keys["Groups"] = conv->groups;
  keys["Weights"] = {{"Type", precision_name(weights.dtype)}, {"Count", weights.count().evaluate(symbols)}};
  return keys;
}

/// The steps of one plan, at a context's shapes where it has some, and else at the profile's opt.
class PlanView {
 public:
  /// Other shapes may run other steps than opt does, but layers that are asked for by index are those of getNbLayers.
  enum class Steps { of_context, of_opt };

  /// A null `program` stands for the plan's own.
  PlanView(const Manifest& manifest, std::shared_ptr<const Plan> plan, std::shared_ptr<const Program> program = {})
      : manifest_(manifest),
        plan_(std::move(plan)),
        program_(program ? std::move(program) : std::shared_ptr<const Program>(plan_, &plan_->program)),
        symbols_(plan_->symbols->typical_values()) {
    for (const Step& step : program_->steps) {
      if (is_layer(step)) steps_.push_back(&step);
    }
  }

  PlanView(const Engine& engine, const Context* context, Steps steps = Steps::of_context)
      : PlanView(engine.manifest(), engine.plan(context ? context->profile() : 0),
                 context && steps == Steps::of_context ? context->program() : nullptr) {
    if (!context) return;
    for (const auto& [port, input] : std::views::enumerate(plan_->program.inputs)) {
      const Ints shape = context->shape(static_cast<int>(port));
      for (const auto& [dim, extent] : std::views::zip(input.type.shape, shape)) {
        if (dim.symbol() && extent >= 0) symbols_[dim.symbol()->id] = extent;
      }
    }
  }

  std::span<const Step* const> steps() const { return steps_; }

  Json describe(const Step& step) const {
    const Node* core = step.problem.core();
    const std::string tactic = step.runs_on_device() ? format_as(step.tactic) : "";
    Json json{{"Name", step_name(step)},
              {"LayerType", layer_type(step.problem)},
              {"Precision", precision_name(precision_of(step.problem))},
              {"Inputs", describe(step.problem.inputs, step.inputs)},
              {"Outputs", describe(step.problem.outputs, step.outputs)},
              {"ParameterType", layer_type(step.problem)},
              {"Kernel", evaluate(kernel_size(core), symbols_)}};
    json.update(window_keys(core, symbols_));
    json.update({{"Flops", flops(core).evaluate(symbols_)},
                 {"TacticName", tactic},
                 {"TacticValue", "0x" + digest(tactic).substr(0, 16)},
                 {"Metadata", metadata_of(step)},
                 {"Sources", step.sources}});
    return json;
  }

  std::string describe_all(nv::LayerInformationFormat format) const {
    std::vector<std::string> bindings;
    for (const Port& port : manifest_.ports) {
      if (!port.name.starts_with(kDebugPrefix)) bindings.push_back(port.name);
    }
    if (format == nv::LayerInformationFormat::kJSON) {
      Json json{{"Layers", Json::array()}, {"Bindings", bindings}};
      for (const Step* step : steps_) json["Layers"].push_back(describe(*step));
      return dump(json);
    }
    std::string text = "Layers:\n";
    for (const Step* step : steps_) text += line(*step) + '\n';
    return fmt::format("{}\nBindings:\n{}\n", text, fmt::join(bindings, "\n"));
  }

  std::string line(const Step& step) const {
    const auto types = [&](const std::vector<Operand>& operands) {
      std::vector<Type> concrete;
      concrete.reserve(operands.size());
      for (const Operand& operand : operands) {
        concrete.emplace_back(operand.type.dtype, to_shape(evaluate(operand.type.shape, symbols_)));
      }
      return fmt::format("{}", fmt::join(concrete, ", "));
    };
    return fmt::format("Name: {}, LayerType: {}, Inputs: {}, Outputs: {}, TacticName: {}", step_name(step),
                       layer_type(step.problem), types(step.problem.inputs), types(step.problem.outputs),
                       step.runs_on_device() ? format_as(step.tactic) : "none");
  }

 private:
  /// That of the layers which the step absorbed, between ASCII's unit separators as TensorRT has it.
  std::string metadata_of(const Step& step) const {
    std::vector<std::string> parts;
    for (const std::string& source : step.sources) {
      const auto found = manifest_.settings.attributes.find(metadata_key(source));
      if (found != manifest_.settings.attributes.end()) parts.push_back(found->second);
    }
    return fmt::format("{}", fmt::join(parts, "\x1f"));
  }

  Json describe(const std::vector<Operand>& operands, const std::vector<Location>& locations) const {
    static constexpr std::array kMemory{"input", "output", "constant", "arena", "dynamic"};
    const Program& program = *program_;
    Json list = Json::array();
    for (const auto& [operand, location] : std::views::zip(operands, locations)) {
      const Buffer& buffer = program.buffers[location.buffer];
      const char* memory = kMemory.at(std::to_underlying(buffer.kind));
      std::string name = fmt::format("{}{}", memory, location.buffer);
      if (buffer.kind == Buffer::Kind::input) name = program.inputs[buffer.index].name;
      if (buffer.kind == Buffer::Kind::output) name = program.outputs[buffer.index].name;
      list.push_back(
          {{"Name", name},
           {"Location", "Device"},
           {"Dimensions", evaluate(operand.type.shape, symbols_)},
           {"Format/Datatype",
            (operand.is_dense() ? "Row major linear " : "Strided ") + precision_name(operand.type.dtype)},
           {"Bytes", distinct_bytes(operand)},
           {"Memory", memory},
           {"Buffer", location.buffer},
           {"Offset", (buffer.kind == Buffer::Kind::arena ? buffer.index : 0) + location.offset.evaluate(symbols_)}});
    }
    return list;
  }

  /// What is broadcast counts once.
  int64_t distinct_bytes(const Operand& operand) const {
    int64_t bytes = size_of(operand.type.dtype);
    for (const auto& [extent, stride] : std::views::zip(operand.type.shape, operand.strides)) {
      if (stride != 0) bytes *= extent.evaluate(symbols_);
    }
    return bytes;
  }

  const Manifest& manifest_;
  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<const Program> program_;
  Ints symbols_;
  std::vector<const Step*> steps_;
};

class Inspector final : public Reporting<nv::IEngineInspector> {
 public:
  Inspector(std::shared_ptr<SharedEngine> shared, const Reporter& parent)
      : Reporting(parent), shared_(std::move(shared)) {}

  bool setExecutionContext(const nv::IExecutionContext* context) noexcept override {
    return attempt(__func__, [&] {
      require(!context || &context_of(*context)->engine() == &engine(), "the context belongs to another engine");
      handle_ = context;
      context_ = context ? context_of(*context) : nullptr;
    });
  }
  const nv::IExecutionContext* getExecutionContext() const noexcept override { return context() ? handle_ : nullptr; }

  const char* getLayerInformation(int32_t index, nv::LayerInformationFormat format) const noexcept override {
    return attempt(__func__, [&] {
      const PlanView view(engine(), context(), PlanView::Steps::of_opt);
      const Step& step = *item_at(view.steps(), index, "layers");
      return keep(format == nv::LayerInformationFormat::kJSON ? dump(view.describe(step)) : view.line(step));
    });
  }
  const char* getEngineInformation(nv::LayerInformationFormat format) const noexcept override {
    return attempt(__func__, [&] { return keep(PlanView(engine(), context()).describe_all(format)); });
  }

 private:
  const Engine& engine() const { return *shared_->engine; }
  const Context* context() const { return context_.lock().get(); }
  const char* keep(std::string text) const { return (text_ = std::move(text)).c_str(); }

  std::shared_ptr<SharedEngine> shared_;
  const nv::IExecutionContext* handle_ = nullptr;
  std::weak_ptr<const Context> context_;
  mutable std::string text_;
};

}  // namespace

nv::IEngineInspector* make_inspector(std::shared_ptr<SharedEngine> shared, const Reporter& parent) {
  return new Inspector(std::move(shared), parent);
}

}  // namespace ingot::api

nvinfer1::IHostMemory* ingot::describeLayers(nvinfer1::IExecutionContext& context) noexcept {
  return api::reporter_of(context).attempt(__func__, [&] {
    const Context& inner = *api::context_of(context);
    return api::host_memory(
        Blob::copy_of(api::PlanView(inner.engine(), &inner).describe_all(nvinfer1::LayerInformationFormat::kJSON)));
  });
}

nvinfer1::IHostMemory* ingot::describeStoredLayers(const void* data, size_t size, const char* target,
                                                   nvinfer1::LayerInformationFormat format,
                                                   nvinfer1::ILogger& logger) noexcept {
  return api::Reporter(logger).attempt(__func__, [&] {
    const EngineFile file = EngineFile::read(api::borrow(data, size));
    const std::vector<std::string> targets = file.targets();
    require(!targets.empty(), "the engine has no plan by this release of Ingot");
    const std::string_view wanted = api::text_of(target);
    const std::vector<Plan> plans = file.plans(std::ranges::contains(targets, wanted) ? wanted : targets.front());
    require(!plans.empty(), "the engine's plan has no profile");
    const api::PlanView view(file.manifest(), std::make_shared<Plan>(plans.front()));
    return api::host_memory(Blob::copy_of(view.describe_all(format)));
  });
}
