// Operators that move elements.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>

#include "backends/reference/gather.h"
#include "backends/reference/operators.h"

namespace ingot {

int64_t RowIndex::row(const void* const* indices, int64_t at) const {
  int64_t row = 0;
  for (size_t k = 0; k < extents.size(); ++k) {
    int64_t index = dtypes[k] == DType::i32 ? static_cast<const int32_t*>(indices[k])[at]
                                            : static_cast<const int64_t*>(indices[k])[at];
    if (index < 0 && bounds == Bounds::checked) index += extents[k];
    if (index < 0 || index >= extents[k]) return -1;
    row = row * extents[k] + index;
  }
  return row;
}

RowGather::RowGather(const Gather& op, DType dtype, Extents x_shape, Extents index_shape,
                     std::vector<DType> index_dtypes)
    : batches_(count_of(x_shape.first(op.batch_rank))),
      outer_(count_of(x_shape.first(op.axis).subspan(op.batch_rank))),
      lookups_(count_of(index_shape.subspan(op.batch_rank))),
      row_bytes_(count_of(x_shape.subspan(op.axis + index_dtypes.size())) * size_of(dtype)) {
  const Extents indexed = x_shape.subspan(op.axis, index_dtypes.size());
  index_ = {{indexed.begin(), indexed.end()}, std::move(index_dtypes), op.bounds};
}

bool RowGather::run(void* result, const void* x, const void* const* indices, int64_t begin, int64_t end) const {
  const int64_t table_bytes = count_of(index_.extents) * row_bytes_;
  auto* to = static_cast<std::byte*>(result) + begin * row_bytes_;
  bool in_range = true;
  while (begin < end) {
    const int64_t table = begin / lookups_, first = table / outer_ * lookups_ + begin % lookups_;
    const int64_t count = std::min(end - begin, lookups_ - begin % lookups_);
    const std::byte* from = static_cast<const std::byte*>(x) + table * table_bytes;
    for (int64_t at = first; at < first + count; ++at, to += row_bytes_) {
      const int64_t row = index_.row(indices, at);
      if (row < 0) {
        std::memset(to, 0, row_bytes_);
        in_range = false;
      } else if (row_bytes_ == sizeof(float)) {  // A constant size is one move and no call.
        std::memcpy(to, from + row * sizeof(float), sizeof(float));
      } else {
        std::memcpy(to, from + row * row_bytes_, row_bytes_);
      }
    }
    begin += count;
  }
  return in_range || index_.bounds == Bounds::zero;
}

namespace reference {
namespace {

int64_t offset_of(const Ints& position, const Ints& strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), int64_t{0});
}

std::vector<const void*> addresses_of(std::span<const Tensor> tensors) {
  std::vector<const void*> addresses;
  for (const Tensor& tensor : tensors) addresses.push_back(tensor.bytes.data());
  return addresses;
}

std::vector<DType> dtypes_of(std::span<const Tensor> tensors) {
  std::vector<DType> dtypes;
  for (const Tensor& tensor : tensors) dtypes.push_back(tensor.dtype);
  return dtypes;
}

}  // namespace

Tensor iota(DType dtype, const Ints& shape, int64_t axis) {
  Ints positions(shape[axis]), line(shape.size(), 1);
  std::ranges::iota(positions, 0);
  line[axis] = shape[axis];
  return broadcast(Tensor::from_integers(dtype, line, positions), shape);
}

Tensor broadcast(const Tensor& x, const Ints& shape) {
  if (x.shape == shape) return x;
  Ints strides = row_major_strides(x.shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    require(x.shape[axis] == 1 || x.shape[axis] == shape[axis], "cannot broadcast {} to {}", x.type(),
            Type{x.dtype, to_shape(shape)});
    if (x.shape[axis] == 1) strides[axis] = 0;
  }
  return gather_strided(x.dtype, shape, x.bytes.data(), strides);
}

Tensor slice(const Tensor& x, const Ints& start, const Ints& step, const Ints& shape) {
  if (count_of(shape) == 0) return Tensor::allocate(x.dtype, shape);
  Ints strides = row_major_strides(x.shape);
  const int64_t first = offset_of(start, strides);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto [low, high] = std::minmax({start[axis], start[axis] + (shape[axis] - 1) * step[axis]});
    require(low >= 0 && high < x.shape[axis], "a slice reaches from {} to {} on axis {} of {}", low, high, axis,
            x.type());
    strides[axis] *= shape[axis] == 1 ? 0 : step[axis];
  }
  return gather_strided(x.dtype, shape, element(x, first), strides);
}

Tensor concat(std::span<const Tensor> parts, int64_t axis, const Ints& shape) {
  Tensor result = Tensor::allocate(parts[0].dtype, shape);
  const Ints strides = row_major_strides(shape);
  int64_t start = 0;
  for (const Tensor& part : parts) {
    scatter_strided(part, element(result, start * strides[axis]), strides);
    start += part.shape[axis];
  }
  return result;
}

Tensor pad(const Tensor& x, const Tensor& fill, const Ints& before, const Ints& shape) {
  Tensor result = gather_strided(x.dtype, shape, fill.bytes.data(), Ints(shape.size(), 0));
  const Ints strides = row_major_strides(shape);
  if (x.count() > 0) scatter_strided(x, element(result, offset_of(before, strides)), strides);
  return result;
}

Tensor gather(const Gather& op, std::span<const Tensor> inputs, const Ints& shape, Fault& fault) {
  const Tensor& x = inputs[0];
  Tensor result = Tensor::allocate(x.dtype, shape);
  if (result.count() == 0) return result;
  const RowGather rows(op, x.dtype, x.shape, inputs[1].shape, dtypes_of(inputs.subspan(1)));
  const std::vector<const void*> indices = addresses_of(inputs.subspan(1));
  std::atomic<bool> faulted;
  for_ranges(rows.rows(), rows.row_bytes(), [&](int64_t begin, int64_t end) {
    if (!rows.run(result.bytes.mutable_data(), x.bytes.data(), indices.data(), begin, end)) faulted = true;
  });
  if (faulted) fault = Fault::index_out_of_range;
  return result;
}

Tensor scatter(const Scatter& op, std::span<const Tensor> inputs, Fault& fault) {
  const Tensor updates = widened(inputs[1]);
  Tensor result = widened(inputs[0]);
  result.bytes = Blob::copy_of(result.bytes.bytes());
  const std::vector<const void*> indices = addresses_of(inputs.subspan(2));
  const RowIndex index{
      {result.shape.begin(), result.shape.begin() + std::ssize(indices)}, dtypes_of(inputs.subspan(2)), op.bounds};
  const int64_t lookups = inputs[2].count(), width = count_of(Extents(result.shape).subspan(indices.size()));

  dispatch_computed(result.dtype, [&]<class T> {
    for (int64_t j = 0; j < lookups; ++j) {
      const int64_t row = index.row(indices.data(), j);
      if (row < 0) {
        if (op.bounds == Bounds::checked) fault = Fault::index_out_of_range;
        continue;
      }
      const std::span<T> to = result.mutable_values<T>().subspan(row * width, width);
      const std::span<const T> from = updates.values<T>().subspan(j * width, width);
      for (int64_t i = 0; i < width; ++i) to[i] = combined(op.combine, to[i], from[i]);
    }
  });
  return converted(result, inputs[0].dtype);
}

Tensors compact(const Tensor& mask) {
  Ints positions;
  for (int64_t i = 0; i < mask.shape[0]; ++i) {
    if (mask.values<bool>()[i]) positions.push_back(i);
  }
  const Ints count{std::ssize(positions)};
  positions.resize(mask.shape[0]);
  return {Tensor::from_integers(DType::i64, mask.shape, positions), Tensor::from_integers(DType::i64, {}, count)};
}

}  // namespace reference
}  // namespace ingot
