#include "build/specialize.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "ir/rewrite.h"
#include "support/error.h"

namespace ingot {
namespace {

/// What a profile says of one symbol.
struct Narrowed {
  Range range;
  int64_t typical;
  std::string input;
};
using Narrowings = std::map<int, Narrowed>;

void narrow(Narrowings& symbols, const Symbol& symbol, const Narrowed& given) {
  require(given.range.min >= symbol.range.min && given.range.max <= symbol.range.max,
          "dimension '{}' would span [{}, {}], but the model allows only [{}, {}]", symbol.name, given.range.min,
          given.range.max, symbol.range.min, symbol.range.max);
  Narrowed& known = symbols.try_emplace(symbol.id, given).first->second;
  const Range both{std::max(known.range.min, given.range.min), std::min(known.range.max, given.range.max)};
  require(both.min <= both.max,
          "dimension '{}' spans [{}, {}], but [{}, {}] in input '{}', and the model has them equal", symbol.name,
          given.range.min, given.range.max, known.range.min, known.range.max, known.input);
  known.range = both;
  known.typical = std::clamp(known.typical, both.min, both.max);
}

void apply(Narrowings& symbols, const Input& input, std::string_view what, std::span<const Dim> dims,
           const std::map<std::string, Limits>& entries) {
  const std::string declared = fmt::format("[{}]", fmt::join(dims, ", "));
  const auto entry = entries.find(input.name);
  if (entry == entries.end()) {
    if (constants(dims)) return;
    throw Error(ErrorCode::kInvalidArgument, "no optimization profile gives its {}, which is dynamic: {}", what,
                declared)
        .hint("add one to the builder's config, or pass --minShapes, --optShapes and --maxShapes");
  }
  const auto& [min, opt, max] = entry->second;
  const std::string given = fmt::format("min {}, opt {}, max {}", min, opt, max);
  require(min.size() == dims.size() && opt.size() == dims.size() && max.size() == dims.size(),
          "the profile has {}, but its {} is {}", given, what, declared);
  for (size_t i = 0; i < dims.size(); ++i) {
    require(min[i] <= opt[i] && opt[i] <= max[i], "the profile has {}, which are not in that order", given);
    if (const Symbol* symbol = dims[i].symbol()) {
      narrow(symbols, *symbol, {{min[i], max[i]}, opt[i], input.name});
    } else {
      require(dims[i] == min[i] && dims[i] == max[i], "the profile has {}, but its {} is {}", given, what, declared);
    }
  }
}

Narrowings read_profile(const Graph& graph, const Profile& profile) {
  Narrowings symbols;
  std::set<std::string> names;
  for (const Value value : graph.inputs()) {
    const Input& input = *value.producer<Input>();
    names.insert(input.name);
    try {
      apply(symbols, input, "shape", input.type.shape, profile.shapes);
      if (!input.contents.empty()) apply(symbols, input, "content", input.contents, profile.values);
    } catch (const Error& error) {
      throw error.within(fmt::format("input '{}'", input.name));
    }
  }
  for (const auto* entries : {&profile.shapes, &profile.values}) {
    for (const auto& [name, limits] : *entries) {
      require(names.contains(name), "the profile names '{}', but the inputs are {}", name, names);
    }
  }
  return symbols;
}

/// A shape tensor is in host memory, where no kernel can read it. But its elements are symbols, which any kernel can.
Graph read_shape_tensors_as_symbols(const Graph& graph) {
  return rewrite(graph, [](Builder& b, const Node& node, std::span<const Value> /*inputs*/) -> std::vector<Value> {
    const auto* input = node.op.as<Input>();
    if (!input || input->contents.empty()) return {};
    b.add(*input, {});
    return {b.add(DimValues{input->type, input->contents}, {})};
  });
}

bool has_shape_tensors(const Graph& graph) {
  return std::ranges::any_of(graph.inputs(), [](Value input) { return !input.producer<Input>()->contents.empty(); });
}

}  // namespace

Graph specialize(const Graph& graph, const Profile& profile) {
  const Narrowings narrowings = read_profile(graph, profile);
  auto table = std::make_shared<SymbolTable>();
  std::vector<Dim> replacements;
  for (const Dim& dim : graph.symbols()->all()) {
    const Symbol& symbol = *dim.symbol();
    const auto found = narrowings.find(symbol.id);
    if (found == narrowings.end()) {
      replacements.push_back(table->add(symbol.name, symbol.range, symbol.typical));
    } else if (const Narrowed& to = found->second; to.range.min == to.range.max) {
      replacements.emplace_back(to.range.min);
    } else {
      replacements.push_back(table->add(symbol.name, to.range, to.typical));
    }
  }
  Graph result = substitute_symbols(graph, table, [&](const Symbol& symbol) { return replacements[symbol.id]; });
  return has_shape_tensors(result) ? read_shape_tensors_as_symbols(result) : std::move(result);
}

}  // namespace ingot
