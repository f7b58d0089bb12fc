#include <algorithm>
#include <unordered_set>

#include "passes/match.h"
#include "passes/quantize.h"
#include "passes/simplify.h"

namespace ingot::passes {
namespace {

bool is_fixed(Value value) { return unbroadcast(value).producer<Constant>() != nullptr; }

bool is_positive(Value constant) {
  const std::vector<double> values = constant_tensor(unbroadcast(constant)).to_doubles();
  return std::ranges::all_of(values, [](double value) { return value > 0; });
}

bool is_byte_sums(Value value) {
  if (value.producer<Cast>()) value = value.operand(0);
  return value.node->op.is<Conv, MatMul>() && size_of(value.operand(0).dtype()) == 1;
}

/// A value as the sum of a constant and of a few others, each times a constant.
class LinearForm {
 public:
  LinearForm(Builder& b, const std::unordered_set<Value>& shared) : b_(b), shared_(shared) {}

  /// Looks through sums and products with constants, as far as nothing else reads them.
  void add(Value x, Value factor) {
    const bool is_open = (!shared_.contains(x) && !x.node->notes.storage) || is_decoded(x);
    if (is_fixed(x)) {
      const Value term = apply(Fn::mul, x, factor);
      offset_ = offset_ ? apply(Fn::add, offset_, term) : term;
    } else if (const auto scaled = split_operands(x, Fn::mul, is_fixed); scaled && is_open) {
      add(scaled->second, apply(Fn::mul, scaled->first, factor));
    } else if (is_map(x, Fn::add) && is_open && std::ranges::any_of(x.node->inputs, is_side_term)) {
      for (const Value operand : x.node->inputs) add(operand, factor);
    } else {
      terms_.push_back({x, factor});
    }
  }

  bool is_scaled_sums() const { return terms_.size() == 1 && is_byte_sums(terms_[0].value); }

  /// The latest term comes first, so that the others join its epilogue.
  /// `is_nested` asks for (x * a + b + y) * c, in which each operation has one operand from memory, as oneDNN's do.
  Value emit(bool is_nested) {
    std::ranges::stable_sort(terms_, std::greater(), [](const Term& term) { return term.value.node->id; });
    if (!is_nested || terms_.size() != 2 || !is_positive(terms_[1].factor)) return sum_of_terms();
    const Value outer = terms_[1].factor;
    for (Term& term : terms_) term.factor = apply(Fn::div, term.factor, outer);
    if (offset_) offset_ = apply(Fn::div, offset_, outer);
    return apply(Fn::mul, sum_of_terms(), outer);
  }

 private:
  struct Term {
    Value value, factor;
  };

  Value sum_of_terms() {
    Value sum;
    for (const auto& [value, factor] : terms_) {
      const Value scaled = apply(Fn::mul, value, factor);
      sum = sum ? apply(Fn::add, sum, scaled) : offset_ ? apply(Fn::add, scaled, offset_) : scaled;
    }
    return sum;
  }

  /// Each reader of such a value computes it for itself in any case.
  static bool is_decoded(Value x) {
    while (x.producer<Map>() && x.node->inputs.size() == 2 && is_fixed(x.operand(1))) x = x.operand(0);
    return x.producer<Cast>() && size_of(x.operand(0).dtype()) == 1;
  }

  /// A sum of two kernels' results stays whole: one of them goes through memory, in a type that suits its size.
  static bool is_side_term(Value x) { return is_fixed(x) || is_decoded(x); }

  Value apply(Fn fn, Value x, Value y) { return add_simplified(b_, Map{fn}, {x, y}); }

  Builder& b_;
  const std::unordered_set<Value>& shared_;
  std::vector<Term> terms_;
  Value offset_;
};

/// x * factor + offset, on its way to bytes.
struct Rounding {
  Value x, factor, offset;
};

/// Calibration spells it round(x * factor + offset), and a model round(x / scale) + zero_point.
std::optional<Rounding> match_rounding(Builder& b, Value value, DType dtype) {
  Rounding found;
  const auto take_offset = [&] {
    if (const auto sum = split_operands(value, Fn::add, is_fixed)) std::tie(found.offset, value) = *sum;
  };
  take_offset();
  if (is_integer(dtype)) {
    const auto zero_point = found.offset ? known_scalar(found.offset) : 0;
    if (!is_map(value, Fn::round) || !zero_point || *zero_point != std::floor(*zero_point)) return std::nullopt;
    value = value.operand(0);
    if (!found.offset) take_offset();
  }
  if (const auto scaled = split_operands(value, Fn::mul, is_fixed)) {
    std::tie(found.factor, found.x) = *scaled;
  } else if (is_map(value, Fn::div) && is_fixed(value.operand(1))) {
    found.factor = add_simplified(b, Map{Fn::div}, {b.full(value.type(), 1), value.operand(1)});
    found.x = value.operand(0);
  }
  return found.x && !is_fixed(found.x) && is_fixed(found.factor) ? std::optional(found) : std::nullopt;
}

Value fold_rounding(Builder& b, Value levels, DType dtype, const std::unordered_set<Value>& shared, bool nests_sums) {
  const std::optional<Rounding> rounding = match_rounding(b, levels, dtype);
  if (!rounding) return {};
  const bool rectifies = is_map(rounding->x, Fn::relu) && !shared.contains(rounding->x) && !rounding->offset &&
                         is_positive(rounding->factor);
  LinearForm form(b, shared);
  form.add(rectifies ? rounding->x.operand(0) : rounding->x, rounding->factor);
  if (rounding->offset) form.add(rounding->offset, b.full(levels.type(), 1));

  b.notes.storage = DType::f32;  // Before they saturate, levels may be beyond FP16's range.
  Value folded = form.emit(nests_sums);
  if (rectifies && dtype != DType::u8) folded = b.map(Fn::relu, {folded});  // u8 saturates at zero by itself.
  return b.cast(is_integer(dtype) ? b.map(Fn::round, {folded}) : folded, dtype);
}

/// A bias after a product of bytes joins that product's own factors and offsets.
Value fold_bias(Builder& b, Value sum, const std::unordered_set<Value>& shared) {
  LinearForm form(b, shared);
  form.add(sum, b.full(sum.type(), 1));
  return form.is_scaled_sums() ? form.emit(false) : Value();
}

}  // namespace

bool has_byte_products(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) { return is_byte_sums(node->result()); });
}

Graph fold_requantization(const Graph& graph, const PassOptions& options) {
  const Uses uses(graph);
  std::unordered_set<Value> shared;  // In the new graph.
  return apply_rule(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
    const Value copy = b.add(node.op, to_vector(inputs));
    const DType dtype = copy.dtype();
    // Sums of levels are far beyond FP16's range, and never reach memory.
    if (dtype == DType::f32 && is_byte_sums(copy)) b.notes_of(copy).storage = DType::f32;
    Value folded;
    if (node.op.is<Cast>() && inputs[0].dtype() == DType::f32 && size_of(dtype) == 1 && dtype != DType::boolean) {
      folded = fold_rounding(b, inputs[0], dtype, shared, !options.rounds_like_gpu);
    } else if (dtype == DType::f32 && split_operands(copy, Fn::add, is_fixed)) {
      folded = fold_bias(b, copy, shared);
    }
    const Value result = folded ? folded : copy;
    if (!uses.only_reader(node.result())) shared.insert(result);
    return result;
  });
}

}  // namespace ingot::passes
