#include <bit>

#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "network/lowering/numeric.h"
#include "network/network.h"
#include "onnx/operators.h"
#include "support/hash.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

uint64_t seed_of(const Context& n) {
  if (n.outer.build)
    n.outer.log.warning("node '{}' ({}) draws the same numbers in every inference", n.node.name, n.node.op_type);
  if (n.has("seed")) return std::bit_cast<uint64_t>(n.real("seed"));
  const std::string place = n.layer.name + n.node.name;
  return hash_bytes(std::as_bytes(std::span(place)));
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
  constexpr std::string_view kRepeats = "The same draws in every inference";
  return {"Random numbers",
          {
              {"Bernoulli", bernoulli, "dtype seed", kRepeats},
              {"Multinomial", multinomial, "dtype sample_size seed", kRepeats},
              {"RandomNormal", normal, "dtype mean scale seed shape", kRepeats},
              {"RandomNormalLike", normal, "dtype mean scale seed", kRepeats},
              {"RandomUniform", uniform, "dtype high low seed shape", kRepeats},
              {"RandomUniformLike", uniform, "dtype high low seed", kRepeats},
          }};
}

}  // namespace ingot::onnx
