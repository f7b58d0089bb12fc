#pragma once

// From nodes and subgraphs to IR.

#include <span>
#include <string>
#include <vector>

#include "onnx/operators.h"

namespace ingot::onnx {

/// "Conv, opset 17"
std::string kind_of(const NodeDef& node);
/// "node 'stem' (Conv, opset 17)"
std::string place_of(const NodeDef& node);

/// Throws for what is wrong whatever the inputs are, in the node or anywhere in its subgraphs.
void check_node(const NodeDef& node);

/// One datum for each output of the node.
std::vector<Datum> lower_node(const Context& n);

/// The first output of the ONNX operator `op_type` on `inputs`, with the attributes of n's node.
Expr lower_as(const Context& n, std::string_view op_type, const std::vector<Datum>& inputs,
              int64_t opset = kNewestOpset);

/// Lowers a subgraph of n's node into `b`. `captures` are that node's, as `b` has them.
std::vector<Datum> lower_subgraph(const Context& n, Builder& b, const GraphDef& graph, std::span<const Datum> arguments,
                                  std::span<const Datum> captures);

/// A node that no built-in operator matches is a plugin of the same name.
void check_plugin_node(const NodeDef& node);
Results lower_plugin_node(const Context& n);

}  // namespace ingot::onnx
