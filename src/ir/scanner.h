#pragma once

#include <charconv>
#include <functional>
#include <string>
#include <string_view>

#include "support/error.h"

namespace ingot {

/// Reads the tokens of the text form. White space and `//` comments between them are skipped.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  /// The next character, or 0 at the end.
  char peek();
  /// The letters, digits and underscores that come next.
  std::string_view peek_word();

  bool accept(std::string_view punctuation);
  bool accept_word(std::string_view word);
  void expect(std::string_view punctuation);
  void expect_word(std::string_view word);
  void expect_end();

  std::string_view word();
  std::string string();

  template <class T>
  T number() {
    peek();
    T value{};
    const auto [end, error] = std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
    if (error != std::errc()) fail("a number");
    position_ = end - text_.data();
    return value;
  }
  /// Whether digits come next, with or without a minus sign.
  bool at_integer();

  /// Calls `item` for each of the items, separated by commas, between two brackets.
  void list(std::string_view opening, std::string_view closing, const std::function<void()>& item);

  [[noreturn]] void fail(std::string_view expected);
  /// The line of the last token that was read, or of the one that was refused.
  int64_t line() const;

 private:
  std::string_view text_;
  size_t position_ = 0;
  size_t token_ = 0;  ///< Where the token that `line` speaks of starts.
};

}  // namespace ingot
