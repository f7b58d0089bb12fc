#include "backends/cuda/generic/statements.h"

#include <fmt/format.h>

#include <utility>

namespace ingot::cuda {

Code Statements::define(std::string_view type, const Code& value) {
  const auto [entry, is_new] = known_.try_emplace(fmt::format("{} {}", type, value));
  if (!is_new) return entry->second;

  const Code& name = entry->second = {fresh_name(), value.late || !outer_scopes_.empty()};
  const std::string line = fmt::format("const {} {} = {};", type, name, value);
  if (name.late) {
    append_late(line);
  } else {
    early_ += fmt::format("  {}\n", line);
  }
  return name;
}

Code Statements::declare(std::string_view type) {
  Code name{fresh_name(), true};
  append_late(fmt::format("{} {}{{}};", type, name));
  return name;
}

void Statements::perform(const std::string& statement) {
  if (known_.try_emplace(statement).second) append_late(statement);
}

Code Statements::both(const Code& a, const Code& b) {
  if (a.is_false() || b.is_true() || a == b) return a;
  if (b.is_false() || a.is_true()) return b;
  return define("bool", {fmt::format("{} && {}", a, b), a.late || b.late});
}

void Statements::begin_branch(std::string_view condition) {
  append_late(fmt::format("if ({}) {{", condition));
  outer_scopes_.push_back(known_);
}

void Statements::end_branch() {
  known_ = std::move(outer_scopes_.back());
  outer_scopes_.pop_back();
  append_late("}");
}

std::string Statements::fresh_name() { return fmt::format("t{}", names_++); }

void Statements::append_late(std::string_view line) {
  late_.append(4 + 2 * outer_scopes_.size(), ' ').append(line) += '\n';
}

}  // namespace ingot::cuda
