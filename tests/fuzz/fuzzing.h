#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <string_view>

/// libFuzzer's own mutations, for custom mutators to apply to a part of the input.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace fuzzing {

inline std::string_view text_of(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// Makes a finding of a property that does not hold.
inline void expect(bool holds, std::string_view property) {
  if (holds) return;
  std::fprintf(stderr, "not so: %s\n", std::string(property).c_str());
  std::abort();
}

/// What a target returns after `work`. A slow input is kept out of the corpus, where its offspring would use up the
/// run.
int verdict_on(const auto& work) {
  constexpr std::clock_t kSlow = CLOCKS_PER_SEC / 20;
  const std::clock_t start = std::clock();
  work();
  return std::clock() - start > kSlow ? -1 : 0;
}

inline std::string mutated(std::string_view text) {
  constexpr size_t kRoomToGrow = 64;
  std::string bytes(text);
  bytes.resize(text.size() + kRoomToGrow);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), text.size(), bytes.size()));
  return bytes;
}

/// Ends a custom mutator: `bytes` become the input if they fit, and otherwise libFuzzer mutates it.
inline size_t replace_input(std::string_view bytes, uint8_t* data, size_t size, size_t max_size) {
  if (bytes.empty() || bytes.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  return bytes.copy(reinterpret_cast<char*>(data), bytes.size());
}

}  // namespace fuzzing
