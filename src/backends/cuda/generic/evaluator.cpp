#include "backends/cuda/generic/evaluator.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "backends/cuda/generic/tiling.h"
#include "ir/strides.h"
#include "support/error.h"

namespace ingot::cuda {
namespace {

std::string key_of(const Points& points) {
  std::string key;
  for (const Point& point : points) key += fmt::format("{}?{};", point.guard, fmt::join(point.at, ","));
  return key;
}

Code zero(DType dtype) { return {fmt::format("zero<{}>()", type_name(dtype))}; }

/// Whether the value is zero by itself where a guard is false, as loads are.
bool vanishes_unguarded(Value value) {
  const Op& op = value.node->op;
  return op.is<Input>() || ((op.is<Cast>() || is_view(op)) && vanishes_unguarded(value.operand(0)));
}

// ---- Views

/// Only the axes that a reshape merges or splits pass through a flat index.
std::vector<Index> reshape_source(Indexer& indexer, std::span<const Index> at, std::span<const Dim> to,
                                  std::span<const Dim> from) {
  for (size_t i = 1; i < to.size(); ++i) {
    for (size_t j = 1; j < from.size(); ++j) {
      if (product(to.subspan(i)) != product(from.subspan(j))) continue;
      std::vector<Index> source = reshape_source(indexer, at.first(i), to.first(i), from.first(j));
      const std::vector<Index> inner = reshape_source(indexer, at.subspan(i), to.subspan(i), from.subspan(j));
      source.insert(source.end(), inner.begin(), inner.end());
      return source;
    }
  }
  return indexer.unflatten(Indexer::dot(at, dense_strides(to)), from);
}

/// The coordinates in a view's operand of the element `at`.
std::vector<Index> view_source(Indexer& indexer, const Node& view, const std::vector<Index>& at) {
  const Shape& from = view.inputs[0].shape();
  const Shape& to = view.results[0].shape;
  if (view.op.is<Reshape>()) return reshape_source(indexer, at, to, from);

  std::vector<Index> source(at.size());
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (const auto* transpose = view.op.as<Transpose>()) {
      source[transpose->perm[axis]] = at[axis];
    } else if (const auto* slice = view.op.as<Slice>()) {
      source[axis] = at[axis] * slice->step[axis] + slice->start[axis];
    } else {
      source[axis] = from[axis] == to[axis] ? at[axis] : at[axis] * is_less(1, from[axis]);
    }
  }
  return source;
}

// ---- Memory

/// Neighbouring elements that move as one.
struct Access {
  Code guard;
  Index base;
  int64_t first;
  int count;
};

/// The accesses that cover some points, and for each point its access and its place in that.
struct Coverage {
  std::vector<Access> accesses;
  std::vector<std::pair<int, int>> places;
};

Coverage cover(const Operand& operand, const Points& points) {
  // Points are neighbours only if their offsets differ by a number, and they have the same guard.
  struct Line {
    Access start;
    std::map<int64_t, std::vector<size_t>> points_by_offset;
  };
  std::vector<Line> lines;
  for (size_t i = 0; i < points.size(); ++i) {
    Index base = Indexer::dot(points[i].at, operand.strides);
    const int64_t offset = std::exchange(base.constant, 0);
    auto line = std::ranges::find_if(
        lines, [&](const Line& other) { return other.start.guard == points[i].guard && other.start.base == base; });
    if (line == lines.end()) line = lines.insert(line, {{points[i].guard, base}});
    line->points_by_offset[offset].push_back(i);
  }

  Coverage coverage;
  coverage.places.resize(points.size());
  const int64_t aligned = std::max<int64_t>(1, operand.alignment / size_of(operand.type.dtype));
  for (const auto& [start, members] : lines) {
    const int64_t widest = std::gcd(std::gcd(aligned, vector_width(operand.type.dtype)), start.base.divisor());
    for (auto member = members.begin(); member != members.end();) {
      const int64_t first = member->first;
      int present = 1;
      while (present < widest && members.contains(first + present)) ++present;
      const int count = static_cast<int>(std::gcd(std::gcd(widest, first), floor_power_of_two(present)));
      for (int lane = 0; lane < count; ++lane, ++member) {
        for (const size_t i : member->second) coverage.places[i] = {static_cast<int>(coverage.accesses.size()), lane};
      }
      coverage.accesses.push_back({start.guard, start.base, first, count});
    }
  }
  return coverage;
}

}  // namespace

int stored_input(const Problem& problem, Value value) {
  while (value.producer<Cast>()) value = value.operand(0);
  return problem.input_index(value);
}

Elements Evaluator::evaluate(Value value, const Points& points) {
  Points possible = points;
  std::erase_if(possible, [](const Point& point) { return point.guard.is_false(); });
  Elements elements(points.size(), zero(value.dtype()));
  if (possible.empty() || value.type().count() == 0) return elements;

  const Elements computed = evaluate(value, possible, key_of(possible));
  for (size_t i = 0, next = 0; i < points.size(); ++i) {
    if (!points[i].guard.is_false()) elements[i] = computed[next++];
  }
  return elements;
}

Elements Evaluator::evaluate_or(Value value, const Points& points, DType dtype, const Elements& fill) {
  Elements elements = evaluate(value, points);
  for (size_t i = 0; i < points.size(); ++i) {
    elements[i] = convert(elements[i], value.dtype(), dtype);
    if (points[i].guard.is_true() || (fill.empty() && vanishes_unguarded(value))) continue;
    const Code other = fill.empty() ? zero(dtype) : fill[i];
    const std::string choice = fmt::format("scalar::select({}, {}, {})", points[i].guard, elements[i], other);
    elements[i] = statements_.define(type_name(dtype), {choice, true});
  }
  return elements;
}

void Evaluator::bind(Value value, const Points& points, Elements elements) {
  Points possible;
  Elements kept;
  for (size_t i = 0; i < points.size(); ++i) {
    if (points[i].guard.is_false()) continue;
    possible.push_back(points[i]);
    kept.push_back(std::move(elements[i]));
  }
  known_[{value.node->id, value.index, key_of(possible)}] = std::move(kept);
}

Code Evaluator::convert(const Code& element, DType from, DType to) {
  if (from == to) return element;
  return statements_.define(type_name(to), {fmt::format("scalar::cast<{}>({})", type_name(to), element), true});
}

Elements Evaluator::evaluate(Value value, const Points& points, const std::string& key) {
  const std::tuple entry{value.node->id, value.index, key};
  if (const auto found = known_.find(entry); found != known_.end()) return found->second;
  Elements elements;
  if (const auto supplier = supplied_.find(value); supplier != supplied_.end()) {
    std::ranges::transform(points, std::back_inserter(elements), supplier->second);
  } else {
    elements = compute(*value.node, points, key);
  }
  known_[entry] = elements;
  return elements;
}

Elements Evaluator::compute(const Node& node, const Points& points, const std::string& key) {
  const Op& op = node.op;
  if (op.is<Input>()) return load(problem_.input_index(node.result()), points);
  if (op.is<Map, Cast, Bitcast>()) return elementwise(node, points, key);
  if (op.is<Concat>()) return concat(node, points);
  if (op.is<Pad>()) return pad(node, points);
  if (op.is<Gather>()) return gather(node, points);
  if (is_view(op)) {
    Points sources = points;
    for (Point& point : sources) point.at = view_source(indexer_, node, point.at);
    return evaluate(node.inputs[0], sources);
  }
  Elements elements;
  for (const Point& point : points) elements.push_back(source_element(node, point));
  return elements;
}

Elements Evaluator::elementwise(const Node& node, const Points& points, const std::string& key) {
  std::vector<Elements> operands;
  for (const Value input : node.inputs) operands.push_back(evaluate(input, points, key));

  const bool rough = tolerates_rough_activations(*problem_.group);
  Elements elements;
  for (size_t i = 0; i < points.size(); ++i) {
    std::vector<std::string> arguments;
    for (const Elements& operand : operands) arguments.push_back(operand[i].text);
    std::string expression = elementwise_expression(node, arguments, rough);
    if (expression.starts_with("status.") && !points[i].guard.is_true()) {
      arguments[0] = fmt::format("{} ? {} : 0", points[i].guard, arguments[0]);
      expression = elementwise_expression(node, arguments, rough);
    }
    // Even on weights this is late: a use ahead of the wait would hold back the loads of activations.
    elements.push_back(statements_.define(type_name(node.results[0].dtype), {expression, true}));
  }
  return elements;
}

Code Evaluator::source_element(const Node& node, const Point& point) {
  const std::string_view type = type_name(node.results[0].dtype);
  if (const auto* constant = node.op.as<Constant>()) return {literal(constant->value)};

  Code integer;
  if (const auto* iota = node.op.as<Iota>()) {
    integer = indexer_.code(point.at[iota->axis]);
  } else {
    const auto* list = node.op.as<DimValues>();
    invariant(list, "a core's result is read other than through Map and Cast");
    const Code position = indexer_.code(Indexer::dot(point.at, dense_strides(list->type.shape)));
    integer = {indexer_.dim(list->values[0]), position.late};
    for (size_t i = 1; i < list->values.size(); ++i) {
      integer.text = fmt::format("{} == {} ? {} : {}", position, i, indexer_.dim(list->values[i]), integer);
    }
  }
  return statements_.define(type, {fmt::format("scalar::cast<{}>({})", type, integer), integer.late});
}

/// A thread runs the code of only those parts that it has elements of.
Elements Evaluator::concat(const Node& node, const Points& points) {
  const int64_t axis = node.op.as<Concat>()->axis;
  Elements elements(points.size());
  for (Code& element : elements) element = statements_.declare(type_name(node.results[0].dtype));

  Dim start = 0;
  for (const Value part : node.inputs) {
    Points sources = points;
    std::set<std::string> conditions;
    for (Point& point : sources) {
      point.at[axis] = point.at[axis] - start;
      const Code inside = indexer_.is_within(point.at[axis], part.shape()[axis]);
      point.guard = statements_.both(point.guard, inside);
      if (!point.guard.is_false()) conditions.insert(inside.is_true() ? inside.text : point.guard.text);
    }
    start = start + part.shape()[axis];
    if (conditions.empty()) continue;

    // A branch would wait for its loads before the next part's begin.
    const bool is_cheap = node.inputs.size() == 2 && vanishes_unguarded(part);
    const bool branches = !is_cheap && !conditions.contains("true");
    auto outside = known_;
    if (branches) statements_.begin_branch(fmt::to_string(fmt::join(conditions, " || ")));
    const Elements values = evaluate(part, sources);
    for (size_t i = 0; i < points.size(); ++i) {
      if (sources[i].guard.is_false()) continue;
      statements_.perform(fmt::format("if ({}) {} = {};", sources[i].guard, elements[i], values[i]));
    }
    if (branches) {
      statements_.end_branch();
      known_ = std::move(outside);
    }
  }
  return elements;
}

Elements Evaluator::pad(const Node& node, const Points& points) {
  const Pad& op = *node.op.as<Pad>();
  const Value x = node.inputs[0];
  const Value fill = node.inputs[1];

  Points sources = points;
  for (Point& point : sources) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (op.before[axis] == 0 && op.after[axis] == 0) continue;
      point.at[axis] = point.at[axis] - op.before[axis];
      point.guard = statements_.both(point.guard, indexer_.is_within(point.at[axis], x.shape()[axis]));
    }
  }

  const auto* constant = fill.producer<Constant>();
  const auto is_zero = [](auto byte) { return static_cast<int>(byte) == 0; };
  if (constant && std::ranges::all_of(constant->value.values<unsigned char>(), is_zero)) {
    return evaluate_or(x, sources, x.dtype());
  }
  const Code border = evaluate(fill, {Point{std::vector<Index>(fill.rank())}})[0];
  return evaluate_or(x, sources, x.dtype(), Elements(points.size(), border));
}

Point Evaluator::resolve_index(const Code& index, const Point& source, const Dim& extent, Bounds bounds) {
  const std::string limit = indexer_.dim(extent);
  Code position = index;
  if (bounds == Bounds::checked) {
    position = statements_.define("auto", {fmt::format("{0} < 0 ? {0} + {1} : {0}", index, limit), true});
  }
  const Code valid = statements_.define("bool", {fmt::format("is_index({}, {})", position, limit), true});
  if (bounds == Bounds::checked) {
    statements_.perform(fmt::format("status.bad_index |= {} && !{};", source.guard, valid));
  }
  position = statements_.define(index_type(extent), {fmt::format("{} ? {} : 0", valid, position), true});

  uint64_t parameters = 0;
  for (const Index& coordinate : source.at) parameters |= coordinate.parameters();
  return {{indexer_.variable(position, extent, parameters)}, valid};
}

Elements Evaluator::gather(const Node& node, const Points& points) {
  const Gather& op = *node.op.as<Gather>();
  const Value x = node.inputs[0];
  const int indexed = static_cast<int>(node.inputs.size()) - 1;
  const int64_t index_rank = node.inputs[1].rank() - op.batch_rank;

  Points lookups = points;
  Points sources = points;
  for (size_t i = 0; i < points.size(); ++i) {
    std::vector<Index>& lookup = lookups[i].at;
    lookup.resize(op.axis + index_rank);
    lookup.erase(lookup.begin() + op.batch_rank, lookup.begin() + op.axis);
    std::vector<Index>& source = sources[i].at;
    source.insert(source.erase(source.begin() + op.axis, source.begin() + op.axis + index_rank), indexed, 0);
  }

  for (int k = 0; k < indexed; ++k) {
    const Elements indices = evaluate(node.inputs[1 + k], lookups);
    for (size_t i = 0; i < points.size(); ++i) {
      const Point resolved = resolve_index(indices[i], lookups[i], x.shape()[op.axis + k], op.bounds);
      sources[i].at[op.axis + k] = resolved.at[0];
      sources[i].guard = statements_.both(sources[i].guard, resolved.guard);
    }
  }
  return evaluate_or(x, sources, x.dtype());
}

Code Evaluator::place(const Address& address, DType dtype, const Index& offset) {
  const Code distance = indexer_.code(offset);
  return statements_.define(fmt::format("Pointer<{}>", type_name(dtype)),
                            {fmt::format("pinned({} + {})", writer_.pointer(address, dtype), distance), distance.late});
}

Elements Evaluator::load(int input, const Points& points) {
  const Operand& operand = problem_.inputs[input];
  const Coverage coverage = cover(operand, points);

  Elements vectors;
  for (const auto& [guard, base, first, count] : coverage.accesses) {
    reads_.push_back({input, base});
    const Code pointer = place(Address::input(input), operand.type.dtype, base);
    const std::string call = fmt::format("load_if<{}>({}, {} + {})", count, guard, pointer, first);
    vectors.push_back(statements_.define(fmt::format("Vector<{}, {}>", type_name(operand.type.dtype), count),
                                         {call, !operand.constant || guard.late || pointer.late}));
  }

  Elements elements;
  for (const auto& [access, lane] : coverage.places) {
    elements.push_back({fmt::format("{}.at[{}]", vectors[access], lane), vectors[access].late});
  }
  return elements;
}

Elements Evaluator::evaluate_output(int output, const Points& points) {
  const Value value = problem_.group->outputs()[output].value, unrounded = before_rounding(value);
  return evaluate(unrounded ? unrounded : value, points);
}

void Evaluator::store(int output, const Points& points, const Elements& elements) {
  const Operand& operand = problem_.outputs[output];
  const Coverage coverage = cover(operand, points);

  std::vector<Elements> vectors;
  for (const Access& access : coverage.accesses) vectors.emplace_back(access.count);
  for (size_t i = 0; i < points.size(); ++i) vectors[coverage.places[i].first][coverage.places[i].second] = elements[i];

  for (size_t i = 0; i < vectors.size(); ++i) {
    const auto& [guard, base, first, count] = coverage.accesses[i];
    if (guard.is_false()) continue;
    const std::string_view type = type_name(operand.type.dtype);
    const std::string list = fmt::format("{}>{{{{{}}}}}", count, fmt::join(vectors[i], ", "));
    const std::string run = before_rounding(problem_.group->outputs()[output].value)
                                ? fmt::format("round_any_run<{}>(Vector<float, {})", type, list)
                                : fmt::format("Vector<{}, {}", type, list);
    statements_.perform(fmt::format("store_if({}, {} + {}, {});", guard,
                                    place(Address::output(output), operand.type.dtype, base), first, run));
  }
}

}  // namespace ingot::cuda
