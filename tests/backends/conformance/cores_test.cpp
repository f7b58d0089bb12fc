#include "backends/conformance/conformance.h"

namespace ingot {
namespace {

/// For kernels that round an intermediate to f16, such as attention's weights.
constexpr double kHalfTolerance = 2e-3;

TEST_P(Conformance, Scatter) {
  for (const auto* combine : {"replace", "sum", "max"}) {
    check_node("%x: f32[6, 5], %u: f32[s, 5], %i: i64[s]", fmt::format("scatter(%x, %u, %i) {{combine = {}}}", combine),
               drawn_from(-6, 6, 2));
  }
  check_node("%x: i32[4, 5], %u: i32[n], %i: i32[n], %j: i32[n]",
             "scatter(%x, %u, %i, %j) {combine = sum, bounds = zero}", drawn_from(-1, 6));
}

TEST_P(Conformance, Compact) {
  check("graph(%x: boolean[n]) { %at, %count = compact(%x) return %at, %count }");
  check("graph(%x: boolean[2500]) { %at, %count = compact(%x) return %at, %count }");
}

TEST_P(Conformance, Reduce) {
  for (const auto* axes : {"[0]", "[1]", "[2]", "[0, 2]", "[0, 1, 2]"}) {
    check_node("%x: f32[n, s, 37]", fmt::format("reduce(%x) {{combine = sum, axes = {}}}", axes), drawn_from(0, 1));
  }
  for (const auto* combine : {"max", "min", "product"}) {
    check_node("%x: f32[s, n]", fmt::format("reduce(%x) {{combine = {}, axes = [1]}}", combine));
    check_node("%x: f32[n, 45]", fmt::format("reduce(%x) {{combine = {}, axes = [0]}}", combine));
  }
  check_node("%x: f32[2, 70001]", "reduce(%x) {combine = sum, axes = [1]}", drawn_from(0, 1));
  check_node("%x: i64[n, 9]", "reduce(%x) {combine = sum, axes = [1]}", drawn_from(-1e12, 1e12));
  check_node("%x: boolean[s, 3]", "reduce(%x) {combine = min, axes = [1]}");
  check(R"(graph(%x: f32[s, 41]) {
    %root = sqrt(%x)
    %t = transpose(%root) {perm = [1, 0]}
    %peak = reduce(%t) {combine = max, axes = [1]}
    %y = mul(%peak, 0.5)
    return %y })",
        drawn_from(-0.02, 1));
}

TEST_P(Conformance, Scan) {
  check_node("%x: f32[n, s, 5]", "scan(%x) {combine = sum, axis = 1}");
  check_node("%x: i64[2, 1500]", "scan(%x) {combine = sum, axis = 1}");
  check_node("%x: f32[s, 1]", "scan(%x) {combine = max, axis = 0}");
}

TEST_P(Conformance, Sort) {
  check("graph(%x: f32[n, s]) { %v, %i = sort(%x) {descending = true, count = 1} return %v, %i }");
  check("graph(%x: i32[2, s]) { %v, %i = sort(%x) {descending = false, count = s} return %v, %i }", drawn_from(-4, 4));
  check(R"(graph(%x: f32[2, 3001]) {
    %some_nan = sqrt(%x)
    %v, %i = sort(%some_nan) {descending = true, count = 70}
    return %v, %i })",
        drawn_from(-0.01, 1));
}

TEST_P(Conformance, Suppress) {
  check(R"(graph(%low: f32[n, s, 2], %candidate: boolean[n, s]) {
    %high = add(%low, 0.9)
    %boxes = concat(%low, %high) {axis = 2}
    %threshold = f32[](0.3)
    %kept = suppress(%boxes, %candidate, %threshold)
    return %kept })");
}

TEST_P(Conformance, Pool) {
  for (const auto* pooling : {"max", "sum", "average"}) {
    check_node(
        "%x: f32[n, 9, s, 19]",
        fmt::format(
            "pool(%x) {{pooling = {}, size = [3, 3], strides = [2, 2], pad_before = [1, 1], pad_after = [0, 1]}}",
            pooling));
  }
  check_node("%x: f32[1, 20, 3]", "pool(%x) {pooling = max, size = [3], dilations = [2], pad_before = [2]}");
  check_node("%x: f32[2, 4, 5, 6, 8]", "pool(%x) {pooling = average, size = [2, 2, 3], strides = [2, 1, 3]}");
  check_node("%x: f32[1, 3, 4]", "pool(%x) {pooling = max, size = [2], pad_before = [3]}");
  check_node("%x: i8[1, 6, 6, 16]", "pool(%x) {pooling = max, size = [2, 2], strides = [2, 2]}");
}

TEST_P(Conformance, Conv) {
  const auto conv = [&](std::string_view x, std::string_view w, std::string_view attributes) {
    check(fmt::format("graph(%x: {}) {{ %w = {} %y = conv(%x, %w) {{{}}} return %y }}", x, w, attributes));
  };
  conv("f32[n, 7, s, 16]", "f32[24, 3, 3, 16]", "pad_before = [1, 1], pad_after = [1, 1]");
  conv("f32[2, 5, 5, 7]", "f32[9, 1, 1, 7]", "");
  conv("f32[1, 18, 17, 3]", "f32[16, 7, 7, 3]", "strides = [2, 2], pad_before = [3, 3], pad_after = [3, 2]");
  conv("f32[n, 9, 9, 20]", "f32[20, 3, 3, 1]",
       "groups = 20, strides = [2, 1], pad_before = [1, 1], pad_after = [1, 1]");
  conv("f32[1, 8, 8, 6]", "f32[12, 2, 3, 2]", "groups = 3, dilations = [2, 1]");
  conv("f32[2, s, 5]", "f32[4, 3, 5]", "pad_before = [4], pad_after = [1]");
  conv("f32[1, 4, 5, 6, 8]", "f32[8, 3, 3, 3, 8]", "pad_before = [1, 1, 1], pad_after = [1, 1, 1]");
  conv("f32[n, 4, 5, 8]", "f32[6, 3, 3, 8]", "input_dilations = [2, 2], pad_before = [1, 1], pad_after = [2, 2]");
  conv("f32[1, 3, 3, 4, 8]", "f32[5, 2, 2, 2, 8]",
       "input_dilations = [2, 2, 2], pad_before = [1, 1, 1], pad_after = [1, 1, 1]");
  conv("f32[1, 5, 4]", "f32[4, 2, 2]", "groups = 2, input_dilations = [3], pad_before = [4], pad_after = [0]");
  conv("f16[n, 6, 6, 16]", "f16[8, 3, 3, 16]", "pad_before = [1, 1], pad_after = [1, 1]");
  conv("bf16[1, 6, 6, 16]", "bf16[8, 1, 1, 16]", "strides = [2, 2]");
  conv("i8[1, 6, 6, 32]", "i8[16, 3, 3, 32]", "pad_before = [1, 1]");
  conv("u8[1, 6, 6, 32]", "i8[16, 1, 1, 32]", "");
  check_node("%x: f32[1, 6, 6, 4], %w: f32[5, 3, 3, 4]", "conv(%x, %w)");
  check_node("%x: f64[1, 6, 2], %w: f64[3, 2, 2]", "conv(%x, %w)");
}

TEST_P(Conformance, ConvWithItsNeighbours) {
  check(R"(graph(%image: f32[n, 3, 10, 9], %skip: f32[n, 10, 9, 24]) {
    %x = transpose(%image) {perm = [0, 2, 3, 1]}
    %w = f32[24, 3, 3, 3]
    %b = f32[1, 1, 1, 24]
    %bias = broadcast(%b) {shape = [n, 10, 9, 24]}
    %c = conv(%x, %w) {pad_before = [1, 1], pad_after = [1, 1]}
    %biased = add(%c, %bias)
    %sum = add(%skip, %biased)
    %y = relu(%sum)
    %half = slice(%y) {start = [0, 0, 0, 8], size = [n, 10, 9, 16]}
    %v = f32[8, 1, 1, 16]
    %d = conv(%half, %v)
    %z = silu(%d)
    %both = concat(%y, %z) {axis = 3}
    %out = transpose(%both) {perm = [0, 3, 1, 2]}
    return %out })");
}

TEST_P(Conformance, MatMul) {
  const auto by_weights = [&](std::string_view a, std::string_view b) {
    check(fmt::format("graph(%a: {}) {{ %b = {} %y = matmul(%a, %b) return %y }}", a, b));
  };
  by_weights("f32[n, s, 40]", "f32[40, 72]");
  by_weights("f32[1, 301]", "f32[301, 1]");
  by_weights("f32[2, 7, 5]", "f32[2, 5, 3]");
  by_weights("f16[s, 64]", "f16[64, 40]");
  by_weights("bf16[9, 33]", "bf16[33, 17]");
  by_weights("i8[s, 64]", "i8[64, 48]");
  by_weights("u8[5, 70]", "i8[70, 9]");
  check_node("%a: f32[n, 2, s, 9], %b: f32[n, 2, 9, s]", "matmul(%a, %b)");
  check_node("%a: f32[4, n], %b: f32[n, 5]", "matmul(%a, %b)");
  check_node("%a: i64[3, 4], %b: i64[4, 5]", "matmul(%a, %b)", drawn_from(-1e6, 1e6));
  check_node("%a: f64[3, 4], %b: f64[4, 5]", "matmul(%a, %b)", {.tolerance = 1e-13});
}

TEST_P(Conformance, MatMulWithItsNeighbours) {
  check(R"(graph(%x: f32[n, s, 24], %skip: f32[n, s, 40], %gate: f32[n, s, 1]) {
    %w = f32[40, 24]
    %t = transpose(%w) {perm = [1, 0]}
    %b = f32[1, 1, 40]
    %bias = broadcast(%b) {shape = [n, s, 40]}
    %gates = broadcast(%gate) {shape = [n, s, 40]}
    %p = matmul(%x, %t)
    %biased = add(%p, %bias)
    %g = gelu(%biased)
    %gated = mul(%g, %gates)
    %y = sub(%skip, %gated)
    %narrow = cast(%y) {to = f16}
    return %narrow })");
  check(R"(graph(%q: f32[n, s, 2, 8], %k: f32[1, 2, 11, 8]) {
    %a = transpose(%q) {perm = [0, 2, 1, 3]}
    %t = transpose(%k) {perm = [0, 1, 3, 2]}
    %b = broadcast(%t) {shape = [n, 2, 8, 11]}
    %p = matmul(%a, %b)
    %y = transpose(%p) {perm = [0, 2, 1, 3]}
    return %y })");
  check(R"(graph(%a: f32[3, n], %b: f32[n, 5]) {
    %p = matmul(%a, %b)
    %y = add(%p, 2)
    return %y })");
}

TEST_P(Conformance, Softmax) {
  check_node("%x: f32[n, s]", "softmax(%x)", drawn_from(-30, 100));
  check_node("%x: f32[2, 5003]", "softmax(%x)");
  check(R"(graph(%x: f32[5, 19], %hide: boolean[5, 19]) {
    %masked = select(%hide, -inf, %x)
    %t = transpose(%masked) {perm = [1, 0]}
    %y = softmax(%t)
    return %y })");
}

TEST_P(Conformance, Normalize) {
  check_node("%x: f32[n, s, 6]", "normalize(%x) {axes = [1, 2], epsilon = 1e-5}");
  check_node("%x: f32[3, 771]", "normalize(%x) {axes = [1], epsilon = 1e-6, centered = false}");
  check_node("%x: f32[n, 10, 4, 3]", "normalize(%x) {axes = [1, 3], epsilon = 1e-5}");
  MatchOptions far_from_zero = drawn_from(99, 101);
  far_from_zero.tolerance = 1e-4;  // The mean's last place is 1e-5 of the spread; a one-pass variance would give 1e-3.
  check_node("%x: f32[4, 768]", "normalize(%x) {axes = [1], epsilon = 1e-5}", far_from_zero);
  check(R"(graph(%x: f32[n, 45]) {
    %g = f32[1, 45]
    %gain = broadcast(%g) {shape = [n, 45]}
    %unit = normalize(%x) {axes = [1], epsilon = 1e-5}
    %scaled = mul(%unit, %gain)
    %y = add(%scaled, %x)
    return %y })");
}

TEST_P(Conformance, Attention) {
  check_node("%q: f32[n, s, 2, 16], %k: f32[n, s, 2, 16], %v: f32[n, s, 2, 16]",
             "attention(%q, %k, %v) {scale = 0.25}");
  check_node("%q: f32[1, s, 4, 7], %k: f32[1, 70, 2, 7], %v: f32[1, 70, 2, 5]",
             "attention(%q, %k, %v) {scale = 1, causal = true}", {.runs = {{{"s", 1}}, {{"s", 70}}, {{"s", 90}}}});
  check_node("%q: f32[1, 3, 1, 8], %k: f32[1, n, 1, 8], %v: f32[1, n, 1, 8]", "attention(%q, %k, %v) {scale = 1}");
  check_node("%q: f16[2, s, 2, 64], %k: f16[2, s, 2, 64], %v: f16[2, s, 2, 64]",
             "attention(%q, %k, %v) {scale = 0.125, causal = true}", {.tolerance = kHalfTolerance});
  check(R"(graph(%all: f32[2, s, 6, 8], %hide: boolean[2, 1, 1, s]) {
    %q = slice(%all) {start = [0, 0, 0, 0], size = [2, s, 2, 8]}
    %k = slice(%all) {start = [0, 0, 2, 0], size = [2, s, 2, 8]}
    %v = slice(%all) {start = [0, 0, 4, 0], size = [2, s, 2, 8]}
    %mask = select(%hide, -inf, 0)
    %bias = broadcast(%mask) {shape = [2, 2, s, s]}
    %y = attention(%q, %k, %v, %bias) {scale = 0.5}
    return %y })");
}

TEST_P(Conformance, AttentionWhoseHiddenKeysScore) {
  for (const std::string_view score : {"-3.4028234663852886e38", "-1"}) {
    check(fmt::format(R"(graph(%q: f32[3, 150, 1, 8], %v: f32[3, 150, 1, 8], %hide: boolean[3, 1, 1, 150]) {{
      %mask = select(%hide, {0}, 0)
      %bias = broadcast(%mask) {{shape = [3, 1, 150, 150]}}
      %hidden = f32[]({0})
      %y = attention(%q, %q, %v, %bias, %hidden) {{scale = 0.5, causal = true}}
      return %y }})",
                      score));
  }
}

TEST_P(Conformance, ExtentsThatDependOnData) {
  check(R"(graph(%mask: boolean[s]) {
    %at, %count = compact(%mask)
    read_dims(%count) {symbols = [n]}
    %y = slice(%at) {size = [n]}
    return %y })",
        {.runs = {{{"s", 1}}, {{"s", 16}}}});
}

TEST_P(Conformance, If) {
  for (const double condition : {0, 1}) {
    check(R"(graph(%x: f32[s], %c: boolean[]) {
      %y = if(%c, %x) {
        then = graph(%a: f32[s]) { %b = relu(%a) return %b },
        else = graph(%a: f32[s]) { %b = concat(%a, %a) {axis = 0} return %b },
        results = [f32[m]], binds = [m]}
      %z = neg(%y)
      return %z })",
          drawn_from(condition, condition, 1));
  }
}

TEST_P(Conformance, Loop) {
  for (const double trips : {0, 3}) {
    check(R"(symbols(length in [1, 100], total in [1, 100], trips in [0, 8])
    graph(%x: f32[2], %limit: i64[]) {
      %go = boolean[](1)
      %grown, %stack = loop(%limit, %go, %x, %x) {
        body = graph(%i: i64[], %state: f32[length], %step: f32[2]) {
          %again = boolean[](1)
          %longer = concat(%state, %step) {axis = 0}
          %item = mul(%i, %i)
          return %again, %longer, %item },
        carried = 1, results = [f32[total], i64[trips]], binds = [length, total, trips]}
      return %grown, %stack })",
          drawn_from(trips, trips, 1));
  }
}

}  // namespace
}  // namespace ingot
