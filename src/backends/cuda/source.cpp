#include "backends/cuda/source.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <vector>

#include "ir/dispatch.h"
#include "support/error.h"

namespace ingot::cuda {
namespace {

template <class T>
size_t find_or_append(std::vector<T>& items, const T& item) {
  const size_t index = std::ranges::find(items, item) - items.begin();
  if (index == items.size()) items.push_back(item);
  return index;
}

std::string map_expression(const Node& node, Fn fn, std::span<const std::string> operands) {
  std::vector<std::string> arguments(operands.begin(), operands.end());
  if (fn == Fn::select) return fmt::format("scalar::select({})", fmt::join(arguments, ", "));
  if (is_narrow_float(node.inputs[0].dtype())) {
    for (std::string& argument : arguments) argument = fmt::format("scalar::cast<float>({})", argument);
  }
  std::string call = fmt::format("scalar::{}({})", fn, fmt::join(arguments, ", "));
  const DType result = node.results[0].dtype;
  return is_narrow_float(result) ? fmt::format("scalar::cast<{}>({})", type_name(result), call) : call;
}

}  // namespace

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::boolean: return "bool";
    case DType::u8: return "unsigned char";
    case DType::i8: return "signed char";
    case DType::u16: return "unsigned short";
    case DType::i16: return "short";
    case DType::u32: return "unsigned";
    case DType::i32: return "int";
    case DType::u64: return "unsigned long long";
    case DType::i64: return "long long";
    case DType::f8e4m3: return "scalar::F8E4M3";
    case DType::f8e5m2: return "scalar::F8E5M2";
    case DType::f16: return "scalar::F16";
    case DType::bf16: return "scalar::BF16";
    case DType::f32: return "float";
    case DType::f64: return "double";
  }
  bug("unknown dtype");
}

std::string literal(const Tensor& scalar) {
  uint64_t bits = 0;
  std::memcpy(&bits, scalar.bytes.data(), size_of(scalar.dtype));
  return fmt::format("from_bits<{}>({:#x}ull)", type_name(scalar.dtype), bits);
}

bool tolerates_rough_activations(const Graph& group) {
  const bool multiplies_bytes = std::ranges::any_of(group.nodes(), [](const Node* node) {
    return node->op.is<Conv, MatMul>() && size_of(node->inputs[0].dtype()) == 1;
  });
  const auto is_narrow = [&](Value value) {
    return is_narrow_float(value.dtype()) || (multiplies_bytes && size_of(value.dtype()) == 1);
  };
  return std::ranges::any_of(group.inputs(), is_narrow) &&
         std::ranges::all_of(group.outputs(), [&](const Output& output) {
           return is_narrow(output.value) || output.value.producer<Moments>();
         });
}

Value before_rounding(Value value) {
  if (!value.producer<Cast>() || size_of(value.dtype()) != 1 || value.operand(0).dtype() != DType::f32) return {};
  if (is_float(value.dtype())) return value.operand(0);
  const auto* map = value.operand(0).producer<Map>();
  return is_integer(value.dtype()) && map && map->fn == Fn::round ? value.operand(0).operand(0) : Value();
}

std::string elementwise_expression(const Node& node, std::span<const std::string> operands, bool rough) {
  if (const auto* map = node.op.as<Map>()) {
    const bool has_rough_form = map->fn == Fn::silu || map->fn == Fn::gelu || map->fn == Fn::gelu_tanh;
    if (rough && has_rough_form && node.results[0].dtype == DType::f32)
      return fmt::format("rough::{}({})", map->fn, operands[0]);
    return map_expression(node, map->fn, operands);
  }
  const DType to = node.results[0].dtype;
  if (node.op.is<Bitcast>()) return fmt::format("scalar::bitcast<{}>({})", type_name(to), operands[0]);
  invariant(node.op.is<Cast>(), "not an elementwise node");
  if (node.notes.storage == DType::f16 && to == DType::f16 && node.inputs[0].dtype() == DType::f32) {
    return fmt::format("status.narrow({})", operands[0]);
  }
  return fmt::format("scalar::cast<{}>({})", type_name(to), operands[0]);
}

KernelWriter::KernelWriter(std::string_view header) : header_(header) {}

std::string KernelWriter::pointer(const Address& address, DType dtype) {
  return fmt::format("static_cast<{}*>(p.addresses[{}])", type_name(dtype),
                     find_or_append(arguments_.addresses, address));
}

std::string KernelWriter::dim(const Dim& dim) {
  const Range range = dim.range();
  const bool small = range.min > std::numeric_limits<int>::min() && range.max <= std::numeric_limits<int>::max();
  if (const auto value = dim.constant()) {
    if (small) return fmt::format(*value < 0 ? fmt::runtime("({})") : fmt::runtime("{}"), *value);
    return fmt::format("static_cast<long long>({:#x}ull)", static_cast<uint64_t>(*value));
  }
  const std::string argument = fmt::format("p.dims[{}]", find_or_append(arguments_.dims, dim));
  return small ? fmt::format("int({})", argument) : argument;
}

std::string KernelWriter::tensor_map(TensorMap map) {
  arguments_.maps.push_back(std::move(map));
  return fmt::format("(&p.maps[{}])", arguments_.maps.size() - 1);
}

Launch KernelWriter::finish(Launch launch, std::string_view body, int blocks_per_multiprocessor) && {
  launch.maps = std::move(arguments_.maps);
  launch.addresses = std::move(arguments_.addresses);
  launch.dims = std::move(arguments_.dims);
  launch.source = fmt::format(
      "#include \"{}\"\nusing namespace ingot;\nusing namespace ingot::cuda;\nusing Params = Parameters<{}, {}, {}>;\n"
      "{}extern \"C\" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ Params p) {{\n"
      "enter_kernel(p);\n[&] {{\n{}\n}}();\nleave_kernel(p);\n}}\n",
      header_, launch.maps.size(), launch.addresses.size(), launch.dims.size(), text_, launch.threads,
      blocks_per_multiprocessor, launch.name, body);
  return launch;
}

}  // namespace ingot::cuda
