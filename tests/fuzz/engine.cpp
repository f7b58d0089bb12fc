// The engine loader, behind its checksums: the mutator changes one blob of an engine file, and makes the sizes and
// checksums right again. Nothing is run, since what a plan computes is taken on trust.

#include <cstring>
#include <random>

#include "backends/devices.h"
#include "build/build.h"
#include "engine/codec.h"
#include "fuzz/fuzzing.h"
#include "support/error.h"
#include "support/hash.h"

namespace {

using namespace ingot;

// Of the layout in docs/engine-format.md.
constexpr size_t kHeaderSizeAt = 16, kChecksumAt = 24;

std::string padded(std::string bytes) { return bytes.append(-bytes.size() % Blob::kAlignment, '\0'); }

uint64_t checksum(std::string_view bytes) { return hash_bytes(std::as_bytes(std::span(bytes))); }

std::string sealed(std::string_view magic_and_version, std::string_view header) {
  std::string bytes = padded(fmt::format("{}{}{}", magic_and_version, std::string(16, '\0'), header));
  const auto put = [&](size_t at, uint64_t value) { std::memcpy(&bytes[at], &value, sizeof value); };
  put(kHeaderSizeAt, header.size());
  put(kChecksumAt, checksum(bytes));
  return bytes;
}

/// Changes the header, or the first blob of a part. The other blobs are only numbers.
std::string mutated_engine(const Blob& bytes, unsigned seed) try {
  const EngineFile file = EngineFile::read(bytes);
  const size_t chosen = std::minstd_rand(seed)() % (file.parts().size() + 1);
  Header header{file.manifest()};
  std::string body;
  for (const EngineFile::Part& part : file.parts()) {
    const bool is_chosen = header.parts.size() == chosen;
    PartEntry& entry = header.parts.emplace_back(part.kind, part.target, part.release);
    for (const EngineFile::Chunk& chunk : part.chunks) {
      std::string content(chunk.content.text());
      if (is_chosen && entry.sizes.empty()) content = fuzzing::mutated(content);
      entry.sizes.push_back(std::ssize(content));
      entry.checksums.push_back(static_cast<int64_t>(checksum(padded(content))));
      body += padded(content);
    }
  }
  std::string encoded(encode_header(header).text());
  if (chosen == header.parts.size()) encoded = fuzzing::mutated(encoded);
  return sealed(bytes.text().substr(0, kHeaderSizeAt), encoded) + body;
} catch (const Error&) {
  return {};
}

void load(std::span<const std::byte> bytes) try {
  const EngineFile file = EngineFile::read({nullptr, bytes});
  file.describe();
  const std::shared_ptr<Engine> engine = load_engine(file, {reference_device()}, {});
  if (file.has_model()) engine->model();
} catch (const Error&) {
  return;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  const bool keeps_checksums_right = seed % 16 != 0;
  const Blob bytes = Blob::copy_of(fuzzing::text_of(data, size));
  return fuzzing::replace_input(keeps_checksums_right ? mutated_engine(bytes, seed) : "", data, size, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzzing::verdict_on([&] { load(std::as_bytes(std::span(data, size))); });
}
