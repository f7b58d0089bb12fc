#include "network/formats.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "support/error.h"

namespace ingot {
namespace {

using namespace lowering;
using enum nvinfer1::TensorFormat;

struct Traits {
  nvinfer1::TensorFormat format;
  int spatial_axes;
  int lanes;
  bool channels_last;  ///< Else each vector of channels has a plane of its own.
  const char* description;
};

constexpr auto kFormats = std::to_array<Traits>({
    {kLINEAR, 0, 1, false, "Row major linear format (kLINEAR)"},
    {kCHW2, 2, 2, false, "Planes of 2 channels (kCHW2)"},
    {kHWC8, 2, 8, true, "Channels last, padded to a multiple of 8 (kHWC8)"},
    {kCHW4, 2, 4, false, "Planes of 4 channels (kCHW4)"},
    {kCHW16, 2, 16, false, "Planes of 16 channels (kCHW16)"},
    {kCHW32, 2, 32, false, "Planes of 32 channels (kCHW32)"},
    {kDHWC8, 3, 8, true, "Channels last in a volume, padded to a multiple of 8 (kDHWC8)"},
    {kCDHW32, 3, 32, false, "Volumes of 32 channels (kCDHW32)"},
    {kHWC, 2, 1, true, "Channels last (kHWC)"},
    {kHWC16, 2, 16, true, "Channels last, padded to a multiple of 16 (kHWC16)"},
    {kDHWC, 3, 1, true, "Channels last in a volume (kDHWC)"},
});

/// The attribute of a tensor is this and its name, and holds the numbers of its format and of its channels.
constexpr std::string_view kAttributePrefix = "format of ";

const Traits& traits_of(nvinfer1::TensorFormat format) {
  const auto* found = std::ranges::find(kFormats, format, &Traits::format);
  require(found != kFormats.end(), "there is no tensor format {}", std::to_underlying(format));
  return *found;
}

Dim vector_count(const Packing& packing) { return ceil_div(Dim(packing.channels), packing.lanes()); }

std::vector<Profile> converted(std::vector<Profile> profiles, const auto& convert) {
  for (Profile& profile : profiles) {
    for (auto& [name, limits] : profile.shapes) {
      for (Ints* shape : {&limits.min, &limits.opt, &limits.max}) *shape = convert(name, *shape);
    }
  }
  return profiles;
}

}  // namespace

std::vector<Packing> Packing::choices(nvinfer1::TensorFormats formats, const Shape& shape) {
  std::vector<Packing> all;
  if ((formats & 1U) != 0) all.emplace_back();
  for (const Traits& traits : std::span(kFormats).subspan(1)) {
    const int64_t axis = std::ssize(shape) - 1 - traits.spatial_axes;
    if ((formats >> std::to_underlying(traits.format) & 1U) == 0 || axis < 0) continue;
    if (const std::optional<int64_t> channels = shape[axis].constant()) all.push_back({traits.format, *channels});
  }
  return all;
}

Packing Packing::restore(int64_t format, int64_t channels) {
  require(channels >= 0, "a tensor cannot have {} channels", channels);
  return {traits_of(static_cast<nvinfer1::TensorFormat>(format)).format, channels};
}

const char* Packing::description() const { return traits_of(format).description; }
int Packing::lanes() const { return traits_of(format).lanes; }

int Packing::channel_axis(int rank) const {
  const int axis = rank - 1 - traits_of(format).spatial_axes;
  require(axis >= 0, "a shape of rank {} has too few axes for its format: {}", rank, description());
  return axis;
}

Shape Packing::stored(Shape plain) const {
  if (is_linear()) return plain;
  const int axis = channel_axis(static_cast<int>(plain.size()));
  require(plain[axis] == channels, "the shape {} has {} channels, but the tensor has {}", plain, plain[axis], channels);
  if (traits_of(format).channels_last) {
    plain.erase(plain.begin() + axis);
    plain.push_back(vector_count(*this) * lanes());
  } else {
    plain[axis] = vector_count(*this);
    plain.emplace_back(lanes());
  }
  return plain;
}

Shape Packing::plain(Shape stored) const {
  if (is_linear()) return stored;
  const bool channels_last = traits_of(format).channels_last;
  const int axis = channel_axis(static_cast<int>(stored.size()) - (channels_last ? 0 : 1));
  return join({extents(stored, 0, axis),
               {channels},
               extents(stored, channels_last ? axis : axis + 1, static_cast<int>(stored.size()) - 1)});
}

Ints Packing::stored(const Ints& plain) const { return is_linear() ? plain : typical(stored(to_shape(plain))); }
Ints Packing::plain(const Ints& stored) const { return is_linear() ? stored : typical(plain(to_shape(stored))); }

Ints Packing::strides(const Ints& plain) const {
  const int rank = static_cast<int>(plain.size());
  Ints extents = plain, order = axis_range(0, rank);
  if (!is_linear()) {
    const int axis = channel_axis(rank);
    extents[axis] = vector_count(*this).typical();
    if (traits_of(format).channels_last) std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  }
  Ints result(rank);
  for (int64_t i = rank - 1, stride = 1; i >= 0; stride *= extents[order[i--]]) result[order[i]] = stride;
  return result;
}

Value Packing::pack(Builder& b, Value plain) const {
  if (is_linear()) return plain;
  const int axis = channel_axis(plain.rank());
  const Expr padded = pad_axis(b(plain), axis, 0, vector_count(*this) * lanes() - channels);
  if (traits_of(format).channels_last) return b.move_axis(padded, axis, plain.rank() - 1);
  const Shape split =
      join({extents(plain.shape(), 0, axis), {vector_count(*this), lanes()}, extents(plain.shape(), axis + 1)});
  return b.move_axis(b.reshape(padded, split), axis + 1, plain.rank());
}

Value Packing::unpack(Builder& b, Value stored) const {
  if (is_linear()) return stored;
  Shape padded = plain(stored.shape());
  const int axis = channel_axis(static_cast<int>(padded.size()));
  padded[axis] = vector_count(*this) * lanes();
  const Expr moved = b.move_axis(stored, stored.rank() - 1, traits_of(format).channels_last ? axis : axis + 1);
  return b.slice(b.reshape(moved, padded), axis, 0, channels);
}

Packings::Packings(const Settings& settings) {
  for (const auto& [key, text] : settings.attributes) {
    if (!key.starts_with(kAttributePrefix)) continue;
    int64_t format = -1, channels = -1;
    std::istringstream(text) >> format >> channels;
    set(key.substr(kAttributePrefix.size()), Packing::restore(format, channels));
  }
}

void Packings::save(Settings& settings) const {
  for (const auto& [name, packing] : by_name_) {
    settings.attributes[fmt::format("{}{}", kAttributePrefix, name)] =
        fmt::format("{} {}", std::to_underlying(packing.format), packing.channels);
  }
}

void Packings::set(const std::string& name, Packing packing) {
  if (!packing.is_linear()) by_name_[name] = packing;
}

Packing Packings::of(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? Packing() : found->second;
}

std::vector<Profile> Packings::stored(std::vector<Profile> plain) const {
  return converted(std::move(plain),
                   [&](const std::string& name, const Ints& shape) { return of(name).stored(shape); });
}

std::vector<Profile> Packings::plain(std::vector<Profile> stored) const {
  return converted(std::move(stored),
                   [&](const std::string& name, const Ints& shape) { return of(name).plain(shape); });
}

}  // namespace ingot
