#include "cases.h"

#include <vector>

namespace ingot::cuda_test {

std::span<const Case> cases() {
  constexpr double kRoundsInside = 1e-3;  // Sums in another order can round to the next f16 along the way.
  // clang-format off
  static const std::vector<Case> kCases{
    {"wide_map", R"(
      symbols(n in [0, 9] ~ 3)
      graph(%x: f16[n, 5, 24], %y: f32[n, 1, 24]) {
        %a = cast(%x) {to = f32}
        %b = broadcast(%y) {shape = [n, 5, 24]}
        %c = mul(%a, %b)
        %d = silu(%c)
        %e = cast(%d) {to = f16}
        return %e
      })"},
    {"ragged_map_without_bound", R"(
      symbols(n in [1, inf] ~ 301)
      graph(%x: i64[n, 3]) {
        %i = iota() {type = i64[n, 3], axis = 0}
        %v = dim_values() {type = i64[1, 3], values = [n, 7, 2 * n]}
        %w = broadcast(%v) {shape = [n, 3]}
        %a = mul(%x, %i)
        %b = less(%a, %w)
        return %b
      })", {-2, 3}},
    {"image_to_padded_pixels", R"(
      symbols(n in [1, 4] ~ 2)
      graph(%x: f32[n, 3, 9, 16]) {
        %h = cast(%x) {to = f16}
        %t = transpose(%h) {perm = [0, 2, 3, 1]}
        %p = pad(%t, 0) {before = [0, 0, 3, 0], after = [0, 0, 3, 1]}
        return %p
      })"},
    {"detector_head", R"(
      graph(%a: f16[2, 4, 6, 16], %b: f16[2, 2, 4, 16]) {
        %ta = transpose(%a) {perm = [0, 3, 1, 2]}
        %tb = transpose(%b) {perm = [0, 3, 1, 2]}
        %ra = reshape(%ta) {shape = [2, 16, 24]}
        %rb = reshape(%tb) {shape = [2, 16, 8]}
        %c = concat(%ra, %rb) {axis = 2}
        %s = sigmoid(%c)
        return %s
      })"},
    {"odd_transpose", R"(
      symbols(n in [1, 70] ~ 37)
      graph(%x: u8[2, n, 19]) {
        %t = transpose(%x) {perm = [0, 2, 1]}
        return %t
      })"},
    {"ragged_concat_and_slice", R"(
      symbols(n in [0, 20] ~ 5, m in [1, 4] ~ 3)
      graph(%x: f32[m, n], %y: f32[m, 7]) {
        %r = slice(%y) {start = [0, 6], size = [m, 4], step = [1, -2]}
        %c = concat(%x, %r, %x) {axis = 1}
        %p = pad(%c, 1.5) {before = [1, n], after = [0, 2]}
        %f = reshape(%p) {shape = [(m + 1) * (3 * n + 6)]}
        %e = exp(%f)
        return %e
      })"},
    {"broadcast_decided_at_run_time", R"(
      symbols(n in [1, 8] ~ 8)
      graph(%x: f32[n, 4]) {
        %b = broadcast(%x) {shape = [8, 4]}
        %a = abs(%b)
        return %a
      })"},
    {"embedding", R"(
      graph(%ids: i64[2, 5]) {
        %table = f16[11, 32]
        %e = gather(%table, %ids) {axis = 0}
        return %e
      })", {-11, 10}},
    {"batched_gather_reads_zero", R"(
      graph(%x: f32[2, 3, 5, 4, 6], %i: i32[2, 7], %j: i32[2, 7]) {
        %a = exp(%x)
        %g = gather(%a, %i, %j) {axis = 2, batch_rank = 1, bounds = zero}
        return %g
      })", {-1, 5}},
    {"mean_of_gathers", R"(
      graph(%x: f16[6, 20, 16], %i: i32[6, 50]) {
        %g = gather(%x, %i) {axis = 1, batch_rank = 1, bounds = zero}
        %w = cast(%g) {to = f32}
        %s = reduce(%w) {combine = sum, axes = [0]}
        %m = div(%s, 6)
        return %m
      })", {-1, 21}},
    {"global_average", R"(
      symbols(n in [1, 3] ~ 1)
      graph(%x: f16[n, 60, 61, 16]) {
        %w = cast(%x) {to = f32}
        %a = abs(%w)
        %s = reduce(%a) {combine = sum, axes = [1, 2]}
        %m = mul(%s, 0.001)
        %h = cast(%m) {to = f16}
        return %h
      })"},
    {"long_maximum", R"(
      symbols(n in [0, 500000] ~ 200001)
      graph(%x: f32[n]) {
        %m = reduce(%x) {combine = max, axes = [0]}
        return %m
      })"},
    {"integer_minimum_of_outer_axes", R"(
      graph(%x: i64[5, 7, 12]) {
        %m = reduce(%x) {combine = min, axes = [0, 2]}
        return %m
      })", {-1000, 1000}},
    {"any", R"(
      graph(%x: i32[33, 3]) {
        %b = cast(%x) {to = boolean}
        %m = reduce(%b) {combine = max, axes = [1]}
        return %m
      })"},
    {"max_pool", R"(
      symbols(h in [3, 20] ~ 9)
      graph(%x: f16[2, h, 8, 16]) {
        %p = pool(%x) {pooling = max, size = [3, 3], strides = [2, 2], pad_before = [1, 1], pad_after = [1, 1]}
        return %p
      })"},
    {"dilated_average_pool", R"(
      graph(%x: f32[1, 5, 6, 7, 3]) {
        %p = pool(%x) {pooling = average, size = [2, 3, 4], dilations = [1, 2, 1],
                       pad_before = [2, 3, 0], pad_after = [0, 1, 2]}
        %r = relu(%p)
        return %r
      })"},
    {"layer_norm", R"(
      symbols(n in [1, 16] ~ 5)
      graph(%x: f16[n, 768]) {
        %w = cast(%x) {to = f32}
        %o = add(%w, 100)
        %n = normalize(%o) {axes = [1], epsilon = 1e-5}
        %gain = f32[1, 768]
        %g = broadcast(%gain) {shape = [n, 768]}
        %y = mul(%n, %g)
        %h = cast(%y) {to = f16}
        return %h
      })"},
    {"long_rms_norm", R"(
      graph(%x: f64[2, 3, 5501]) {
        %n = normalize(%x) {axes = [1, 2], epsilon = 1e-6, centered = false}
        return %n
      })"},
    {"softmax", R"(
      symbols(n in [1, 200] ~ 77)
      graph(%x: f32[7, n]) {
        %s = softmax(%x)
        return %s
      })"},
    {"softmax_without_bound", R"(
      symbols(n in [1, inf] ~ 2400)
      graph(%x: bf16[2, n]) {
        %s = softmax(%x)
        return %s
      })"},
    {"long_scan", R"(
      graph(%x: i32[2, 9001]) {
        %s = scan(%x) {combine = sum, axis = 1}
        return %s
      })", {-9, 9}},
    {"scan_of_columns", R"(
      graph(%x: f16[3, 21, 70]) {
        %s = scan(%x) {combine = max, axis = 1}
        return %s
      })"},
    {"depthwise", R"(
      symbols(n in [1, 128] ~ 2)
      graph(%x: f16[n, 9, 11, 24]) {
        %w = f16[24, 5, 5, 1]
        %c = conv(%x, %w) {groups = 24, pad_before = [2, 2], pad_after = [2, 2]}
        %bias = f32[1, 1, 1, 24]
        %b = broadcast(%bias) {shape = [n, 9, 11, 24]}
        %a = add(%c, %b)
        %s = silu(%a)
        %h = cast(%s) {to = f16}
        return %h
      })"},
    {"depthwise_in_large_patches", R"(
      graph(%x: f16[3, 57, 55, 96]) {
        %w = f16[96, 3, 3, 1]
        %c = conv(%x, %w) {groups = 96, strides = [2, 1], dilations = [1, 2], pad_before = [1, 2], pad_after = [0, 2]}
        return %c
      })"},
    {"depthwise_1d_with_multiplier", R"(
      symbols(n in [7, 60] ~ 30)
      graph(%x: f32[2, n, 3], %w: f32[6, 4, 1]) {
        %c = conv(%x, %w) {groups = 3, dilations = [2], pad_before = [1], pad_after = [0]}
        return %c
      })"},
    {"depthwise_3d", R"(
      graph(%x: i8[1, 4, 9, 10, 4]) {
        %w = i8[4, 2, 8, 7, 1]
        %c = conv(%x, %w) {groups = 4, pad_before = [1, 3, 3], pad_after = [0, 3, 3]}
        return %c
      })"},
    {"classifier", R"(
      symbols(n in [1, 11] ~ 1)
      graph(%x: f16[n, 520]) {
        %w = f16[520, 37]
        %m = matmul(%x, %w)
        %r = relu(%m)
        return %r
      })"},
    {"excitation", R"(
      graph(%x: f16[3, 1, 1, 6], %w: f16[144, 1, 1, 6]) {
        %c = conv(%x, %w)
        %s = sigmoid(%c)
        return %s
      })"},
    {"squeeze_and_excite", R"(
      symbols(n in [1, 4] ~ 1)
      graph(%stored: f16[n, 28, 27, 144]) {
        %x = cast(%stored) {to = f32}
        %sum = reduce(%x) {combine = sum, axes = [1, 2]}
        %mean = mul(%sum, 0.01)
        %pooled = cast(%mean) {to = f16}
        %w1 = f16[6, 1, 1, 144]
        %c1 = conv(%pooled, %w1)
        %bias = f32[1, 1, 1, 6]
        %b = broadcast(%bias) {shape = [n, 1, 1, 6]}
        %a = add(%c1, %b)
        %s = silu(%a)
        %hidden = cast(%s) {to = f16}
        %padded = pad(%hidden, 0) {after = [0, 0, 0, 2]}
        %w2 = f16[144, 1, 1, 8]
        %c2 = conv(%padded, %w2)
        %gate = sigmoid(%c2)
        %gates = broadcast(%gate) {shape = [n, 28, 27, 144]}
        %y = mul(%x, %gates)
        %h = cast(%y) {to = f16}
        return %h
      })", {}, kRoundsInside},
    {"squeeze_and_excite_with_residual", R"(
      symbols(t in [1, 900] ~ 300)
      graph(%x: f32[2, t, 20], %r: f32[2, t, 20]) {
        %sum = reduce(%x) {combine = sum, axes = [1]}
        %flat = reshape(%sum) {shape = [2, 20]}
        %mean = mul(%flat, 0.02)
        %w1 = f32[20, 37]
        %m1 = matmul(%mean, %w1)
        %clipped = min(%m1, 1)
        %hidden = mul(%m1, %clipped)
        %w2 = f32[37, 20]
        %m2 = matmul(%hidden, %w2)
        %gate = reshape(%m2) {shape = [2, 1, 20]}
        %gates = broadcast(%gate) {shape = [2, t, 20]}
        %y = mul(%gates, %x)
        %z = add(%y, %r)
        return %z
      })"},
    {"expansion_in_tiles", R"(
      symbols(n in [1, 4] ~ 2)
      graph(%x: f16[n, 45, 38, 24]) {
        %w1 = f16[72, 1, 1, 24]
        %c1 = conv(%x, %w1)
        %bias = f32[1, 1, 1, 72]
        %b = broadcast(%bias) {shape = [n, 45, 38, 72]}
        %a = add(%c1, %b)
        %r = relu(%a)
        %wide = cast(%r) {to = f16}
        %w2 = f16[72, 3, 3, 1]
        %c2 = conv(%wide, %w2) {groups = 72, strides = [2, 2], pad_before = [1, 0], pad_after = [1, 1]}
        %y = max(%c2, -1)
        return %y
      })", {}, kRoundsInside},
    {"expansion_of_a_small_image", R"(
      symbols(n in [1, 4] ~ 1)
      graph(%x: bf16[n, 7, 7, 80]) {
        %w1 = bf16[100, 1, 1, 80]
        %c1 = conv(%x, %w1)
        %bias = f32[1, 1, 1, 100]
        %b = broadcast(%bias) {shape = [n, 7, 7, 100]}
        %a = add(%c1, %b)
        %r = relu(%a)
        %wide = cast(%r) {to = bf16}
        %w2 = bf16[100, 5, 5, 1]
        %c2 = conv(%wide, %w2) {groups = 100, strides = [1, 1], pad_before = [2, 2], pad_after = [2, 2]}
        %y = max(%c2, -1)
        return %y
      })", {}, kRoundsInside},
    {"overlapping_expansions", R"(
      graph(%x: f16[1, 9, 9, 1], %w: f16[1, 1, 1, 1]) {
        %a = conv(%x, %w)
        %ha = cast(%a) {to = f16}
        %b = conv(%ha, %w)
        %hb = cast(%b) {to = f16}
        %c = conv(%hb, %w)
        return %c
      })"},
    {"integer_batched_product", R"(
      symbols(k in [0, 20] ~ 9)
      graph(%a: i64[2, 3, 5, k], %b: i64[2, 3, k, 6]) {
        %m = matmul(%a, %b)
        return %m
      })", {-100, 100}},
    {"grouped_transposed_conv", R"(
      graph(%x: f64[2, 4, 5, 6], %w: f64[4, 3, 2, 3]) {
        %c = conv(%x, %w) {groups = 2, input_dilations = [2, 3], dilations = [1, 2], strides = [1, 2],
                           pad_before = [2, 1], pad_after = [1, 3]}
        return %c
      })"},
    {"argmax", R"(
      graph(%x: f16[5, 1001]) {
        %v, %i = sort(%x) {descending = true, count = 1}
        return %i
      })"},
    {"top_five_with_nan", R"(
      graph(%x: f32[3, 100]) {
        %r = round(%x)
        %s = sqrt(%r)
        %v, %i = sort(%s) {descending = true, count = 5}
        return %v, %i
      })"},
    {"whole_sort", R"(
      symbols(n in [1, inf] ~ 4500)
      graph(%x: i64[2, n]) {
        %v, %i = sort(%x) {descending = false, count = n}
        return %v, %i
      })", {-300, 300}},
    {"best_of_a_long_row", R"(
      graph(%x: f16[2, 18500]) {
        %v, %i = sort(%x) {descending = true, count = 300}
        return %v, %i
      })"},
    {"scatter_sum", R"(
      symbols(n in [0, 9000] ~ 2500)
      graph(%x: f32[40, 5], %u: f32[n, 5], %i: i64[n]) {
        %s = scatter(%x, %u, %i) {combine = sum}
        return %s
      })", {-40, 39}},
    {"scatter_keeps_the_last", R"(
      graph(%x: f16[90, 100], %u: f16[100, 120], %i: i32[100, 120], %j: i32[100, 120]) {
        %s = scatter(%x, %u, %i, %j) {combine = replace, bounds = zero}
        return %s
      })", {-2, 101}},
    {"normalized_gemv", R"(
      symbols(n in [1, 3] ~ 2)
      graph(%x: f16[n, 200]) {
        %wide = cast(%x) {to = f32}
        %raised = add(%wide, 3)
        %n = normalize(%raised) {axes = [1], epsilon = 1e-5}
        %bias = f32[1, 200]
        %b = broadcast(%bias) {shape = [n, 200]}
        %s = add(%n, %b)
        %h = cast(%s) {to = f16}
        %w = f16[200, 515]
        %m = matmul(%h, %w)
        %y = relu(%m)
        return %y
      })", {0, 1}, kRoundsInside},
    {"rounding_to_bytes", R"(
      graph(%x: i8[5, 48], %odd: f32[7]) {
        %wide = cast(%x) {to = f32}
        %scaled = mul(%wide, 2.5)
        %whole = round(%scaled)
        %unsigned = cast(%whole) {to = u8}
        %large = mul(%odd, 300)
        %rounded = round(%large)
        %signed = cast(%rounded) {to = i8}
        %larger = mul(%wide, 4.25)
        %float = cast(%larger) {to = f8e4m3}
        return %unsigned, %signed, %float
      })"},
    {"max_pool_of_bytes", R"(
      graph(%x: i8[2, 9, 7, 32], %y: u8[1, 6, 6, 12]) {
        %a = pool(%x) {pooling = max, size = [3, 3], strides = [2, 2], pad_before = [1, 1], pad_after = [1, 1]}
        %b = pool(%y) {pooling = max, size = [2, 2], dilations = [2, 2], pad_before = [1, 1]}
        return %a, %b
      })"},
    {"rows_over_clusters", R"(
      symbols(n in [1, 40000] ~ 20001)
      graph(%x: f32[3, n], %y: f16[2, 16384]) {
        %s = softmax(%x)
        %wide = cast(%y) {to = f32}
        %n = normalize(%wide) {axes = [1], epsilon = 1e-5}
        return %s, %n
      })"},
    {"sifting_through_ties", R"(
      symbols(n in [300, 30000] ~ 9001)
      graph(%few: i32[2, n], %x: f64[1, 5000]) {
        %v, %i = sort(%few) {descending = true, count = 300}
        %w, %j = sort(%x) {descending = false, count = 2048}
        return %v, %i, %w, %j
      })", {-1, 1}},
    {"pixel_shuffle", R"(
      symbols(n in [1, 3] ~ 2)
      graph(%x: f32[n, 5, 6, 8]) {
        %w = f32[32, 1, 1, 8]
        %c = conv(%x, %w)
        %bias = f32[1, 1, 1, 32]
        %b = broadcast(%bias) {shape = [n, 5, 6, 32]}
        %a = add(%c, %b)
        %m = max(%a, 0.25)
        %r = reshape(%m) {shape = [5 * n, 6, 8, 2, 2]}
        %t = transpose(%r) {perm = [0, 3, 1, 4, 2]}
        return %t
      })"},
    {"growing_concatenation", R"(
      graph(%x: f32[2, 9, 8]) {
        %w1 = f32[8, 8]
        %a = matmul(%x, %w1)
        %first = concat(%x, %a) {axis = 2}
        %r = relu(%first)
        %w2 = f32[16, 8]
        %b = matmul(%r, %w2)
        %second = concat(%x, %a, %b) {axis = 2}
        return %second
      })"},
    {"compact", R"(
      symbols(n in [0, 50000] ~ 20001)
      graph(%mask: boolean[n]) {
        %positions, %count = compact(%mask)
        return %positions, %count
      })"},
    {"suppress_in_a_cluster", R"(
      symbols(n in [1, 9000] ~ 5900)
      graph(%corner: f32[1, n, 2], %candidate: boolean[1, n]) {
        %high = add(%corner, 0.1)
        %boxes = concat(%corner, %high) {axis = 2}
        %threshold = f32[](0.3)
        %kept = suppress(%boxes, %candidate, %threshold)
        return %kept
      })"},
    {"suppress", R"(
      graph(%low: f32[2, 150, 2], %size: f32[2, 150, 2], %candidate: boolean[2, 150]) {
        %extent = abs(%size)
        %high = add(%low, %extent)
        %boxes = concat(%low, %high) {axis = 2}
        %threshold = f32[](0.2)
        %kept = suppress(%boxes, %candidate, %threshold)
        return %kept
      })"},
  };
  // clang-format on
  return kCases;
}

}  // namespace ingot::cuda_test
