#include "network/lowering/formula.h"
#include "network/lowering/numeric.h"
#include "onnx/operators.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

template <Fn fn>
Results unary(const Context& n) {
  return call(fn, n.input(0));
}

template <Fn fn>
Results binary(const Context& n) {
  return call(fn, n.input(0), n.input(1));
}

template <Fn fn>
Results swapped(const Context& n) {
  return call(fn, n.input(1), n.input(0));
}

template <Expr (*function)(Expr)>
Results formula(const Context& n) {
  return function(n.input(0));
}

/// For formulas of several steps, which narrow floats should go through without being rounded at each.
template <Expr (*function)(const Context&, Expr)>
Results in_float(const Context& n) {
  return cast(function(n, to_float(n.input(0))), n.input(0).dtype());
}

Expr fold(const Context& n, Fn fn) {
  Expr total;
  for (const Value value : n.tensors()) total = total ? call(fn, total, value) : n.b(value);
  return total;
}

template <Fn fn>
Results variadic(const Context& n) {
  return fold(n, fn);
}

Results mean(const Context& n) { return fold(n, Fn::add) / static_cast<double>(n.inputs.size()); }
Results pow(const Context& n) { return power(n.input(0), n.input(1)); }
Results select(const Context& n) { return where(n.input(0), n.input(1), n.input(2)); }
Results reciprocal(const Context& n) { return 1 / n.input(0); }

Results modulo(const Context& n) {
  if (n.flag("fmod")) return call(Fn::rem, n.input(0), n.input(1));
  const Expr remainder = floor_remainder(n.input(0), n.input(1));
  if (!is_float(remainder.dtype())) return remainder;
  return where(equal(remainder, 0), call(Fn::sign, n.input(1)) * 0, remainder);
}

Results bit_shift(const Context& n) {
  return call(n.choice("direction", "", {"LEFT", "RIGHT"}) == 0 ? Fn::shift_left : Fn::shift_right, n.input(0),
              n.input(1));
}

Results clip(const Context& n) {
  Expr x = n.input(0);
  if (n.has("min")) x = maximum(x, n.real("min"));
  if (n.has("max")) x = minimum(x, n.real("max"));
  if (n.has(1)) x = maximum(x, cast(as_scalar(n.input(1)), x.dtype()));
  if (n.has(2)) x = minimum(x, cast(as_scalar(n.input(2)), x.dtype()));
  return x;
}

Expr numbers(const Context& n) { return decode(n.input(0), n.type(0)); }
Results test_nan(const Context& n) { return is_nan(widen(numbers(n))); }

Results test_infinite(const Context& n) {
  const Expr x = widen(numbers(n));
  const Expr never = n.b.scalar(DType::boolean, 0);
  const Expr positive = n.flag("detect_positive", true) ? equal(x, kInfinity) : never;
  const Expr negative = n.flag("detect_negative", true) ? equal(x, -kInfinity) : never;
  return n.b.broadcast(either(positive, negative), x.shape());
}

Results convert(const Context& n, ElementType to) {
  if (n.type(0) == to) return {n.datum(0)};
  const EncodeOptions options{n.flag("saturate", true),
                              n.choice<EncodeOptions::Rounding>("round_mode", "up", {"up", "down", "nearest"})};
  return {Datum(encode(numbers(n), to, options), to)};
}

Results cast_to(const Context& n) { return convert(n, element_type(n.integer("to"))); }
Results cast_like(const Context& n) { return convert(n, n.type(1)); }

Results bit_cast(const Context& n) {
  const ElementType from = n.type(0);
  const ElementType to = element_type(n.integer("to"));
  require(bits_of(from) == bits_of(to), "{} and {} differ in width", from, to);
  if (bits_of(to) < 8) unsupported("BitCast of types narrower than a byte is not supported");
  return {Datum(n.b.add(Bitcast{carrier_of(to)}, {n.input(0)}), to)};
}

Results identity(const Context& n) {
  require(n.inputs.size() == 1, "it must have one input");
  return {n.inputs[0]};
}

Results dropout(const Context& n) {
  if (n.has(2) && n.constant(2, "the training mode").to_integers() != Ints{0} &&
      (!n.has(1) || n.constant(1, "the ratio").to_doubles() != std::vector{0.0})) {
    unsupported("Dropout is in training mode; export the model for inference");
  }
  const Expr x = n.input(0);
  return {x, n.b.full({n.node.opset < 10 ? x.dtype() : DType::boolean, x.shape()}, 1)};
}

Fn gelu_kind(const Context& n) {
  return n.choice("approximate", "none", {"none", "tanh"}) == 0 ? Fn::gelu : Fn::gelu_tanh;
}
Results gelu(const Context& n) { return call(gelu_kind(n), n.input(0)); }

Results prelu(const Context& n) { return leaky_relu(n.input(0), n.b.broadcast(n.input(1), n.input(0).shape())); }

Expr leaky(const Context& n, Expr x) { return leaky_relu(x, n.b.scalar(x.dtype(), n.real("alpha", 0.01F))); }
Expr exponential(const Context& n, Expr x) { return elu(x, n.real("alpha", 1)); }
Expr selu(const Context& n, Expr x) { return elu(x, n.real("alpha", 1.6732632F), n.real("gamma", 1.050701F)); }
Expr thresholded(const Context& n, Expr x) { return thresholded_relu(x, n.real("alpha", 1)); }
Expr hard_step(const Context& n, Expr x) { return hard_sigmoid(x, n.real("alpha", 0.2F), n.real("beta", 0.5)); }
Expr hard_swish(const Context& /*n*/, Expr x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }
Expr mish(const Context& /*n*/, Expr x) { return x * call(Fn::tanh, call(Fn::softplus, x)); }

Expr celu(const Context& n, Expr x) {
  const double alpha = n.real("alpha", 1);
  return maximum(x, 0) + minimum(alpha * expm1(x / alpha), 0);
}

Expr swish(const Context& n, Expr x) {
  const double alpha = n.real("alpha", 1);
  return alpha == 1 ? call(Fn::silu, x) : x * call(Fn::sigmoid, x * alpha);
}

Expr swiglu(const Context& n, Expr x) { return swish(n, x) * to_float(n.input(1)); }
Expr geglu(const Context& n, Expr x) { return call(gelu_kind(n), x) * to_float(n.input(1)); }

Expr shrink(const Context& n, Expr x) {
  const double limit = n.real("lambd", 0.5);
  const double bias = n.real("bias", 0);
  return where(less(x, -limit), x + bias, where(greater(x, limit), x - bias, 0));
}

}  // namespace

Family elementwise_operators() {
  return {"Elementwise",
          {
              {"Abs", unary<Fn::abs>},
              {"Acos", unary<Fn::acos>},
              {"Acosh", unary<Fn::acosh>},
              {"Add", binary<Fn::add>},
              {"And", binary<Fn::bit_and>},
              {"Asin", unary<Fn::asin>},
              {"Asinh", unary<Fn::asinh>},
              {"Atan", unary<Fn::atan>},
              {"Atanh", unary<Fn::atanh>},
              {"BitCast", bit_cast, "to", "Types of at least 8 bits"},
              {"BitShift", bit_shift, "direction"},
              {"BitwiseAnd", binary<Fn::bit_and>},
              {"BitwiseNot", unary<Fn::bit_not>},
              {"BitwiseOr", binary<Fn::bit_or>},
              {"BitwiseXor", binary<Fn::bit_xor>},
              {"Cast", cast_to, "round_mode saturate to"},
              {"CastLike", cast_like, "round_mode saturate"},
              {"Ceil", unary<Fn::ceil>},
              {"Celu", in_float<celu>, "alpha"},
              {"Clip", clip, "max min"},
              {"Cos", unary<Fn::cos>},
              {"Cosh", unary<Fn::cosh>},
              {"Div", binary<Fn::div>},
              {"Dropout", dropout, "ratio seed", "Not in training mode"},
              {"Elu", in_float<exponential>, "alpha"},
              {"Equal", binary<Fn::equal>},
              {"Erf", unary<Fn::erf>},
              {"Exp", unary<Fn::exp>},
              {"Expm1", formula<lowering::expm1>},
              {"Floor", unary<Fn::floor>},
              {"GeGLU", in_float<geglu>, "approximate"},
              {"Gelu", gelu, "approximate"},
              {"Greater", swapped<Fn::less>},
              {"GreaterOrEqual", swapped<Fn::less_equal>},
              {"HardSigmoid", in_float<hard_step>, "alpha beta"},
              {"HardSwish", in_float<hard_swish>},
              {"Identity", identity},
              {"IsInf", test_infinite, "detect_negative detect_positive"},
              {"IsNaN", test_nan},
              {"LeakyRelu", in_float<leaky>, "alpha"},
              {"Less", binary<Fn::less>},
              {"LessOrEqual", binary<Fn::less_equal>},
              {"Log", formula<logarithm>},
              {"Log1p", formula<lowering::log1p>},
              {"Max", variadic<Fn::max>},
              {"Mean", mean},
              {"Min", variadic<Fn::min>},
              {"Mish", in_float<mish>},
              {"Mod", modulo, "fmod"},
              {"Mul", binary<Fn::mul>},
              {"Neg", unary<Fn::neg>},
              {"Not", unary<Fn::bit_not>},
              {"Or", binary<Fn::bit_or>},
              {"Pow", pow},
              {"PRelu", prelu},
              {"Reciprocal", reciprocal},
              {"Relu", unary<Fn::relu>},
              {"Round", unary<Fn::round>},
              {"Selu", in_float<selu>, "alpha gamma"},
              {"Shrink", in_float<shrink>, "bias lambd"},
              {"Sigmoid", unary<Fn::sigmoid>},
              {"Sign", unary<Fn::sign>},
              {"Sin", unary<Fn::sin>},
              {"Sinh", unary<Fn::sinh>},
              {"Softplus", unary<Fn::softplus>},
              {"Softsign", formula<softsign>},
              {"Sqrt", unary<Fn::sqrt>},
              {"Sub", binary<Fn::sub>},
              {"Sum", variadic<Fn::add>},
              {"SwiGLU", in_float<swiglu>, "alpha"},
              {"Swish", in_float<swish>, "alpha"},
              {"Tan", unary<Fn::tan>},
              {"Tanh", unary<Fn::tanh>},
              {"ThresholdedRelu", in_float<thresholded>, "alpha"},
              {"Where", select},
              {"Xor", binary<Fn::bit_xor>},
          }};
}

}  // namespace ingot::onnx
