#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

namespace ingot {

/// Shared bytes. Copies refer to the same memory, which is immutable once a second copy exists.
class Blob {
 public:
  static constexpr size_t kAlignment = 64;

  Blob() = default;
  /// Refers to `bytes`, which `owner` keeps alive. With a null owner the caller does.
  Blob(std::shared_ptr<const void> owner, std::span<const std::byte> bytes) : owner_(std::move(owner)), bytes_(bytes) {}

  /// Uninitialized memory, aligned to kAlignment.
  static Blob allocate(size_t size);
  static Blob copy_of(std::span<const std::byte> bytes);
  static Blob copy_of(std::string_view text) { return copy_of(std::as_bytes(std::span(text))); }
  static Blob join(std::span<const Blob> pieces);

  const std::byte* data() const { return bytes_.data(); }
  /// For filling a blob that was just allocated.
  std::byte* mutable_data() { return const_cast<std::byte*>(bytes_.data()); }
  size_t size() const { return bytes_.size(); }
  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data()), size()}; }
  /// Itself, or a copy if the bytes are only borrowed.
  Blob owned() const { return owner_ ? *this : copy_of(bytes_); }
  Blob slice(size_t offset, size_t size) const { return {owner_, bytes_.subspan(offset, size)}; }

 private:
  std::shared_ptr<const void> owner_;
  std::span<const std::byte> bytes_;
};

}  // namespace ingot
