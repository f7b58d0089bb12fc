#include "backends/cuda/generic/blocks.h"

#include <algorithm>
#include <map>

#include "backends/cuda/generic/tiling.h"

namespace ingot::cuda {
namespace {

constexpr size_t kMostNodes = 48;

/// Collects the nodes that depend on a first one, in the graph's order.
class Descendants {
 public:
  Descendants(const Node& first, const Uses& uses) : uses_(uses), nodes_{&first} {}

  /// Adds the next one. Null if there is none, or if a node so far is an output.
  const Node* next() {
    const Node& last = *nodes_.back();
    if (nodes_.size() == kMostNodes || uses_.is_output(last.result())) return nullptr;
    for (const Node* reader : uses_.readers(last.result())) waiting_[reader->id] = reader;
    return waiting_.empty() ? nullptr : nodes_.emplace_back(waiting_.extract(waiting_.begin()).mapped());
  }

  /// Whether no node but the last is read from outside.
  bool is_closed() const { return waiting_.empty(); }
  bool contains(Value value) const { return std::ranges::contains(nodes_, value.node); }
  const std::vector<const Node*>& nodes() const { return nodes_; }

 private:
  const Uses& uses_;
  std::vector<const Node*> nodes_;
  std::map<int, const Node*> waiting_;
};

bool is_zero(const Dim& dim) { return dim == 0; }
bool is_one(int64_t value) { return value == 1; }

bool pools_whole_images(const Node& node) {
  const auto* reduce = node.op.as<Reduce>();
  if (!reduce || reduce->combine != Combine::sum || node.results[0].dtype != DType::f32) return false;
  const int rank = node.results[0].rank();
  return rank >= 3 && std::ssize(reduce->axes) == rank - 2 && reduce->axes.front() == 1 &&
         reduce->axes.back() == rank - 2;
}

/// Whether the shape is [images, ...] with at most one more axis of any length, which is fixed.
bool is_vector_per_image(const Shape& shape, const Dim& images) {
  if (shape.size() < 2 || shape[0] != images) return false;
  const auto rest = constants(std::span(shape).subspan(1));
  return rest && !std::ranges::contains(*rest, 0) && std::ranges::count(*rest, 1) + 1 >= std::ssize(*rest);
}

/// Whether the node multiplies each image's vector, which lies along the last axis, by one matrix.
bool is_vector_product(const Node& node) {
  const Shape& x = node.inputs[0].shape();
  const Shape& w = node.inputs[1].shape();
  const Shape& y = node.results[0].shape;
  if (node.results[0].dtype != DType::f32 || product(x) != x[0] * x.back() || product(y) != y[0] * y.back())
    return false;
  const auto* conv = node.op.as<Conv>();
  if (!conv) return w.size() == 2;
  return conv->groups == 1 && product(w) == x.back() * y.back() &&
         std::ranges::all_of(conv->window.pad_before, is_zero);
}

bool keeps_elements_in_place(const Node& node, bool may_pad) {
  if (const auto* transpose = node.op.as<Transpose>()) return transpose->perm[0] == 0;
  if (const auto* pad = node.op.as<Pad>()) {
    return may_pad && std::ranges::all_of(pad->before, is_zero) &&
           is_vector_per_image(node.inputs[0].shape(), node.results[0].shape[0]);
  }
  return node.op.is<Map, Cast, Reshape>();
}

/// Whether the node is a plain convolution of 16-bit images that are fixed in all but their number.
bool convolves_narrow_images(const Node& node) {
  const auto* conv = node.op.as<Conv>();
  if (!conv || node.results[0].rank() != 4 || size_of(node.inputs[0].dtype()) != 2 || !is_float(node.inputs[0].dtype()))
    return false;
  const auto is_fixed = [](const Shape& shape) {
    return constants(std::span(shape).subspan(1)) && product(shape) != 0;
  };
  return is_fixed(node.inputs[0].shape()) && is_fixed(node.results[0].shape) && constants(node.inputs[1].shape()) &&
         constants(conv->window.pad_before) && std::ranges::all_of(conv->window.dilations, is_one) &&
         std::ranges::all_of(conv->input_dilations, is_one);
}

bool is_expanding(const Node& node) {
  if (!convolves_narrow_images(node)) return false;
  const Conv& conv = *node.op.as<Conv>();
  const Shape& w = node.inputs[1].shape();
  return conv.groups == 1 && w[1] == 1 && w[2] == 1 && provably_less_equal(w[3], w[0]) &&
         std::ranges::all_of(conv.window.strides, is_one) && std::ranges::all_of(conv.window.pad_before, is_zero) &&
         std::ranges::all_of(conv.window.pad_after, is_zero);
}

}  // namespace

std::optional<Excitation> Excitation::match(const Node& core, const Uses& uses) {
  if (!pools_whole_images(core)) return std::nullopt;
  const Shape& image = core.inputs[0].shape();
  if (!is_vector_per_image(core.results[0].shape, image[0])) return std::nullopt;

  Excitation block{.pool = &core};
  Descendants walk(core, uses);
  const Node* node = walk.next();
  for (; node && !node->op.is<Broadcast>(); node = walk.next()) {
    if (node->op.is<Conv, MatMul>()) {
      if (block.second || !walk.is_closed() || walk.contains(node->inputs[1]) || !is_vector_product(*node)) break;
      (block.first ? block.second : block.first) = node;
    } else if (!keeps_elements_in_place(*node, block.first && !block.second)) {
      break;
    }
    if (!is_vector_per_image(node->results[0].shape, image[0])) break;
  }
  if (!node || !node->op.is<Broadcast>() || !block.second || !walk.is_closed()) return std::nullopt;
  if (node->inputs[0].shape() != core.results[0].shape || node->results[0].shape != image) return std::nullopt;
  block.broadcast = node;

  const Node* scaling = walk.next();
  if (!scaling || !scaling->op.is<Map>() || !walk.is_closed()) return std::nullopt;
  block.nodes = walk.nodes();
  return block;
}

std::optional<Expansion> Expansion::match(const Node& core, const Uses& uses) {
  if (!is_expanding(core)) return std::nullopt;
  Descendants walk(core, uses);
  const Node* node = walk.next();
  while (node && node->op.is<Map, Cast>()) node = walk.next();
  if (!node || !convolves_narrow_images(*node) || !walk.is_closed() || walk.contains(node->inputs[1]))
    return std::nullopt;

  const Shape& w = node->inputs[1].shape();
  const bool is_depthwise = w[0] == core.results[0].shape[3] && w[3] == 1;
  if (!is_depthwise || node->inputs[0].dtype() != core.inputs[0].dtype()) return std::nullopt;
  return Expansion{&core, node, walk.nodes()};
}

bool Expansion::is_same_for_all_pixels() const {
  const auto is_uniform = [&](Value value) {
    if (std::ranges::contains(nodes, value.node)) return true;
    return value.producer<Broadcast>() && value.operand(0).shape()[1] == 1 && value.operand(0).shape()[2] == 1;
  };
  return std::ranges::all_of(std::span(nodes).subspan(1, nodes.size() - 2),
                             [&](const Node* node) { return std::ranges::all_of(node->inputs, is_uniform); });
}

std::vector<const Node*> normalized_product(const Node& core, const Uses& uses) {
  constexpr int64_t kMostRows = 4, kMostRuns = 1024;
  constexpr size_t kMostNodes = 8;
  const auto* norm = core.op.as<Normalize>();
  if (!norm || core.results[0].dtype != DType::f32 || norm->axes != Ints{core.results[0].rank() - 1}) return {};
  const Dim& length = core.results[0].shape.back();
  if (!length.is_constant() || length == 0 || !provably_less_equal(core.results[0].count(), kMostRows * length))
    return {};

  std::vector<const Node*> nodes{&core};
  while (const Node* next = nodes.size() < kMostNodes ? uses.only_reader(nodes.back()->result()) : nullptr) {
    nodes.push_back(next);
    if (next->op.is<Map, Cast>()) continue;
    const bool multiplies = next->op.is<MatMul>() && next->inputs[1].producer<Constant>() &&
                            next->inputs[1].rank() == 2 && next->inputs[1].type().count().typical() > 1 &&
                            next->results[0].dtype == DType::f32;
    if (multiplies && length.typical() <= kMostRuns * vector_width(next->inputs[1].dtype(), length)) return nodes;
    break;
  }
  return {};
}

}  // namespace ingot::cuda
