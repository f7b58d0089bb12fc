#include "support/blob.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "support/error.h"

namespace ingot {

Blob Blob::allocate(size_t size) {
  // Filling fresh memory is mostly page faults, and huge pages take 512 times fewer.
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool huge = size >= 2 * kHugePage;
  const std::align_val_t aligned{huge ? kHugePage : kAlignment};
  void* memory = operator new(size, aligned, std::nothrow);
  if (!memory) throw Error(ErrorCode::kOutOfMemory, "out of host memory while allocating {} bytes", size);
  if (huge) madvise(memory, size, MADV_HUGEPAGE);
  return {std::shared_ptr<void>(memory, [aligned](void* p) { operator delete(p, aligned); }),
          {static_cast<const std::byte*>(memory), size}};
}

Blob Blob::copy_of(std::span<const std::byte> bytes) {
  Blob blob = allocate(bytes.size());
  std::ranges::copy(bytes, blob.mutable_data());
  return blob;
}

Blob Blob::join(std::span<const Blob> pieces) {
  size_t size = 0;
  for (const Blob& piece : pieces) size += piece.size();
  Blob whole = allocate(size);
  std::byte* next = whole.mutable_data();
  for (const Blob& piece : pieces) next = std::ranges::copy(piece.bytes(), next).out;
  return whole;
}

}  // namespace ingot
