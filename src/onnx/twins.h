#pragma once

// Programs walk a parsed network, ask each layer for its type, and cast it to read or change its settings. For them a
// node has a twin: the add*() layer that computes the same.

#include <memory>
#include <span>

#include "network/network.h"
#include "onnx/context.h"

namespace ingot::onnx {

/// Null if no one layer matches the node. `tensors` has the network's tensor for each input of the node, and null for
/// one that is absent or an initializer.
std::unique_ptr<Layer> twin_of(const Context& n, std::span<NetworkTensor* const> tensors, Network& network);

}  // namespace ingot::onnx
