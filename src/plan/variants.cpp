#include "plan/variants.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include "plan/ladder.h"
#include "plan/steps.h"
#include "support/error.h"

namespace ingot {
namespace {

/// For each optimization level: how many further shapes are planned at most, and the level that they are tuned at.
/// That is lower than the typical shape's, since compiling candidates is most of a build.
struct Effort {
  int attempts, level;
};
constexpr Effort kEfforts[] = {{0, 0}, {2, 0}, {4, 1}, {7, 1}, {10, 2}, {14, 3}};

const Effort& effort_at(int level) { return kEfforts[std::clamp<int>(level, 0, std::size(kEfforts) - 1)]; }

/// No plan is made between two that can lose no more than this factor to it.
constexpr double kTolerableLoss = 1.12;

/// Variants may add as much device memory as the plan needs without them, within these bounds.
constexpr int64_t kLeastAllowance = int64_t{64} << 20, kMostAllowance = int64_t{512} << 20;

double total_us(const Program& root) {
  double total = 1;  // A launch, so that no time is zero.
  for_each_program(root, [&](const Program& program) {
    for (const Step& step : program.steps) total += step.time_us;
  });
  return total;
}

/// A plugin may keep state from run to run, which several programs would divide among their copies of it.
bool has_plugins(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    const auto in_region = [](const Region& region) { return has_plugins(*region); };
    return node->op.is<Plugin>() || std::ranges::any_of(node->op.regions(), in_region);
  });
}

/// Plans rungs of the ladder, and keeps those that fit in the memory allowed.
class VariantPlanner {
 public:
  VariantPlanner(Plan& plan, const Ladder& ladder, const Backend& backend, const PlanOptions& options,
                 ConstantPool& pool)
      : plan_(plan), ladder_(ladder), backend_(backend), options_(options), pool_(pool) {
    options_.known_constants = &pool;
    options_.level = effort_at(options.level).level;
    times_[ladder.typical_rung()] = total_us(plan.program);
    int64_t bytes = plan.program.arena_bytes;
    for (const auto [index, constant] : plan.constants | std::views::enumerate) {
      if (indices_.try_emplace({constant.data(), constant.size()}, index).second) bytes += std::ssize(constant.bytes());
    }
    allowance_ = std::clamp(bytes, kLeastAllowance, kMostAllowance);
  }

  /// The ends of the ladder come first, and then the middle of whichever gap may lose most.
  std::optional<int> next_rung() const {
    for (const int end : {0, ladder_.size() - 1}) {
      if (!times_.contains(end)) return end;
    }
    std::optional<int> next;
    double worst = kTolerableLoss;
    for (const auto [low, high] : times_ | std::views::keys | std::views::pairwise) {
      if (high - low < 2 || possible_loss(low, high) <= worst) continue;
      worst = possible_loss(low, high);
      next = (low + high) / 2;
    }
    return next;
  }

  void attempt(int rung) {
    times_[rung] = times_.at(ladder_.typical_rung());  // Until it is known better.
    try {
      Plan variant = make_plan(ladder_.graph_at(rung), backend_, options_);
      times_[rung] = total_us(variant.program);
      const int64_t bytes = added_bytes(variant);
      const bool fits = bytes <= allowance_;
      options_.log.verbose("the variant for {} takes {:.0f} us and {} more bytes{}", variant.symbols->typical_values(),
                           times_[rung], bytes, fits ? "" : ", which is too many");
      if (fits) keep(rung, std::move(variant));
    } catch (const Error& error) {
      // The plan's own program serves every shape, so a variant that cannot be had is no failure.
      if (error.code() != ErrorCode::kOutOfMemory && error.code() != ErrorCode::kUnsupported) throw;
      options_.log.verbose("a variant is left out: {}", error.what());
    }
  }

  /// Each variant takes the work from where the program below it ends.
  void finish() && {
    for (auto& [rung, variant] : kept_) {
      variant.work.min = plan_.variants.empty() ? 0 : plan_.variants.back().work.max + 1;
      if (rung > ladder_.typical_rung()) {
        variant.work.min = std::max(variant.work.min, ladder_.limit_of(ladder_.typical_rung()) + 1);
      }
      variant.work.max = ladder_.limit_of(rung);
      plan_.variants.push_back(std::move(variant));
    }
    if (!plan_.variants.empty()) plan_.work = ladder_.work();
  }

 private:
  /// What a shape between two rungs may lose by running the higher one's program. It cannot be faster than the lower
  /// rung, nor more efficient than the higher.
  double possible_loss(int low, int high) const {
    const double slower = times_.at(high) / times_.at(low);
    const double larger = static_cast<double>(ladder_.work_at(high)) / static_cast<double>(ladder_.work_at(low));
    return std::min(slower, larger / slower);
  }

  int64_t arena_growth(const Plan& variant) const {
    return std::max<int64_t>(variant.program.arena_bytes - arena_bytes_, 0);
  }

  int64_t added_bytes(const Plan& variant) const {
    int64_t bytes = arena_growth(variant);
    for (const Blob& constant : variant.constants) bytes += pool_.holds(constant) ? 0 : std::ssize(constant.bytes());
    return bytes;
  }

  void keep(int rung, Plan variant) {
    allowance_ -= added_bytes(variant);
    arena_bytes_ += arena_growth(variant);
    for_each_program(variant.program, [&](Program& program) {
      for (Buffer& buffer : program.buffers) {
        if (buffer.kind == Buffer::Kind::constant) buffer.index = index_of(variant.constants[buffer.index]);
      }
    });
    plan_.code.merge(variant.code);
    kept_[rung] = {.symbols = variant.symbols, .program = std::move(variant.program)};
  }

  /// Among the plan's constants, which it joins if it is new.
  int64_t index_of(const Blob& constant) {
    const Blob shared = pool_.intern(constant);
    const auto [entry, is_new] = indices_.try_emplace({shared.data(), shared.size()}, plan_.constants.size());
    if (is_new) plan_.constants.push_back(shared);
    return entry->second;
  }

  Plan& plan_;
  const Ladder& ladder_;
  const Backend& backend_;
  PlanOptions options_;
  ConstantPool& pool_;
  std::map<std::pair<const std::byte*, size_t>, int64_t> indices_;
  int64_t allowance_ = 0;
  int64_t arena_bytes_ = plan_.program.arena_bytes;
  std::map<int, double> times_;  ///< Of the rungs that were attempted, in microseconds.
  std::map<int, Variant> kept_;
};

}  // namespace

void add_variants(Plan& plan, const Graph& graph, const Backend& backend, const PlanOptions& options,
                  ConstantPool& pool) {
  const int attempts = effort_at(options.level).attempts;
  const bool is_wanted = options.precedent ? !options.precedent->variants.empty() : attempts > 0;
  if (!is_wanted || graph.symbols()->all().empty() || has_plugins(graph)) return;

  const Ladder ladder(graph);
  VariantPlanner planner(plan, ladder, backend, options, pool);
  if (options.precedent) {
    const auto limits = options.precedent->variants | std::views::transform([](auto& each) { return each.work.max; });
    for (int rung = 0; rung < ladder.size(); ++rung) {
      if (rung != ladder.typical_rung() && std::ranges::contains(limits, ladder.limit_of(rung))) planner.attempt(rung);
    }
  } else {
    for (int attempt = 0; attempt < attempts; ++attempt) {
      if (const std::optional<int> rung = planner.next_rung()) planner.attempt(*rung);
    }
  }
  std::move(planner).finish();
}

}  // namespace ingot
