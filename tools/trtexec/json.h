#pragma once

// The JSON that holds names. It is all in one file, since the JSON library is slow to compile.

#include <string>
#include <string_view>

#include "report.h"

namespace trtexec {

/// Of ingot::describeLayers.
std::vector<Layer> parse_layers(std::string_view text);
/// Of --exportProfile, Ingot's or TensorRT's.
Baseline parse_baseline(std::string_view text);

/// For --exportOutput.
std::string to_json(const NamedTensors& tensors);
/// For --exportProfile.
std::string to_json(const Profile& profile);
/// For page/report.js.
std::string to_json(const Report& report);

}  // namespace trtexec
