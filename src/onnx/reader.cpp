// The one file that knows protobuf.

#include <fmt/ranges.h>
#include <google/protobuf/io/coded_stream.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstring>
#include <set>
#include <tuple>

#include "onnx/model.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

namespace proto = ::onnx;

constexpr int kMaxNesting = 64;
/// Counts each call of a function anew, so that a small file cannot expand without end.
constexpr int64_t kMaxNodes = 2'000'000;
constexpr int64_t kMaxElements = int64_t{1} << 48;
constexpr int64_t kMaxSparseElements = int64_t{1} << 30;

std::string domain_of(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

int64_t element_count(const Ints& shape, int64_t limit) {
  int64_t bound = 1;
  for (const int64_t extent : shape) {
    require(extent >= 0 && extent <= limit / bound, "the shape {} is negative, or has over {} elements", shape, limit);
    bound *= std::max<int64_t>(extent, 1);
  }
  return std::ranges::contains(shape, 0) ? 0 : bound;
}

int64_t parse_count(const std::string& text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size() && value >= 0, "'{}' is no offset or length", text);
  return value;
}

/// The low `width` bytes of each number, which is how the typed fields hold narrower elements.
Blob low_bytes(const auto& numbers, size_t width) {
  Blob blob = Blob::allocate(numbers.size() * width);
  for (int i = 0; i < numbers.size(); ++i) std::memcpy(blob.mutable_data() + i * width, numbers.data() + i, width);
  return blob;
}

/// Gives each of `count` packed elements a byte.
Blob unpack(const Blob& packed, int64_t count, int bits, bool is_signed) {
  Blob blob = Blob::allocate(count);
  const auto byte = [&](size_t i) { return i < packed.size() ? std::to_integer<unsigned>(packed.data()[i]) : 0U; };
  for (int64_t i = 0; i < count; ++i) {
    const size_t first = i * bits / 8;
    const unsigned code = ((byte(first) | byte(first + 1) << 8) >> (i * bits % 8)) & ((1U << bits) - 1);
    blob.mutable_data()[i] = static_cast<std::byte>(is_signed && code >> (bits - 1) != 0 ? code - (1U << bits) : code);
  }
  return blob;
}

InputDef read_input(const proto::ValueInfoProto& info) {
  const auto& tensor = info.type().tensor_type();
  InputDef input{info.name(), info.type().has_tensor_type(), element_type(tensor.elem_type())};
  if (!tensor.has_shape()) return input;
  input.extents.emplace();
  for (const auto& dim : tensor.shape().dim()) {
    input.extents->push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : -1);
    // Converters write these for "unknown", which does not make two axes equal.
    const bool is_anonymous = dim.dim_param() == "?" || dim.dim_param() == "None" || dim.dim_param() == "-1";
    input.axis_names.emplace_back(is_anonymous ? "" : dim.dim_param());
  }
  return input;
}

class Reader {
 public:
  Reader(std::shared_ptr<const proto::ModelProto> model, std::filesystem::path path)
      : model_(std::move(model)), path_(std::move(path)) {
    for (const auto& function : model_->functions()) {
      functions_[{domain_of(function.domain()), function.name(), function.overload()}] = &function;
    }
  }

  /// Refuses a model that is past the limits, in a time that depends on its size and not on what it expands to.
  void check_limits() { count_nodes(model_->graph().node(), 0); }

  ModelDef read() {
    Scope scope;
    for (const auto& opset : model_->opset_import()) scope.opsets[domain_of(opset.domain())] = opset.version();
    ModelDef model{read_graph(model_->graph(), scope), model_->producer_name(), scope.opsets[""]};
    std::erase_if(model.graph.inputs, [&](const InputDef& in) { return model.graph.initializers.contains(in.name); });
    sort_nodes(model.graph);
    return model;
  }

 private:
  struct Scope {
    std::map<std::string, int64_t> opsets;
    /// Inside a function: the attributes of the call.
    const std::map<std::string, Attribute, std::less<>>* arguments = nullptr;
    int depth = 0;
  };

  static void check_depth(int depth) {
    if (depth > kMaxNesting) unsupported("subgraphs and functions nest deeper than the limit of {}", kMaxNesting);
  }

  const proto::FunctionProto* function_called_by(const proto::NodeProto& node) const {
    const auto found = functions_.find({domain_of(node.domain()), node.op_type(), node.overload()});
    return found == functions_.end() ? nullptr : found->second;
  }

  int64_t count_nodes(const google::protobuf::RepeatedPtrField<proto::NodeProto>& nodes, int depth) {
    int64_t count = nodes.size();
    for (const auto& node : nodes) {
      check_depth(depth);
      for (const auto& attribute : node.attribute()) count += count_nodes(attribute.g().node(), depth + 1);
      if (const auto* function = function_called_by(node)) count += count_nodes(*function, depth + 1);
      if (count > kMaxNodes) unsupported("the model has more than {} nodes, which is the limit", kMaxNodes);
    }
    return count;
  }

  int64_t count_nodes(const proto::FunctionProto& function, int depth) {
    if (const auto known = function_sizes_.find(&function); known != function_sizes_.end()) return known->second;
    int64_t count = count_nodes(function.node(), depth);
    for (const auto& fallback : function.attribute_proto()) count += count_nodes(fallback.g().node(), depth);
    return function_sizes_[&function] = count;
  }

  Blob stored_bytes(const proto::TensorProto& tensor, DType carrier) const {
    if (tensor.data_location() == proto::TensorProto::EXTERNAL) {
      std::map<std::string, std::string> fields;
      for (const auto& entry : tensor.external_data()) fields[entry.key()] = entry.value();
      return read_external_data(path_, fields["location"],
                                fields.contains("offset") ? parse_count(fields["offset"]) : 0,
                                fields.contains("length") ? parse_count(fields["length"]) : -1);
    }
    if (tensor.has_raw_data()) return {model_, std::as_bytes(std::span(tensor.raw_data()))};
    switch (carrier) {
      case DType::f32: return low_bytes(tensor.float_data(), 4);
      case DType::f64: return low_bytes(tensor.double_data(), 8);
      case DType::i64: return low_bytes(tensor.int64_data(), 8);
      case DType::u32:
      case DType::u64: return low_bytes(tensor.uint64_data(), size_of(carrier));
      default: return low_bytes(tensor.int32_data(), size_of(carrier));
    }
  }

  TensorDef read_tensor(const proto::TensorProto& tensor) const try {
    const ElementType type = element_type(tensor.data_type());
    if (!is_supported(type)) return {type};
    const DType carrier = carrier_of(type);
    const Ints shape(tensor.dims().begin(), tensor.dims().end());
    const int64_t count = element_count(shape, kMaxElements);
    Blob bytes = stored_bytes(tensor, carrier);
    // The typed field does not pack 6-bit elements.
    const int bits = bits_of(type) == 6 && tensor.int32_data_size() > 0 ? 8 : bits_of(type);
    const int64_t needed = (count * bits + 7) / 8;
    require(std::ssize(bytes.bytes()) == needed, "it has {} bytes, but {}{} takes {}", bytes.size(), type, shape,
            needed);
    if (bits < 8) bytes = unpack(bytes, count, bits, carrier == DType::i8);
    if (carrier == DType::boolean) {
      bytes = Blob::copy_of(bytes.bytes());
      for (std::byte& b : std::span(bytes.mutable_data(), bytes.size())) b = static_cast<std::byte>(b != std::byte{0});
    }
    return {type, {carrier, shape, bytes}};
  } catch (const Error& error) {
    throw error.within(fmt::format("tensor '{}'", tensor.name()));
  }

  TensorDef read_sparse(const proto::SparseTensorProto& sparse) const {
    const TensorDef values = read_tensor(sparse.values());
    const Ints indices = read_tensor(sparse.indices()).tensor.to_integers();
    const Ints shape(sparse.dims().begin(), sparse.dims().end());
    const int64_t count = element_count(shape, kMaxSparseElements);
    Tensor dense = Tensor::allocate(carrier_of(values.type), shape);
    std::ranges::fill(dense.mutable_values<std::byte>(), std::byte{0});

    // Each value has one row-major position, or one index for each axis.
    const Ints limits = std::ssize(indices) == values.tensor.count() ? Ints{count} : shape;
    require(indices.size() == values.tensor.count() * limits.size(), "a sparse tensor's indices do not fit its values");
    const int64_t width = size_of(dense.dtype);
    for (int64_t i = 0; i < values.tensor.count(); ++i) {
      int64_t position = 0;
      for (size_t axis = 0; axis < limits.size(); ++axis) {
        const int64_t index = indices[i * limits.size() + axis];
        require(index >= 0 && index < limits[axis], "a sparse tensor of shape {} has the index {}", shape, index);
        position = position * limits[axis] + index;
      }
      std::memcpy(dense.bytes.mutable_data() + position * width, values.tensor.bytes.data() + i * width, width);
    }
    return {values.type, dense};
  }

  /// Adds the names that a subgraph takes from around it to `captures`.
  Attribute read_attribute(const proto::AttributeProto& a, const Scope& scope, std::set<std::string>& captures) {
    switch (a.type()) {
      case proto::AttributeProto::INT: return a.i();
      case proto::AttributeProto::FLOAT: return double{a.f()};
      case proto::AttributeProto::STRING: return a.s();
      case proto::AttributeProto::INTS: return Ints(a.ints().begin(), a.ints().end());
      case proto::AttributeProto::FLOATS: return std::vector<double>(a.floats().begin(), a.floats().end());
      case proto::AttributeProto::STRINGS: return std::vector<std::string>(a.strings().begin(), a.strings().end());
      case proto::AttributeProto::TENSOR: return read_tensor(a.t());
      case proto::AttributeProto::SPARSE_TENSOR: return read_sparse(a.sparse_tensor());
      case proto::AttributeProto::GRAPH: {
        auto graph = std::make_shared<GraphDef>(read_graph(a.g(), {scope.opsets, scope.arguments, scope.depth + 1}));
        for (const std::string& name : sort_nodes(*graph)) captures.insert(name);
        return graph;
      }
      default: return {};
    }
  }

  std::shared_ptr<const GraphDef> instantiate(const proto::FunctionProto& function, const NodeDef& call, Scope scope) {
    auto arguments = call.attributes;
    std::set<std::string> captures;
    for (const auto& fallback : function.attribute_proto()) {
      arguments.emplace(fallback.name(), read_attribute(fallback, scope, captures));
    }
    for (const auto& opset : function.opset_import()) scope.opsets[domain_of(opset.domain())] = opset.version();
    scope.arguments = &arguments;
    ++scope.depth;

    auto body = std::make_shared<GraphDef>();
    for (const std::string& name : function.input()) body->inputs.push_back({name});
    body->outputs.assign(function.output().begin(), function.output().end());
    for (const auto& node : function.node()) add_node(*body, node, scope);
    const std::vector<std::string> undefined = sort_nodes(*body);
    require(undefined.empty(), "the function '{}' uses {}, which it does not define", function.name(), undefined);
    return body;
  }

  void add_node(GraphDef& graph, const proto::NodeProto& source, const Scope& scope) {
    check_depth(scope.depth);
    NodeDef node{source.name(), source.op_type(), domain_of(source.domain())};
    if (const auto opset = scope.opsets.find(node.domain); opset != scope.opsets.end()) node.opset = opset->second;
    node.index = static_cast<int>(graph.nodes.size());
    node.inputs.assign(source.input().begin(), source.input().end());
    node.outputs.assign(source.output().begin(), source.output().end());
    if (node.name.empty()) node.name = "node_of_" + (node.outputs.empty() ? node.op_type : node.outputs[0]);

    std::set<std::string> captures;
    for (const auto& attribute : source.attribute()) {
      if (attribute.ref_attr_name().empty()) {
        node.attributes[attribute.name()] = read_attribute(attribute, scope, captures);
      } else if (scope.arguments && scope.arguments->contains(attribute.ref_attr_name())) {
        node.attributes[attribute.name()] = scope.arguments->at(attribute.ref_attr_name());
      }
    }
    node.captures.assign(captures.begin(), captures.end());
    if (const auto* function = function_called_by(source)) node.function = instantiate(*function, node, scope);
    graph.nodes.push_back(std::move(node));
  }

  GraphDef read_graph(const proto::GraphProto& source, const Scope& scope) {
    GraphDef graph;
    for (const auto& input : source.input()) graph.inputs.push_back(read_input(input));
    for (const auto& output : source.output()) graph.outputs.push_back(output.name());
    for (const auto& tensor : source.initializer()) graph.initializers[tensor.name()] = read_tensor(tensor);
    for (const auto& sparse : source.sparse_initializer())
      graph.initializers[sparse.values().name()] = read_sparse(sparse);
    for (const auto& node : source.node()) add_node(graph, node, scope);
    return graph;
  }

  std::shared_ptr<const proto::ModelProto> model_;  ///< Owns the bytes of the weights.
  std::filesystem::path path_;
  std::map<std::tuple<std::string, std::string, std::string>, const proto::FunctionProto*> functions_;
  std::map<const proto::FunctionProto*, int64_t> function_sizes_;
};

}  // namespace

ModelDef read_model(std::span<const std::byte> bytes, const std::filesystem::path& path) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  require(!bytes.empty(), "it is empty");
  require(!text.starts_with("version https://git-lfs"), "it is a Git LFS pointer, not the model; run 'git lfs pull'");
  require(bytes.size() <= INT_MAX, "an ONNX file holds at most 2 GB; save the weights as external data");
  auto model = std::make_shared<proto::ModelProto>();
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  stream.SetRecursionLimit(3 * (kMaxNesting + 4));  // A graph, a node and an attribute for each level.
  const bool is_model = model->ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage() && model->has_graph();
  Reader reader(std::move(model), path);
  reader.check_limits();  // First, since nesting too deep is one reason for the parser to stop.
  require(is_model, "it is not an ONNX model, or it is damaged or cut short");
  return reader.read();
}

}  // namespace ingot::onnx
