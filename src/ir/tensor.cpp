#include "ir/tensor.h"

#include <algorithm>
#include <functional>

#include "ir/dispatch.h"
#include "support/error.h"

namespace ingot {
namespace {

template <class From>
Tensor tensor_of(DType dtype, std::vector<int64_t> shape, std::span<const From> values) {
  Tensor tensor = Tensor::allocate(dtype, std::move(shape));
  invariant(tensor.count() == std::ssize(values), "a tensor's shape does not match its values");
  dispatch(dtype, [&]<class T> {
    std::ranges::transform(values, tensor.mutable_values<T>().begin(),
                           [](From value) { return scalar::cast<T>(value); });
  });
  return tensor;
}

template <class To>
std::vector<To> elements_of(const Tensor& tensor) {
  std::vector<To> values(tensor.count());
  dispatch(tensor.dtype, [&]<class T> {
    std::ranges::transform(tensor.values<T>(), values.begin(), [](T value) { return scalar::cast<To>(value); });
  });
  return values;
}

}  // namespace

Tensor Tensor::allocate(DType dtype, std::vector<int64_t> shape) {
  Tensor tensor{dtype, std::move(shape)};
  tensor.bytes = Blob::allocate(tensor.type().bytes().typical());
  return tensor;
}

Tensor Tensor::from_doubles(DType dtype, std::vector<int64_t> shape, std::span<const double> values) {
  return tensor_of(dtype, std::move(shape), values);
}

Tensor Tensor::from_integers(DType dtype, std::vector<int64_t> shape, std::span<const int64_t> values) {
  return tensor_of(dtype, std::move(shape), values);
}

int64_t Tensor::count() const { return std::ranges::fold_left(shape, int64_t{1}, std::multiplies{}); }

std::vector<double> Tensor::to_doubles() const { return elements_of<double>(*this); }

std::vector<int64_t> Tensor::to_integers() const { return elements_of<int64_t>(*this); }

}  // namespace ingot
