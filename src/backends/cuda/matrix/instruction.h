#pragma once

#include <string>
#include <string_view>

#include "ir/type.h"

namespace ingot::cuda {

/// How PTX's matrix instructions spell an operand's dtype. Empty if they have no such operand.
std::string_view ptx_name(DType dtype);

enum class WgmmaOperands {
  shared,               ///< `multiply(sums, a, b)`: two descriptors of K-major operands. `<false>` overwrites.
  registers,            ///< `multiply(sums, a, b)`: a fragment, and the descriptor of a K-major operand.
  registers_transposed  ///< `multiply_transposed(sums, a, b)`: a fragment, and the descriptor of an N-major operand.
};

/// A static member function that is one wgmma instruction, whose registers have to be spelled out.
std::string wgmma_function(WgmmaOperands operands, DType a, DType b, int64_t columns);

}  // namespace ingot::cuda
