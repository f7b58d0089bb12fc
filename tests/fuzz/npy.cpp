// The readers of .npy and .npz files.

#include "trtexec/npy.h"

#include "fuzz/fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  using namespace trtexec;
  const std::string_view bytes = fuzzing::text_of(data, size);
  if (is_npz(bytes)) {
    parse_npz(bytes);
    return 0;
  }
  const Tensor tensor = parse_npy(bytes);
  const Tensor again = parse_npy(to_npy(tensor));
  fuzzing::expect(again.shape == tensor.shape, "an array that was read can be written and read again");
  for (const DataType type : {DataType::kHALF, DataType::kINT64, DataType::kUINT8}) to_text(convert(tensor, type));
  return 0;
} catch (const trtexec::Failure&) {
  return 0;
}
