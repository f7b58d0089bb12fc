#include "ir/scanner.h"

#include <algorithm>

#include "ir/syntax.h"

namespace ingot {

char Scanner::peek() {
  while (true) {
    position_ = std::min(text_.find_first_not_of(" \t\r\n", position_), text_.size());
    if (!text_.substr(position_).starts_with("//")) break;
    position_ = std::min(text_.find('\n', position_), text_.size());
  }
  return position_ < text_.size() ? text_[position_] : '\0';
}

std::string_view Scanner::peek_word() {
  peek();
  const std::string_view rest = text_.substr(position_);
  return {rest.begin(), std::ranges::find_if_not(rest, is_word_character)};
}

bool Scanner::at_integer() {
  const size_t digit = peek() == '-' ? position_ + 1 : position_;
  return digit < text_.size() && is_digit(text_[digit]);
}

bool Scanner::accept(std::string_view punctuation) {
  peek();
  if (!text_.substr(position_).starts_with(punctuation)) return false;
  token_ = position_;
  position_ += punctuation.size();
  return true;
}

bool Scanner::accept_word(std::string_view word) { return peek_word() == word && accept(word); }

void Scanner::expect(std::string_view punctuation) {
  if (!accept(punctuation)) fail(fmt::format("'{}'", punctuation));
}

void Scanner::expect_word(std::string_view word) {
  if (!accept_word(word)) fail(fmt::format("'{}'", word));
}

void Scanner::expect_end() {
  peek();
  if (position_ < text_.size()) fail("the end");
}

std::string_view Scanner::word() {
  const std::string_view word = peek_word();
  if (word.empty()) fail("a name");
  accept(word);
  return word;
}

std::string Scanner::string() {
  expect("\"");
  const auto next = [&] {
    if (position_ == text_.size()) fail("the end of the string");
    return text_[position_++];
  };
  std::string result;
  for (char c = next(); c != '"'; c = next()) {
    const bool escaped = c == '\\';
    if (escaped) c = next();
    if (escaped && c == 'x') {
      const std::string digits{next(), next()};
      unsigned char byte = 0;
      const char* end = digits.data() + digits.size();
      if (std::from_chars(digits.data(), end, byte, 16).ptr != end) fail("two hexadecimal digits");
      c = static_cast<char>(byte);
    } else if (escaped && c != '"' && c != '\\') {
      fail(R"(one of the escapes \", \\ and \x)");
    }
    result += c;
  }
  return result;
}

void Scanner::list(std::string_view opening, std::string_view closing, const std::function<void()>& item) {
  expect(opening);
  if (accept(closing)) return;
  item();
  while (accept(",")) item();
  expect(closing);
}

void Scanner::fail(std::string_view expected) {
  token_ = position_;
  const std::string_view rest = text_.substr(position_, 24);
  throw Error(ErrorCode::kInvalidArgument, "expected {}, but found {}", expected,
              rest.empty() ? "the end" : fmt::format("{:?}", rest.substr(0, rest.find('\n'))));
}

int64_t Scanner::line() const { return 1 + std::ranges::count(text_.substr(0, token_), '\n'); }

}  // namespace ingot
