#include "support/hash.h"

#include <fmt/format.h>
#define XXH_STATIC_LINKING_ONLY  // For a state on the stack.
#include <xxhash.h>

namespace ingot {

uint64_t hash_bytes(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t hash_pieces(std::span<const Blob> pieces) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (const Blob& piece : pieces) XXH3_64bits_update(&state, piece.data(), piece.size());
  return XXH3_64bits_digest(&state);
}

std::string digest(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace ingot
