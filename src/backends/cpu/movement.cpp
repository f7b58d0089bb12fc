// Kernels that do no arithmetic of their own: pointwise groups, Concat, Pad and Gather.

#include <algorithm>
#include <numeric>
#include <optional>

#include "backends/cpu/kernel.h"
#include "backends/reference/gather.h"
#include "backends/reference/host_device.h"

namespace ingot::cpu {
namespace {

class PointwiseKernel : public ShapedKernel {
 protected:
  using ShapedKernel::ShapedKernel;
  void prepare() override {}
  void compute(const Invocation& call) override { epilogue_.run(call, pool_); }
};

/// Concat and Pad: each input is copied to its own part of the result.
class AssembleKernel : public ShapedKernel {
 protected:
  using ShapedKernel::ShapedKernel;

  void prepare() override {
    parts_.clear();
    tiles_ = 0;
    if (const auto* concat = head_->op.as<Concat>()) {
      Ints corner(head_->results[0].rank(), 0);
      for (int input = 0; input < std::ssize(head_->inputs); ++input) {
        add_part(input, corner, shape(input), strides(input));
        corner[concat->axis] += shape(input)[concat->axis];
      }
    } else {
      prepare_pad(evaluate(head_->op.as<Pad>()->before, symbols_));
    }
  }

  void compute(const Invocation& call) override {
    auto* result = static_cast<std::byte*>(dense_result(call));
    pool_.for_ranges(tiles_, BlockWalk::kTileElements, [&](int64_t begin, int64_t end) {
      for (const Part& part : parts_) {
        part.copy.run(result + part.offset, address<void>(call, part.input),
                      std::max<int64_t>(begin - part.first_tile, 0),
                      std::min(end - part.first_tile, part.copy.tiles()));
      }
    });
    finish_dense_result(call, result);
  }

 private:
  struct Part {
    int input;
    int64_t offset, first_tile;
    StridedCopy copy;
  };

  /// Peels the border off axis by axis, which leaves the place of the operand.
  void prepare_pad(const Ints& before) {
    const Ints inner = shape(0), none(inner.size(), 0);
    Ints corner = none, size = result_shape();
    for (size_t axis = 0; axis < inner.size(); ++axis) {
      const int64_t after = size[axis] - before[axis] - inner[axis];
      size[axis] = before[axis];
      add_part(1, corner, size, none);
      corner[axis] = before[axis] + inner[axis];
      size[axis] = after;
      add_part(1, corner, size, none);
      corner[axis] = before[axis];
      size[axis] = inner[axis];
    }
    add_part(0, corner, size, strides(0));
  }

  void add_part(int input, const Ints& corner, const Ints& size, const Ints& from_strides) {
    if (count_of(size) == 0) return;
    const Ints to_strides = row_major_strides(result_shape());
    const int64_t element_size = size_of(head_->results[0].dtype);
    const int64_t offset = std::inner_product(corner.begin(), corner.end(), to_strides.begin(), int64_t{0});
    parts_.push_back({input, offset * element_size, tiles_, StridedCopy(size, element_size, to_strides, from_strides)});
    tiles_ += parts_.back().copy.tiles();
  }

  std::vector<Part> parts_;
  int64_t tiles_ = 0;
};

class GatherKernel : public ShapedKernel {
 protected:
  using ShapedKernel::ShapedKernel;

  void prepare() override {
    std::vector<DType> dtypes;
    for (const Value index : std::span(head_->inputs).subspan(1)) dtypes.push_back(index.dtype());
    indices_.resize(dtypes.size());
    gather_.emplace(*head_->op.as<Gather>(), head_->results[0].dtype, shape(0), shape(1), dtypes);
  }

  void compute(const Invocation& call) override {
    constexpr int64_t kLookupCost = 16;
    for (int i = 0; i < std::ssize(indices_); ++i) indices_[i] = address<void>(call, i + 1);
    void* result = dense_result(call);
    pool_.for_ranges(gather_->rows(), kLookupCost + gather_->row_bytes() / 4, [&](int64_t begin, int64_t end) {
      if (!gather_->run(result, address<void>(call, 0), indices_.data(), begin, end))
        report_fault(call, Fault::index_out_of_range);
    });
    finish_dense_result(call, result);
  }

 private:
  std::optional<RowGather> gather_;
  std::vector<const void*> indices_;
};

template <class... Ops>
bool has_head(const Problem& problem) {
  return head_of(problem) && head_of(problem)->op.is<Ops...>();
}

}  // namespace

const Family kPointwise{"pointwise", [](const Problem& problem) { return !head_of(problem); }, load<PointwiseKernel>};
const Family kAssemble{"assemble", has_head<Concat, Pad>, load<AssembleKernel>};
const Family kGather{"gather", has_head<Gather>, load<GatherKernel>};

}  // namespace ingot::cpu
