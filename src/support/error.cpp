#include "support/error.h"

#include <filesystem>

namespace ingot {

Error::Error(ErrorCode code, std::string message, Formatted) : code_(code), message_(std::move(message)) {}

Error Error::hint(std::string_view advice) const { return {code_, "{}\n  hint: {}", message_, advice}; }

Error Error::within(std::string_view place) const { return {code_, "{}: {}", place, message_}; }

void bug(std::string_view what, std::source_location where) {
  throw Error(ErrorCode::kInternal, "internal error at {}:{}: {}",
              std::filesystem::path(where.file_name()).filename().string(), where.line(), what)
      .hint("this is a bug in Ingot; please report it with the model");
}

}  // namespace ingot
