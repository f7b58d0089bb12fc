#include "plan/variants.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "backends/devices.h"
#include "backends/reference/evaluate.h"
#include "engine/codec.h"
#include "ir/text.h"
#include "plan/ladder.h"
#include "testing/engines.h"
#include "testing/tensors.h"

namespace ingot {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// The reference, but with a GPU's habit of being more efficient on more work.
class Sublinear final : public Backend {
 public:
  /// Each tactic then packs weights into this many bytes of its own.
  int64_t packed_bytes = 0;
  double least_us = 0;

  std::string target() const override { return reference().target(); }
  Graph lower(const Graph& graph) const override { return reference().lower(graph); }
  const FusionRules& fusion_rules() const override { return reference().fusion_rules(); }
  std::vector<Candidate> candidates(const Problem& problem, const TacticOptions& /*options*/) const override {
    return {{{"evaluate"}, std::max(least_us, 10 * std::sqrt(problem.outputs[0].type.count().typical()))}};
  }
  bool packs(const Choice& /*choice*/, int /*input*/) const override { return packed_bytes > 0; }
  Blob pack(const Choice& choice, int /*input*/, const Tensor& /*value*/) const override {
    return Blob::copy_of(
        std::string(packed_bytes, static_cast<char>(choice.problem->outputs[0].type.shape[0].typical())));
  }

 private:
  static const Backend& reference() { return reference_device()->backend(); }
};

Plan plan_of(const Graph& graph, const PlanOptions& options = {}, const Sublinear& backend = {}) {
  Plan plan = make_plan(graph, backend, options);
  ConstantPool pool;
  for (Blob& constant : plan.constants) constant = pool.intern(constant);
  add_variants(plan, graph, backend, options, pool);
  return plan;
}

std::vector<Ints> shapes_of(const Plan& plan) {
  std::vector<Ints> shapes;
  shapes.reserve(plan.variants.size());
  for (const Variant& variant : plan.variants) shapes.push_back(variant.symbols->typical_values());
  return shapes;
}

std::vector<Ints> rungs_of(std::string_view text) {
  const Graph graph = parse_graph(text);
  const Ladder ladder(graph);
  std::vector<Ints> rungs(ladder.size());
  for (int rung = 0; rung < ladder.size(); ++rung) rungs[rung] = ladder.graph_at(rung).symbols()->typical_values();
  return rungs;
}

constexpr std::string_view kBatches = R"(
  symbols(n in [1, 64] ~ 8)
  graph(%x: f32[n, 2]) {
    %w = f32[2, 10](1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, -1)
    %y = matmul(%x, %w)
    return %y
  })";

constexpr std::string_view kSequences = R"(
  symbols(n in [0, 6] ~ 2, s in [2, 12] ~ 4)
  graph(%x: f32[n, s, 2]) {
    %w = f32[2, 2](1, 2, 3, 4)
    %h = matmul(%x, %w)
    %y = softmax(%h)
    return %y
  })";

TEST(Ladder, MovesTheBatchFirst) {
  EXPECT_THAT(rungs_of(kSequences), ElementsAre(Ints{1, 2}, Ints{1, 3}, Ints{1, 4}, Ints{2, 4}, Ints{3, 4}, Ints{4, 4},
                                                Ints{6, 4}, Ints{6, 6}, Ints{6, 8}, Ints{6, 12}));
}

TEST(Ladder, LeavesOutShapesThatFailACheck) {
  EXPECT_THAT(rungs_of(R"(
    symbols(h in [4, 16] ~ 8, w in [4, 16] ~ 8)
    graph(%x: f32[1, h, w]) {
      check() {low = h, high = w, message = "it is not square"}
      check() {low = w, high = h, message = "it is not square"}
      %y = relu(%x)
      return %y
    })"),
              ElementsAre(Ints{4, 4}, Ints{6, 6}, Ints{8, 8}, Ints{12, 12}, Ints{16, 16}));
}

TEST(Variants, EachBatchRunsThePlanForTheNextPowerOfTwo) {
  const Plan plan = plan_of(parse_graph(kBatches), {.level = 2});
  for (int64_t n = 1; n <= 64; ++n) {
    const Dim& batch = programs_of(plan)[choose_program(plan, Ints{n})]->inputs[0].type.shape[0];
    EXPECT_EQ(batch.typical(), std::bit_ceil(static_cast<uint64_t>(n)));
    EXPECT_EQ(batch.is_constant(), n == 1);
  }
  EXPECT_EQ(plan.constants.size(), 1);
}

TEST(Variants, TheLevelLimitsThem) {
  const Graph graph = parse_graph(kBatches);
  EXPECT_THAT(shapes_of(plan_of(graph, {.level = 0})), IsEmpty());
  const Plan coarse = plan_of(graph, {.level = 1});
  EXPECT_THAT(shapes_of(coarse), ElementsAre(Ints{1}, Ints{64}));
  EXPECT_EQ(shapes_of(plan_of(graph, {.level = 0, .precedent = &coarse})), shapes_of(coarse));
}

TEST(Variants, ThoseThatNeedTooMuchMemoryAreLeftOut) {
  Sublinear backend;
  backend.packed_bytes = 40 << 20;
  const Plan plan = plan_of(parse_graph(kBatches), {.level = 1}, backend);
  EXPECT_THAT(shapes_of(plan), ElementsAre(Ints{1}));
  EXPECT_EQ(plan.constants.size(), 2);
  EXPECT_EQ(choose_program(plan, Ints{64}), 0);
}

TEST(Variants, NoneIsKeptForShapesThatAllTakeAsLong) {
  Sublinear backend;
  backend.least_us = 1e3;
  EXPECT_THAT(shapes_of(plan_of(parse_graph(kBatches), {}, backend)), ElementsAre(Ints{64}));
}

TEST(Variants, AStoredPlanIsRightAtEveryShape) {
  const Graph graph = parse_graph(kSequences);
  const Plan made = plan_of(graph);
  Context context(
      std::make_shared<Engine>(decode_plans(encode_plans({&made, 1})).front(), Placement{reference_device()}));
  std::set<const Program*> used;
  for (int64_t n = 0; n <= 6; ++n) {
    for (int64_t s = 2; s <= 12; ++s) {
      const std::vector<Tensor> inputs = random_inputs(graph, {{"n", n}, {"s", s}});
      EXPECT_TRUE(are_close(run(context, inputs), evaluate(graph, inputs), 1e-6)) << n << " x " << s;
      used.insert(context.program().get());
    }
  }
  EXPECT_EQ(used.size(), 10);
}

}  // namespace
}  // namespace ingot
