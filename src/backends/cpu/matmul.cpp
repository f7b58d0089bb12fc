// MatMul on f32 operands of any strides.

#include <array>

#include "backends/cpu/panels.h"

namespace ingot::cpu {
namespace {

Panels panels_of(const Ints& shape) {
  return {count_of(Extents(shape).first(shape.size() - 2)), shape[shape.size() - 2], shape.back()};
}

BlockWalk walk(const Ints& shape, const Ints& strides) { return {shape, {&strides, 1}, BlockWalk::Order::kept}; }

Blob pack_weights(const Problem& /*problem*/, const Tensor& weights) {
  return panels_of(weights.shape)
      .pack(weights.values<float>().data(), walk(weights.shape, row_major_strides(weights.shape)));
}

class MatMulKernel : public ShapedKernel {
 protected:
  explicit MatMulKernel(const Setup& setup) : ShapedKernel(setup), is_packed_(has_packed_weights(problem_)) {}

  void prepare() override {
    Ints rows = shape(0);
    rows.back() = 1;
    left_ = walk(rows, strides(0));
    left_step_ = strides(0).back();
    right_ = walk(shape(1), strides(1));
    panels_ = panels_of(shape(1));
    rows_ = count_of(rows) / panels_.batches;
    tiles_ = Tiles(panels_.batches, rows_, panels_.columns, panels_.depth, pool_.threads());
  }

  void compute(const Invocation& call) override {
    const float* right = is_packed_ ? address(call, 1) : panels_.pack(address(call, 1), right_, pool_);
    tiles_.run(pool_, [&](const Tiles::Tile& tile, const Tiles::Tile& next) {
      Box box = tile.box;
      box.row += tile.batch * rows_;
      std::array<const float*, Tiles::kMaxRows> starts;
      find_rows(address(call, 0), box, starts.data());
      simd::Product product = panels_.product(right, tile, next, {starts.data(), box.rows, box.rows, 1});
      product.left_step = left_step_;
      multiply_tile(product);
      epilogue_.run(call, box, {product.sums, simd::kTileColumns});
    });
  }

 private:
  void find_rows(const float* left, const Box& box, const float** starts) const {
    const int64_t stride = left_.steps(0).row;
    int64_t offset = 0;
    left_.for_each_block({box.row, box.rows, 0, 1}, box.rows, &offset, [&](const Box& block) {
      for (int64_t i = 0; i < block.rows; ++i) *starts++ = left + offset + i * stride;
    });
  }

  bool is_packed_;
  BlockWalk left_, right_;
  int64_t left_step_ = 0, rows_ = 0;
  Panels panels_;
  Tiles tiles_;
};

}  // namespace

const Family kMatMul{"matmul", has_f32_head<MatMul>, load<MatMulKernel>, pack_weights};

}  // namespace ingot::cpu
