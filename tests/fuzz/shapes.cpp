// The value of --shapes, and the other small languages of trtexec's flags.

#include "fuzz/fuzzing.h"
#include "trtexec/tensor.h"

namespace {

using namespace trtexec;

void read_shapes(std::string_view text) {
  const NamedList<std::string> list = parse_named_list(text);
  for (const auto& [name, value] : list) {
    fuzzing::expect(lookup(list, name) != nullptr, "each name is found in its list");
    const Shape shape = parse_shape(value);
    fuzzing::expect(parse_shape(to_string(shape)) == shape, "a shape that was read can be printed and read again");
    byte_size(DataType::kFLOAT, shape);
    to_dims(shape);
  }
  require_known("--shapes", list, "input", {"images", "input:0", "a", "b", "c", "d", "e", "f", "g"});
}

void attempt(auto reader, std::string_view text) try { reader(text); } catch (const Failure&) {
  return;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text = fuzzing::text_of(data, size);
  attempt(read_shapes, text);
  attempt(parse_names, text);
  attempt(parse_size, text);
  attempt(parse_number, text);
  return 0;
}
