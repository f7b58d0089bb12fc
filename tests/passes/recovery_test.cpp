#include <fmt/format.h>

#include "passes/optimized.h"

namespace ingot {
namespace {

std::string of_x(std::string_view body) { return fmt::format("graph(%x: f32[n, 3, 8]) {{ {} return %y }}", body); }

TEST(Activations, AreRecovered) {
  EXPECT_EQ(outline(optimized(of_x("%s = sigmoid(%x)  %y = mul(%s, %x)"))), "silu");
  EXPECT_EQ(outline(optimized(of_x(R"(
    %a = div(%x, 1.4142135)
    %b = erf(%a)
    %c = add(%b, 1)
    %d = mul(%x, %c)
    %y = mul(%d, 0.5))"))),
            "gelu");
  EXPECT_EQ(outline(optimized(of_x(R"(
    %half = mul(%x, 0.5)
    %a = pow(%x, 3)
    %b = mul(%a, 0.044715)
    %c = add(%x, %b)
    %d = mul(%c, 0.7978846)
    %e = tanh(%d)
    %f = add(%e, 1)
    %y = mul(%half, %f))"))),
            "gelu_tanh");
}

TEST(Activations, OtherConstantsAreOtherFunctions) {
  EXPECT_EQ(
      outline(optimized(of_x("%a = mul(%x, 0.7)  %b = erf(%a)  %c = add(%b, 1)  %d = mul(%x, %c)  %y = mul(%d, 0.5)"))),
      "mul erf add mul mul");
}

std::string layer_norm(int mean_axis) {
  return of_x(fmt::format(R"(
    %sum = reduce(%x) {{combine = sum, axes = [{}]}}
    %mean = div(%sum, {})
    %means = broadcast(%mean) {{shape = [n, 3, 8]}}
    %d = sub(%x, %means)
    %squares = pow(%d, 2)
    %total = reduce(%squares) {{combine = sum, axes = [2]}}
    %variance = div(%total, 8)
    %padded = add(%variance, 1e-5)
    %root = sqrt(%padded)
    %roots = broadcast(%root) {{shape = [n, 3, 8]}}
    %y = div(%d, %roots))",
                          mean_axis, mean_axis == 2 ? 8 : 3));
}

TEST(Norms, LayerNormIsRecovered) { EXPECT_EQ(outline(optimized(layer_norm(2))), "normalize"); }

TEST(Norms, AMeanOverOtherAxesIsNotPartOfIt) {
  const Graph graph = optimized(layer_norm(1));
  EXPECT_FALSE(find_node(graph, "normalize").op.as<Normalize>()->centered);
}

TEST(Norms, RmsNormIsRecovered) {
  EXPECT_EQ(outline(optimized(of_x(R"(
    %squares = mul(%x, %x)
    %total = reduce(%squares) {combine = sum, axes = [2]}
    %mean = div(%total, 8)
    %padded = add(%mean, 1e-6)
    %root = sqrt(%padded)
    %inverse = div(1, %root)
    %inverses = broadcast(%inverse) {shape = [n, 3, 8]}
    %y = mul(%x, %inverses))"))),
            "normalize");
}

TEST(Norms, SoftmaxIsRecovered) {
  EXPECT_EQ(work_of(optimized(of_x(R"(
    %peak = reduce(%x) {combine = max, axes = [2]}
    %peaks = broadcast(%peak) {shape = [n, 3, 8]}
    %d = sub(%x, %peaks)
    %e = exp(%d)
    %sum = reduce(%e) {combine = sum, axes = [2]}
    %sums = broadcast(%sum) {shape = [n, 3, 8]}
    %y = div(%e, %sums))"))),
            "softmax");
}

/// `masking` makes %masked from %scores: f32[n, 2, 3, 3].
Graph attention(std::string_view masking) {
  return optimized(fmt::format(R"(
    graph(%q: f32[n, 2, 3, 4], %k: f32[n, 2, 3, 4], %v: f32[n, 2, 3, 4], %keep: boolean[n, 1, 1, 3]) {{
      %keeps = broadcast(%keep) {{shape = [n, 2, 3, 3]}}
      %kt = transpose(%k) {{perm = [0, 1, 3, 2]}}
      %scaled = mul(%q, 0.5)
      %scores = matmul(%scaled, %kt)
      {}
      %p = softmax(%masked)
      %is_number = equal(%p, %p)
      %is_nan = bit_not(%is_number)
      %guarded = select(%is_nan, 0, %p)
      %y = matmul(%guarded, %v)
      return %y
    }})",
                               masking));
}

TEST(Attention, TakesItsScaleFromEveryPlace) {
  const Graph graph = attention("%masked = div(%scores, 4)");
  EXPECT_EQ(work_of(graph), "attention");
  EXPECT_EQ(find_node(graph, "attention").op.as<Attention>()->scale, 0.125);
}

TEST(Attention, KeepsAPaddingMaskSmall) {
  for (const auto* masking : {"%masked = select(%keeps, %scores, -inf)", "%masked = select(%keeps, %scores, -3e38)",
                              "%bias = select(%keeps, 0, -10000)  %masked = add(%scores, %bias)"}) {
    const Graph graph = attention(masking);
    EXPECT_EQ(work_of(graph), "select attention") << masking;
    EXPECT_EQ(find_node(graph, "select").results[0].shape[2], 1) << masking;
  }
}

TEST(Attention, IsCausalOnlyWhereThatIsTheSame) {
  const auto causality_and_operands = [](std::string_view test) {
    const Graph graph = attention(fmt::format(R"(
      %query = iota() {{type = i64[n, 2, 3, 3], axis = 2}}
      %key = iota() {{type = i64[n, 2, 3, 3], axis = 3}}
      %earlier = less_equal(%key, %query)
      %visible = {}
      %masked = select(%visible, %scores, -3e38))",
                                              test));
    const Node& node = find_node(graph, "attention");
    return std::pair(node.op.as<Attention>()->causal, std::ssize(node.inputs));
  };
  EXPECT_EQ(causality_and_operands("less_equal(%key, %query)"), std::pair(true, 3L));
  EXPECT_EQ(causality_and_operands("less_equal(%query, %key)"), std::pair(false, 4L));
  // A query that sees no key takes the mean of all values, the later ones too, so those keep their finite score.
  EXPECT_EQ(causality_and_operands("bit_and(%earlier, %keeps)"), std::pair(true, 5L));
}

TEST(Attention, AMaskThatScoresShowThroughIsNotABias) {
  EXPECT_EQ(work_of(attention("%masked = select(%keeps, %scores, -2)")).find("attention"), std::string::npos);
}

}  // namespace
}  // namespace ingot
