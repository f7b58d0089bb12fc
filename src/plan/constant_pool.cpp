#include "plan/constant_pool.h"

#include <algorithm>

#include "support/hash.h"

namespace ingot {

Blob ConstantPool::find(const Blob& constant) const {
  if (by_hash_.empty() || holds(constant)) return constant;
  const auto found = by_hash_.find(hash_bytes(constant.bytes()));
  return found != by_hash_.end() && found->second.text() == constant.text() ? found->second : constant;
}

Blob ConstantPool::intern(const Blob& constant) {
  if (holds(constant)) return constant;
  const auto [entry, is_new] = by_hash_.try_emplace(hash_bytes(constant.bytes()), constant);
  if (!is_new) return entry->second.text() == constant.text() ? entry->second : constant;
  sizes_by_address_.emplace(constant.data(), constant.size());
  return constant;
}

bool ConstantPool::holds(const Blob& constant) const {
  const auto [first, last] = sizes_by_address_.equal_range(constant.data());
  return std::any_of(first, last, [&](const auto& entry) { return entry.second == constant.size(); });
}

}  // namespace ingot
