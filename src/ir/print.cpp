#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "ir/attributes.h"
#include "ir/polynomial.h"
#include "ir/syntax.h"
#include "ir/text.h"

namespace ingot {
namespace {

constexpr int64_t kMaxInlineElements = 16;

using Strings = std::vector<std::string>;

std::string joined(const Strings& items) { return fmt::to_string(fmt::join(items, ", ")); }

std::string braced(std::string_view opening, const Strings& items) {
  return items.empty() ? "" : fmt::format(" {}{}}}", opening, joined(items));
}

std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\') result += '\\';
    result += byte < ' ' || byte > '~' ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return result + '"';
}

/// The shortest texts that read back exactly.
Strings elements_of(const Tensor& tensor) {
  Strings items;
  if (is_float(tensor.dtype)) {
    for (const double value : tensor.to_doubles()) {
      items.push_back(tensor.dtype == DType::f64 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value)));
    }
  } else {
    for (const int64_t value : tensor.to_integers()) {
      items.push_back(tensor.dtype == DType::u64 ? std::to_string(static_cast<uint64_t>(value))
                                                 : std::to_string(value));
    }
  }
  return items;
}

/// Whether the attribute goes without saying. Numbers and choices that have no natural default are always written.
bool is_implied(const Attribute& attribute, const Attribute& by_default) {
  if (const auto entry = implied_entry(attribute.name)) {
    const auto* ints = std::get_if<Ints>(&attribute.data);
    const Shape entries = ints ? to_shape(*ints) : std::get<Shape>(attribute.data);
    return std::ranges::all_of(entries, [&](const Dim& dim) { return dim == *entry; });
  }
  for (const std::string_view name : {"axis", "to", "combine", "pooling", "type", "shape", "low", "high"}) {
    if (attribute.name == name) return false;
  }
  return attribute == by_default;
}

/// Prints one graph; each region has a printer of its own.
class Printer {
 public:
  Printer(const PrintOptions& options, std::string indent) : options_(options), indent_(std::move(indent)) {}

  std::string print(const Graph& graph) {
    Strings inputs;
    for (const Value input : graph.inputs()) inputs.push_back(input_text(input));
    std::string text = fmt::format("graph({}) {{\n", joined(inputs));
    for (const Node* node : graph.nodes()) {
      if (!node->op.is<Input>()) text += fmt::format("{}  {}\n", indent_, node_text(*node));
    }
    Strings outputs;
    for (const auto& [name, value] : graph.outputs()) {
      const std::string& label = labels_.at(value);
      const bool named = options_.names && name != implied_name(label);
      outputs.push_back(named ? fmt::format("%{} as {}", label, in_quotes(name)) : "%" + label);
    }
    return text + fmt::format("{0}  return{1}{2}\n{0}}}", indent_, outputs.empty() ? "" : " ", joined(outputs));
  }

 private:
  std::string input_text(Value value) {
    const Input& input = *value.producer<Input>();
    const bool labelled = options_.names && is_identifier(input.name) && taken_.insert(input.name).second;
    const std::string& label = labels_[value] = labelled ? input.name : std::to_string(next_number_++);
    return fmt::format("%{}: {}{}{}", label, input.type,
                       attributes_text(value.node->op, {"type", labelled ? "name" : ""}),
                       notes_text(value.node->notes));
  }

  std::string node_text(const Node& node) {
    Strings results;
    for (int i = 0; i < std::ssize(node.results); ++i) {
      const std::string& label = labels_[node.result(i)] = std::to_string(next_number_++);
      const bool typed = options_.types && !node.op.is<Constant>();
      results.push_back(typed ? fmt::format("%{}: {}", label, node.results[i]) : "%" + label);
    }
    std::string text = results.empty() ? "" : joined(results) + " = ";
    if (const auto* constant = node.op.as<Constant>()) {
      text += text_of(constant->value);
    } else {
      Strings operands;
      for (const Value input : node.inputs) operands.push_back("%" + labels_.at(input));
      const auto* map = node.op.as<Map>();
      text += fmt::format("{}({})", map ? format_as(map->fn) : node.op.name(), joined(operands));
    }
    return text + attributes_text(node.op, {"fn", "value"}) + notes_text(node.notes);
  }

  std::string attributes_text(const Op& op, std::initializer_list<std::string_view> written) {
    const std::vector<Attribute> attributes = attributes_of(op);
    const std::vector<Attribute> defaults = attributes_of(default_op(op.name()).value_or(op));
    Strings items;
    for (size_t i = 0; i < attributes.size(); ++i) {
      const auto& [name, data] = attributes[i];
      if (std::ranges::contains(written, name) || is_implied(attributes[i], defaults[i])) continue;
      if (name == "name" && !options_.names && !op.is<Plugin>()) continue;
      items.push_back(
          fmt::format("{} = {}", name, std::visit([&](const auto& value) { return text_of(value); }, data)));
    }
    return braced("{", items);
  }

  std::string notes_text(const Notes& notes) {
    if (!options_.notes) return "";
    Strings items;
    if (!notes.sources.empty()) items.push_back("sources = " + text_of(notes.sources));
    if (notes.storage) items.push_back(fmt::format("storage = {}", *notes.storage));
    if (notes.magnitude) items.push_back(fmt::format("magnitude = {}", *notes.magnitude));
    if (notes.exact) items.emplace_back("exact = true");
    return braced("@{", items);
  }

  std::string text_of(const auto& value) { return fmt::format("{}", value); }
  static std::string text_of(const std::string& text) { return in_quotes(text); }
  static std::string text_of(const Enumerator& value) { return std::string(value.names[value.index]); }
  std::string text_of(const Region& region) { return Printer(options_, indent_ + "  ").print(*region); }

  template <class T>
  std::string text_of(const std::vector<T>& values) {
    Strings items;
    for (const T& value : values) items.push_back(text_of(value));
    return fmt::format("[{}]", joined(items));
  }

  std::string text_of(const Tensor& tensor) {
    std::string type = format_as(tensor.type());
    if (tensor.count() <= kMaxInlineElements) {
      const std::string elements = joined(elements_of(tensor));
      // Text would lose the payload of a NaN, and reading an infinity into f8 saturates.
      const bool is_exact = !elements.contains("nan") && (tensor.dtype != DType::f8e5m2 || !elements.contains("inf"));
      if (!options_.tensors || is_exact) return fmt::format("{}({})", type, elements);
    }
    if (!options_.tensors) return type;
    options_.tensors->push_back(tensor);
    return fmt::format("{}#{}", type, options_.tensors->size() - 1);
  }

  const PrintOptions& options_;
  std::string indent_;
  std::unordered_map<Value, std::string> labels_;
  std::unordered_set<std::string> taken_;
  int next_number_ = 0;
};

std::string symbols_text(const SymbolTable& table) {
  const auto limit = [](int64_t value) { return is_bound(value) ? std::to_string(value) : value < 0 ? "-inf" : "inf"; };
  Strings items;
  for (const Dim& dim : table.all()) {
    const Symbol& s = *dim.symbol();
    items.push_back(fmt::format("{} in [{}, {}] ~ {}", s.name, limit(s.range.min), limit(s.range.max), s.typical));
  }
  return items.empty() ? "" : fmt::format("symbols({})\n", joined(items));
}

}  // namespace

std::string print(const Graph& graph, const PrintOptions& options) {
  return (options.symbols ? symbols_text(*graph.symbols()) : "") + Printer(options, "").print(graph) + "\n";
}

}  // namespace ingot
