#pragma once

#include <span>
#include <string>
#include <vector>

#include "network/network.h"
#include "onnx/model.h"
#include "support/error.h"

namespace ingot::onnx {

/// One reason why a model cannot be imported.
struct Problem {
  Error error;
  int node = -1;  ///< Its place in the model, if a node is at fault.
  std::string node_name, op_type;
};

/// Adds the model's inputs and one layer for each node to `network`, and marks its outputs. If `outputs` names tensors,
/// those are the outputs instead, and what they do not need is left out.
/// Returns all that is wrong, whatever the profile. The layers keep what they need of the model.
std::vector<Problem> import_model(ModelDef model, std::span<const std::string> outputs, Network& network);

}  // namespace ingot::onnx
