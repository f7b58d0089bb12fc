#include "network/boundary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "network/lowering/formula.h"
#include "support/error.h"

namespace ingot {
namespace {

using lowering::extents;

constexpr int64_t kLargeExtent = std::numeric_limits<int32_t>::max();
constexpr int64_t kMaxShapeValues = 64;
constexpr double kInt8Steps = 127;

/// The limits that each profile has for an input, all of `size` numbers.
std::vector<Limits> limits_of(const LowerOptions& build, std::map<std::string, Limits> Profile::* table,
                              const NetworkTensor& tensor, size_t size) {
  const bool shapes = table == &Profile::shapes;
  const auto lacking = [&](std::string_view where) {
    return Error(ErrorCode::kInvalidArgument, "input '{}' {}, but {}", tensor.name,
                 shapes ? fmt::format("has the dynamic shape {}", tensor.input->extents) : "is a shape tensor", where)
        .hint(fmt::format("give its min, opt and max with IOptimizationProfile::{}, and add the profile to the config",
                          shapes ? "setDimensions" : "setShapeValues"));
  };
  if (build.profiles.empty()) throw lacking("there is no optimization profile");

  std::vector<Limits> all;
  for (const Profile& profile : build.profiles) {
    const auto found = (profile.*table).find(tensor.name);
    if (found == (profile.*table).end()) throw lacking(fmt::format("profile {} does not name it", all.size()));
    for (const Ints& numbers : {found->second.min, found->second.opt, found->second.max}) {
      require(numbers.size() == size, "profile {} gives {} for input '{}', which needs {} numbers", all.size(), numbers,
              tensor.name, size);
    }
    all.push_back(found->second);
  }
  return all;
}

auto bounds_at(const std::vector<Limits>& all, size_t index) {
  std::vector<std::array<int64_t, 3>> bounds;
  for (const Limits& limits : all) bounds.push_back({limits.min[index], limits.opt[index], limits.max[index]});
  return bounds;
}

}  // namespace

Boundary::Boundary(Builder& b, const LowerOptions* build, std::optional<int64_t> max_implicit_batch)
    : b_(b), build_(build) {
  if (max_implicit_batch) implicit_batch_ = symbol_for("batch", {{1, *max_implicit_batch, *max_implicit_batch}}, 1);
}

DType Boundary::passed_dtype(const NetworkTensor& tensor, DType own) const {
  const bool awaits_range = tensor.io_dtype == DType::i8 && is_float(own) && !tensor.magnitude;
  return awaits_range && !has_callers_buffers() ? own : tensor.io_dtype.value_or(own);
}

Packing Boundary::choose_packing(const NetworkTensor& tensor, const Shape& shape) const {
  if (!has_callers_buffers()) return {};
  const std::vector<Packing> choices = Packing::choices(tensor.formats, extents(shape, implicit_batch_ ? 1 : 0));
  if (choices.empty()) {
    throw Error(ErrorCode::kUnsupported, "'{}' has the shape {}, which fits none of the formats that it allows",
                tensor.name, shape)
        .hint("allow kLINEAR. The others need [..., C, H, W] or [..., C, D, H, W] with C fixed, and there is no DLA");
  }
  build_->packings->set(tensor.name, choices.front());
  return choices.front();
}

/// Applies Quantize or Dequantize by the tensor's dynamic range.
Value Boundary::rescale(Op op, Value x, const NetworkTensor& tensor) const {
  const std::optional<double> magnitude = magnitude_of(tensor, build_);
  if (!magnitude) {
    throw Error(ErrorCode::kInvalidArgument, "'{}' is to be passed as INT8, but has no dynamic range", tensor.name)
        .hint("call ITensor::setDynamicRange, or calibrate");
  }
  const Value scale = b_.full({DType::f32, x.shape()}, *magnitude / kInt8Steps);
  return b_.add(std::move(op), {x, scale, b_.full({DType::i8, x.shape()}, 0)});
}

Dim Boundary::symbol_for(const std::string& name, const Bounds& bounds, int64_t least) {
  if (bounds.empty()) return b_.fresh_symbol(name, {least, kLargeExtent}, 1);
  Range hull{bounds[0][0], bounds[0][2]};
  for (const auto& [min, opt, max] : bounds) {
    require(least <= min && min <= opt && opt <= max,
            "a profile gives '{}' min {}, opt {} and max {}, which are not in order from {} up", name, min, opt, max,
            least);
    hull = {std::min(hull.min, min), std::max(hull.max, max)};
  }
  return hull.min == hull.max ? Dim(hull.min) : b_.fresh_symbol(name, hull, bounds[0][1]);
}

Dim Boundary::extent_of(const NetworkTensor& tensor, int axis) {
  const InputDeclaration& input = *tensor.input;
  if (input.extents[axis] >= 0) return input.extents[axis];

  Bounds bounds;
  if (build_) bounds = bounds_at(limits_of(*build_, &Profile::shapes, tensor, input.extents.size()), axis);
  const int64_t least = build_ ? 0 : 1;
  const std::string name = axis < std::ssize(input.axis_names) ? input.axis_names[axis] : "";
  if (name.empty()) return symbol_for(fmt::format("{}_{}", tensor.name, axis), bounds, least);

  // Exporters reuse names carelessly. Where the profiles tell two axes apart, they are believed.
  for (const NamedAxis& known : named_axes_) {
    if (known.name == name && known.bounds == bounds) return known.extent;
  }
  return named_axes_.emplace_back(name, bounds, symbol_for(name, bounds, least)).extent;
}

std::vector<Dim> Boundary::contents_of(const NetworkTensor& tensor, const Type& type) {
  const auto has_values = [&](const Profile& profile) { return profile.values.contains(tensor.name); };
  if (!tensor.input->is_shape_tensor && !(build_ && std::ranges::any_of(build_->profiles, has_values))) return {};

  const int64_t count = type.count().constant().value_or(-1);
  require(!is_float(type.dtype) && count >= 0 && count <= kMaxShapeValues,
          "input '{}' is {}, but a shape tensor has a fixed number of integers, at most {}", tensor.name, type,
          kMaxShapeValues);
  const auto limits = build_ ? limits_of(*build_, &Profile::values, tensor, count) : std::vector<Limits>{};
  std::vector<Dim> contents;
  contents.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    contents.push_back(symbol_for(fmt::format("{}_{}", tensor.name, i), bounds_at(limits, i), -kLargeExtent));
  }
  return contents;
}

Value Boundary::add_input(const NetworkTensor& tensor) {
  const InputDeclaration& input = *tensor.input;
  Type type{passed_dtype(tensor, input.dtype), {}};
  if (implicit_batch_) type.shape.push_back(*implicit_batch_);
  for (int axis = 0; axis < std::ssize(input.extents); ++axis) type.shape.push_back(extent_of(tensor, axis));

  b_.notes = {};
  const Packing packing = choose_packing(tensor, type.shape);
  const Input stored{tensor.name, {type.dtype, packing.stored(type.shape)}, contents_of(tensor, type)};
  Value value = packing.unpack(b_, b_.add(stored, {}));
  if (type.dtype == DType::i8 && input.dtype == DType::i8 && tensor.magnitude) {
    return rescale(Dequantize{}, value, tensor);
  }
  if (type.dtype == DType::i8 && is_float(input.dtype)) value = rescale(Dequantize{}, value, tensor);
  return b_.cast(value, input.dtype);
}

void Boundary::add_output(const NetworkTensor& tensor, Value value) {
  b_.notes = {.sources = {tensor.producer ? tensor.producer->name : tensor.name}};
  if (implicit_batch_) {
    Shape shape = value.shape();
    shape.front() = *implicit_batch_;
    value = b_.broadcast(value, shape);
  }
  const DType dtype = passed_dtype(tensor, value.dtype());
  if (dtype == DType::i8 && is_float(value.dtype())) value = rescale(Quantize{}, b_.cast(value, DType::f32), tensor);
  b_.output(tensor.name, choose_packing(tensor, value.shape()).pack(b_, b_.cast(value, dtype)));
}

}  // namespace ingot
