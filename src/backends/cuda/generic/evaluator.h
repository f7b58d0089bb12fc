#pragma once

// Turns the pointwise part of a group into code. A thread's elements are evaluated together, so that whichever of them
// are neighbours in some operand move in one wide access, and whatever they have in common is computed once.

#include <functional>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "backends/cuda/generic/index.h"
#include "plan/tactic.h"

namespace ingot::cuda {

/// One element of a tensor.
struct Point {
  std::vector<Index> at;
  /// Where this is false, `at` may be out of range: then nothing is accessed and no fault is reported.
  Code guard = Code::truth(true);
};

using Points = std::vector<Point>;
using Elements = std::vector<Code>;

/// The input that `value` is, perhaps after casts, or -1.
int stored_input(const Problem& problem, Value value);

class Evaluator {
 public:
  Evaluator(KernelWriter& writer, const Problem& problem, Statements& statements, Indexer& indexer)
      : writer_(writer), problem_(problem), statements_(statements), indexer_(indexer) {}

  /// An element means nothing where its guard is false.
  Elements evaluate(Value value, const Points& points);
  /// As `dtype`, and with `fill` where the guard is false. An empty `fill` is zero.
  Elements evaluate_or(Value value, const Points& points, DType dtype, const Elements& fill = {});
  /// Supplies a result of the core.
  void bind(Value value, const Points& points, Elements elements);
  /// The same, at whichever points are asked for.
  void supply(Value value, std::function<Code(const Point&)> element) { supplied_[value] = std::move(element); }
  /// What `store` takes for an output: its elements or, if they are rounded to 8 bits, the floats before that.
  Elements evaluate_output(int output, const Points& points);
  void store(int output, const Points& points, const Elements& elements);

  Code convert(const Code& element, DType from, DType to);

  /// A point along an axis of this extent, from an element of an index tensor that was read at `source`.
  Point resolve_index(const Code& index, const Point& source, const Dim& extent, Bounds bounds);

  struct Read {
    int input;
    Index offset;
  };
  /// Every element loaded so far.
  std::span<const Read> reads() const { return reads_; }

 private:
  Elements evaluate(Value value, const Points& points, const std::string& key);
  Elements compute(const Node& node, const Points& points, const std::string& key);
  Elements elementwise(const Node& node, const Points& points, const std::string& key);
  Code source_element(const Node& node, const Point& point);
  Elements concat(const Node& node, const Points& points);
  Elements pad(const Node& node, const Points& points);
  Elements gather(const Node& node, const Points& points);
  Code place(const Address& address, DType dtype, const Index& offset);
  Elements load(int input, const Points& points);

  KernelWriter& writer_;
  const Problem& problem_;
  Statements& statements_;
  Indexer& indexer_;
  /// By node, result and points.
  std::map<std::tuple<int, int, std::string>, Elements> known_;
  std::unordered_map<Value, std::function<Code(const Point&)>> supplied_;
  std::vector<Read> reads_;
};

}  // namespace ingot::cuda
