#include "plugins/nms.h"

#include <cmath>
#include <utility>

#include "support/error.h"

namespace ingot {
namespace {

/// How many of an image's best candidates EfficientNMS_TRT considers.
constexpr int64_t kMaxCandidates = 4096;

/// Boxes as [B, N, C or 1, 4] and scores as [B, N, C], both f32.
struct Proposals {
  Proposals(Builder& b, Value given_boxes, Value given_scores) {
    if (given_scores.rank() == 4 && given_scores.shape()[3] == 1) given_scores = b.squeeze(given_scores, 3);
    if (given_boxes.rank() == 3) given_boxes = b.unsqueeze(given_boxes, 2);
    require(given_scores.rank() == 3 && given_boxes.rank() == 4 && given_boxes.shape()[3] == 4,
            "boxes must be [batch, boxes, 4] or [batch, boxes, classes, 4] and scores [batch, boxes, classes], "
            "but they are {} and {}",
            given_boxes.type(), given_scores.type());
    batch = given_scores.shape()[0], count = given_scores.shape()[1], classes = given_scores.shape()[2];
    b.require_equal(given_boxes.shape()[0], batch, "boxes and scores must have one batch size");
    b.require_equal(given_boxes.shape()[1], count, "each box must have its scores");
    shared = given_boxes.shape()[2] == 1;
    if (!shared) b.require_equal(given_boxes.shape()[2], classes, "there must be one box, or one for each class");
    boxes = b.cast(b.reshape(given_boxes, {batch, count, shared ? 1 : classes, 4}), DType::f32);
    scores = b.cast(given_scores, DType::f32);
  }

  Dim batch, count, classes;
  bool shared;  ///< All classes have the same box.
  Expr boxes, scores;
};

Expr choose(Builder& b, Value condition, Value x, double otherwise) {
  return b.map(Fn::select, {condition, x, b.scalar(x.dtype(), otherwise)});
}

/// A score of minus infinity marks what is not, or no longer, a candidate.
Expr strike_out_unless(Builder& b, Value condition, Value scores) { return choose(b, condition, scores, -INFINITY); }
Expr is_candidate(Builder& b, Value scores) { return b.map(Fn::less, {b.scalar(DType::f32, -INFINITY), scores}); }

Expr without_background(Builder& b, Value scores, int64_t background) {
  if (background < 0) return b(scores);
  const Value is_background = b.map(
      Fn::equal, {b.iota({DType::i64, scores.shape()}, 2), b.scalar(DType::i64, static_cast<double>(background))});
  return strike_out_unless(b, b.map(Fn::bit_not, {is_background}), scores);
}

/// The scores and positions of the best along the last axis.
std::pair<Expr, Expr> best(Builder& b, Value scores, int64_t most) {
  const std::vector<Value> sorted = b.add_node(Sort{true, min(scores.shape().back(), most)}, {scores});
  return {b(sorted[0]), b(sorted[1])};
}

/// x[i, indices[i, j], ...]
Expr take(Builder& b, Value x, std::vector<Value> indices) {
  indices.insert(indices.begin(), x);
  return b.add(Gather{.axis = 1, .batch_rank = 1, .bounds = Bounds::zero}, std::move(indices));
}

/// The two pairs of numbers that make a box.
std::pair<Expr, Expr> halves(Builder& b, Value boxes) {
  return {b.slice(boxes, boxes.rank() - 1, 0, 2), b.slice(boxes, boxes.rank() - 1, 2, 2)};
}
Expr join(Builder& b, Value first, Value second) { return b.concat({first, second}, first.rank() - 1); }

Expr low_corner_first(Builder& b, Value boxes) {
  const auto [one, other] = halves(b, boxes);
  return join(b, b.map(Fn::min, {one, other}), b.map(Fn::max, {one, other}));
}

/// Corners, from either coding, with or without anchors.
Expr decode(Builder& b, Value boxes, Value anchors, bool center_size) {
  if (!center_size)
    return anchors ? low_corner_first(b, boxes) + low_corner_first(b, anchors) : low_corner_first(b, boxes);
  auto [center, size] = halves(b, boxes);
  if (anchors) {
    const auto [anchor_center, anchor_size] = halves(b, anchors);
    center = center * anchor_size + anchor_center;
    size = anchor_size * b.map(Fn::exp, {size});
  }
  return join(b, center - size * 0.5, center + size * 0.5);
}

/// Which of `candidates`, [B, C, K], survive within their class. `boxes` is [B, C or 1, K, 4].
Expr suppress(Builder& b, Value boxes, Value candidates, float threshold) {
  const Shape& shape = candidates.shape();
  const Dim lists = shape[0] * shape[1];
  const Value kept =
      b.add(Suppress{}, {b.reshape(b.broadcast(boxes, {shape[0], shape[1], shape[2], 4}), {lists, shape[2], 4}),
                         b.reshape(candidates, {lists, shape[2]}), b.scalar(DType::f32, threshold)});
  return b.reshape(kept, shape);
}

/// The best `most` of the survivors, filled up with zeros and the class `no_class`. Scores and classes are [B, K].
std::vector<Value> report(Builder& b, Value boxes, Value scores, Value classes, int64_t most, double no_class,
                          DType dtype) {
  const Dim missing = max(Dim(most) - scores.shape()[1], 0);
  const Value enough =
      missing == 0 ? scores : b.add(Pad{{0, 0}, {0, missing}}, {scores, b.scalar(DType::f32, -INFINITY)});
  const std::vector<Value> top = b.add_node(Sort{true, most}, {enough});
  const Value found = is_candidate(b, top[0]);
  return {b.reduce(Combine::sum, b.cast(found, DType::i32), {1}),
          b.cast(choose(b, b.unsqueeze(found, 2), take(b, boxes, {top[1]}), 0), dtype),
          b.cast(choose(b, found, top[0], 0), dtype),
          choose(b, found, b.cast(take(b, classes, {top[1]}), DType::i32), no_class)};
}

}  // namespace

std::vector<Value> efficient_nms(Builder& b, const EfficientNms& options, std::span<const Value> inputs) {
  require(inputs.size() == 2 || inputs.size() == 3, "it takes boxes, scores and perhaps anchors, not {} inputs",
          inputs.size());
  const Proposals all(b, inputs[0], inputs[1]);
  Expr scores = options.sigmoid ? b.map(Fn::sigmoid, {all.scores}) : all.scores;
  scores = strike_out_unless(b, b.map(Fn::less_equal, {b.scalar(DType::f32, options.score_threshold), scores}), scores);
  scores = without_background(b, scores, options.background_class);

  const auto [top_scores, positions] = best(b, b.reshape(scores, {all.batch, all.count * all.classes}), kMaxCandidates);
  const Value index = b.map(Fn::div, {positions, b.dim_value(all.classes)});
  const Value classes = b.map(Fn::rem, {positions, b.dim_value(all.classes)});
  const Value coded = all.shared ? take(b, b.squeeze(all.boxes, 2), {index}) : take(b, all.boxes, {index, classes});
  const Value anchors = inputs.size() == 3
                            ? take(b, b.broadcast(b.cast(inputs[2], DType::f32), {all.batch, all.count, 4}), {index})
                            : Value();
  const Value boxes = decode(b, coded, anchors, options.center_size);

  Value candidates = b.unsqueeze(is_candidate(b, top_scores), 1);
  if (!options.class_agnostic) {
    const Value each_class = b.iota({DType::i64, {1, all.classes, 1}}, 1);
    candidates = b.map(Fn::bit_and, {candidates, b.map(Fn::equal, {b.unsqueeze(classes, 1), each_class})});
  }
  // This plugin suppresses at the threshold itself, not only above it.
  const Value kept = suppress(b, b.unsqueeze(low_corner_first(b, boxes), 1), candidates,
                              std::nextafter(options.iou_threshold, -INFINITY));
  const Value survivors = strike_out_unless(b, b.squeeze(b.reduce(Combine::max, kept, {1}), 1), top_scores);
  return report(b, boxes, survivors, classes, options.max_boxes, 0, inputs[0].dtype());
}

std::vector<Value> batched_nms(Builder& b, const BatchedNms& options, std::span<const Value> inputs) {
  require(inputs.size() == 2, "it takes boxes and scores, not {} inputs", inputs.size());
  const Proposals all(b, inputs[0], inputs[1]);
  b.require_equal(all.classes, options.classes, "numClasses must be the scores' last extent");
  Expr scores =
      strike_out_unless(b, b.map(Fn::less, {b.scalar(DType::f32, options.score_threshold), all.scores}), all.scores);
  scores = without_background(b, scores, options.background_class);

  const auto [top_scores, index] = best(b, b.transpose(scores, {0, 2, 1}), options.top_k);
  const Value classes = b.iota(index.type(), 1);
  Value boxes = all.shared ? take(b, b.squeeze(all.boxes, 2), {index}) : take(b, all.boxes, {index, classes});
  const auto [low, high] = halves(b, low_corner_first(b, boxes));
  const Value kept = suppress(b, join(b, low, high + (options.counts_pixels ? 1 : 0)), is_candidate(b, top_scores),
                              options.iou_threshold);
  if (options.clip) boxes = b.map(Fn::min, {b.map(Fn::relu, {boxes}), b.scalar(DType::f32, 1)});

  const Shape flat{all.batch, all.classes * index.shape()[2]};
  std::vector<Value> results =
      report(b, b.reshape(boxes, {flat[0], flat[1], 4}), b.reshape(strike_out_unless(b, kept, top_scores), flat),
             b.reshape(classes, flat), options.keep_top_k, -1, inputs[0].dtype());
  results[3] = b.cast(results[3], inputs[0].dtype());
  return results;
}

}  // namespace ingot
