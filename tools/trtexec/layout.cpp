#include "layout.h"

#include <map>
#include <numeric>
#include <tuple>

#include "options.h"

namespace trtexec {
namespace {

int64_t count_of(std::span<const int64_t> extents) {
  return std::reduce(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

}  // namespace

Layout::Layout(nvinfer1::TensorFormats formats, size_t rank) {
  using enum nvinfer1::TensorFormat;
  static const std::map<nvinfer1::TensorFormat, std::tuple<int, int64_t, bool>> kLayouts = {
      {kLINEAR, {0, 1, false}}, {kCHW2, {2, 2, false}},    {kCHW4, {2, 4, false}}, {kCHW16, {2, 16, false}},
      {kCHW32, {2, 32, false}}, {kCDHW32, {3, 32, false}}, {kHWC, {2, 1, true}},   {kHWC8, {2, 8, true}},
      {kHWC16, {2, 16, true}},  {kDHWC, {3, 1, true}},     {kDHWC8, {3, 8, true}}};
  for (const auto& [format, layout] : kLayouts) {
    if ((formats & bit(format)) == 0 || std::get<0>(layout) >= rank) continue;
    std::tie(spatial_axes_, lanes_, channels_last_) = layout;
    return;
  }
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
