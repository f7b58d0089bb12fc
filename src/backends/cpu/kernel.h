#pragma once

// What the CPU's kernels have in common.

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "backends/cpu/pointwise.h"
#include "backends/cpu/thread_pool.h"
#include "backends/reference/strided_copy.h"
#include "plan/device.h"
#include "support/rounding.h"

namespace ingot::cpu {

/// The node that a group is built around: its core, or else its Concat, Pad or Gather. Null for a pointwise group.
const Node* head_of(const Problem& problem);
/// What the head's input number `index` is in memory. Null for a scalar that the group holds.
const Operand* head_operand(const Problem& problem, int index);
/// Whether the head's second input is a constant that nothing else in the group reads, so that a tactic may pack it.
bool has_packed_weights(const Problem& problem);
bool is_transposed(const Conv& conv);
/// On f32, and not transposed.
bool is_plain_conv(const Problem& problem);

/// What a kernel is made from.
struct Setup {
  const Problem& problem;
  std::span<void* const> constants;
  ThreadPool& pool;
};

/// A tactic: which problems it solves, and how to make its kernel.
struct Family {
  std::string_view name;
  bool (*solves)(const Problem& problem);
  std::unique_ptr<Kernel> (*load)(const Setup& setup);
  /// The form in which it wants the head's second input, if that is constant. Null to leave it as it is.
  Blob (*pack_weights)(const Problem& problem, const Tensor& weights) = nullptr;
};

/// A kernel that works out its loops when the shapes change, and not on every run.
class ShapedKernel : public Kernel {
 public:
  void run(const Invocation& call) final;

 protected:
  explicit ShapedKernel(const Setup& setup);
  /// For a kernel that itself computes the epilogue as far as `computed`.
  ShapedKernel(const Setup& setup, Value computed);

  virtual void prepare() = 0;
  virtual void compute(const Invocation& call) = 0;

  // The head's inputs and result, at the current shapes.
  Ints shape(int input) const { return evaluate(head_->inputs[input].shape(), symbols_); }
  Ints strides(int input) const { return evaluate(head_operand(problem_, input)->strides, symbols_); }
  Ints result_shape() const { return evaluate(head_->results[0].shape, symbols_); }
  template <class T = float>
  const T* address(const Invocation& call, int input) const {
    return static_cast<const T*>(head_inputs_[input] < 0 ? held_scalar(input) : call.inputs[head_inputs_[input]]);
  }

  /// For a kernel that can only write a dense result: where to, and afterwards the pass that makes the output of it.
  void* dense_result(const Invocation& call) const;
  void finish_dense_result(const Invocation& call, void* result) const;

  const Problem& problem_;
  const Node* head_;
  ThreadPool& pool_;
  Pointwise epilogue_;
  Ints symbols_;

 private:
  const void* held_scalar(int input) const;

  std::vector<int> head_inputs_;
  Type computed_type_;
  int64_t computed_bytes_ = 0;
  bool computes_in_output_;
  bool has_epilogue_;
  bool prepared_ = false;
};

/// Family::load for a kernel class. Clones are copies, so what is large or slow to make is held by shared pointer.
template <class T>
std::unique_ptr<Kernel> load(const Setup& setup) {
  struct Cloneable final : T {
    explicit Cloneable(const Setup& setup) : T(setup) {}
    std::unique_ptr<Kernel> clone() const override { return std::make_unique<Cloneable>(*this); }
  };
  return std::make_unique<Cloneable>(setup);
}

/// Whether the group is built around one of `Ops`, and that takes f32.
template <class... Ops>
bool has_f32_head(const Problem& problem) {
  const Node* head = head_of(problem);
  return head && head->op.is<Ops...>() && head->inputs[0].dtype() == DType::f32;
}

extern const Family kPointwise, kAssemble, kGather, kReduce, kRowwise, kAttention, kMatMul, kConv, kChannelwise,
    kWinograd, kOneDnn;

}  // namespace ingot::cpu
