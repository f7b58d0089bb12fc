#pragma once

#include <cstdint>
#include <unordered_map>

#include "support/blob.h"

namespace ingot {

/// Makes constants of equal content one, so that the plans of an engine share their weights.
class ConstantPool {
 public:
  /// The pool's blob with the same content, or else `constant`. Several threads may ask at once.
  Blob find(const Blob& constant) const;
  /// The same, but a new constant joins the pool.
  Blob intern(const Blob& constant);
  /// Whether these very bytes are in the pool.
  bool holds(const Blob& constant) const;

 private:
  std::unordered_map<uint64_t, Blob> by_hash_;
  std::unordered_multimap<const std::byte*, size_t> sizes_by_address_;
};

}  // namespace ingot
