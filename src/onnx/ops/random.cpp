#include <bit>

#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "network/lowering/numeric.h"
#include "onnx/operators.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

std::optional<uint64_t> seed_of(const Context& n) {
  return n.has("seed") ? std::optional(std::bit_cast<uint64_t>(n.real("seed"))) : std::nullopt;
}

Shape shape_of(const Context& n) { return n.has(0) ? n.input(0).shape() : to_shape(n.integers("shape")); }
Expr as_output(const Context& n, Expr y) {
  return cast(y, n.dtype("dtype", n.has(0) ? n.input(0).dtype() : DType::f32));
}

Results uniform(const Context& n) {
  const double low = n.real("low", 0);
  return as_output(n, random_uniform(n.b, shape_of(n), seed_of(n)) * (n.real("high", 1) - low) + low);
}

Results normal(const Context& n) {
  return as_output(n, random_normal(n.b, shape_of(n), seed_of(n)) * n.real("scale", 1) + n.real("mean", 0));
}

Results bernoulli(const Context& n) {
  return as_output(n, less(random_uniform(n.b, shape_of(n), seed_of(n)), cast(n.input(0), DType::f32)));
}

/// The largest of the logits, once each has Gumbel noise added.
Results multinomial(const Context& n) {
  const Expr logits = n.b.unsqueeze(cast(n.input(0, 2), DType::f32), 1);
  const Expr draws = random_uniform(n.b, {logits.shape()[0], n.count("sample_size", 1), logits.shape()[2]}, seed_of(n));
  const Expr noisy = logits - call(Fn::log, 0 - call(Fn::log, draws));
  return cast(n.b.squeeze(top_k(noisy, 2, 1, true).second, 2), n.dtype("dtype", DType::i32));
}

}  // namespace

Family random_operators() {
  return {"Random numbers",
          {
              {"Bernoulli", bernoulli, "dtype seed"},
              {"Multinomial", multinomial, "dtype sample_size seed"},
              {"RandomNormal", normal, "dtype mean scale seed shape"},
              {"RandomNormalLike", normal, "dtype mean scale seed"},
              {"RandomUniform", uniform, "dtype high low seed shape"},
              {"RandomUniformLike", uniform, "dtype high low seed"},
          }};
}

}  // namespace ingot::onnx
