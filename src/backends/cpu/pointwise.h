#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "backends/cpu/simd/simd.h"
#include "backends/cpu/thread_pool.h"
#include "backends/reference/block_walk.h"
#include "backends/reference/elementwise.h"
#include "plan/device.h"

namespace ingot::cpu {

/// Computes a group's output with elementwise nodes, from operands of any strides.
///
/// It interprets the nodes a block at a time: each is one vector loop over a thousand elements, which stay in the L1
/// cache from node to node. So a fused group passes through memory once, and nothing has to be compiled.
class Pointwise {
 public:
  /// `given` is a value that the caller computes, such as the core's result. Nothing behind it is looked at.
  explicit Pointwise(const Problem& problem, Value given = {});

  /// Must precede a run at new shapes. With a given value, boxes are those of the output seen as [rows, last axis].
  void prepare(std::span<const int64_t> symbols);
  /// `given` holds the box's elements of the given value. Any threads may run different boxes.
  void run(const Invocation& call, const Box& box, simd::Rows given = {}) const;
  /// The whole output. `given` is then dense.
  void run(const Invocation& call, ThreadPool& pool, void* given = nullptr) const;

 private:
  /// A block of one value, as the nodes refer to it: by its index among these.
  struct Register {
    int64_t element_size;
    int slot = -1;  ///< Its place in the thread's scratch memory, if it needs one.
  };

  /// A register that is read from memory: from an input of the step, or from the elements of a source node.
  struct Load {
    int target;
    int input;
    const Node* source;
    Tensor held;
  };

  struct Instruction {
    int target;
    std::vector<int> operands;
    simd::BlockLoop vector_loop = nullptr;
    ElementLoop element_loop = nullptr;
    uint16_t infinity = 0;  ///< For a cast that is checked for overflow, its bits in the narrow type.
    std::optional<simd::Ramp> ramp;
  };

  struct Frame;

  int compile(Value value);
  int add_register(DType dtype);
  int add_cast(int operand, DType from, DType to);
  int add_map(const Node& node);
  std::optional<int> add_ramp(Value value);
  std::optional<Value> find_ramp(Value value, simd::Ramp& ramp) const;
  void assign_slots();
  std::vector<int64_t> hold(Load& load, std::span<const int64_t> symbols) const;

  void load(Frame& frame, size_t index, const Box& block) const;
  void execute(Frame& frame, const Instruction& instruction, const Box& block) const;
  void run_block(Frame& frame, const Box& block) const;

  const Problem& problem_;
  std::unordered_map<Value, int> compiled_;
  std::vector<Register> registers_;
  std::vector<Load> loads_;
  std::vector<Instruction> instructions_;
  int given_ = -1, result_ = -1, slots_ = 0;
  BlockWalk walk_;  ///< Over the output, then the loads.
  int64_t columns_ = 0;
};

}  // namespace ingot::cpu
