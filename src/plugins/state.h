#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/tensor.h"
#include "network/formats.h"

namespace ingot {

/// What Plugin::state holds. It is part of the portable graph, so its encoding is stable.
struct PluginState {
  struct Field {
    std::string name;
    int32_t type = 0;    ///< A PluginFieldType.
    int32_t length = 0;  ///< In elements.
    Blob data;
  };

  Blob serialized;            ///< Of a V2 plugin.
  std::vector<Field> fields;  ///< Of a V3 plugin.
  int32_t tactic = 0;
  std::vector<float> scales;      ///< Of the inputs and then the outputs.
  std::vector<Packing> packings;  ///< Likewise. The node has their stored shapes.
  std::vector<int32_t> aliases;   ///< The input whose memory each output shares, or -1. May be empty.

  Tensor encode() const;
  static PluginState decode(const Tensor& state);
};

}  // namespace ingot
