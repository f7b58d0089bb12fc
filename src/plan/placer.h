#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/strides.h"
#include "plan/fusion.h"
#include "plan/plan.h"

namespace ingot {

/// Where a value lies.
struct Place {
  int buffer;
  Strided layout;
  DType dtype;
};

/// Gives every input, constant and stored value its place. A step writes straight into a graph output, or into its
/// slot of a concatenation, where it can: those then cost no kernel.
class Placer {
 public:
  /// A value that has to be computed into a place that is not its home.
  struct Copy {
    Value value;
    Place to;
  };

  /// Appends to `buffers`, and to `constants`, which constant buffers index for now.
  Placer(const Graph& graph, const Uses& uses, const Fusion& fusion, const FusionRules& rules,
         std::vector<Buffer>& buffers, std::vector<Tensor>& constants);

  /// Null for a value that is not stored.
  const Place* home(Value value) const;
  /// For a Concat that its parts fill: the parts that do not put themselves there. Null for any other node.
  const std::vector<Copy>* assembly(const Node& concat) const;
  const std::vector<Copy>& output_copies() const { return output_copies_; }

  Place allocate(const Shape& shape, DType dtype);
  Operand operand_at(const Place& place) const;

 private:
  std::optional<Copy> find_writer(Value value, Place to) const;
  bool can_write(Value value, const Place& to) const;
  void place_parts(const Node& concat);

  const Uses& uses_;
  const Fusion& fusion_;
  const FusionRules& rules_;
  std::vector<Buffer>& buffers_;
  std::vector<int> bound_by_;  ///< For each symbol, the node that gives it its value, or -1.
  std::unordered_map<Value, Place> homes_;
  std::unordered_map<int, std::vector<Copy>> assemblies_;
  std::vector<Copy> output_copies_;
};

}  // namespace ingot
