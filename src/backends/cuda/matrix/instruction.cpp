#include "backends/cuda/matrix/instruction.h"

#include <fmt/ranges.h>

#include <vector>

namespace ingot::cuda {

std::string_view ptx_name(DType dtype) {
  switch (dtype) {
    case DType::f16: return "f16";
    case DType::bf16: return "bf16";
    case DType::f32: return "tf32";
    case DType::i8: return "s8";
    case DType::u8: return "u8";
    case DType::f8e4m3: return "e4m3";
    case DType::f8e5m2: return "e5m2";
    default: return {};
  }
}

std::string wgmma_function(WgmmaOperands operands, DType a, DType b, int64_t columns) {
  const bool whole = is_integer(a);
  const int64_t count = columns / 2;
  std::vector<std::string> names, constraints;
  for (int64_t i = 0; i < count; ++i) {
    names.push_back(fmt::format("%{}", i));
    constraints.push_back(fmt::format("\"+{}\"(sums[{}])", whole ? 'r' : 'f', i));
  }
  const std::string start =
      fmt::format("asm volatile(\"wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {{{}}}", columns, 32 / size_of(a),
                  whole ? "s32" : "f32", ptx_name(a), ptx_name(b), fmt::join(names, ", "));
  if (operands != WgmmaOperands::shared) {
    const bool transposes = operands == WgmmaOperands::registers_transposed;
    const char* signs_and_order = whole ? "" : size_of(a) != 2 ? ", 1, 1" : transposes ? ", 1, 1, 1" : ", 1, 1, 0";
    return fmt::format(
        "static void multiply{}({}* sums, uint4 a, unsigned long long b) {{ {}, {{%{}, %{}, %{}, %{}}}, %{}, "
        R"(1{};" : {} : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b)); }})",
        transposes ? "_transposed" : "", whole ? "int" : "float", start, count, count + 1, count + 2, count + 3,
        count + 4, signs_and_order, fmt::join(constraints, ", "));
  }
  const char* signs_and_orders = size_of(a) == 2 ? ", 1, 1, 0, 0" : ", 1, 1";
  return fmt::format(
      "template <bool kAdds = true> static void multiply({}* sums, unsigned long long a, unsigned long long b) {{ "
      R"({}, %{}, %{}, %{}{};" : {} : "l"(a), "l"(b), "n"(int(kAdds))); }})",
      whole ? "int" : "float", start, count, count + 1, count + 2, whole ? "" : signs_and_orders,
      fmt::join(constraints, ", "));
}

}  // namespace ingot::cuda
