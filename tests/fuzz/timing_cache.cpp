// The reader of timing caches, with and without the checksum in its way. An input is what follows the first line.

#include "plan/timing_cache.h"

#include "fuzz/fuzzing.h"
#include "support/error.h"
#include "support/hash.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ingot;
  const std::string body(fuzzing::text_of(data, size));
  for (const std::string& file : {body, fmt::format("ingot-timing-cache {}\n{}", digest(body), body)}) {
    TimingCache cache;
    try {
      cache.read(file);
    } catch (const Error&) {
      fuzzing::expect(cache.size() == 0, "a cache that is refused adds nothing");
    }
    TimingCache().read(cache.serialize());
  }
  return 0;
}
