#pragma once

#include <span>
#include <string>

#include "options.h"

namespace trtexec {

/// Reads the arguments after the program's name, and checks that they fit together.
Options parse_command_line(std::span<const std::string> arguments);

std::string help_text();
/// The tables of docs/trtexec.md.
std::string help_markdown();

/// The "=== Model Options ===" block and those that follow it.
void log_options(const Options& options);

}  // namespace trtexec
