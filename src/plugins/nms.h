#pragma once

// Each function returns the count, boxes, scores and classes of the detections in each image, best first.

#include <span>
#include <vector>

#include "ir/builder.h"

namespace ingot {

struct EfficientNms {
  float score_threshold, iou_threshold;
  int64_t max_boxes, background_class;
  bool sigmoid, center_size, class_agnostic;
};

/// (boxes: [B, N, 4] or [B, N, C or 1, 4], scores: [B, N, C], optional anchors: [B or 1, N, 4])
std::vector<Value> efficient_nms(Builder& b, const EfficientNms& options, std::span<const Value> inputs);

struct BatchedNms {
  float score_threshold, iou_threshold;
  int64_t classes, top_k, keep_top_k, background_class;
  bool counts_pixels;  ///< A box includes its last row and column, so is one larger than its corners' difference.
  bool clip;
};

/// (boxes: [B, N, C or 1, 4], scores: [B, N, C])
std::vector<Value> batched_nms(Builder& b, const BatchedNms& options, std::span<const Value> inputs);

}  // namespace ingot
