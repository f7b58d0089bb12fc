#pragma once

#include <string_view>

#include "ingot/accuracy.h"
#include "ir/ops.h"

namespace ingot::api {

/// A copy of the client's bytes for the input `name`.
Tensor copy_input(std::string_view name, DType dtype, const Ints& shape, const void* data);

}  // namespace ingot::api
