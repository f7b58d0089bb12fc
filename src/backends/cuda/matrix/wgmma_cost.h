#pragma once

#include "backends/cuda/matrix/wgmma_tiling.h"

namespace ingot::cuda {

/// Estimates the times of one product's layouts, at its typical shape.
class WgmmaCost {
 public:
  WgmmaCost(const Product& product, const Epilogues& epilogues, const Target& target);

  double microseconds(const WgmmaLayout& layout) const;

 private:
  const Target& target_;
  int64_t rows_, line_;
  double memory_us_;
  double epilogue_instructions_, epilogue_bytes_, result_bytes_;
  bool standardizes_;
};

}  // namespace ingot::cuda
