#include "backends/cuda/generic/tile.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace ingot::cuda {
namespace {

constexpr int kParameterBits = 64;

/// The outputs that are computed from `result`.
std::vector<int> outputs_of(const Problem& problem, Value result) {
  std::vector<bool> follows(problem.group->nodes().size());
  const auto depends = [&](Value value) { return value == result || follows[value.node->id]; };
  for (const Node* node : problem.group->nodes()) follows[node->id] = std::ranges::any_of(node->inputs, depends);

  std::vector<int> outputs;
  for (int i = 0; i < problem.outputs.size(); ++i) {
    if (depends(problem.group->outputs()[i].value)) outputs.push_back(i);
  }
  return outputs;
}

}  // namespace

Axes all_axes(int rank) {
  Axes axes(rank);
  std::ranges::iota(axes, 0);
  return axes;
}

Shape extents_of(const Shape& shape, const Axes& axes) {
  Shape extents;
  for (const int axis : axes) extents.push_back(shape[axis]);
  return extents;
}

Tile::Tile(KernelWriter& writer, const Problem& problem) : writer_(writer), problem_(problem) {}

Index Tile::parameter(const Dim& extent) {
  const int number = static_cast<int>(parameter_types_.size());
  parameter_types_.push_back(index_type(extent));
  return indexer_.variable({fmt::format("i{}", number)}, extent, uint64_t{1} << (number % kParameterBits), number);
}

Elements Tile::argument(DType dtype, size_t count) {
  const std::string name = fmt::format("a{}", arguments_.size());
  arguments_.push_back(fmt::format("const Array<{}, {}>& {}", type_name(dtype), count, name));
  Elements elements;
  for (size_t i = 0; i < count; ++i) elements.push_back({fmt::format("{}.at[{}]", name, i), true});
  return elements;
}

Points Tile::spread(const Points& points, const Shape& shape, const Axes& axes, const Index& first, int64_t count,
                    int64_t step) {
  const Shape extents = extents_of(shape, axes);
  Points result(points.size() * count);
  for (int64_t i = 0; i < count; ++i) {
    const Index flat = first + i * step;
    const Code inside = indexer_.is_less(flat, product(extents));
    const std::vector<Index> coordinates = indexer_.unflatten(flat, extents);
    for (size_t j = 0; j < points.size(); ++j) {
      Point& point = result[j * count + i] = {points[j].at, statements_.both(points[j].guard, inside)};
      for (size_t k = 0; k < axes.size(); ++k) point.at[axes[k]] = coordinates[k];
    }
  }
  return result;
}

Point Tile::point(const Shape& shape, const Index& flat) {
  const int rank = static_cast<int>(shape.size());
  return spread(origin(rank), shape, all_axes(rank), flat)[0];
}

Point Tile::under_window(const Point& result, const Point& tap, const Window& window, Value x,
                         const Ints& input_dilations) {
  Point source{result.at, statements_.both(result.guard, tap.guard)};
  const auto require = [&](const Code& condition) { source.guard = statements_.both(source.guard, condition); };
  for (size_t i = 0; i < tap.at.size(); ++i) {
    const Index position =
        result.at[i + 1] * window.strides[i] + tap.at[i] * window.dilations[i] - window.pad_before[i];
    const int64_t spacing = input_dilations.empty() ? 1 : input_dilations[i];
    require(indexer_.is_within(position, x.shape()[i + 1] * spacing));
    const auto [element, gap] = indexer_.divide(position, spacing);
    require(indexer_.is_less(gap, 1));
    source.at[i + 1] = element;
  }
  return source;
}

void Tile::guard(Points& points, const Index& index, const Dim& extent) {
  const Code inside = indexer_.is_less(index, extent);
  for (Point& point : points) point.guard = statements_.both(point.guard, inside);
}

void Tile::declare_reader(std::string_view name, Value value, const Points& points, DType dtype,
                          std::optional<std::string> fill) && {
  const Elements fills = fill ? Elements(points.size(), {*fill}) : Elements();
  std::move(*this).declare_reader(name, dtype, evaluator_.evaluate_or(value, points, dtype, fills));
}

void Tile::declare_reader(std::string_view name, DType dtype, const Elements& elements) && {
  statements_.perform(fmt::format("return {{{{{}}}}};", fmt::join(elements, ", ")));
  declare(name, fmt::format("Array<{}, {}> read", type_name(dtype), elements.size()));
}

void Tile::declare_writer(std::string_view name, Value result, const Points& points, DType dtype) && {
  std::move(*this).declare_writer(name, result, points, dtype, argument(dtype, points.size()));
}

void Tile::declare_writer(std::string_view name, Value result, const Points& points, DType dtype,
                          Elements elements) && {
  for (Code& element : elements) element = evaluator_.convert(element, dtype, result.dtype());
  evaluator_.bind(result, points, std::move(elements));
  store(outputs_of(problem_, result), points);
  declare(name, "void write");
}

void Tile::declare_map(std::string_view name, std::span<const int> outputs, const Points& points) && {
  store(outputs, points);
  declare(name, "void run");
}

void Tile::store(std::span<const int> outputs, const Points& points) {
  // No load can be moved ahead of a store, so all of them come first.
  std::vector<Elements> results;
  for (const int output : outputs) results.push_back(evaluator_.evaluate_output(output, points));
  for (size_t i = 0; i < outputs.size(); ++i) evaluator_.store(outputs[i], points, results[i]);
}

void Tile::declare(std::string_view name, std::string_view function) {
  std::string members;
  std::string arguments;
  std::string initializers;
  for (size_t i = 0; i < parameter_types_.size(); ++i) {
    members += fmt::format("  const {} i{};\n", parameter_types_[i], i);
    arguments += fmt::format(", {} i{}", parameter_types_[i], i);
    initializers += fmt::format(", i{0}(i{0})", i);
  }
  writer_.line("struct {} {{\n  const Params& p;\n{}{}", name, members, statements_.early());
  writer_.line("  __device__ __forceinline__ {}(const Params& p{}) : p(p){} {{}}", name, arguments, initializers);
  writer_.line("  __device__ __forceinline__ {}({}) const {{\n{}  }}\n}};", function, fmt::join(arguments_, ", "),
               statements_.late());
}

std::optional<Grain> grain_of(const Problem& problem, Value value) {
  KernelWriter discarded("");
  Tile probe(discarded, problem);
  Point point;
  for (const Dim& extent : value.shape()) point.at.push_back(probe.parameter(extent));
  probe.evaluator().evaluate(value, {point});

  std::map<std::pair<int, DType>, double> bytes;
  for (const auto& [input, offset] : probe.evaluator().reads()) {
    if (offset.fastest_parameter() < 0) continue;
    const DType dtype = problem.inputs[input].type.dtype;
    auto size = static_cast<double>(size_of(dtype));
    for (int axis = 0; axis < value.rank(); ++axis) {
      if ((offset.parameters() >> (axis % kParameterBits)) & 1)
        size *= static_cast<double>(value.shape()[axis].typical());
    }
    bytes[{offset.fastest_parameter(), dtype}] += size;
  }
  if (bytes.empty()) return std::nullopt;
  const auto [axis, dtype] = std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
  return Grain{axis, dtype};
}

}  // namespace ingot::cuda
