#include "backends/cuda/generic/excitation.h"

#include <algorithm>
#include <map>

namespace ingot::cuda {
namespace {

constexpr size_t kMostNodes = 48;

bool is_zero(const Dim& dim) { return dim == 0; }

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

}  // namespace

std::optional<Excitation> Excitation::match(const Node& core, const Uses& uses) {
  if (!pools_whole_images(core)) return std::nullopt;
  const Shape& image = core.inputs[0].shape();
  if (!is_vector_per_image(core.results[0].shape, image[0])) return std::nullopt;

  Excitation block{.pool = &core, .nodes = {&core}};
  std::map<int, const Node*> waiting;
  while (block.nodes.size() < kMostNodes && !uses.is_output(block.nodes.back()->result())) {
    for (const Node* reader : uses.readers(block.nodes.back()->result())) waiting[reader->id] = reader;
    if (waiting.empty()) break;
    const Node& node = *waiting.extract(waiting.begin()).mapped();
    block.nodes.push_back(&node);
    if (block.broadcast) return waiting.empty() && node.op.is<Map>() ? std::optional(block) : std::nullopt;

    if (node.op.is<Broadcast>()) {
      const bool spreads_gates = node.inputs[0].shape() == core.results[0].shape && node.results[0].shape == image;
      if (!block.second || !waiting.empty() || !spreads_gates) break;
      block.broadcast = &node;
    } else if (node.op.is<Conv, MatMul>()) {
      const bool takes_weights = !std::ranges::contains(block.nodes, node.inputs[1].node);
      if (block.second || !waiting.empty() || !takes_weights || !is_vector_product(node)) break;
      (block.first ? block.second : block.first) = &node;
    } else if (!keeps_elements_in_place(node, block.first && !block.second)) {
      break;
    }
    if (!block.broadcast && !is_vector_per_image(node.results[0].shape, image[0])) break;
  }
  return std::nullopt;
}

}  // namespace ingot::cuda
