#pragma once

#include "backends/cuda/matrix/wgmma_tiling.h"

namespace ingot::cuda {

/// Lays weights out as the stages hold them: [chunk, fed column, channel], swizzled and padded with zeros. The bytes
/// depend on the lengths of chunks and runs only, so plans with different tiles share them.
Blob pack_weights(const Product& product, const WgmmaLayout& layout, const Tensor& weights);

/// The same for the sequel, whose depth follows the order in which threads hold the first product's columns.
Blob pack_sequel_weights(const Product& product, const WgmmaLayout& layout, const Tensor& weights);

}  // namespace ingot::cuda
