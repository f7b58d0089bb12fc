#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::cuda {

/// A C++ expression in a generated kernel.
struct Code {
  std::string text;
  bool late = false;  ///< Whether it has to follow the wait for the previous kernel.

  static Code truth(bool value) { return {value ? "true" : "false"}; }
  bool is_true() const { return text == "true"; }
  bool is_false() const { return text == "false"; }
  bool operator==(const Code&) const = default;
};

inline std::string_view format_as(const Code& code) { return code.text; }

/// Straight-line code in two stages, in which nothing is written twice. The early stage holds index arithmetic and the
/// loads of weights, as member declarations; the late stage is the body of a member function.
class Statements {
 public:
  /// The name of a constant with this value.
  Code define(std::string_view type, const Code& value);
  /// The name of a new variable of the late stage, which starts as zero.
  Code declare(std::string_view type);
  /// Appends to the late stage, unless the same statement has already run.
  void perform(const std::string& statement);
  Code both(const Code& a, const Code& b);

  /// What is defined inside a branch is late, and forgotten at its end.
  void begin_branch(std::string_view condition);
  void end_branch();

  const std::string& early() const { return early_; }
  const std::string& late() const { return late_; }

 private:
  std::string fresh_name();
  void append_late(std::string_view line);

  using Known = std::map<std::string, Code, std::less<>>;
  Known known_;
  std::vector<Known> outer_scopes_;
  std::string early_, late_;
  int names_ = 0;
};

}  // namespace ingot::cuda
