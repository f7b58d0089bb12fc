#include "backends/cuda/matrix/wgmma_weights.h"

#include <algorithm>
#include <cstring>

#include "backends/reference/strided_copy.h"
#include "support/rounding.h"

namespace ingot::cuda {
namespace {

/// Tensor cores drop the last 13 bits of a float. Rounding first halves the error and removes its bias.
void round_to_tf32(Blob& floats) {
  constexpr uint32_t kExponent = 0x7f800000;
  for (uint32_t& bits : std::span(reinterpret_cast<uint32_t*>(floats.mutable_data()), floats.size() / 4)) {
    if (((bits + 0x1000) & kExponent) != kExponent && (bits & kExponent) != kExponent) bits += 0x1000;
  }
}

/// Weights [columns, taps, tap_bytes], whose taps form window rows of `width`.
struct Source {
  const std::byte* bytes;
  int64_t columns, taps, width, tap_bytes;
};

/// The last tile reads past its chunk's columns, so the last chunk is followed by `spare_columns` more.
Blob pack_chunks(const Source& source, int64_t chunk_bytes, int64_t run, int64_t spare_columns) {
  constexpr int64_t kPiece = 16;
  const int64_t channel_chunks = divide_up(source.tap_bytes, chunk_bytes), chunks = source.taps * channel_chunks;
  const int64_t fed_columns = round_up(source.columns, 4 * run);
  Blob packed = Blob::allocate((chunks * fed_columns + spare_columns) * chunk_bytes);
  std::memset(packed.mutable_data(), 0, packed.size());
  for (int64_t fed = 0; fed < fed_columns; ++fed) {
    const int64_t within = fed % (4 * run);  // As column_of in epilogue.cuh.
    const int64_t column = fed - within + fed % 8 / 2 * run + within / 8 * 2 + fed % 2;
    const int64_t swizzle = (fed * chunk_bytes >> 3) & (chunk_bytes - kPiece);
    for (int64_t chunk = 0; chunk < chunks && column < source.columns; ++chunk) {
      const int64_t tap = chunk / (source.width * channel_chunks) * source.width + chunk % source.width;
      const int64_t first = chunk / source.width % channel_chunks * chunk_bytes;
      const int64_t length = std::min(chunk_bytes, source.tap_bytes - first);
      const std::byte* from = source.bytes + (column * source.taps + tap) * source.tap_bytes + first;
      std::byte* to = packed.mutable_data() + (chunk * fed_columns + fed) * chunk_bytes;
      int64_t byte = 0;
      for (; byte + kPiece <= length; byte += kPiece) std::memcpy(to + (byte ^ swizzle), from + byte, kPiece);
      if (byte < length) std::memcpy(to + (byte ^ swizzle), from + byte, length - byte);
    }
  }
  return packed;
}

}  // namespace

Blob pack_weights(const Product& product, const WgmmaLayout& layout, const Tensor& weights) {
  const Tensor ordered = channels_innermost(*product.core, weights);
  const Source source{ordered.bytes.data(), product.groups().typical() * product.columns.typical(), product.taps(),
                      product.axes.back().kernel, product.channels.typical() * size_of(weights.dtype)};
  Blob packed = pack_chunks(source, layout.chunk_bytes, layout.run, kMaxTileColumns);
  if (weights.dtype == DType::f32) round_to_tf32(packed);
  return packed;
}

Blob pack_sequel_weights(const Product& product, const WgmmaLayout& layout, const Tensor& weights) {
  const int64_t size = size_of(weights.dtype), depth_bytes = product.columns.typical() * size;
  const int64_t columns = weights.count() / product.columns.typical(), run_words = layout.run * size / 4;
  // In 4-byte words, a quad's runs are [lane, word of the run]. Fragments take the same word of all lanes at once.
  const Tensor words{DType::u32,
                     {columns * depth_bytes / (16 * run_words), 4, run_words},
                     channels_innermost(*product.sequel, weights).bytes};
  const Tensor ordered = transposed(words, Ints{0, 2, 1});
  return pack_chunks({ordered.bytes.data(), columns, 1, 1, depth_bytes}, layout.sequel.chunk_bytes, layout.sequel.run,
                     0);
}

}  // namespace ingot::cuda
