#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "support/blob.h"

namespace ingot {

/// Results that are slow to make, in a folder that only this user can write: `name` below INGOT_CACHE_DIR, or else
/// below ~/.cache/ingot. Threads and processes may share it. It never throws: a missing, damaged, foreign or read-only
/// cache is a miss.
class DiskCache {
 public:
  /// Past `limit` bytes, the entries that were used least recently go.
  DiskCache(std::string_view name, int64_t limit);

  /// A key is a digest of everything that the result depends on.
  std::optional<Blob> find(std::string_view key) const;
  void insert(std::string_view key, std::span<const Blob> pieces) const;

 private:
  std::filesystem::path folder_;  ///< Empty if there is no safe place.
  int64_t limit_;
};

}  // namespace ingot
