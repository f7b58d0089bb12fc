#pragma once

// Loops and conditionals. The user builds them from boundary layers in the one flat list, and whatever depends on a
// scope's entries is inside it. The first exit to be lowered makes the If or Loop node, and all exits share that.

#include <string>
#include <vector>

#include "network/network.h"

namespace ingot::layers {

struct Scope;

class BoundaryLayer final : public Layer {
 public:
  enum class Role {
    condition,  ///< Of a conditional.
    count,      ///< A loop's trip limit.
    test,       ///< A loop's trip limit, computed before each iteration.
    input,      ///< The entries.
    recurrence,
    iterator,
    choice,  ///< The exits.
    last_value,
    stack,
  };

  BoundaryLayer(const Scope& owner, Role what) : scope(owner), role(what) {}
  bool is_entry() const { return role >= Role::input && !is_exit(); }
  bool is_exit() const { return role >= Role::choice; }

  std::string kind() const override;
  std::vector<const NetworkTensor*> needs() const override;
  std::vector<Lowered> lower(const LayerContext& context) const override;

  const Scope& scope;
  const Role role;
  int32_t axis = 0;  ///< Of an iterator or a stack.
  bool reverse = false;
};

struct Scope {
  std::string name;
  std::vector<const BoundaryLayer*> boundaries;
};

}  // namespace ingot::layers
