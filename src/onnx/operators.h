#pragma once

// The operators that can be imported. Each file in ops/ lists one family, and docs/operators.md is made from the lists.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/context.h"

namespace ingot::onnx {

constexpr int64_t kOldestOpset = 7, kNewestOpset = 29;
constexpr std::string_view kMicrosoft = "com.microsoft";

struct Operator {
  std::string_view name;
  Results (*lower)(const Context& n);
  /// Separated by spaces. A node with any other attribute is refused, since it might change the result.
  std::string_view attributes;
  std::string_view note;  ///< A limit or a peculiarity, for the manual.
};

struct Family {
  std::string_view title;
  std::vector<Operator> operators;
  std::string_view domain;
};

Family elementwise_operators();
Family shape_operators();
Family indexing_operators();
Family reduction_operators();
Family neural_operators();
Family image_operators();
Family algebra_operators();
Family attention_operators();
Family recurrent_operators();
Family signal_operators();
Family random_operators();
Family quantized_operators();
Family packed_operators();
Family control_operators();
Family sequence_operators();
Family microsoft_fused_operators();
Family microsoft_attention_operators();
Family microsoft_quantized_operators();

/// Null if there is none.
const Operator* find_operator(std::string_view domain, std::string_view name);
/// In any domain.
bool is_known_operator(std::string_view name);

/// The text of docs/operators.md.
std::string describe_operators();

}  // namespace ingot::onnx
