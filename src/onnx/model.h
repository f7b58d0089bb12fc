#pragma once

// An ONNX model as plain structs, so that only the reader sees protobuf.

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/ops.h"
#include "onnx/element_type.h"

namespace ingot::onnx {

struct TensorDef {
  ElementType type = ElementType::undefined;
  Tensor tensor;  ///< In the type's carrier, and empty if the type is not supported.
};

struct GraphDef;

/// Empty for the kinds of attribute that no operator here reads.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, Ints, std::vector<double>,
                               std::vector<std::string>, TensorDef, std::shared_ptr<const GraphDef>>;

struct NodeDef {
  std::string name, op_type;
  std::string domain;                        ///< Empty for ONNX's own.
  int64_t opset = 0;                         ///< Of its domain; 0 if the model imports none.
  int index = 0;                             ///< Its place in its graph, as the file has it.
  std::vector<std::string> inputs, outputs;  ///< Empty where an optional one is absent.
  std::map<std::string, Attribute, std::less<>> attributes;
  /// The tensors that its subgraphs take from around it, each once.
  std::vector<std::string> captures;
  /// If it calls one of the model's functions: the body, with this node's attributes filled in.
  std::shared_ptr<const GraphDef> function;
};

struct InputDef {
  std::string name;
  bool is_tensor = true;
  ElementType type = ElementType::undefined;
  std::optional<Ints> extents;  ///< -1 where dynamic.
  std::vector<std::string> axis_names;
};

struct GraphDef {
  std::vector<InputDef> inputs;  ///< Without the model's inputs that have an initializer.
  std::vector<std::string> outputs;
  std::map<std::string, TensorDef, std::less<>> initializers;
  std::vector<NodeDef> nodes;  ///< Each after those that it needs.
};

struct ModelDef {
  GraphDef graph;
  std::string producer;
  int64_t opset = 0;
};

/// External data is looked for beside `path`, or in the working directory if that is empty.
/// The result does not refer to `bytes`.
ModelDef read_model(std::span<const std::byte> bytes, const std::filesystem::path& path);

/// Puts the nodes in an order in which they can run, and returns the names that the graph uses but does not define.
std::vector<std::string> sort_nodes(GraphDef& graph);

/// A piece of a file that holds weights. A negative length means up to its end.
Blob read_external_data(const std::filesystem::path& model, const std::string& location, int64_t offset,
                        int64_t length);

}  // namespace ingot::onnx
