#include "onnx/operators.h"

#include <fmt/format.h>

#include <algorithm>

namespace ingot::onnx {
namespace {

const std::vector<Family>& families() {
  static const std::vector<Family> all = {
      elementwise_operators(),
      shape_operators(),
      indexing_operators(),
      reduction_operators(),
      neural_operators(),
      image_operators(),
      algebra_operators(),
      attention_operators(),
      recurrent_operators(),
      signal_operators(),
      random_operators(),
      quantized_operators(),
      packed_operators(),
      control_operators(),
      sequence_operators(),
      microsoft_fused_operators(),
      microsoft_attention_operators(),
      microsoft_quantized_operators(),
  };
  return all;
}

}  // namespace

const Operator* find_operator(std::string_view domain, std::string_view name) {
  for (const Family& family : families()) {
    if (family.domain != domain) continue;
    const auto found = std::ranges::find(family.operators, name, &Operator::name);
    if (found != family.operators.end()) return &*found;
  }
  return nullptr;
}

bool is_known_operator(std::string_view name) {
  return std::ranges::any_of(families(), [&](const Family& family) { return find_operator(family.domain, name); });
}

std::string describe_operators() {
  std::string text = fmt::format(
      "# ONNX operators\n\n"
      "Ingot imports these operators, from opset {} to {}, on every device. [ONNX models](onnx.md) describes types, "
      "shapes\nand limits. This page is generated from the tables in `src/onnx/ops/`; do not edit it.\n",
      kOldestOpset, kNewestOpset);
  for (Family family : families()) {
    text += fmt::format("\n## {}\n\n| Operator | Attributes | Notes |\n|---|---|---|\n", family.title);
    std::ranges::sort(family.operators, {}, &Operator::name);
    for (const Operator& op : family.operators)
      text += fmt::format("| {} | {} | {} |\n", op.name, op.attributes, op.note);
  }
  return text;
}

}  // namespace ingot::onnx
