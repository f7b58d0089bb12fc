#pragma once

#include "network/lowering/window.h"
#include "onnx/context.h"

namespace ingot::onnx {

/// From the attributes strides, dilations, pads, auto_pad and ceil_mode.
lowering::Sliding sliding_of(const Context& n);

}  // namespace ingot::onnx
