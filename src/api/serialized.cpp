#include "api/serialized.h"

#include <algorithm>
#include <utility>

#include "api/reporter.h"
#include "support/system.h"

namespace ingot::api {
namespace {

/// A fresh block takes memory only as it is filled, so this needs room for the whole and one piece.
Blob join_and_free(std::vector<Blob> pieces) {
  size_t size = 0;
  for (const Blob& piece : pieces) size += piece.size();
  Blob whole = Blob::allocate(size);
  std::byte* next = whole.mutable_data();
  for (Blob& piece : pieces) next = std::ranges::copy(std::exchange(piece, {}).bytes(), next).out;
  return whole;
}

/// Takes the file, so that the pieces are all that is left of it.
std::vector<Blob> pieces_of(EngineFile&& file) { return EngineFile(std::move(file)).serialize(); }

}  // namespace

nv::IHostMemory* serialized(EngineFile file) { return host_memory(join_and_free(pieces_of(std::move(file)))); }

void save(const EngineFile& file, const char* path) { write_file(text_of(path), file.serialize()); }

Blob read_engine(const std::function<int64_t(void*, int64_t)>& read) {
  constexpr int64_t kBytesPerCall = 4 << 20;
  Blob bytes;
  for (size_t size = 0; (size = EngineFile::least_size(bytes)) > bytes.size();) {
    Blob longer = Blob::allocate(size);
    int64_t filled = std::ranges::copy(bytes.bytes(), longer.mutable_data()).out - longer.data();
    while (filled < std::ssize(longer)) {
      const int64_t wanted = std::min(kBytesPerCall, std::ssize(longer) - filled);
      const int64_t count = read(longer.mutable_data() + filled, wanted);
      require(count >= 0 && count <= wanted, "the stream reader failed at byte {}", filled);
      if (count == 0) return longer.slice(0, filled);
      filled += count;
    }
    bytes = longer;
  }
  return bytes;
}

}  // namespace ingot::api
