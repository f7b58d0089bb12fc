// ONNX's attention operators and ONNX Runtime's. Heads are laid out as the IR wants: [batch, position, head, width].

#include <cmath>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "network/lowering/numeric.h"
#include "onnx/operators.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

/// Between [batch, head, position, width] and the IR's order.
Expr swap_heads(Expr x) { return x.builder->transpose(x, {0, 2, 1, 3}); }

Expr split_heads(Expr x, const Dim& heads) {
  require_rank(x, 3, "a tensor whose heads are packed");
  return x.builder->reshape(x, {x.shape()[0], x.shape()[1], heads, floor_div(x.shape()[2], heads)});
}

Expr merge_heads(Expr x) { return x.builder->reshape(x, {x.shape()[0], x.shape()[1], x.shape()[2] * x.shape()[3]}); }

/// Puts input `past`, which has its heads first, ahead of the new keys or values.
Expr after_past(const Context& n, size_t past, Expr current) {
  return n.has(past) ? swap_heads(n.b.concat({n.input(past, 4), swap_heads(current)}, 2)) : current;
}

class Scores {
 public:
  Scores(const Context& n, Expr query, Expr key) : b_(n.b), query_(query), key_(key), softcap_(n.real("softcap", 0)) {
    const double given = n.real("scale", 0);
    scale_ = given != 0 ? given : 1 / std::sqrt(fixed(query.shape()[3], "the width of a head"));
  }

  Dim key_count() const { return key_.shape()[1]; }
  Expr key_positions() const { return positions(b_, key_count()); }

  void add(Expr bias) { bias_ = bias_ ? bias_ + cast(bias, dtype()) : cast(bias, dtype()); }
  void allow(Expr is_visible, double otherwise = -kInfinity) {
    add(where(is_visible, b_.scalar(dtype(), 0), otherwise));
  }

  /// Query i is at position `offset` + i, and sees `left` keys back and `right` ahead; a negative number means all.
  void limit_window(Expr offset, int64_t left, int64_t right) {
    const bool is_aligned = known_dims(offset) == std::vector{key_count() - query_.shape()[1]};
    const Expr distance = key_positions() - (positions(b_, query_.shape()[1], DType::i64, 0, 2) + offset);
    if (left >= 0) allow(greater_equal(distance, b_.dim_value(-left)));
    causal_ = right == 0 && is_aligned;
    if (causal_) causal_mask_ = less_equal(distance, 0);
    if (right >= 0 && !causal_) allow(less_equal(distance, b_.dim_value(right)));
  }

  /// [batch, head, query, key] after the product, the soft cap, the bias and the softmax.
  std::array<Expr, 4> stages() const {
    const Expr raw = b_.matmul(swap_heads(query_), b_.transpose(per_query_head(key_), {0, 1, 3, 2})) * scale_;
    const Expr capped = softcap_ > 0 ? call(Fn::tanh, raw / softcap_) * softcap_ : raw;
    Expr biased = bias_ ? capped + bias_ : capped;
    if (causal_) biased = where(causal_mask_, biased, -kInfinity);
    const Expr sees_nothing = equal(b_.reduce(Combine::max, biased, {3}), -kInfinity);
    return {raw, capped, biased, where(sees_nothing, 0, softmax(biased, 3))};
  }

  Expr attend(Expr value) const {
    if (softcap_ > 0 || dtype() == DType::f64 || value.dtype() != query_.dtype()) {
      return cast(swap_heads(b_.matmul(cast(stages()[3], value.dtype()), per_query_head(value))), query_.dtype());
    }
    std::vector<Value> operands = {query_, key_, value};
    const Shape shape = {query_.shape()[0], query_.shape()[2], query_.shape()[1], key_count()};
    if (bias_) operands.push_back(b_.broadcast(bias_, shape));
    return cast(b_.add(Attention{scale_, causal_}, operands), query_.dtype());
  }

 private:
  DType dtype() const { return accumulator_of(query_.dtype()); }
  Expr per_query_head(Expr x) const {
    return repeat_elements(swap_heads(x), 1, floor_div(query_.shape()[2], x.shape()[2]));
  }

  Builder& b_;
  Expr query_, key_, bias_, causal_mask_;
  double scale_, softcap_;
  bool causal_ = false;
};

Results attention(const Context& n) {
  const bool is_packed = n.input(0).rank() == 3;
  const auto heads = [&](size_t i) {
    return is_packed ? split_heads(n.input(i), n.count(i == 0 ? "q_num_heads" : "kv_num_heads"))
                     : swap_heads(n.input(i, 4));
  };
  const Expr query = heads(0);
  const Expr key = after_past(n, 4, heads(1));
  const Expr value = after_past(n, 5, heads(2));

  Scores scores(n, query, key);
  if (n.has(3)) {
    const Expr mask = n.input(3);
    require_min_rank(mask, 1, "the mask");
    const bool is_boolean = mask.dtype() == DType::boolean;
    const Expr whole =
        pad_axis(mask, mask.rank() - 1, 0, scores.key_count() - mask.shape().back(), is_boolean ? 0 : -kInfinity);
    is_boolean ? scores.allow(whole) : scores.add(whole);
  }
  Expr offset = n.b.dim_value(n.has(4) ? n.input(4).shape()[2] : 0);
  if (n.has(6)) {
    const Expr lengths = along(n.input(6), 0, 4);
    scores.allow(less(scores.key_positions(), lengths));
    offset = lengths - n.b.dim_value(query.shape()[1]);
  }
  scores.limit_window(offset, n.integer("left_window_size", -1),
                      n.flag("is_causal") ? 0 : n.integer("right_window_size", -1));

  const Expr y = scores.attend(value);
  Results results = {is_packed ? merge_heads(y) : swap_heads(y), swap_heads(key), swap_heads(value)};
  if (n.wants(3)) {
    const int64_t stage = n.integer("qk_matmul_output_mode", 0);
    require(stage >= 0 && stage < 4, "'qk_matmul_output_mode' is {}, but must be between 0 and 3", stage);
    results.emplace_back(cast(scores.stages()[stage], query.dtype()));
  }
  return results;
}

/// Turns pairs of x's first elements by angles whose cosines and sines are [batch, position, pairs].
Expr rotate(Expr x, Expr cosines, Expr sines, bool interleaved) {
  Builder& b = *x.builder;
  const Dim pairs = cosines.shape().back();
  const Expr first = widen(b.slice(x, 3, 0, pairs, interleaved ? 2 : 1));
  const Expr second = widen(b.slice(x, 3, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1));
  const Expr c = b.unsqueeze(cast(cosines, first.dtype()), cosines.rank() - 1);
  const Expr s = b.unsqueeze(cast(sines, first.dtype()), sines.rank() - 1);
  const Expr turned = stack(b, {c * first - s * second, s * first + c * second}, interleaved ? 4 : 3);
  const Expr front = cast(b.reshape(turned, join({extents(x.shape(), 0, 3), {2 * pairs}})), x.dtype());
  return x.shape()[3] == 2 * pairs ? front : b.concat({front, b.slice(x, 3, 2 * pairs, x.shape()[3] - 2 * pairs)}, 3);
}

Results rotary_embedding(const Context& n) {
  const bool is_standard = n.node.domain.empty();
  const Expr input = n.input(0);
  Expr cosines = n.input(is_standard ? 1 : 2);
  Expr sines = n.input(is_standard ? 2 : 3);
  require_min_rank(cosines, 2, "the cosines");
  require_min_rank(input, 3, "the input");
  const Dim heads =
      n.integer("num_heads", 0) > 0 ? n.count("num_heads") : floor_div(input.shape()[2], 2 * cosines.shape().back());
  const Expr x = input.rank() == 3 ? split_heads(input, heads) : swap_heads(input);
  if (!is_standard || n.has(3)) {
    Expr places = n.input(is_standard ? 3 : 1);
    // ONNX Runtime also takes the first position alone.
    if (places.rank() < 2) places = positions(n.b, x.shape()[1]) + as_scalar(places);
    cosines = n.b.gather(cosines, places, 0);
    sines = n.b.gather(sines, places, 0);
  }
  if (const int64_t width = n.integer("rotary_embedding_dim", 0); width > 0) {
    cosines = n.b.slice(cosines, cosines.rank() - 1, 0, width / 2);
    sines = n.b.slice(sines, sines.rank() - 1, 0, width / 2);
  }
  if (n.flag("is_packed_batching") || n.real("scale", 1) != 1)
    unsupported("packed batches and scales are not supported");
  const Expr y = rotate(x, cosines, sines, n.flag("interleaved"));
  return input.rank() == 3 ? merge_heads(y) : swap_heads(y);
}

void refuse_inputs_from(const Context& n, size_t first) {
  for (size_t i = first; i < n.inputs.size(); ++i) {
    if (n.has(i)) unsupported("input {} ('{}') is not supported", i, n.node.inputs[i]);
  }
}

/// What ONNX Runtime's Attention and MultiHeadAttention share. The mask is of lengths, or of zeros and ones.
Expr attend_with_mask(const Context& n, Expr query, Expr key, Expr value, Value given_mask) {
  Builder& b = n.b;
  Scores scores(n, query, key);
  if (n.has(5)) scores.add(n.input(5));
  if (given_mask) {
    const Expr mask = b.cast(given_mask, DType::i64);
    const Dim batch = query.shape()[0];
    Expr is_visible;
    if (mask.rank() == 1) {
      is_visible = less(scores.key_positions(), along(b.slice(mask, 0, 0, batch), 0, 4));
      if (mask.shape()[0] == 2 * batch) {
        is_visible =
            both(is_visible, greater_equal(scores.key_positions(), along(b.slice(mask, 0, batch, batch), 0, 4)));
      } else {
        b.require_equal(mask.shape()[0], batch, "the mask must have one length for each sample");
      }
    } else if (mask.rank() == 2 || mask.rank() == 3) {
      is_visible = greater(b.unsqueeze(mask.rank() == 2 ? b.unsqueeze(mask, 1) : mask, 1), 0);
    } else {
      unsupported("a mask of rank {} is not supported", mask.rank());
    }
    scores.allow(is_visible, n.real("mask_filter_value", -10000));
  }
  if (n.flag("unidirectional")) scores.limit_window(b.dim_value(key.shape()[1] - query.shape()[1]), -1, 0);
  return merge_heads(scores.attend(value));
}

Results projected_attention(const Context& n) {
  Builder& b = n.b;
  refuse_inputs_from(n, 6);
  if (n.flag("do_rotary") || n.flag("past_present_share_buffer"))
    unsupported("rotation and shared buffers are not supported");
  Expr all = b.matmul(n.input(0, 3), n.input(1, 2));
  if (n.has(2)) all = all + cast(n.input(2), all.dtype());
  const Shape widths =
      n.has("qkv_hidden_sizes") ? to_shape(n.integers("qkv_hidden_sizes")) : Shape(3, floor_div(all.shape()[2], 3));
  require(widths.size() == 3, "'qkv_hidden_sizes' must have three entries");
  std::vector<Expr> parts;
  for (const Value part : split_along(cast(all, n.input(0).dtype()), 2, widths))
    parts.push_back(split_heads(b(part), n.count("num_heads")));
  for (int i = 1; i < 3 && n.has(4); ++i) parts[i] = b.concat({swap_heads(pick(n.input(4, 5), 0, i - 1)), parts[i]}, 1);
  const Expr y = attend_with_mask(n, parts[0], parts[1], parts[2], n.optional(3));
  return n.wants(1) ? Results{y, stack(b, {swap_heads(parts[1]), swap_heads(parts[2])}, 0)} : Results{y};
}

Results multi_head_attention(const Context& n) {
  refuse_inputs_from(n, 8);
  std::array<Expr, 3> parts;
  Dim bias_start = 0;
  for (int i = 0; i < 3; ++i) {
    // Query, key and value may be packed into the query, or the last two into the key.
    const int source = n.input(0).rank() == 5 ? 0 : i == 2 && n.input(1).rank() == 5 ? 1 : i;
    const Expr x = n.input(source);
    parts[i] = x.rank() == 5   ? pick(x, 3, i - source)
               : x.rank() == 4 ? swap_heads(x)
                               : split_heads(x, n.count("num_heads"));
    const Shape row = extents(parts[i].shape(), 2);
    // Keys and values that come with their heads first are a cache, which has the bias in it.
    if (n.has(3) && x.rank() != 4)
      parts[i] = parts[i] + n.b.reshape(n.b.slice(n.input(3, 1), 0, bias_start, product(row)), row);
    bias_start = bias_start + product(row);
  }
  const Expr key = after_past(n, 6, parts[1]);
  const Expr value = after_past(n, 7, parts[2]);
  return {attend_with_mask(n, parts[0], key, value, n.optional(4)), swap_heads(key), swap_heads(value)};
}

Results group_query_attention(const Context& n) {
  Builder& b = n.b;
  refuse_inputs_from(n, 11);
  if (n.integer("smooth_softmax", 0) > 0 || n.flag("qk_output"))
    unsupported("'smooth_softmax' and 'qk_output' are not supported");
  const int64_t heads = n.count("num_heads");
  const int64_t key_heads = n.count("kv_num_heads");
  const std::vector<Value> parts =
      n.has(1) ? std::vector<Value>{split_heads(n.input(0), heads), split_heads(n.input(1), key_heads),
                                    split_heads(n.input(2), key_heads)}
               : split_along(split_heads(n.input(0), heads + 2 * key_heads), 2, Shape{heads, key_heads, key_heads});
  const Dim length = parts[0].shape()[1];
  const Dim total = read_extents(as_scalar(n.input(6)))[0];
  // Each sample's tokens go behind its own past. A first prompt has none, even if it is padded.
  const Expr past = maximum(along(cast(n.input(5), DType::i64), 0, 2) + b.dim_value(1 - length), 0);
  const Expr places = past + positions(b, length);

  const auto turned = [&](Value x) {
    if (!n.flag("do_rotary")) return b(x);
    const Expr ids = n.has(9) ? n.input(9, 2) : places;
    return rotate(b(x), b.gather(n.input(7), ids, 0), b.gather(n.input(8), ids, 0), n.flag("rotary_interleaved"));
  };
  const auto cached = [&](size_t input, Expr x) {
    const Expr cache = n.has(input) ? swap_heads(n.input(input, 4)) : b.slice(x, 1, 0, 0);
    const Expr room = pad_axis(cache, 1, 0, max(total - cache.shape()[1], 0));
    return b.add(Scatter{Combine::replace}, {room, x, b.iota(places.type(), 0), places});
  };
  const Expr key = cached(3, turned(parts[1]));
  const Expr value = cached(4, b(parts[2]));

  Scores scores(n, turned(parts[0]), b.slice(key, 1, 0, total));
  if (n.has(10)) scores.add(n.input(10));
  const int64_t window = n.integer("local_window_size", -1);
  scores.limit_window(along(past, 0, 4), window > 0 ? window - 1 : -1, 0);
  return {merge_heads(scores.attend(b.slice(value, 1, 0, total))), swap_heads(key), swap_heads(value)};
}

}  // namespace

Family attention_operators() {
  return {"Attention",
          {
              {"Attention", attention,
               "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
               "softcap softmax_precision",
               "The softmax is in FP32, or FP64 for FP64 inputs"},
              {"RotaryEmbedding", rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
          }};
}

Family microsoft_attention_operators() {
  return {"com.microsoft: attention",
          {
              {"Attention", projected_attention,
               "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes scale unidirectional",
               "Without rotation, shared buffers and masks of rank 4"},
              {"GroupQueryAttention", group_query_attention,
               "do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale smooth_softmax "
               "softcap",
               "Without head sinks, smooth softmax and quantized caches"},
              {"MultiHeadAttention", multi_head_attention, "mask_filter_value num_heads scale unidirectional",
               "Without shared buffers"},
              {"RotaryEmbedding", rotary_embedding,
               "interleaved is_packed_batching num_heads rotary_embedding_dim scale", "Without packed batches"},
          },
          kMicrosoft};
}

}  // namespace ingot::onnx
