#include <fmt/ranges.h>

#include <algorithm>
#include <random>
#include <unordered_map>

#include "ir/attributes.h"
#include "ir/builder.h"
#include "ir/scanner.h"
#include "ir/syntax.h"
#include "ir/text.h"

namespace ingot {
namespace {

constexpr int kMaxNesting = 1000;
/// Of a tensor whose elements the text does not list.
constexpr int64_t kMaxMadeUpElements = int64_t{1} << 26;
constexpr Range kUndeclaredRange{1, 1024};
constexpr int64_t kUndeclaredTypical = 8;

std::optional<int> find_name(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional<int>(found - names.begin());
}

/// Floats in [-1, 1), bytes over their whole range, and other integers 0 or 1, which are valid indices.
Tensor random_tensor(DType dtype, const Ints& shape, int64_t count, uint32_t seed) {
  std::mt19937 generator(seed);
  std::vector<double> values(count);
  for (double& value : values) {
    const auto bits = static_cast<uint32_t>(generator());
    if (is_float(dtype)) {
      value = (bits >> 8) * 0x1p-23 - 1;
    } else {
      value = dtype == DType::u8 ? bits % 256 : dtype == DType::i8 ? bits % 255 - 127.0 : bits % 2;
    }
  }
  return Tensor::from_doubles(dtype, shape, values);
}

class Parser {
 public:
  Parser(std::string_view text, const ParseOptions& options, bool may_declare)
      : in_(text),
        tensors_(options.tensors),
        table_(options.symbols ? options.symbols : std::make_shared<SymbolTable>()),
        may_declare_(may_declare) {
    for (const Dim& dim : table_->all()) symbols_.emplace(dim.symbol()->name, dim);
  }

  Graph whole_graph() {
    try {
      if (in_.accept_word("symbols")) in_.list("(", ")", [&] { declaration(); });
      Graph result = graph();
      in_.expect_end();
      return result;
    } catch (const Error& error) {
      throw error.within(fmt::format("line {}", in_.line()));
    }
  }

  Dim whole_dim() {
    Dim result = sum();
    in_.expect_end();
    return result;
  }

 private:
  struct Scope {
    Builder& builder;
    std::unordered_map<std::string_view, Value> values;
  };

  /// Bounds the recursion.
  auto nested(auto parse) {
    require(++nesting_ <= kMaxNesting, "more than {} levels of nesting", kMaxNesting);
    auto result = parse();
    --nesting_;
    return result;
  }

  // ---- Expressions

  int64_t limit() {
    if (in_.accept("-inf")) return -Range::kUnbounded - 1;
    return in_.accept("inf") ? Range::kUnbounded : in_.number<int64_t>();
  }

  void declaration() {
    const std::string name(in_.word());
    in_.expect_word("in");
    in_.expect("[");
    Range range;
    range.min = limit();
    in_.expect(",");
    range.max = limit();
    in_.expect("]");
    const int64_t typical = in_.accept("~") ? in_.number<int64_t>() : kUndeclaredTypical;
    if (!symbols_.contains(name)) symbols_.emplace(name, table_->add(name, range, typical));
  }

  Dim sum() {
    Dim result = term();
    while (in_.peek() == '+' || in_.peek() == '-') {
      const bool adds = in_.accept("+") || !in_.accept("-");
      result = adds ? result + term() : result - term();
    }
    return result;
  }

  Dim term() {
    const auto next = [&] { return nested([&] { return factor(); }); };
    Dim result = next();
    while (in_.accept("*")) result = result * next();
    return result;
  }

  Dim factor() {
    if (in_.at_integer()) return in_.number<int64_t>();
    if (in_.accept("-")) return -term();
    if (in_.accept("(")) {
      Dim inner = sum();
      in_.expect(")");
      return inner;
    }
    const std::string name(in_.word());
    if (in_.peek() == '(') return call(name);
    if (!symbols_.contains(name)) {
      require(may_declare_, "there is no symbol '{}'", name);
      symbols_.emplace(name, table_->add(name, kUndeclaredRange, kUndeclaredTypical));
    }
    return symbols_.at(name);
  }

  Dim call(std::string_view function) {
    std::vector<Dim> x;
    in_.list("(", ")", [&] { x.push_back(sum()); });
    require(x.size() == 2, "{} takes two arguments", function);
    if (function == "floor_div") return floor_div(x[0], x[1]);
    if (function == "min") return min(x[0], x[1]);
    if (function == "max") return max(x[0], x[1]);
    require(function == "broadcast", "there is no function '{}'", function);
    return broadcast(x[0], x[1]);
  }

  // ---- Attributes

  void read(bool& value) {
    value = in_.accept_word("true");
    if (!value) in_.expect_word("false");
  }
  void read(int64_t& value) { value = in_.number<int64_t>(); }
  void read(double& value) { value = in_.number<double>(); }
  void read(std::string& value) { value = in_.string(); }
  void read(Dim& value) { value = sum(); }
  void read(Region& region) {
    region = std::make_shared<const Graph>(nested([&] { return graph(); }));
  }

  void read(Enumerator& value) {
    const auto index = find_name(value.names, in_.peek_word());
    if (!index) in_.fail(fmt::format("one of {}", fmt::join(value.names, ", ")));
    in_.word();
    value.index = *index;
  }

  template <class T>
  void read(std::vector<T>& values) {
    values.clear();
    in_.list("[", "]", [&] { read(values.emplace_back()); });
  }

  DType dtype() {
    Enumerator value{0, enumerators(DType())};
    read(value);
    return static_cast<DType>(value.index);
  }

  void read(Type& type) {
    type.dtype = dtype();
    read(type.shape);
  }

  void read(Tensor& tensor) {
    Type type;
    read(type);
    const Ints shape = typical(type.shape);
    require(constants(type.shape) && std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }),
            "a tensor cannot have the type {}", type);
    if (in_.accept("#")) {
      const auto index = in_.number<size_t>();
      require(index < tensors_.size() && tensors_[index].type() == type, "there is no tensor #{} of type {}", index,
              type);
      tensor = tensors_[index];
      return;
    }
    const int64_t count = type.count().typical();
    require(count <= kMaxMadeUpElements, "{} has more than {} elements", type, kMaxMadeUpElements);
    if (in_.peek() == '(') {
      tensor = is_float(type.dtype) ? Tensor::from_doubles(type.dtype, shape, elements<double>(type))
                                    : Tensor::from_integers(type.dtype, shape, elements<int64_t>(type));
    } else {
      require(tensors_.empty(), "the elements of {} are missing", type);
      tensor = random_tensor(type.dtype, shape, count, ++seed_);
    }
  }

  /// One element stands for all.
  template <class T>
  std::vector<T> elements(const Type& type) {
    std::vector<T> values;
    in_.list("(", ")", [&] {
      if constexpr (std::is_floating_point_v<T>) {
        values.push_back(type.dtype == DType::f64 ? in_.number<double>() : in_.number<float>());
      } else {
        values.push_back(type.dtype == DType::u64 ? static_cast<int64_t>(in_.number<uint64_t>())
                                                  : in_.number<int64_t>());
      }
    });
    if (values.size() == 1) return std::vector<T>(type.count().typical(), values.front());
    require(type.count() == std::ssize(values), "{} cannot hold {} elements", type, values.size());
    return values;
  }

  /// `op` with the attributes that follow, if any do.
  Op with_written_attributes(const Op& op, std::span<const Value> inputs) {
    std::vector<Attribute> attributes = attributes_of(op);
    const int axes = inputs.empty() ? 0 : std::max(0, inputs[0].rank() - (op.is<Conv, Pool>() ? 2 : 0));
    for (auto& [name, data] : attributes) {
      const auto entry = implied_entry(name);
      if (!entry) continue;
      data = std::holds_alternative<Ints>(data) ? Attribute::Data(Ints(axes, *entry)) : Shape(axes, *entry);
    }
    if (in_.peek() == '{') {
      in_.list("{", "}", [&] {
        const std::string_view name = in_.word();
        const auto attribute = std::ranges::find(attributes, name, &Attribute::name);
        require(attribute != attributes.end(), "{} has no attribute '{}'", op.name(), name);
        in_.expect("=");
        std::visit([&](auto& value) { read(value); }, attribute->data);
      });
    }
    return with_attributes(op, std::move(attributes));
  }

  Notes notes() {
    Notes result;
    if (!in_.accept("@")) return result;
    in_.list("{", "}", [&] {
      const std::string_view name = in_.word();
      in_.expect("=");
      if (name == "sources") {
        read(result.sources);
      } else if (name == "exact") {
        read(result.exact);
      } else if (name == "storage") {
        result.storage = dtype();
      } else {
        require(name == "magnitude", "there is no note '{}'", name);
        result.magnitude = in_.number<double>();
      }
    });
    return result;
  }

  // ---- Graphs

  std::string_view label() {
    in_.expect("%");
    return in_.word();
  }

  static Value find(const Scope& scope, std::string_view label) {
    const auto found = scope.values.find(label);
    require(found != scope.values.end(), "%{} is not defined", label);
    return found->second;
  }

  static void define(Scope& scope, std::string_view label, Value value) {
    require(scope.values.emplace(label, value).second, "%{} is defined twice", label);
  }

  std::vector<Value> finish_node(Scope& scope, const Op& op, std::vector<Value> inputs) {
    Op written = with_written_attributes(op, inputs);
    scope.builder.notes = notes();
    return scope.builder.add_node(std::move(written), std::move(inputs));
  }

  void input(Scope& scope) {
    const std::string_view name = label();
    Input op{std::string(implied_name(name)), {}, {}};
    in_.expect(":");
    read(op.type);
    define(scope, name, finish_node(scope, op, {}).front());
  }

  /// A number among the operands is a tensor of the type of the last operand that is a value.
  std::vector<Value> operands(Scope& scope, const Op& op) {
    std::vector<Value> values;
    std::vector<double> numbers;
    Value model;
    in_.list("(", ")", [&] {
      const bool is_number = in_.peek() != '%';
      numbers.push_back(is_number ? in_.number<double>() : 0);
      if (!is_number) model = find(scope, label());
      values.push_back(is_number ? Value() : model);
    });
    scope.builder.notes = {};
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i]) continue;
      require(static_cast<bool>(model), "a number needs another operand to give it a type");
      const DType dtype =
          model.dtype() == DType::boolean && op.is<Map>() && values.size() == 3 ? DType::f32 : model.dtype();
      values[i] = scope.builder.full({dtype, op.is<Pad>() ? Shape() : model.shape()}, numbers[i]);
    }
    return values;
  }

  std::vector<Value> operation(Scope& scope) {
    if (find_name(enumerators(DType()), in_.peek_word())) {
      Constant constant;
      read(constant.value);
      return finish_node(scope, constant, {});
    }
    const std::string_view name = in_.word();
    const auto fn = find_name(enumerators(Fn()), name);
    const std::optional<Op> op = fn ? Map{static_cast<Fn>(*fn)} : default_op(name);
    if (!op) throw Error(ErrorCode::kInvalidArgument, "there is no operator '{}'", name);
    return finish_node(scope, *op, operands(scope, *op));
  }

  void statement(Scope& scope) {
    std::vector<std::pair<std::string_view, std::optional<Type>>> labels;
    for (bool more = in_.peek() == '%'; more; more = in_.accept(",")) {
      auto& [name, type] = labels.emplace_back(label(), std::nullopt);
      if (in_.accept(":")) read(type.emplace());
    }
    if (!labels.empty()) in_.expect("=");
    const std::vector<Value> results = operation(scope);
    require(results.size() == labels.size(), "the operator has {} results, not {}", results.size(), labels.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [name, type] = labels[i];
      require(!type || type == results[i].type(), "%{} has the type {}", name, results[i].type());
      define(scope, name, results[i]);
    }
  }

  Graph graph() {
    Graph result(table_);
    Builder builder(result, Builder::Mode::verbatim);
    Scope scope{builder, {}};
    in_.expect_word("graph");
    in_.list("(", ")", [&] { input(scope); });
    in_.expect("{");
    while (!in_.accept_word("return")) statement(scope);
    in_.list("", "}", [&] {
      const std::string_view name = label();
      const Value value = find(scope, name);
      builder.output(in_.accept_word("as") ? in_.string() : std::string(implied_name(name)), value);
    });
    return result;
  }

  Scanner in_;
  std::span<const Tensor> tensors_;
  std::shared_ptr<SymbolTable> table_;
  bool may_declare_;
  std::unordered_map<std::string, Dim> symbols_;
  int nesting_ = 0;
  uint32_t seed_ = 0;
};

}  // namespace

Graph parse_graph(std::string_view text, const ParseOptions& options) {
  return Parser(text, options, true).whole_graph();
}

Dim parse_dim(std::string_view text, const SymbolTable& symbols) {
  return Parser(text, {.symbols = std::make_shared<SymbolTable>(symbols)}, false).whole_dim();
}

}  // namespace ingot
