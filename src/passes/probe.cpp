#include "passes/probe.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <ranges>

#include "backends/reference/elementwise.h"
#include "backends/reference/evaluate.h"
#include "ir/strides.h"
#include "passes/match.h"
#include "support/system.h"

namespace ingot::passes {
namespace {

constexpr int64_t kRows = 4;
constexpr int64_t kMaxSampleElements = int64_t{1} << 18;

/// Ignores NaNs, and infinities unless they count.
float peak_of(std::span<const float> values, bool infinities_count) {
  const float limit = infinities_count ? INFINITY : std::numeric_limits<float>::max();
  float peak = 0;
  for (const float value : values) {
    if (std::abs(value) > peak && std::abs(value) <= limit) [[unlikely]] {
      peak = std::abs(value);
    }
  }
  return peak;
}

int64_t width_of(const Type& type) {
  return type.rank() == 0 ? 1 : std::clamp<int64_t>(type.shape.back().typical(), 1, kMaxSampleElements / kRows);
}

/// The elements of `source`, over and over, in another shape.
Tensor repeated(const Tensor& source, Ints shape) {
  Tensor result = Tensor::allocate(source.dtype, std::move(shape));
  for (size_t at = 0; at < result.bytes.size(); at += source.bytes.size()) {
    std::copy_n(source.bytes.data(), std::min(source.bytes.size(), result.bytes.size() - at),
                result.bytes.mutable_data() + at);
  }
  return result;
}

Tensor run_once(const Op& op, std::span<const Tensor> operands) {
  Graph graph;
  Builder b(graph, Builder::Mode::verbatim);
  std::vector<Value> inputs;
  for (const Tensor& operand : operands) inputs.push_back(b.input({}, operand.type()));
  return evaluate(*b.add(op, inputs).node, operands).front();
}

Tensor scaled(const Tensor& sample, double factor) {
  std::vector<double> values = sample.to_doubles();
  for (double& value : values) value *= factor;
  return Tensor::from_doubles(sample.dtype, sample.shape, values);
}

/// Whether an operand's largest value can reach the result, although the sample may miss it, as it may miss the few
/// places that a mask hides.
bool passes_on_peaks(const Node& node) {
  const auto is = [&](Fn fn) { return is_map(node.result(), fn); };
  return is_view(node.op) || node.op.is<Concat, Pad, Gather, Scatter>() || is(Fn::select) || is(Fn::add) || is(Fn::sub);
}

/// A sample is a matrix that is as wide as the last axis of the tensor for which it stands.
class Probe {
 public:
  Probe(const Graph& graph, std::span<const double> input_peaks)
      : peaks(graph.nodes().size()), samples_(graph.nodes().size()) {
    for (const auto& [input, peak] : std::views::zip(graph.inputs(), input_peaks)) peaks[input.node->id] = peak;
    parallel_for(std::ssize(peaks), [&](int64_t id) {
      const auto* constant = graph.nodes()[id]->op.as<Constant>();
      if (constant && constant->value.dtype == DType::f32) peaks[id] = peak_of(constant->value.values<float>(), false);
    });
    for (const Node* node : graph.nodes()) {
      if (!node->results.empty()) visit(*node);
    }
  }

  std::vector<double> peaks;

 private:
  void visit(const Node& node) {
    const Type& type = node.results[0];
    const auto is_empty = [](Value value) { return value.type().count().typical() <= 0; };
    const bool runs = !is_empty(node.result()) && std::ranges::none_of(node.inputs, is_empty);
    Tensor sample = runs ? run(node) : made_up(type);
    const int64_t rows = std::clamp(sample.count() / width_of(type), kRows, kMaxSampleElements / width_of(type));
    sample = repeated(converted(sample, type.dtype), {rows, width_of(type)});

    double& peak = peaks[node.id];
    if (type.dtype == DType::f32 && !node.op.is<Constant>()) {
      std::ranges::replace_if(sample.mutable_values<float>(), [](float value) { return std::isnan(value); }, 0);
      const double given = std::exchange(peak, peak_of(sample.values<float>(), true));
      if (passes_on_peaks(node)) {
        for (const Value input : node.inputs) peak = std::max(peak, peaks[input.node->id]);
      }
      const double known = node.notes.magnitude.value_or(std::max(given, peak));
      if (known != peak && std::isnormal(peak)) sample = scaled(sample, known / peak);
      peak = known;
    }
    samples_[node.id] = std::move(sample);
  }

  Tensor run(const Node& node) {
    const Op& op = node.op;
    if (const auto* constant = op.as<Constant>()) return rows_of(constant->value, width_of(node.results[0]));
    if (const auto* dims = op.as<DimValues>()) {
      return Tensor::from_integers(dims->type.dtype, {std::ssize(dims->values)}, typical(dims->values));
    }
    if (const auto* iota = op.as<Iota>()) return positions(*iota);
    if (node.inputs.empty() || op.is<If, Loop, Plugin>()) return made_up(node.results[0]);
    if (op.is<Conv, MatMul>()) return multiply(node);
    if (op.is<Attention>()) return sample_of(node.inputs[2]);  // An average of the values.

    const Tensor x = sample_of(node.inputs[0]);
    const int last = node.inputs[0].rank() - 1;
    if (is_elementwise(op) || op.is<Softmax>()) return run_once(op, aligned(node.inputs, width_of(node.results[0])));
    if (op.is<Broadcast>() && x.shape[1] == 1)
      return run_once(Broadcast{{x.shape[0], width_of(node.results[0])}}, {&x, 1});
    if (const auto* slice = op.as<Slice>(); slice && last >= 0) return columns(x, *slice);
    if (const auto* concat = op.as<Concat>()) {
      const bool sideways = concat->axis == last;
      return run_once(Concat{sideways ? 1 : 0}, aligned(node.inputs, sideways ? 0 : x.shape[1]));
    }
    if (const auto* norm = op.as<Normalize>()) {
      return run_once(Normalize{norm->axes == Ints{last} ? Ints{1} : Ints{0, 1}, norm->epsilon, norm->centered},
                      {&x, 1});
    }
    if (const auto* reduce = op.as<Reduce>()) return reduced(node, *reduce, x);
    return x;
  }

  Tensor sample_of(Value value) { return value.index == 0 ? samples_[value.node->id] : made_up(value.type()); }

  /// Samples with equally many rows, and `width` columns unless that is 0.
  std::vector<Tensor> aligned(std::span<const Value> values, int64_t width) {
    std::vector<Tensor> samples;
    int64_t rows = 0;
    for (const Value value : values) rows = std::max(rows, samples.emplace_back(sample_of(value)).shape[0]);
    if (width == 0) rows = kRows;
    for (Tensor& sample : samples) sample = repeated(sample, {rows, width == 0 ? sample.shape[1] : width});
    return samples;
  }

  Tensor made_up(const Type& type) {
    std::vector<double> values(kRows * width_of(type));
    std::normal_distribution<double> normal;
    for (double& value : values) {
      const auto byte = static_cast<double>(random_() % 256);
      if (is_float(type.dtype)) {
        value = normal(random_);
      } else {
        value = type.dtype == DType::u8 ? byte : type.dtype == DType::i8 ? byte - 128 : std::floor(byte / 128);
      }
    }
    return Tensor::from_doubles(type.dtype, {kRows, width_of(type)}, values);
  }

  /// From the last down, so that the largest is among them.
  static Tensor positions(const Iota& iota) {
    const int64_t extent = iota.type.shape[iota.axis].typical(), width = width_of(iota.type);
    Ints values(kRows * width);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const bool runs_sideways = iota.axis == iota.type.rank() - 1;
      values[i] = extent - 1 - (runs_sideways ? i % width : i / width * extent / kRows);
    }
    return Tensor::from_integers(iota.type.dtype, {kRows, width}, values);
  }

  /// Rows of `source`, taken at random.
  Tensor rows_of(const Tensor& source, int64_t width, int64_t count = kRows) {
    Tensor result = Tensor::allocate(source.dtype, {count, width});
    const int64_t row_bytes = width * size_of(source.dtype);
    for (int64_t i = 0; i < count; ++i) {
      const auto row = static_cast<int64_t>(random_() % (source.count() / width));
      std::copy_n(source.bytes.data() + row * row_bytes, row_bytes, result.bytes.mutable_data() + i * row_bytes);
    }
    return result;
  }

  static Tensor columns(const Tensor& x, const Slice& slice) {
    const int64_t start = slice.start.back().typical();
    const int64_t size = slice.size.back().typical();
    if (slice.step.back() != 1 || start < 0 || start + size > x.shape[1]) return x;
    return run_once(Slice{{0, start}, {x.shape[0], size}, {1, 1}}, {&x, 1});
  }

  static Tensor reduced(const Node& node, const Reduce& op, const Tensor& x) {
    const Type& from = node.inputs[0].type();
    Ints axes;
    if (std::ranges::contains(op.axes, from.rank() - 1)) axes.push_back(1);
    if (op.axes.size() > axes.size()) axes.insert(axes.begin(), 0);
    const Tensor result = run_once(Reduce{op.combine, axes}, {&x, 1});
    const auto terms =
        static_cast<double>(from.count().typical()) / static_cast<double>(node.results[0].count().typical());
    const auto sampled = static_cast<double>(x.count()) / static_cast<double>(result.count());
    return op.combine == Combine::sum ? scaled(result, terms / sampled) : result;
  }

  /// Each tap of a convolution's window reads a row taken at random.
  Tensor multiply(const Node& node) {
    const Tensor x = sample_of(node.inputs[0]);
    const Value weights = node.inputs[1];
    const Conv* conv = node.op.as<Conv>();
    Ints shape = typical(weights.shape());
    if (!conv) shape = {x.shape[1], width_of(weights.type())};
    const auto* constant = weights.producer<Constant>();
    const Tensor w = constant && constant->value.shape == shape ? constant->value : repeated(sample_of(weights), shape);
    if (!conv) return run_once(MatMul{}, std::array{repeated(x, {kRows, x.shape[1]}), w});

    const size_t axes = shape.size() - 2;
    const int64_t taps = w.count() / shape.front() / shape.back();
    shape.front() = kRows;
    shape.back() *= conv->groups;
    const Conv once{{Ints(axes, 1), Ints(axes, 1), Shape(axes, 0), Shape(axes, 0)}, Ints(axes, 1), conv->groups};
    return run_once(once, std::array{repeated(rows_of(x, x.shape[1], kRows * taps), shape), w});
  }

  std::vector<Tensor> samples_;
  std::mt19937_64 random_;  // NOLINT(cert-msc51-cpp): equal models must give equal engines.
};

}  // namespace

std::vector<double> probe_magnitudes(const Graph& graph, std::span<const double> input_peaks) {
  return Probe(graph, input_peaks).peaks;
}

}  // namespace ingot::passes
