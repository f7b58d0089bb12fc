#include <cmath>
#include <numbers>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "onnx/operators.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

constexpr double kTurn = 2 * std::numbers::pi;
/// Up to this length a transform is one matrix product. A longer one is split into two, if its length has a divisor.
constexpr int64_t kLongestDirect = 512;

/// The imaginary part may be null.
struct Complex {
  Expr real, imaginary;

  Complex map(const auto& function) const { return {function(real), imaginary ? function(imaginary) : Expr()}; }
  Complex times(const Complex& other, const auto& multiply) const {
    if (!imaginary) return {multiply(real, other.real), multiply(real, other.imaginary)};
    return {multiply(real, other.real) - multiply(imaginary, other.imaginary),
            multiply(real, other.imaginary) + multiply(imaginary, other.real)};
  }
};

/// [rows, columns]: exp(sign * 2 pi i * row * column / length). The products are reduced while they are exact.
Complex roots_of_unity(Builder& b, const Dim& rows, const Dim& columns, const Dim& length, int sign, DType dtype) {
  const Expr phase = call(Fn::rem, positions(b, rows, DType::i64, 0, 2) * positions(b, columns), b.dim_value(length));
  const Expr angle = cast(phase, DType::f64) * (sign * kTurn) / dim_as(b, length, DType::f64);
  return {cast(call(Fn::cos, angle), dtype), cast(call(Fn::sin, angle), dtype)};
}

/// A spectrum's weak bins would drown in the rounding errors of its strong ones, were the operands FP16 or TF32.
Expr exact_product(Expr p, Expr q) {
  Builder& b = *p.builder;
  const bool was_exact = std::exchange(b.notes.exact, true);
  const Expr product = b.matmul(p, q);
  b.notes.exact = was_exact;
  return product;
}

/// The first `bins` of the unscaled transform along the last axis.
Complex transform(const Complex& x, const Dim& bins, int sign) {
  Builder& b = *x.real.builder;
  const int last = x.real.rank() - 1;
  const Dim length = x.real.shape()[last];
  const int64_t known = length.constant().value_or(0);
  int64_t rows = known > kLongestDirect ? static_cast<int64_t>(std::sqrt(known)) : 1;
  while (known % rows != 0) --rows;
  if (rows == 1) {
    return x.times(roots_of_unity(b, length, bins, length, sign, x.real.dtype()), exact_product);
  }

  // Cooley and Tukey's step: transform the columns, twist, transform the rows.
  const int64_t columns = known / rows;
  const Shape outer = extents(x.real.shape(), 0, last);
  const auto swapped = [&](Expr y) { return b.move_axis(y, last, last + 1); };
  const Complex first =
      transform(x.map([&](Expr y) { return swapped(b.reshape(y, join({outer, {rows, columns}}))); }), rows, sign);
  const Complex twisted =
      first.times(roots_of_unity(b, columns, rows, length, sign, x.real.dtype()), [](Expr p, Expr q) { return p * q; });
  return transform(twisted.map(swapped), columns, sign).map([&](Expr y) {
    return b.slice(b.reshape(swapped(y), x.real.shape()), last, 0, bins);
  });
}

/// From a last axis that holds a real number, or a real and an imaginary one.
Complex to_complex(Expr x) {
  require_min_rank(x, 2, "the signal");
  const int last = x.rank() - 1;
  const int64_t parts = fixed(x.shape()[last], "the last extent of the signal");
  require(parts == 1 || parts == 2, "the last extent of the signal must be 1 or 2, but is {}", parts);
  return {pick(widen(x), last, 0), parts == 2 ? pick(widen(x), last, 1) : Expr()};
}

Expr from_complex(const Complex& x, DType dtype) {
  const int last = x.real.rank();
  return cast(
      x.imaginary ? stack(*x.real.builder, {x.real, x.imaginary}, last) : x.real.builder->unsqueeze(x.real, last),
      dtype);
}

Dim length_from(const Context& n, size_t input) { return read_extents(as_scalar(n.input(input)))[0]; }

Results dft(const Context& n) {
  Builder& b = n.b;
  Complex x = to_complex(n.input(0));
  const int last = x.real.rank() - 1;
  const Ints given =
      n.has(2) ? n.constant(2, "the axis").to_integers() : Ints{n.integer("axis", n.node.opset < 20 ? 1 : -2)};
  require(given.size() == 1, "there must be one axis");
  const int axis = resolve_axis(given[0], last + 2);
  require(axis <= last, "the last axis holds the parts of a number, and cannot be transformed");
  const Dim extent = x.real.shape()[axis];
  const bool is_inverse = n.flag("inverse");
  const bool is_from_half = is_inverse && n.flag("onesided");
  const Dim length = n.has(1) ? length_from(n, 1) : is_from_half ? max(2 * extent - 2, 0) : extent;

  x = x.map([&](Expr y) { return pad_axis(b.move_axis(y, axis, last), last, 0, length - extent); });
  if (is_from_half) {
    // The missing half mirrors the given one, and so doubles its share of the real result.
    const Expr twice = positions(b, length) * 2;
    const Expr is_own_mirror = either(equal(twice, 0), equal(twice, b.dim_value(length)));
    const Expr weights = where(is_own_mirror, 1, cast(less(twice, b.dim_value(length)), x.real.dtype()) * 2);
    x = x.map([&](Expr y) { return y * weights; });
  }
  x = transform(x, n.flag("onesided") && !is_inverse ? floor_div(length, 2) + 1 : length, is_inverse ? 1 : -1);
  if (is_inverse) x = x.map([&](Expr y) { return y / dim_as(b, length, y.dtype()); });
  if (is_from_half) x.imaginary = {};
  return from_complex(x.map([&](Expr y) { return b.move_axis(y, last, axis); }), n.input(0).dtype());
}

Results stft(const Context& n) {
  Builder& b = n.b;
  // PyTorch leaves out the last axis of a real signal.
  const Complex signal = to_complex(n.input(0).rank() == 2 ? b.unsqueeze(n.input(0), 2) : n.input(0, 3));
  const Dim step = length_from(n, 1);
  const Dim length = n.has(2) ? n.input(2, 1).shape()[0] : n.has(3) ? length_from(n, 3) : signal.real.shape()[1];
  b.require_less_equal(1, step, "the frame step must be positive");
  const Dim frames = max(floor_div(signal.real.shape()[1] - length, step) + 1, 0);
  const Expr samples = positions(b, frames, DType::i64, 0, 2) * b.dim_value(step) + positions(b, length);
  const Complex framed = signal.map(
      [&](Expr y) { return n.has(2) ? b.gather(y, samples, 1) * widen(n.input(2)) : b.gather(y, samples, 1); });
  return from_complex(transform(framed, n.flag("onesided", true) ? floor_div(length, 2) + 1 : length, -1),
                      n.input(0).dtype());
}

Expr cosine_window(const Context& n, double constant, double first, double second) {
  const Dim size = length_from(n, 0);
  const Expr angle =
      positions(n.b, size, DType::f64) * kTurn / dim_as(n.b, n.flag("periodic", true) ? size : size - 1, DType::f64);
  return cast(constant - first * call(Fn::cos, angle) + second * call(Fn::cos, angle * 2),
              n.dtype("output_datatype", DType::f32));
}

Results hann(const Context& n) { return cosine_window(n, 0.5, 0.5, 0); }
Results blackman(const Context& n) { return cosine_window(n, 0.42, 0.5, 0.08); }

Results hamming(const Context& n) {
  return n.node.opset < 29 ? cosine_window(n, 25.0 / 46, 21.0 / 46, 0)
                           : cosine_window(n, n.real("alpha", 0.54), n.real("beta", 0.46), 0);
}

Results mel_weights(const Context& n) {
  const auto number = [&](size_t input) { return cast(as_scalar(n.input(input)), DType::f64); };
  // Mels up to a factor, which cancels.
  const Expr low = call(Fn::log, number(3) / 700 + 1);
  const Expr step = (call(Fn::log, number(4) / 700 + 1) - low) / (number(0) + 2);
  const auto edge = [&](int offset) {
    const Expr mels = (positions(n.b, length_from(n, 0), DType::f64) + offset) * step + low;
    return call(Fn::floor, (call(Fn::exp, mels) - 1) * 700 * (number(1) + 1) / number(2));
  };
  const Expr bin = positions(n.b, floor_div(length_from(n, 1), 2) + 1, DType::f64, 0, 2);
  const Expr slope = where(less(bin, edge(1)), (bin - edge(0)) / maximum(edge(1) - edge(0), 1),
                           (edge(2) - bin) / maximum(edge(2) - edge(1), 1));
  return cast(where(equal(bin, edge(1)), 1, maximum(slope, 0)), n.dtype("output_datatype", DType::f32));
}

}  // namespace

Family signal_operators() {
  return {"Signals",
          {
              {"BlackmanWindow", blackman, "output_datatype periodic"},
              {"DFT", dft, "axis inverse onesided", "A dynamic or prime length costs its square"},
              {"HammingWindow", hamming, "alpha beta output_datatype periodic"},
              {"HannWindow", hann, "output_datatype periodic"},
              {"MelWeightMatrix", mel_weights, "output_datatype"},
              {"STFT", stft, "onesided"},
          }};
}

}  // namespace ingot::onnx
