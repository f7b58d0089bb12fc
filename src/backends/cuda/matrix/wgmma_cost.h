#pragma once

#include "backends/cuda/matrix/wgmma_tiling.h"

namespace ingot::cuda {

/// Estimates the times of one product's layouts, at its typical shape.
class WgmmaCost {
 public:
  WgmmaCost(const Product& product, const Epilogues& epilogues, const Target& target);

  double microseconds(const WgmmaLayout& layout) const;

 private:
  struct Share;

  Share share_of(const WgmmaLayout& layout) const;
  static double product_cycles(const WgmmaLayout& layout, const Share& share);
  double epilogue_cycles(const WgmmaLayout& layout, const Share& share) const;

  const Target& target_;
  int64_t rows_, line_;
  double memory_us_;
  double instructions_, element_bytes_, stored_bytes_;
};

}  // namespace ingot::cuda
