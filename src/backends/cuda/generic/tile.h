#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/generic/evaluator.h"

namespace ingot::cuda {

using Axes = std::vector<int>;

Axes all_axes(int rank);
Shape extents_of(const Shape& shape, const Axes& axes);

/// Generates one struct, through which a thread reads or writes a fixed number of elements:
///
///     const Reader reader(p, parameters...);   // Computes indices and loads weights, so it may precede the wait.
///     Array<T, n> values = reader.read(status);
///
/// The struct knows shapes, strides, bounds and the fused expressions. The .cuh templates know only flat numbers.
class Tile {
 public:
  Tile(KernelWriter& writer, const Problem& problem);

  /// The constructor's next argument, which is in [0, extent).
  Index parameter(const Dim& extent);
  /// The elements of the function's next argument, an `Array<dtype, count>`, which follows the Status.
  Elements argument(DType dtype, size_t count);
  Indexer& indexer() { return indexer_; }
  Evaluator& evaluator() { return evaluator_; }
  Statements& statements() { return statements_; }

  /// The first element of a tensor.
  static Points origin(int rank) { return {Point{std::vector<Index>(rank)}}; }
  /// Turns each point into `count`, which lie at first, first + step, ... in the row-major order of `axes`.
  /// Those beyond the end are guarded.
  Points spread(const Points& points, const Shape& shape, const Axes& axes, const Index& first, int64_t count = 1,
                int64_t step = 1);
  /// The element at `flat` in row-major order, guarded if that is beyond the end.
  Point point(const Shape& shape, const Index& flat);
  /// The element of `x` that a tap of the window of `result` falls on, guarded in the padding and between dilated
  /// inputs. It keeps the result's image and channel.
  Point under_window(const Point& result, const Point& tap, const Window& window, Value x,
                     const Ints& input_dilations = {});
  /// Makes the points' guards depend on index < extent.
  void guard(Points& points, const Index& index, const Dim& extent);

  /// Declares `name` with `Array<dtype, n> read(Status&)`. Guarded elements are `fill`, by default zero.
  void declare_reader(std::string_view name, Value value, const Points& points, DType dtype,
                      std::optional<std::string> fill = {}) &&;
  void declare_reader(std::string_view name, DType dtype, const Elements& elements) &&;
  /// Declares `name` with `write(Status&, Array<dtype, n>)`, which passes elements of the core's `result` through the
  /// epilogue into the outputs.
  void declare_writer(std::string_view name, Value result, const Points& points, DType dtype) &&;
  /// The same, where the result is `elements`, which are expressions in the function's arguments.
  void declare_writer(std::string_view name, Value result, const Points& points, DType dtype, Elements elements) &&;
  /// Declares `name` with `run(Status&)`, which computes and stores elements of `outputs`.
  void declare_map(std::string_view name, std::span<const int> outputs, const Points& points) &&;
  /// Declares `name` with `write(Status&, arguments...)`, which does what the caller has had the evaluator store.
  void declare_action(std::string_view name) && { declare(name, "void write"); }

 private:
  void store(std::span<const int> outputs, const Points& points);
  void declare(std::string_view name, std::string_view function);

  KernelWriter& writer_;
  const Problem& problem_;
  Statements statements_;
  Indexer indexer_{writer_, statements_};
  Evaluator evaluator_{writer_, problem_, statements_, indexer_};
  std::vector<std::string_view> parameter_types_;
  std::vector<std::string> arguments_{"Status& status"};
};

/// Where most of what a value is computed from lies contiguous in memory.
struct Grain {
  int axis;
  DType dtype;
};

/// Empty if the value reads nothing that varies. Inputs that are broadcast along some axes count for less.
std::optional<Grain> grain_of(const Problem& problem, Value value);

}  // namespace ingot::cuda
