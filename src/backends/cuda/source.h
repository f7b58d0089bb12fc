#pragma once

#include <fmt/format.h>

#include <span>
#include <string>
#include <string_view>

#include "backends/cuda/launch.h"
#include "ir/graph.h"

namespace ingot::cuda {

/// The C++ type that kernels hold a dtype in.
std::string_view type_name(DType dtype);

/// The value of a one-element tensor, exactly.
std::string literal(const Tensor& scalar);

/// Whether activations may be approximated: the group works on narrow tensors, and writes one.
bool tolerates_rough_activations(const Graph& group);

/// The float that `value` is the nearest 8-bit number to, if it is that. round_run converts those faster than a cast.
Value before_rounding(Value value);

/// The expression for one element of a Map, Cast or Bitcast node. It may use `status`, the kernel's Status.
std::string elementwise_expression(const Node& node, std::span<const std::string> operands, bool rough = false);

/// Collects a kernel's generated text and its arguments. In that text, `p` is the `Params` argument.
/// No name from the user's model belongs in it.
class KernelWriter {
 public:
  /// `header` is a path below src/.
  explicit KernelWriter(std::string_view header);

  /// An expression of type `T*`.
  std::string pointer(const Address& address, DType dtype);
  /// An expression of type `int` if the range of `dim` allows, else `long long`: a literal, or computed on the host.
  std::string dim(const Dim& dim);
  /// An expression of type `const TensorMap*`.
  std::string tensor_map(TensorMap map);

  /// Appends a line of declarations, which follow the header and the definition of `Params`.
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::vformat(format.get(), fmt::make_format_args(args...));
    text_ += '\n';
  }

  /// Completes `launch`, whose name, grid and threads are set, with a kernel that has the statements `body`.
  Launch finish(Launch launch, std::string_view body, int blocks_per_multiprocessor = 1) &&;

 private:
  std::string header_;
  std::string text_;
  Launch arguments_;
};

}  // namespace ingot::cuda
