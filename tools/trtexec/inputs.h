#pragma once

// What a run is fed: the shapes and the values of its inputs.

#include <optional>
#include <string>
#include <vector>

#include "ports.h"

namespace trtexec {

/// Reads a tensor for `port`, in its type, from a .npy file or from bare bytes. The shape is `shape` if there is one;
/// else the file's own; else, for bare bytes, `usual` if the size fits, or the one shape in the port's range that does.
Tensor load_tensor(const std::string& path, const Port& port, const std::optional<Shape>& shape, const Shape& usual);

/// Random values of that shape; for a shape tensor, the extents themselves.
Tensor made_up_input(const Port& port, const Shape& extents, std::mt19937& generator);

/// A tensor for each port, from `files` or else random. A port that neither `shapes` nor a file settles gets its
/// `usual` bound. The random values are the same on every call.
NamedTensors make_inputs(const std::vector<Port>& ports, const NamedList<Shape>& shapes,
                         const NamedList<std::string>& files, Shape Port::* usual);

/// What the shape flags would say of `tensor`: its shape, or the values of a shape tensor.
Shape extents_of(const Port& port, const Tensor& tensor);

}  // namespace trtexec
