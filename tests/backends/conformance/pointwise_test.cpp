#include <fmt/ranges.h>

#include <limits>

#include "backends/conformance/conformance.h"
#include "ir/text.h"
#include "runtime/host_run.h"
#include "support/error.h"

namespace ingot {
namespace {

using Names = std::vector<std::string_view>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A graph with one output for each of `names`, which `pattern` makes into a node.
std::string fan_out(std::string_view inputs, std::string_view pattern, const Names& names) {
  std::string nodes;
  for (const std::string_view name : names) {
    nodes += fmt::format("%{} = {}\n", name, fmt::format(fmt::runtime(pattern), name));
  }
  return fmt::format("graph({}) {{\n{}return %{} }}", inputs, nodes, fmt::join(names, ", %"));
}

MatchOptions given(const std::vector<std::vector<double>>& values) {
  return {.adjust_inputs = [=](std::vector<Tensor>& inputs) {
    for (size_t i = 0; i < values.size(); ++i)
      inputs[i] = Tensor::from_doubles(inputs[i].dtype, inputs[i].shape, values[i]);
  }};
}

const Names kActivations{"neg", "abs",     "sign",     "floor", "ceil", "round", "exp",      "tanh",
                         "erf", "sigmoid", "softplus", "relu",  "silu", "gelu",  "gelu_tanh"};
const Names kArithmetic{"add", "sub", "mul", "div", "rem", "min", "max", "equal", "less", "less_equal"};

TEST_P(Conformance, FunctionsOfOneFloat) {
  check(fan_out("%x: f32[n, 37]", "{}(%x)", kActivations), drawn_from(-6, 6));
  check(fan_out("%x: f32[67]", "{}(%x)",
                {"sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh"}));
  check(fan_out("%x: f32[67]", "{}(%x)", {"sqrt", "rsqrt", "log", "acosh"}), drawn_from(1, 50));
  check(fan_out("%x: f64[19]", "{}(%x)", {"exp", "gelu", "round"}), {.tolerance = 1e-13});
  check(fan_out("%x: f16[19]", "{}(%x)", {"exp", "relu"}));
}

TEST_P(Conformance, FunctionsAtTheirEdges) {
  check(fan_out("%x: f32[9]", "{}(%x)", kActivations),
        given({{kInfinity, -kInfinity, kNan, 0, 0.5, -1.5, 2.5, 1, -3}}));
  check(fan_out("%x: f32[5]", "{}(%x)", kActivations), given({{-1e30, -200, -88, 1, 2}}));
  check(fan_out("%x: f32[4]", "{}(%x)", kActivations), given({{1e30, 200, 89, 1}}));
  check(fan_out("%x: f32[3]", "{}(%x)", {"tanh", "erf", "silu", "gelu", "gelu_tanh"}), given({{1e-4, -3e-5, 1e-6}}));
  check(fan_out("%x: f32[6]", "{}(%x)", {"sqrt", "rsqrt", "log"}), given({{kInfinity, kNan, -1, 0, 1e-3, 7}}));
  check(fan_out("%x: f32[5], %y: f32[5]", "{}(%x, %y)", kArithmetic),
        given({{kNan, 1, kInfinity, 2, -7}, {1, kNan, kInfinity, 0, 2}}));
}

TEST_P(Conformance, FunctionsOfTwoFloats) {
  check(fan_out("%x: f32[n, s], %y: f32[n, s]", "{}(%x, %y)", kArithmetic));
  check_node("%x: f32[33], %y: f32[33]", "pow(%x, %y)", drawn_from(0.1, 3));
  check_node("%x: f32[33]", "pow(%x, 3)");
  check_node("%c: boolean[s], %x: f32[s], %y: f32[s]", "select(%c, %x, %y)");
}

TEST_P(Conformance, FunctionsOfIntegers) {
  for (const auto* dtype : {"i8", "i32", "i64"}) {
    check(fan_out(fmt::format("%x: {0}[s], %y: {0}[s]", dtype), "{}(%x, %y)", kArithmetic), drawn_from(-5, 5));
  }
  check(fan_out("%x: i32[2], %y: i32[2]", "{}(%x, %y)", kArithmetic), given({{-0x1p31, 0x1p31 - 1}, {-1, 2}}));
  check(fan_out("%x: u32[45], %y: u32[45]", "{}(%x, %y)",
                {"bit_and", "bit_or", "bit_xor", "shift_left", "shift_right", "pow"}),
        drawn_from(0, 40));
  check(fan_out("%x: i16[45]", "{}(%x)", {"neg", "abs", "sign", "bit_not"}), drawn_from(-9, 9));
  check(fan_out("%x: boolean[45], %y: boolean[45]", "{}(%x, %y)", {"bit_and", "bit_or", "bit_xor", "equal"}));
  check_node("%x: boolean[45]", "bit_not(%x)");
}

TEST_P(Conformance, Casts) {
  const Names all{"boolean", "u8",  "i8",     "u16",    "i16", "u32",  "i32",
                  "u64",     "i64", "f8e4m3", "f8e5m2", "f16", "bf16", "f64"};
  check(fan_out("%x: f32[10]", "cast(%x) {{to = {}}}", all),
        given({{kNan, kInfinity, -kInfinity, 0, -0.9, 2.5, 300, -300, 7e4, 1e20}}));
  check(fan_out("%x: f32[n, 41]", "cast(%x) {{to = {}}}", {"u8", "i8", "i32", "f16", "bf16"}), drawn_from(-300, 300));
  check(fan_out("%x: i64[41]", "cast(%x) {{to = {}}}", {"boolean", "i8", "u16", "f16", "f32"}), drawn_from(-6e4, 6e4));
  for (const auto* dtype : {"boolean", "u8", "i8", "i32", "f8e4m3", "f8e5m2", "f16", "bf16", "f64"}) {
    check_node(fmt::format("%x: {}[41]", dtype), "cast(%x) {to = f32}");
  }
  check_node("%x: f32[n, 5]", "bitcast(%x) {to = i32}");
}

TEST_P(Conformance, Sources) {
  check(R"(graph(%x: i64[n, s]) {
    %rows = iota() {type = i64[n, s], axis = 0}
    %columns = iota() {type = f32[n, s], axis = 1}
    %sizes = dim_values() {type = i64[2], values = [n, 2 * s + 1]}
    %weights = f32[3, 2]
    %sum = add(%x, %rows)
    return %sum, %columns, %sizes, %weights })");
}

TEST_P(Conformance, Views) {
  check_node("%x: f32[n, 3, s, 35]", "transpose(%x) {perm = [0, 2, 3, 1]}");
  check_node("%x: f32[130, 67]", "transpose(%x) {perm = [1, 0]}");
  check_node("%x: u8[5, 1, s]", "transpose(%x) {perm = [2, 1, 0]}");
  check_node("%x: f16[n, 6, 4]", "reshape(%x) {shape = [2 * n, 12]}");
  check_node("%x: i64[n, 1, 3]", "broadcast(%x) {shape = [n, n + 2, 3]}");
  check_node("%x: f32[s, 20]", "slice(%x) {start = [s - 1, 1], size = [s, 6], step = [-1, 3]}");
  check_node("%x: f32[4, 20]", "slice(%x) {start = [2, 0], size = [0, 20]}");
  check(R"(graph(%x: f32[n, 6, 10]) {
    %t = transpose(%x) {perm = [0, 2, 1]}
    %flat = reshape(%t) {shape = [n, 60]}
    %y = relu(%flat)
    return %y })");
}

TEST_P(Conformance, PointwiseGroupsOverStridedOperands) {
  check(R"(graph(%x: f32[n, s, 19], %y: f32[19, s, n], %row: f32[1, 1, 20], %column: f16[n, s, 1]) {
    %t = transpose(%y) {perm = [2, 1, 0]}
    %unaligned = slice(%row) {start = [0, 0, 1], size = [1, 1, 19]}
    %rows = broadcast(%unaligned) {shape = [n, s, 19]}
    %wide = cast(%column) {to = f32}
    %columns = broadcast(%wide) {shape = [n, s, 19]}
    %a = mul(%x, %t)
    %b = add(%a, %rows)
    %c = less(%b, %columns)
    %d = select(%c, %a, 0.25)
    %e = transpose(%d) {perm = [0, 2, 1]}
    return %e })");
  check_node("%x: f32[]", "add(%x, 2)");
  check_node("%x: f32[3, 40001]", "sigmoid(%x)");
}

TEST_P(Conformance, ConcatAndPad) {
  check_node("%x: f32[n, 3, 5], %y: f32[n, s, 5], %z: f32[n, 0, 5]", "concat(%x, %y, %z, %x) {axis = 1}");
  check_node("%x: i8[s, 1], %y: i8[s, 7]", "concat(%x, %y) {axis = 1}");
  check_node("%x: f32[n, 4, 5]", "pad(%x, 1.5) {before = [1, 0, 2], after = [0, n, 1]}");
  check_node("%x: i64[s], %fill: i64[]", "pad(%x, %fill) {before = [3]}");
  check(R"(graph(%x: f32[s, 5], %y: f32[s, 3]) {
    %a = relu(%x)
    %b = exp(%y)
    %c = concat(%a, %b) {axis = 1}
    %d = mul(%c, 2)
    return %d })");
}

TEST_P(Conformance, Gather) {
  check_node("%x: f32[9, 33], %i: i64[n, s]", "gather(%x, %i) {axis = 0}", drawn_from(-9, 9, 1));
  check_node("%x: u8[n, 7], %i: i32[5]", "gather(%x, %i) {axis = 1}", drawn_from(0, 7, 1));
  check_node("%x: f32[4, 6], %i: i64[]", "gather(%x, %i) {axis = 1}");
  check_node("%x: f32[n, 2, 5, 6, 3], %i: i32[n, s], %j: i32[n, s]",
             "gather(%x, %i, %j) {axis = 2, batch_rank = 1, bounds = zero}", drawn_from(-2, 8, 1));
}

TEST_P(Conformance, AnIndexOutOfRangeIsAFault) {
  const Graph graph = parse_graph("graph(%x: f32[4, 2], %i: i64[1]) { %y = gather(%x, %i) {axis = 0} return %y }");
  const Plan plan = make_plan(graph, device_->backend(), {.level = 0});
  std::vector<Tensor> inputs = random_inputs(graph);
  EXPECT_NO_THROW(run(plan, device_, inputs));
  inputs[1] = Tensor::from_integers(DType::i64, {1}, Ints{4});
  EXPECT_THROW(run(plan, device_, inputs), Error);
}

TEST_P(Conformance, OverflowingNarrowStorageIsAFault) {
  const Graph graph = parse_graph(R"(graph(%x: f32[2]) {
    %square = mul(%x, %x) @{storage = f16}
    %a = sqrt(%square)
    %b = neg(%square)
    return %a, %b })");
  const Plan plan = make_plan(graph, device_->backend(), {.level = 0});
  const auto run_on = [&](double x) {
    run(plan, device_, std::vector{Tensor::from_doubles(DType::f32, {2}, std::vector{1.0, x})});
  };
  EXPECT_NO_THROW(run_on(255));
  EXPECT_NO_THROW(run_on(kInfinity));
  EXPECT_THROW(run_on(256), Error);
}

TEST_P(Conformance, QuantizeAndDequantize) {
  for (const auto* dtype : {"i8", "u8", "f8e4m3"}) {
    check(fmt::format(R"(graph(%x: f32[n, 37]) {{
      %one = {}[1, 1](3)
      %zero_point = broadcast(%one) {{shape = [n, 37]}}
      %step = f32[1, 1](0.0078125)
      %scale = broadcast(%step) {{shape = [n, 37]}}
      %q = quantize(%x, %scale, %zero_point)
      %y = dequantize(%q, %scale, %zero_point)
      return %q, %y }})",
                      dtype));
  }
}

}  // namespace
}  // namespace ingot
