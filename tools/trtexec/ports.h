#pragma once

// The inputs and outputs of networks and engines, in one form.

#include <NvInfer.h>

#include <string>
#include <vector>

#include "tensor.h"

namespace trtexec {

struct Port {
  std::string name;
  DataType type = DataType::kFLOAT;
  Shape shape;  ///< -1 where it is dynamic.
  /// Its values decide shapes. For such an input, the range below and the shape flags give values, not extents.
  bool is_shape_tensor = false;
  Shape min, opt, max;  ///< Of an input.
  Layout layout;

  bool needs_profile() const { return is_shape_tensor || !is_static(shape); }
};

/// With no profile yet, each dynamic extent may be anything from 1 up, and is 1 unless told otherwise.
std::vector<Port> network_inputs(const nvinfer1::INetworkDefinition& network);

/// If the engine has an implicit batch, `batch` is put in front of each shape.
std::vector<Port> engine_inputs(const nvinfer1::ICudaEngine& engine, int profile, int batch);
std::vector<Port> engine_outputs(const nvinfer1::ICudaEngine& engine, int batch);

std::vector<std::string> names_of(const std::vector<Port>& ports);

/// Whether `shape` has the port's rank and its fixed extents.
bool agrees(const Port& port, const Shape& shape);
/// Fails unless what `flag` gives for the port can be meant for it, whatever its range.
void require_agrees(const Port& port, const Shape& given, std::string_view flag);
/// Fails unless each entry of --shapes is for one of the ports, and in its range. The library checks this too, but
/// only after a build, and after memory for the shape has been found.
void require_in_range(const std::vector<Port>& ports, const NamedList<Shape>& shapes);
/// Whether no extent of `a` is larger than that of `b`.
bool fits_within(const Shape& a, const Shape& b);

}  // namespace trtexec
