#pragma once

// What the printer and the parser of the text form agree on.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ingot {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_word_character(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}
constexpr bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text.front()) && std::ranges::all_of(text, is_word_character);
}

/// The name that an input or output has unless another is written: its label, if that is not a number.
constexpr std::string_view implied_name(std::string_view label) { return is_identifier(label) ? label : ""; }

/// For an attribute with one entry an axis that may be left out: what each entry then is.
constexpr std::optional<int64_t> implied_entry(std::string_view attribute) {
  for (const std::string_view name : {"strides", "dilations", "input_dilations", "step"}) {
    if (attribute == name) return 1;
  }
  for (const std::string_view name : {"pad_before", "pad_after", "before", "after", "start"}) {
    if (attribute == name) return 0;
  }
  return std::nullopt;
}

}  // namespace ingot
