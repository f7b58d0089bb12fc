// The engine loader, and each of the decoders that its checksums would otherwise shield.

#include "engine/codec.h"
#include "engine/engine_file.h"
#include "ir/text.h"
#include "support/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  using namespace ingot;
  if (size == 0) return 0;
  const Blob bytes(nullptr, std::as_bytes(std::span(data + 1, size - 1)));
  const std::array blobs{bytes, Blob::copy_of(std::string(256, '\0'))};
  switch (data[0] % 5) {
    case 0: EngineFile::read(bytes).verify(); break;
    case 1: decode_header(bytes); break;
    case 2: decode_weights(blobs); break;
    case 3: decode_plans(blobs); break;
    default: verify(parse_graph(bytes.text()));
  }
  return 0;
} catch (const ingot::Error&) {
  return 0;
}
