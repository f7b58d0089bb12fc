#include "plugins/expressions.h"

#include <algorithm>

#include "support/error.h"

namespace ingot {

std::vector<nvinfer1::DimsExprs> ExprBuilder::wrap(std::span<const Shape> shapes) {
  std::vector<nvinfer1::DimsExprs> wrapped;
  for (const Shape& shape : shapes) {
    require(shape.size() <= nvinfer1::Dims::MAX_DIMS, "a plugin can be given at most {} dimensions, not {}",
            nvinfer1::Dims::MAX_DIMS, shape.size());
    wrapped.push_back({static_cast<int32_t>(shape.size()), {}});
    std::ranges::transform(shape, wrapped.back().d, [&](const Dim& dim) { return make(dim); });
  }
  return wrapped;
}

Shape ExprBuilder::unwrap(const nvinfer1::DimsExprs& exprs) {
  require(exprs.nbDims >= 0 && exprs.nbDims <= nvinfer1::Dims::MAX_DIMS, "it gives an output {} dimensions",
          exprs.nbDims);
  Shape shape;
  for (const nvinfer1::IDimensionExpr* expr : std::span(exprs.d, exprs.nbDims)) {
    require(expr, "it leaves dimension {} of an output null", shape.size());
    shape.push_back(dim_of(*expr));
  }
  return shape;
}

const nvinfer1::IDimensionExpr* ExprBuilder::operation(nvinfer1::DimensionOperation op,
                                                       const nvinfer1::IDimensionExpr& first,
                                                       const nvinfer1::IDimensionExpr& second) noexcept try {
  using enum nvinfer1::DimensionOperation;
  const Dim &a = dim_of(first), &b = dim_of(second);
  switch (op) {
    case kSUM: return make(a + b);
    case kPROD: return make(a * b);
    case kMAX: return make(max(a, b));
    case kMIN: return make(min(a, b));
    case kSUB: return make(a - b);
    case kEQUAL: return make(is_equal(a, b));
    case kLESS: return make(is_less(a, b));
    case kFLOOR_DIV: return make(floor_div(a, b));
    case kCEIL_DIV: return make(ceil_div(a, b));
  }
  return nullptr;
} catch (const Error&) {  // An overflow. The null is reported when it reaches an output's shape.
  return nullptr;
}

const nvinfer1::IDimensionExpr* ExprBuilder::declareSizeTensor(int32_t output, const nvinfer1::IDimensionExpr& opt,
                                                               const nvinfer1::IDimensionExpr& upper) noexcept {
  const int64_t most = std::max<int64_t>(dim_of(upper).range().max, 0);
  const Dim symbol = b_.fresh_symbol("plugin_size", {0, most}, std::clamp<int64_t>(dim_of(opt).typical(), 0, most));
  size_tensors_.push_back({output, symbol, dim_of(upper)});
  return make(symbol, true);
}

}  // namespace ingot
