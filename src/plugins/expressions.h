#pragma once

#include <deque>
#include <span>
#include <vector>

#include "NvInferPluginBase.h"
#include "ir/builder.h"

namespace ingot {

/// Lets a plugin compute with Dims.
class ExprBuilder final : public nvinfer1::IExprBuilder {
 public:
  /// An extent that the plugin writes to one of its outputs.
  struct SizeTensor {
    int output;
    Dim symbol, upper;
  };

  explicit ExprBuilder(Builder& b) : b_(b) {}

  std::vector<nvinfer1::DimsExprs> wrap(std::span<const Shape> shapes);
  /// Throws if the plugin left the shape incomplete.
  static Shape unwrap(const nvinfer1::DimsExprs& exprs);
  std::span<const SizeTensor> size_tensors() const { return size_tensors_; }

  const nvinfer1::IDimensionExpr* constant(int64_t value) noexcept override { return make(value); }
  const nvinfer1::IDimensionExpr* operation(nvinfer1::DimensionOperation op, const nvinfer1::IDimensionExpr& first,
                                            const nvinfer1::IDimensionExpr& second) noexcept override;
  const nvinfer1::IDimensionExpr* declareSizeTensor(int32_t output, const nvinfer1::IDimensionExpr& opt,
                                                    const nvinfer1::IDimensionExpr& upper) noexcept override;

 private:
  struct Expression final : nvinfer1::IDimensionExpr {
    Expression(Dim dim, bool is_size) : dim(std::move(dim)), is_size(is_size) {}
    bool isConstant() const noexcept override { return dim.is_constant(); }
    int64_t getConstantValue() const noexcept override { return dim.constant().value_or(INT64_MIN); }
    bool isSizeTensor() const noexcept override { return is_size; }
    Dim dim;
    bool is_size;
  };

  static const Dim& dim_of(const nvinfer1::IDimensionExpr& expr) { return static_cast<const Expression&>(expr).dim; }
  const Expression* make(Dim dim, bool is_size = false) { return &expressions_.emplace_back(std::move(dim), is_size); }

  Builder& b_;
  std::deque<Expression> expressions_;
  std::vector<SizeTensor> size_tensors_;
};

}  // namespace ingot
