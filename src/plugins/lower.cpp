#include "plugins/lower.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>

#include "plugins/adapter.h"
#include "plugins/kernel.h"
#include "plugins/stock.h"
#include "support/hash.h"

namespace ingot {
namespace {

constexpr double kLargestInt8 = 127;

/// Settles the dtype and the format of each of a plugin's tensors, from the first to the last. Another format costs
/// a copy on each side, so one is offered only if the plugin takes no combination that is all linear.
class Negotiation {
 public:
  /// `magnitudes` has one entry a tensor.
  Negotiation(PluginAdapter& plugin, std::span<const Type> declared, int input_count,
              std::span<const std::optional<double>> magnitudes, std::span<const DType> precisions, bool only_linear)
      : types(declared.begin(), declared.end()),
        state{.scales = std::vector<float>(declared.size(), 1), .packings = std::vector<Packing>(declared.size())},
        plugin_(plugin),
        declared_(declared),
        input_count_(input_count) {
    for (size_t i = 0; i < declared.size(); ++i) {
      if (magnitudes[i] > 0) state.scales[i] = static_cast<float>(*magnitudes[i] / kLargestInt8);
      choices_.push_back(choices_for(declared[i].dtype, precisions, magnitudes[i] > 0));
    }
    if (settle(0, kLinear) || (!only_linear && settle(0, ~0U))) return;
    throw Error(ErrorCode::kUnsupported, "it accepts {} {} in none of {}, in any format that fits its shape",
                furthest_ < input_count ? "input" : "output",
                furthest_ < input_count ? furthest_ : furthest_ - input_count, choices_[furthest_])
        .hint("allow the precision that it needs in the builder's config; INT8 also needs the tensors' ranges");
  }

  PluginTensors tensors() const { return PluginTensors::of(types, input_count_, state); }

  std::vector<Type> types;  ///< With their stored shapes.
  PluginState state;        ///< Only the scales and the packings.

 private:
  static constexpr nvinfer1::TensorFormats kLinear = 1;

  static std::vector<DType> choices_for(DType declared, std::span<const DType> precisions, bool has_range) {
    if (declared == DType::i64) return {DType::i64, DType::i32};  // Older plugins know only 32 bits.
    if (!is_float(declared)) return {declared};
    std::vector<DType> choices;
    const auto offer = [&](DType dtype) {
      if (!std::ranges::contains(choices, dtype)) choices.push_back(dtype);
    };
    for (const DType dtype : precisions) {
      if (dtype == DType::i8 ? has_range : is_float(dtype) && size_of(dtype) > 1) offer(dtype);
    }
    offer(declared);
    offer(DType::f32);
    return choices;
  }

  bool settle(int position, nvinfer1::TensorFormats formats) {
    constexpr int kMaxQuestions = 100'000;
    if (position == types.size()) return true;
    furthest_ = std::max(furthest_, position);
    const Shape& shape = declared_[position].shape;
    for (const DType dtype : choices_[position]) {
      for (const Packing& packing : Packing::choices(formats, shape)) {
        if (++questions_ > kMaxQuestions) return false;
        types[position] = {dtype, packing.stored(shape)};
        state.packings[position] = packing;
        if (plugin_.supports(position, tensors()) && settle(position + 1, formats)) return true;
      }
    }
    return false;
  }

  PluginAdapter& plugin_;
  std::span<const Type> declared_;
  int input_count_;
  std::vector<std::vector<DType>> choices_;
  int furthest_ = 0, questions_ = 0;
};

/// Between the dtype that the graph has for a tensor and the one that the plugin wants, either way.
Value convert(Builder& b, Value x, DType to, float scale) {
  if (x.dtype() == to) return x;
  if (x.dtype() == DType::i8 || to == DType::i8) {
    const Value scales = b.full({DType::f32, x.shape()}, scale), zeros = b.full({DType::i8, x.shape()}, 0);
    if (to == DType::i8) return b.add(Quantize{}, {b.cast(x, DType::f32), scales, zeros});
    return b.cast(b.add(Dequantize{}, {x, scales, zeros}), to);
  }
  if (to == DType::i32) {
    x = b.map(Fn::min, {b.map(Fn::max, {x, b.scalar(DType::i64, INT32_MIN)}), b.scalar(DType::i64, INT32_MAX)});
  }
  const Value converted = b.cast(x, to);
  // The note makes an overflow a fault, as it is for any tensor that Ingot itself chose to store narrow.
  if (to == DType::f16 && converted.producer<Cast>()) b.notes_of(converted).storage = to;
  return converted;
}

/// Seconds that one run takes at the typical shapes, on zeros. Infinity if it fails.
double time_tactic(PluginAdapter& plugin, const PluginState& state, const Plugin& op, std::span<const Type> types,
                   const SymbolTable& symbols, const std::shared_ptr<Device>& device) try {
  std::vector<std::shared_ptr<void>> memory;
  const auto zeros = [&](int64_t bytes) {
    const std::vector<std::byte> host(std::max<int64_t>(bytes, 1));
    void* address = memory.emplace_back(device->allocate(host.size()), [&](void* p) { device->free(p); }).get();
    device->copy(address, host.data(), host.size(), nullptr);
    return address;
  };
  std::vector<void*> addresses(types.size());
  std::ranges::transform(types, addresses.begin(), [&](const Type& type) { return zeros(type.bytes().typical()); });
  const Ints values = symbols.typical_values();
  const Invocation call{values, std::span(addresses).first(types.size() - op.results.size()),
                        std::span(addresses).last(op.results.size()), zeros(op.workspace.typical())};
  const std::unique_ptr<Kernel> kernel = attach_plugin(plugin, state, types, device);

  constexpr int kRuns = 10;
  std::chrono::duration<double> best(INFINITY);
  for (int run = 0; run < kRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    kernel->run(call);
    device->synchronize(nullptr);
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
} catch (const Error&) {
  return INFINITY;
}

int32_t choose_tactic(PluginAdapter& plugin, PluginState state, const Plugin& op, std::span<const Type> types,
                      const SymbolTable& symbols, const PluginOptions& options) {
  const std::vector<int32_t> tactics = plugin.tactics();
  if (tactics.empty()) return 0;
  const std::shared_ptr<Device>& device = options.device;
  if (tactics.size() == 1 || !device || (device->uses_host_memory() && !plugin.host_plugin())) return tactics.front();

  const std::string key = digest(fmt::format("{} {} {} {} {} {}", device->name(), plugin.id(), types,
                                             symbols.typical_values(), tactics, state.encode().bytes.text()));
  if (const auto entry = options.cache ? options.cache->find(key) : std::nullopt) {
    if (std::ranges::contains(tactics, entry->tactic["tactic"])) return static_cast<int32_t>(entry->tactic["tactic"]);
  }
  std::pair<double, int32_t> best{INFINITY, 0};
  for (const int32_t tactic : tactics) {
    state.tactic = tactic;
    best = std::min(best, {time_tactic(plugin, state, op, types, symbols, device), tactic});
  }
  if (best.first == INFINITY) return tactics.front();  // Zeros may not suit it. A real failure shows in the first run.
  if (options.cache) options.cache->insert(key, {{"plugin", {{"tactic", best.second}}}, best.first * 1e6});
  return best.second;
}

/// Adds one plugin to a graph.
class PluginLowering {
 public:
  PluginLowering(Builder& b, PluginAdapter& plugin, const PluginOptions& options)
      : b_(b), plugin_(plugin), options_(options), expressions_(b) {}

  std::vector<Value> lower(std::vector<Value> inputs, std::span<const Value> shape_inputs) {
    const PluginId id = plugin_.id();
    Plugin op{id.name, id.version, id.name_space, Tensor::allocate(DType::u8, {0})};
    const std::vector<Type> outputs = declared_outputs(inputs, shape_inputs, op);
    for (const Type& output : outputs) op.results.push_back({output.dtype, largest(output.shape)});

    const PluginState state = options_.for_build ? configure(inputs, op) : PluginState();
    std::vector<Value> results = b_.add_node(op, inputs);
    read_sizes(results);
    for (size_t i = 0; i < results.size(); ++i) {
      if (options_.for_build) results[i] = state.packings[inputs.size() + i].unpack(b_, results[i]);
      results[i] = cut(results[i], outputs[i].shape);
      if (options_.for_build) results[i] = convert(b_, results[i], outputs[i].dtype, state.scales[inputs.size() + i]);
    }
    return results;
  }

 private:
  std::vector<Type> declared_outputs(std::span<const Value> inputs, std::span<const Value> shape_inputs, Plugin& op) {
    std::vector<DType> input_dtypes;
    std::vector<Shape> input_shapes, shape_values;
    for (const Value input : inputs) {
      input_dtypes.push_back(input.dtype());
      input_shapes.push_back(input.shape());
    }
    for (const Value input : shape_inputs) {
      const std::optional<std::vector<Dim>> values = known_dims(input);
      require(values.has_value(), "its shape input {} depends on data, not on shapes alone", shape_values.size());
      shape_values.push_back(*values);
      op.shape_values.insert(op.shape_values.end(), values->begin(), values->end());
    }
    const std::vector<DType> dtypes = plugin_.output_dtypes(input_dtypes);
    const std::vector<Shape> shapes = plugin_.output_shapes(input_shapes, shape_values, expressions_);
    require(!dtypes.empty() && dtypes.size() == shapes.size(), "it has no outputs");
    std::vector<Type> outputs;
    for (size_t i = 0; i < dtypes.size(); ++i) {
      for (const Dim& extent : shapes[i])
        b_.require_less_equal(0, extent, "an extent of a plugin's output is negative");
      outputs.push_back({dtypes[i], shapes[i]});
    }
    return outputs;
  }

  /// Converts the inputs to the dtypes and formats agreed, completes `op`, and returns what its state holds.
  PluginState configure(std::vector<Value>& inputs, Plugin& op) {
    std::vector<Type> declared;
    std::vector<std::optional<double>> magnitudes;
    for (const Value input : inputs) {
      declared.push_back(input.type());
      magnitudes.push_back(input.index == 0 ? input.node->notes.magnitude : std::nullopt);
    }
    declared.insert(declared.end(), op.results.begin(), op.results.end());
    magnitudes.insert(magnitudes.end(), options_.output_magnitudes.begin(), options_.output_magnitudes.end());
    magnitudes.resize(declared.size());

    const bool has_sizes = !expressions_.size_tensors().empty();
    const Negotiation agreed(plugin_, declared, std::ssize(inputs), magnitudes, options_.precisions, has_sizes);
    PluginState state = agreed.state;
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = state.packings[i].pack(b_, convert(b_, inputs[i], agreed.types[i].dtype, state.scales[i]));
    }
    op.results.assign(agreed.types.begin() + std::ssize(inputs), agreed.types.end());

    plugin_.configure(agreed.tensors());
    op.workspace = plugin_.workspace_bytes(agreed.tensors());
    require(op.workspace.typical() >= 0, "it asks for {} bytes of workspace", uint64_t(op.workspace.typical()));
    plugin_.save(state);
    check_aliases(state, agreed.types, std::ssize(inputs));
    state.tactic = choose_tactic(plugin_, state, op, agreed.types, *b_.graph().symbols(), options_);
    op.state = state.encode();
    return state;
  }

  /// With each data-dependent extent at its upper bound.
  Shape largest(Shape shape) const {
    for (Dim& extent : shape) {
      extent = extent.substitute([&](const Symbol& symbol) {
        const auto sizes = expressions_.size_tensors();
        const auto size = std::ranges::find(sizes, Dim(symbol), &ExprBuilder::SizeTensor::symbol);
        return size == sizes.end() ? Dim(symbol) : size->upper;
      });
    }
    return shape;
  }

  void read_sizes(std::span<const Value> results) {
    for (const ExprBuilder::SizeTensor& size : expressions_.size_tensors()) {
      require(size_t(size.output) < results.size() && is_integer(results[size.output].dtype()) &&
                  results[size.output].type().count() == 1,
              "its size tensor, output {}, must be an integer scalar", size.output);
      b_.add_node(ReadDims{{size.symbol}}, {results[size.output]});
      b_.require_less_equal(size.symbol, size.upper, "a plugin's size tensor exceeds the bound that it declared");
    }
  }

  /// The plugin writes a data-dependent output densely, at the start of its memory.
  Value cut(Value result, const Shape& shape) {
    if (result.shape() == shape) return result;
    return b_.reshape(b_.slice(b_.reshape(result, {result.type().count()}), 0, 0, product(shape)), shape);
  }

  Builder& b_;
  PluginAdapter& plugin_;
  const PluginOptions& options_;
  ExprBuilder expressions_;
};

/// An implicit batch has an extent of 1 in tensors that are the same for all items. A plugin gets them repeated.
std::vector<Value> with_whole_batch(Builder& b, std::span<const Value> inputs, const PluginOptions& options) {
  std::vector<Value> whole(inputs.begin(), inputs.end());
  if (!options.implicit_batch) return whole;
  Dim batch = 1;
  for (const Value input : inputs) batch = broadcast(batch, input.shape().front());
  for (Value& input : whole) {
    Shape shape = input.shape();
    shape.front() = batch;
    input = b.broadcast(input, shape);
  }
  return whole;
}

std::vector<Value> add_adapted(Builder& b, PluginAdapter& plugin, std::vector<Value> inputs,
                               std::span<const Value> shape_inputs, const PluginOptions& options) {
  return in_plugin(plugin.id(),
                   [&] { return PluginLowering(b, plugin, options).lower(std::move(inputs), shape_inputs); });
}

}  // namespace

std::vector<Value> add_plugin(Builder& b, const nvinfer1::IPluginV2& plugin, std::span<const Value> inputs,
                              const PluginOptions& options) {
  return call_plugin([&] {
    std::vector<Value> whole = with_whole_batch(b, inputs, options);
    if (auto results = lower_stock_plugin(b, plugin, whole)) return *std::move(results);
    return add_adapted(b, *adapt(plugin), std::move(whole), {}, options);
  });
}

std::vector<Value> add_plugin(Builder& b, nvinfer1::IPluginV3& plugin, std::span<const Value> inputs,
                              std::span<const Value> shape_inputs, const PluginOptions& options) {
  return call_plugin(
      [&] { return add_adapted(b, *adapt(plugin), with_whole_batch(b, inputs, options), shape_inputs, options); });
}

}  // namespace ingot
