#include "ir/dim.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "ir/text.h"
#include "support/error.h"

namespace ingot {
namespace {

using Values = std::vector<int64_t>;

class Dims : public ::testing::Test {
 protected:
  SymbolTable table;
  Dim n = table.add("n", {1, 512}, 8);
  Dim m = table.add("m", {0, Range::kUnbounded}, 3);
};

TEST_F(Dims, EqualValuesHaveOneForm) {
  EXPECT_EQ((n + m) * (n - m), n * n - m * m);
  EXPECT_EQ(min(n, 512), n);
  EXPECT_EQ(min(m, Range::kUnbounded), m);
  EXPECT_EQ(floor_div(4 * n + 3, 4), n);
  EXPECT_EQ(floor_div(floor_div(n + 1, 2) + 1, 2), ceil_div(n, 4));
  EXPECT_EQ(floor_div(256 * n, n), 256);
  EXPECT_EQ(min(min(m, 7), n), min(n, min(7, m)));
  EXPECT_EQ(max(4 * n, 4 * m).divisor(), 4);
  EXPECT_EQ(broadcast(broadcast(n, m), n), broadcast(m, n));
}

TEST_F(Dims, DivideExactlyOrNotAtAll) {
  EXPECT_EQ(exact_div(6 * (n + 1) * (m + 2), 2 * n + 2), 3 * m + 6);
  EXPECT_EQ(exact_div(n * m + 1, n), std::nullopt);
  EXPECT_EQ(exact_div(n, 0), std::nullopt);
}

TEST_F(Dims, ProveWhatIntervalsCannot) {
  EXPECT_TRUE(provably_less_equal(floor_div(m, 2), m));
  EXPECT_TRUE(provably_less_equal(m, n * m));
  EXPECT_TRUE(provably_less_equal(mod(m, 3), 2));
  EXPECT_TRUE(provably_less_equal(min(m, 4), min(m, 5)));
  EXPECT_TRUE(provably_different(2 * m, 1));
  EXPECT_FALSE(provably_less_equal(n, m));
  EXPECT_FALSE(provably_different(n, m));
}

TEST_F(Dims, NeverWrapAround) {
  EXPECT_THROW(Dim(int64_t{1} << 40) * (n * (int64_t{1} << 40)), Error);
  EXPECT_EQ((m * m).evaluate(Values{1, int64_t{1} << 40}), Range::kUnbounded);
  EXPECT_EQ(max(n, -Range::kUnbounded - 1), n);
}

TEST_F(Dims, AnyTextNamesASymbol) {
  for (const auto* name : {"n", "", "2 * größe", "min", "n"}) {
    const Dim symbol = table.add(name, {}, 1);
    EXPECT_EQ(parse_dim(symbol.text(), table), symbol) << name;
  }
}

/// An expression, and its value at every point of a grid, worked out without Dim.
struct Tabulated {
  Dim dim;
  Values values;
};

int64_t rounded_down(int64_t a, int64_t b) {
  return b == 0 ? 0 : static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

Tabulated combine(unsigned choice, const Tabulated& a, const Tabulated& b) {
  const auto both = [&](const Dim& dim, auto function) {
    Tabulated result{dim, a.values};
    std::ranges::transform(a.values, b.values, result.values.begin(), function);
    return result;
  };
  switch (choice % 9) {
    case 0: return both(a.dim + b.dim, std::plus());
    case 1: return both(a.dim - b.dim, std::minus());
    case 2: return both(a.dim * b.dim, std::multiplies());
    case 3: return both(floor_div(a.dim, b.dim), rounded_down);
    case 4: return both(ceil_div(a.dim, b.dim), [](int64_t x, int64_t y) { return -rounded_down(-x, y); });
    case 5: return both(min(a.dim, b.dim), std::ranges::min);
    case 6: return both(max(a.dim, b.dim), std::ranges::max);
    case 7: return both(is_less(a.dim, b.dim), std::less());
    default: return both(is_equal(a.dim, b.dim), std::equal_to());
  }
}

TEST(DimsAtRandom, AgreeWithBruteForce) {
  SymbolTable table;
  std::vector<Tabulated> leaves{{table.add("a", {1, 6}, 2)}, {table.add("b", {0, 9}, 4)}, {table.add("c", {-3, 2}, 1)}};
  std::vector<Values> grid;
  for (int64_t i = 0; i < 360; ++i) {
    grid.push_back({1 + i % 6, i / 6 % 10, i / 60 - 3});
    for (int s = 0; s < 3; ++s) leaves[s].values.push_back(grid.back()[s]);
  }
  for (const int64_t number : {-2, 0, 1, 2, 3, 4}) leaves.push_back({number, Values(grid.size(), number)});

  std::mt19937 random(1);
  for (int round = 0; round < 1500; ++round) {
    std::vector<Tabulated> pool = leaves;
    for (int step = 0; step < 5; ++step) {
      const Tabulated a = step > 0 ? pool.back() : pool[random() % 3];
      const Tabulated b = pool[random() % pool.size()];
      const auto& [dim, values] = pool.emplace_back(combine(random(), a, b));
      const Dim reread = parse_dim(dim.text(), table);
      const bool at_most = provably_less_equal(a.dim, b.dim);
      const bool differ = provably_different(a.dim, b.dim);
      const Range range = dim.range();
      const int64_t divisor = dim.divisor();
      for (size_t i = 0; i < grid.size(); ++i) {
        const bool is_right = dim.evaluate(grid[i]) == values[i] && reread.evaluate(grid[i]) == values[i];
        const bool is_described =
            range.min <= values[i] && values[i] <= range.max && (divisor == 0 || values[i] % divisor == 0);
        const bool is_proved = (!at_most || a.values[i] <= b.values[i]) && (!differ || a.values[i] != b.values[i]);
        ASSERT_TRUE(is_right && is_described && is_proved)
            << dim.text() << " from " << a.dim.text() << " and " << b.dim.text();
      }
    }
  }
}

}  // namespace
}  // namespace ingot
