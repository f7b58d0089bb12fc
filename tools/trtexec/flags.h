#pragma once

// The one table of flags. Parsing, --help and the tables of docs/trtexec.md all come from it.

#include <functional>
#include <string_view>
#include <vector>

#include "options.h"

namespace trtexec {

struct Flag {
  enum class Kind {
    once,
    repeatable,
    ignored,  ///< Has no meaning in Ingot. `help` says why.
    refused,  ///< Asks for what Ingot cannot do. `help` says what to do instead.
  };

  /// Names with one meaning, each with its `=VALUE` if it takes one: "--refPair=N", "--skipInference --buildOnly".
  /// "[=VALUE]" is optional.
  std::string_view usage;
  std::string_view help;
  std::function<void(std::string_view value)> apply;
  Kind kind = Kind::once;
};

struct FlagSection {
  std::string_view title;
  std::vector<Flag> flags;
  bool needs_onnx = false;  ///< Its flags change nothing about an engine that is only loaded.
};

/// The flags store into `options`, which must outlive the table.
std::vector<FlagSection> flag_table(Options& options);

}  // namespace trtexec
