#include "layout.h"

#include <numeric>

namespace trtexec {
namespace {

int64_t count_of(std::span<const int64_t> extents) {
  return std::reduce(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

}  // namespace

Layout::Layout(const nvinfer1::ICudaEngine& engine, const char* name)
    : lanes_(engine.getTensorComponentsPerElement(name)) {
  using enum nvinfer1::TensorFormat;
  const auto is_among = [format = engine.getTensorFormat(name)](std::initializer_list<nvinfer1::TensorFormat> formats) {
    return std::ranges::contains(formats, format);
  };
  if (!is_among({kLINEAR})) spatial_axes_ = is_among({kDHWC, kDHWC8, kCDHW32}) ? 3 : 2;
  channels_last_ = is_among({kHWC, kHWC8, kHWC16, kDHWC, kDHWC8});
}

Shape Layout::padded(Shape shape) const {
  if (spatial_axes_ == 0) return shape;
  int64_t& channels = shape[shape.size() - 1 - spatial_axes_];
  channels = (channels + lanes_ - 1) / lanes_ * lanes_;
  return shape;
}

void Layout::for_each_place(const Shape& shape, const auto& visit) const {
  const size_t axis = shape.size() - 1 - spatial_axes_;
  const int64_t channels = shape[axis], all_channels = padded(shape)[axis];
  const int64_t pixels = count_of(std::span(shape).last(spatial_axes_));
  const int64_t adjacent = channels_last_ ? all_channels : lanes_;
  for (int64_t i = 0, count = count_of(shape); i < count; ++i) {
    const int64_t channel = i / pixels / channels * all_channels + i / pixels % channels;
    visit(i, (channel / adjacent * pixels + i % pixels) * adjacent + channel % adjacent);
  }
}

std::string Layout::store(std::string_view dense, const Shape& shape, size_t size) const {
  if (spatial_axes_ == 0) return std::string(dense);
  std::string stored(count_of(padded(shape)) * size, '\0');
  for_each_place(shape, [&](int64_t from, int64_t to) { dense.copy(&stored[to * size], size, from * size); });
  return stored;
}

std::string Layout::restore(std::string_view stored, const Shape& shape, size_t size) const {
  if (spatial_axes_ == 0) return std::string(stored);
  std::string dense(count_of(shape) * size, '\0');
  for_each_place(shape, [&](int64_t to, int64_t from) { stored.copy(&dense[to * size], size, from * size); });
  return dense;
}

}  // namespace trtexec
