#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "support/blob.h"

namespace ingot {

/// XXH3, 64 bits: checksums and hash tables.
uint64_t hash_bytes(std::span<const std::byte> bytes);
/// What hash_bytes gives for the pieces, joined.
uint64_t hash_pieces(std::span<const Blob> pieces);

/// XXH3, 128 bits, as 32 hex digits: keys that stand for their content.
std::string digest(std::string_view text);

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  return (seed ^ (value + 0x9e3779b97f4a7c15 + (seed >> 29))) * 0xbf58476d1ce4e5b9;
}

}  // namespace ingot
