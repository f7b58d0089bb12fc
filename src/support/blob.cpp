#include "support/blob.h"

#include <algorithm>
#include <new>

#include "support/error.h"

namespace ingot {

Blob Blob::allocate(size_t size) {
  constexpr std::align_val_t kAligned{kAlignment};
  void* memory = operator new(size, kAligned, std::nothrow);
  if (!memory) throw Error(ErrorCode::kOutOfMemory, "out of host memory while allocating {} bytes", size);
  return {std::shared_ptr<void>(memory, [](void* p) { operator delete(p, kAligned); }),
          {static_cast<const std::byte*>(memory), size}};
}

Blob Blob::copy_of(std::span<const std::byte> bytes) {
  Blob blob = allocate(bytes.size());
  std::ranges::copy(bytes, blob.mutable_data());
  return blob;
}

}  // namespace ingot
