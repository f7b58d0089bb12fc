#include "onnx/lower.h"
#include "support/error.h"

namespace ingot::onnx {

void check_plugin_node(const NodeDef& node) { unsupported("the operator '{}' is unknown", node.op_type); }

Results lower_plugin_node(const Context& n) { unsupported("the operator '{}' is unknown", n.node.op_type); }

}  // namespace ingot::onnx
