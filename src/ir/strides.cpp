#include "ir/strides.h"

#include <algorithm>

#include "support/error.h"

namespace ingot {
namespace {

/// Neighbouring axes that can be walked as one.
struct Run {
  Dim extent, stride;
};

/// Innermost first, and without the axes of extent 1.
std::vector<Run> runs_of(const Strided& layout) {
  std::vector<Run> runs;
  for (size_t axis = layout.shape.size(); axis-- > 0;) {
    if (layout.shape[axis] == 1) continue;
    if (!runs.empty() && layout.strides[axis] == runs.back().extent * runs.back().stride) {
      runs.back().extent = runs.back().extent * layout.shape[axis];
    } else {
      runs.push_back({layout.shape[axis], layout.strides[axis]});
    }
  }
  return runs;
}

std::optional<Strided> reshaped(const Strided& layout, const Shape& shape) {
  Strided result{shape, dense_strides(shape), layout.offset};
  const std::vector<Run> runs = runs_of(layout);
  if (runs.empty() || std::ranges::contains(layout.shape, Dim(0))) return result;

  size_t run = 0;
  Dim covered = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    result.strides[axis] = runs[run].stride * covered;
    covered = covered * shape[axis];
    if (run + 1 < runs.size() && covered == runs[run].extent) {
      ++run;
      covered = 1;
    }
  }
  if (run + 1 < runs.size()) return std::nullopt;
  return result;
}

}  // namespace

bool Strided::is_dense() const {
  const std::vector<Run> runs = runs_of(*this);
  return runs.empty() || (runs.size() == 1 && runs.front().stride == 1);
}

std::optional<Strided> apply_view(const Strided& layout, const Op& view) {
  if (const auto* reshape = view.as<Reshape>()) return reshaped(layout, reshape->shape);

  Strided result = layout;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const Dim& stride = layout.strides[axis];
    if (const auto* transpose = view.as<Transpose>()) {
      result.shape[axis] = layout.shape[transpose->perm[axis]];
      result.strides[axis] = layout.strides[transpose->perm[axis]];
    } else if (const auto* spread = view.as<Broadcast>()) {
      result.shape[axis] = spread->shape[axis];
      if (result.shape[axis] != layout.shape[axis])
        result.strides[axis] = stride * (1 - is_equal(layout.shape[axis], 1));
    } else if (const auto* slice = view.as<Slice>()) {
      result.shape[axis] = slice->size[axis];
      if (slice->size[axis] != 1) result.strides[axis] = stride * slice->step[axis];
      result.offset = result.offset + stride * slice->start[axis];
    } else {
      bug("not a view");
    }
  }
  return result;
}

Ints inverse_permutation(const Ints& perm) {
  Ints inverse(perm.size());
  for (int i = 0; i < std::ssize(perm); ++i) inverse[perm[i]] = i;
  return inverse;
}

}  // namespace ingot
