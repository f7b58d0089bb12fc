#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// Shapes of a graph's profile that are worth tuning for, from the least work to the most.
///
/// The rungs lead from the typical shape down to the smallest and up to the largest, over extents that are powers of
/// two or halfway between: those are the ones that people use, and that pass a model's checks.
class Ladder {
 public:
  explicit Ladder(const Graph& graph);

  /// How many elements the graph's cores compute, in the symbols of its inputs.
  const Dim& work() const { return work_; }
  int size() const { return static_cast<int>(rungs_.size()); }
  int typical_rung() const { return typical_rung_; }
  int64_t work_at(int rung) const { return work_.evaluate(rungs_[rung]); }
  /// The most work that a plan for `rung` is to take on. Tactics that just fill the device lose much with a little
  /// more work, and little with less, so a rung serves the shapes below it. The last has no limit.
  int64_t limit_of(int rung) const;

  /// A rung near the middle of two that are not neighbours. Powers of two go first.
  int between(int low, int high) const;

  /// The graph over symbols of the same ids that are typical at `rung`, and reach no further than its limit needs.
  Graph graph_at(int rung) const;

 private:
  enum class Direction { down, up };

  std::vector<Ints> climb(Direction direction) const;
  bool step(Ints& values, Direction direction) const;
  bool is_usable(std::span<const int64_t> values) const;
  int64_t largest_within(const Symbol& symbol, int64_t limit) const;

  /// A symbol that the client sets.
  struct Extent {
    const Symbol* symbol;
    bool is_batch;  ///< It is the first axis of an input.
  };

  const Graph& graph_;
  std::vector<Extent> extents_;
  Dim work_;
  std::vector<Ints> rungs_;  ///< Each has the values of all symbols.
  int typical_rung_ = 0;
};

}  // namespace ingot
