// The oracle of all other tests, against answers that are short enough to work out on paper.

#include "backends/reference/evaluate.h"

#include <fmt/format.h>

#include "backends/reference/strided_copy.h"
#include "ir/text.h"
#include "support/error.h"
#include "testing/tensors.h"

namespace ingot {
namespace {

using Doubles = std::vector<double>;

/// `body` defines %y.
Doubles result_of(std::string_view body) {
  return evaluate(parse_graph(fmt::format("graph() {{ {} return %y }}", body)), {})[0].to_doubles();
}

/// `node` may read %x, which is [[1, 2, 3], [4, 5, 6]], and whatever `more` defines.
Doubles applied(std::string_view node, std::string_view more = "") {
  return result_of(fmt::format("%x = f32[2, 3](1, 2, 3, 4, 5, 6) {} %y = {}", more, node));
}

TEST(Evaluate, MovesElements) {
  EXPECT_EQ(applied("transpose(%x) {perm = [1, 0]}"), (Doubles{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(applied("slice(%x) {start = [1, 0], size = [2, 2], step = [-1, 2]}"), (Doubles{4, 6, 1, 3}));
  EXPECT_EQ(applied("concat(%x, %c) {axis = 1}", "%c = f32[2, 1](7, 8)"), (Doubles{1, 2, 3, 7, 4, 5, 6, 8}));
  EXPECT_EQ(applied("pad(%x, 9) {before = [0, 1]}"), (Doubles{9, 1, 2, 3, 9, 4, 5, 6}));
}

TEST(Evaluate, Indexes) {
  constexpr std::string_view kIndex = "%i = i64[2](-1, 0)";
  EXPECT_EQ(applied("gather(%x, %i) {axis = 1}", kIndex), (Doubles{3, 1, 6, 4}));
  EXPECT_EQ(applied("gather(%x, %i) {axis = 1, batch_rank = 1}", kIndex), (Doubles{3, 4}));
  EXPECT_EQ(applied("gather(%x, %i) {axis = 1, bounds = zero}", kIndex), (Doubles{0, 1, 0, 4}));
  EXPECT_EQ(applied("scatter(%x, %x, %i) {combine = sum}", "%i = i32[2](1, 1)"), (Doubles{1, 2, 3, 9, 12, 15}));
  EXPECT_THROW(applied("gather(%x, %i) {axis = 0}", "%i = i64[1](2)"), Error);
  EXPECT_EQ(result_of("%m = boolean[4](0, 1, 0, 1) %y, %n = compact(%m)"), (Doubles{1, 3, 0, 0}));
}

TEST(Evaluate, Reduces) {
  EXPECT_EQ(applied("reduce(%x) {combine = product, axes = [0]}"), (Doubles{4, 10, 18}));
  EXPECT_EQ(applied("scan(%x) {combine = sum, axis = 1}"), (Doubles{1, 3, 6, 4, 9, 15}));
  EXPECT_EQ(result_of("%x = i8[0] %y = reduce(%x) {combine = max, axes = [0]}"), (Doubles{-128}));
  EXPECT_EQ(result_of("%x = f32[4](2, nan, 5, 2) %v, %y = sort(%x) {descending = true, count = 3}"),
            (Doubles{1, 2, 0}));
}

TEST(Evaluate, SuppressesOnlyForBoxesThatAreKept) {
  EXPECT_EQ(result_of(R"(%boxes = f32[1, 3, 4](0, 0, 1, 4, 0, 1, 1, 5, 0, 2, 1, 6)
    %all = boolean[1, 3](1)
    %threshold = f32[](0.5)
    %y = suppress(%boxes, %all, %threshold))"),
            (Doubles{1, 0, 1}));
}

TEST(Evaluate, SlidesWindows) {
  const auto slid = [](std::string_view node) {
    return result_of(fmt::format("%x = f32[1, 3, 1](1, 2, 3) %w = f32[1, 2, 1](1, 10) %y = {}", node));
  };
  EXPECT_EQ(slid("conv(%x, %w) {pad_before = [1]}"), (Doubles{10, 21, 32}));
  EXPECT_EQ(slid("conv(%x, %w) {dilations = [2]}"), (Doubles{31}));
  EXPECT_EQ(slid("conv(%x, %w) {input_dilations = [2]}"), (Doubles{1, 20, 2, 30}));
  EXPECT_EQ(slid("pool(%x) {pooling = average, size = [2], strides = [2], pad_after = [1]}"), (Doubles{1.5, 3}));
  EXPECT_EQ(result_of("%x = f32[1, 1, 2](2, 3) %w = f32[4, 1, 1](1, 2, 3, 4) %y = conv(%x, %w) {groups = 2}"),
            (Doubles{2, 4, 9, 12}));
}

TEST(Evaluate, Multiplies) {
  EXPECT_EQ(applied("matmul(%x, %w)", "%w = f32[3, 2](1, 0, 10, 0, 100, -1)"), (Doubles{321, -3, 654, -6}));
  EXPECT_EQ(result_of("%a = u8[1, 2](255) %b = i8[2, 1](-128) %y = matmul(%a, %b)"), (Doubles{-65280}));
}

TEST(Evaluate, RejectsInputsThatDisagree) {
  const Graph graph = parse_graph("graph(%a: f32[n], %b: f32[n]) { %y = add(%a, %b) return %y }");
  EXPECT_THROW(evaluate(graph, std::vector{random_tensor(DType::f32, {2}), random_tensor(DType::f32, {3})}), Error);
}

TEST(StridedCopy, TransposesAcrossManyTilesAndThreads) {
  const Tensor x = random_tensor(DType::i32, {3, 700, 530}, 1, 0, 1e9);
  const Tensor y = transposed(x, Ints{2, 0, 1});
  int64_t wrong = 0;
  for (int64_t i = 0; i < x.count(); ++i)
    wrong += y.values<int32_t>()[i % 530 * 2100 + i / 530] != x.values<int32_t>()[i];
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace ingot
