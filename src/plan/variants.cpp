#include "plan/variants.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <ranges>
#include <set>

#include "plan/ladder.h"
#include "plan/steps.h"
#include "support/error.h"

namespace ingot {
namespace {

/// For each optimization level: how many further shapes are planned, at least and at most. Between those they share a
/// budget of kernels, since compiling is most of a build. For the same reason they are tuned at a lower level.
struct Effort {
  int fewest, most, budget, level;
};
constexpr Effort kEfforts[] = {{0, 0, 0, 0},    {2, 2, 0, 0},     {3, 6, 80, 1},
                               {6, 12, 160, 1}, {12, 16, 400, 2}, {24, 24, 0, 3}};

const Effort& effort_at(int level) { return kEfforts[std::clamp<int>(level, 0, std::size(kEfforts) - 1)]; }

/// No plan is made between two that can lose no more than this factor to it.
constexpr double kTolerableLoss = 1.12;
/// A gap whose ends differ in work by more than this factor has a power of two in it.
constexpr double kWideGap = 2.5;
/// A variant is worth its memory if it may be faster by this factor.
constexpr double kLeastGain = 1.06;
/// Tactics for eight times the work are taken to lose up to a quarter: eight to this power.
constexpr double kMisfit = 0.11;

/// Variants may add as much device memory as the plan needs without them, within these bounds.
constexpr int64_t kLeastAllowance = int64_t{64} << 20, kMostAllowance = int64_t{512} << 20;

/// Each attempt lowers and packs the weights again. Past this size, that takes a build too much time and host memory.
constexpr int64_t kMostWeightBytes = int64_t{1} << 30;

int64_t weight_bytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const Blob& constant : plan.constants) bytes += std::ssize(constant.bytes());
  return bytes;
}

double total_us(const Program& root) {
  double total = 1;  // A launch, so that no time is zero.
  for_each_program(root, [&](const Program& program) {
    for (const Step& step : program.steps) total += step.time_us;
  });
  return total;
}

/// Plugins and random operators keep state from run to run, which several programs would divide among them.
bool keeps_state(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    const auto in_region = [](const Region& region) { return keeps_state(*region); };
    return node->op.is<Plugin, RandomKey>() || std::ranges::any_of(node->op.regions(), in_region);
  });
}

/// Plans rungs of the ladder, and keeps those that fit in the memory allowed.
class VariantPlanner {
 public:
  VariantPlanner(const Plan& plan, const Ladder& ladder, const Backend& backend, PlanOptions options, ConstantPool pool)
      : ladder_(ladder),
        backend_(backend),
        options_(std::move(options)),
        pool_(std::move(pool)),
        arena_bytes_(plan.program.arena_bytes) {
    options_.known_constants = &pool_;
    options_.level = effort_at(options_.level).level;
    times_[ladder.typical_rung()] = total_us(plan.program);
    allowance_ = std::clamp(arena_bytes_ + weight_bytes(plan), kLeastAllowance, kMostAllowance);
  }

  /// The ends of the ladder come first, and then the middle of whichever gap may lose most, the wide gaps first.
  std::optional<int> next_rung() const {
    for (const int end : {0, ladder_.size() - 1}) {
      if (!times_.contains(end)) return end;
    }
    std::optional<int> next;
    std::pair<bool, double> worst;
    for (const auto [low, high] : times_ | std::views::keys | std::views::pairwise) {
      const std::pair urgency(growth(low, high) > kWideGap, possible_loss(low, high));
      if (high - low < 2 || urgency.second <= kTolerableLoss || urgency <= worst) continue;
      worst = urgency;
      next = ladder_.between(low, high);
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
      if (!fits) return;
      allowance_ -= bytes;
      arena_bytes_ = std::max(arena_bytes_, variant.program.arena_bytes);
      for (Blob& constant : variant.constants) constant = pool_.intern(constant);
      kept_.emplace(rung, std::move(variant));
    } catch (const Error& error) {
      // The plan's own program serves every shape, so a variant that cannot be had is no failure.
      if (error.code() != ErrorCode::kOutOfMemory && error.code() != ErrorCode::kUnsupported) throw;
      options_.log.verbose("a variant is left out: {}", error.what());
    }
  }

  /// Drops those whose shapes the next program up runs about as fast, since it takes no longer even for its own.
  void drop_needless() {
    std::set<int> rungs{ladder_.typical_rung()};
    for (const int rung : kept_ | std::views::keys) rungs.insert(rung);
    std::optional<int> above;
    for (const int rung : rungs | std::views::reverse) {
      const bool is_needless = above && times_.at(*above) < times_.at(rung) * kLeastGain;
      if (!is_needless || kept_.erase(rung) == 0) above = rung;
    }
  }

  /// By rung.
  std::map<int, Plan> take() && { return std::move(kept_); }

 private:
  double growth(int low, int high) const {
    return static_cast<double>(ladder_.work_at(high)) / static_cast<double>(ladder_.work_at(low));
  }

  /// What a shape between two rungs may lose by running the higher one's program. It cannot be faster than the lower
  /// rung, nor much more efficient than the higher. But over a wide gap, tiles that fit one shape ill fit another.
  double possible_loss(int low, int high) const {
    const double slower = times_.at(high) / times_.at(low);
    const double larger = growth(low, high);
    return std::min(slower, std::max(larger / slower, std::pow(larger, kMisfit)));
  }

  int64_t added_bytes(const Plan& variant) const {
    int64_t bytes = std::max<int64_t>(variant.program.arena_bytes - arena_bytes_, 0);
    for (const Blob& constant : variant.constants) bytes += pool_.holds(constant) ? 0 : std::ssize(constant.bytes());
    return bytes;
  }

  const Ladder& ladder_;
  const Backend& backend_;
  PlanOptions options_;
  ConstantPool pool_;
  int64_t arena_bytes_;
  int64_t allowance_ = 0;
  std::map<int, double> times_;  ///< Of the rungs that were attempted, in microseconds.
  std::map<int, Plan> kept_;
};

/// Makes the plans, which are by rung, variants of `plan`. Each takes the work from where the program below it ends.
void adopt(Plan& plan, std::map<int, Plan> variants, const Ladder& ladder, ConstantPool& pool) {
  std::map<std::pair<const std::byte*, size_t>, int64_t> indices;
  for (const auto [index, constant] : plan.constants | std::views::enumerate) {
    indices.try_emplace({constant.data(), constant.size()}, index);
  }
  const auto index_of = [&](const Blob& constant) {
    const auto [entry, is_new] = indices.try_emplace({constant.data(), constant.size()}, plan.constants.size());
    if (is_new) plan.constants.push_back(pool.intern(constant));
    return entry->second;
  };

  int64_t least_work = 0;
  for (auto& [rung, variant] : variants) {
    for_each_program(variant.program, [&](Program& program) {
      for (Buffer& buffer : program.buffers) {
        if (buffer.kind == Buffer::Kind::constant) buffer.index = index_of(variant.constants[buffer.index]);
      }
    });
    plan.code.merge(variant.code);
    if (!plan.variants.empty()) least_work = plan.variants.back().work.max + 1;
    if (rung > ladder.typical_rung()) least_work = std::max(least_work, ladder.limit_of(ladder.typical_rung()) + 1);
    plan.variants.push_back({{least_work, ladder.limit_of(rung)}, variant.symbols, std::move(variant.program)});
    plan.work = ladder.work();
  }
}

}  // namespace

void add_variants(Plan& plan, const Graph& graph, const Backend& backend, const PlanOptions& options,
                  ConstantPool& pool) {
  const Effort& effort = effort_at(options.level);
  const int attempts = std::clamp(effort.budget / std::max<int>(plan.code.size(), 1), effort.fewest, effort.most);
  const bool is_wanted = options.precedent ? !options.precedent->variants.empty() : attempts > 0;
  if (!is_wanted || graph.symbols()->all().empty() || keeps_state(graph) || weight_bytes(plan) > kMostWeightBytes)
    return;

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
    planner.drop_needless();
  }
  adopt(plan, std::move(planner).take(), ladder, pool);
}

}  // namespace ingot
