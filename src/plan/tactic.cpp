#include "plan/tactic.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/attributes.h"
#include "ir/strides.h"
#include "ir/text.h"
#include "plan/fusion.h"
#include "support/error.h"

namespace ingot {
namespace {

/// By id.
using UsedSymbols = std::map<int, const Symbol*>;

void collect_symbols(const Graph& graph, UsedSymbols& used) {
  for (const Node* node : graph.nodes()) {
    for_each_symbol(*node, [&](const Symbol& symbol) { used[symbol.id] = &symbol; });
    for (const Region& region : node->op.regions()) collect_symbols(*region, used);
  }
}

}  // namespace

bool Operand::is_dense() const { return Strided{type.shape, strides, 0}.is_dense(); }

const Node* Problem::core() const {
  const auto found = std::ranges::find_if(group->nodes(), [](const Node* node) {
    return is_core(node->op) && !node->op.is<Standardize>();  // That one serves an epilogue.
  });
  return found == group->nodes().end() ? nullptr : *found;
}

int Problem::input_index(Value value) const {
  const auto found = std::ranges::find(group->inputs(), value);
  return found == group->inputs().end() ? -1 : static_cast<int>(found - group->inputs().begin());
}

std::string Problem::key() const {
  std::string key = print(*group, {.notes = false, .names = false, .symbols = false});
  UsedSymbols used;
  collect_symbols(*group, used);
  for (const auto* operands : {&inputs, &outputs}) {
    for (const Operand& operand : *operands) {
      key += fmt::format("[{}] {} {}\n", fmt::join(operand.strides, ", "), operand.alignment, operand.constant);
      for (const Dim& stride : operand.strides)
        stride.for_each_symbol([&](const Symbol& each) { used[each.id] = &each; });
    }
  }
  // A model may have thousands of symbols, so only their number stands for the others. That still keeps a static
  // variant's quick tuning from being taken over by a static engine.
  key += fmt::format("{} symbols\n", group->symbols()->all().size());
  for (const auto& [id, symbol] : used) {
    key += fmt::format("{} {} {} {}\n", symbol->name, symbol->range.min, symbol->range.max, symbol->typical);
  }
  return key;
}

int64_t Tactic::operator[](const std::string& parameter) const {
  const auto found = parameters.find(parameter);
  if (found == parameters.end()) unsupported("the tactic {} has no parameter '{}'", *this, parameter);
  return found->second;
}

std::string format_as(const Tactic& tactic) {
  if (tactic.parameters.empty()) return tactic.name;
  std::vector<std::string> settings;
  for (const auto& [name, value] : tactic.parameters) settings.push_back(fmt::format("{}={}", name, value));
  return fmt::format("{}({})", tactic.name, fmt::join(settings, ", "));
}

}  // namespace ingot
