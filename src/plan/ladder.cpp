#include "plan/ladder.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "ir/rewrite.h"
#include "plan/fusion.h"

namespace ingot {
namespace {

/// Shapes whose work differs by less than this factor want the same tactics.
constexpr double kLeastStep = 1.3;
/// No tactic changes once a tensor has this many elements, and timing it would take long.
constexpr int64_t kMostElements = int64_t{1} << 29;
/// Work up to this can be evaluated and compared without overflow.
constexpr int64_t kMostWork = int64_t{1} << 60;
/// A rung's limit exceeds its work by one part in this many. Shapes with as many tokens in another batch size differ by
/// that little, and belong to the same rung.
constexpr int64_t kSlack = 256;

Dim computed_elements(const Graph& graph) {
  Dim total;
  for (const Node* node : graph.nodes()) {
    if (is_core(node->op) && !node->results.empty()) total = total + node->results[0].count();
    for (const Region& region : node->op.regions()) total = total + computed_elements(*region);
  }
  for (const Output& output : graph.outputs()) total = total + output.value.type().count();
  return total;
}

/// An empty tensor is nothing to tune for.
int64_t least(const Symbol& symbol) { return std::max<int64_t>(symbol.range.min, 1); }

/// Half of the power of two at or below `value`, and at least 1.
int64_t spacing_at(int64_t value) {
  return std::max<int64_t>(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(value))) / 2, 1);
}
/// Along 1, 2, 3, 4, 6, 8, 12, 16 and so on.
int64_t round_down(int64_t value) { return value - value % spacing_at(value); }
int64_t next_above(int64_t value) { return round_down(value) + spacing_at(value); }

double ratio(int64_t a, int64_t b) {
  return static_cast<double>(std::max(a, b)) / static_cast<double>(std::max<int64_t>(std::min(a, b), 1));
}

}  // namespace

Ladder::Ladder(const Graph& graph) : graph_(graph) {
  std::vector<bool> is_extent(graph.symbols()->all().size());
  const auto add = [&](const Dim& dim, bool is_batch) {
    const Symbol* symbol = dim.symbol();
    if (!symbol || is_extent[symbol->id]) return;
    is_extent[symbol->id] = true;
    extents_.push_back({symbol, is_batch});
  };
  for (const Value input : graph.inputs()) {
    for (const auto [axis, extent] : input.shape() | std::views::enumerate) add(extent, axis == 0);
    for (const Dim& element : input.producer<Input>()->contents) add(element, false);
  }
  work_ = computed_elements(graph).substitute(
      [&](const Symbol& symbol) { return is_extent[symbol.id] ? Dim(symbol) : Dim(symbol.typical); });

  const bool can_climb = work_.range().min > -kMostWork && work_.range().max < kMostWork;
  if (can_climb) rungs_ = climb(Direction::down);
  std::ranges::reverse(rungs_);
  typical_rung_ = size();
  rungs_.push_back(graph.symbols()->typical_values());
  if (can_climb) std::ranges::move(climb(Direction::up), std::back_inserter(rungs_));
}

/// The rungs on one side of the typical shape, the nearest first.
std::vector<Ints> Ladder::climb(Direction direction) const {
  std::vector<Ints> rungs;
  Ints values = graph_.symbols()->typical_values();
  int64_t last_work = work_.evaluate(values);
  while (step(values, direction)) {
    const int64_t work = work_.evaluate(values);
    const bool advances = direction == Direction::up ? work > last_work : work < last_work;
    if (!advances || !is_usable(values)) continue;
    if (ratio(work, last_work) >= kLeastStep) {
      rungs.push_back(values);
      last_work = work;
    } else if (Ints further = values; !rungs.empty() && !step(further, direction)) {
      rungs.back() = values;  // The profile's own end is the better of the two.
    }
  }
  return rungs;
}

/// Moves one extent to its next value: the batch as far as it goes, then whichever has furthest to go.
bool Ladder::step(Ints& values, Direction direction) const {
  const auto end_of = [&](const Symbol& symbol) {
    return direction == Direction::up ? symbol.range.max : least(symbol);
  };
  auto movable = extents_ | std::views::filter([&](const Extent& extent) {
                   const int64_t value = values[extent.symbol->id], end = end_of(*extent.symbol);
                   return value > 0 && (direction == Direction::up ? value < std::min(end, kMostWork) : value > end);
                 });
  if (movable.empty()) return false;
  const Symbol& symbol = *std::ranges::max(movable, {}, [&](const Extent& extent) {
                            return std::pair(extent.is_batch, ratio(values[extent.symbol->id], end_of(*extent.symbol)));
                          }).symbol;
  int64_t& value = values[symbol.id];
  value = direction == Direction::up ? std::min(next_above(value), end_of(symbol))
                                     : std::max(round_down(value - 1), end_of(symbol));
  return true;
}

/// Tactics are timed at a rung, so its shapes must fit together.
bool Ladder::is_usable(std::span<const int64_t> values) const {
  const auto is_sane = [&](const Type& type) {
    return std::ranges::all_of(type.shape, [&](const Dim& extent) { return extent.evaluate(values) >= 0; }) &&
           type.count().evaluate(values) <= kMostElements;
  };
  const auto holds = [&](this const auto& self, const Graph& graph) -> bool {
    return std::ranges::all_of(graph.nodes(), [&](const Node* node) {
      const auto* check = node->op.as<Check>();
      if (check && check->low.evaluate(values) > check->high.evaluate(values)) return false;
      return (node->op.is<Constant>() || std::ranges::all_of(node->results, is_sane)) &&
             std::ranges::all_of(node->op.regions(), [&](const Region& region) { return self(*region); });
    });
  };
  return holds(graph_);
}

int Ladder::between(int low, int high) const {
  return std::ranges::min(std::views::iota(low + 1, high), {}, [&](int rung) {
    const auto odd_extents = std::ranges::count_if(extents_, [&](const Extent& extent) {
      return !std::has_single_bit(static_cast<uint64_t>(rungs_[rung][extent.symbol->id]));
    });
    return std::pair(odd_extents, std::abs(2 * rung - low - high));
  });
}

int64_t Ladder::limit_of(int rung) const {
  return rung + 1 == size() ? Range::kUnbounded : work_at(rung) + work_at(rung) / kSlack;
}

/// The largest value of `symbol` that stays within `limit` while all other extents are at their least.
int64_t Ladder::largest_within(const Symbol& symbol, int64_t limit) const {
  Ints values = graph_.symbols()->typical_values();
  for (const Extent& extent : extents_) values[extent.symbol->id] = least(*extent.symbol);
  int64_t low = symbol.range.min, high = symbol.range.max;
  while (low < high) {
    values[symbol.id] = std::midpoint(high, low);
    if (work_.evaluate(values) <= limit) {
      low = values[symbol.id];
    } else {
      high = values[symbol.id] - 1;
    }
  }
  return low;
}

Graph Ladder::graph_at(int rung) const {
  auto table = std::make_shared<SymbolTable>();
  std::vector<Dim> replacements;
  for (const Dim& dim : graph_.symbols()->all()) {
    const Symbol& symbol = *dim.symbol();
    const int64_t typical = rungs_[rung][symbol.id];
    const bool is_extent = std::ranges::contains(extents_, symbol.id, [](const Extent& e) { return e.symbol->id; });
    Range range = symbol.range;
    if (is_extent) range.max = std::max(typical, largest_within(symbol, limit_of(rung)));
    const Dim narrowed = table->add(symbol.name, range, typical);
    replacements.push_back(is_extent && range.min == range.max ? Dim(range.min) : narrowed);
  }
  return substitute_symbols(graph_, table, [&](const Symbol& symbol) { return replacements[symbol.id]; });
}

}  // namespace ingot
