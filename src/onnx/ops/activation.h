#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/builder.h"

namespace ingot::onnx {

using Activation = std::function<Expr(Expr)>;

/// Activations as attributes name them. Each that has an alpha or a beta takes the next of its list, or its default.
std::vector<Activation> named_activations(std::span<const std::string> names, std::span<const double> alphas,
                                          std::span<const double> betas);

}  // namespace ingot::onnx
