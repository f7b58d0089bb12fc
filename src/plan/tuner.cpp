#include "plan/tuner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "plan/steps.h"
#include "support/error.h"
#include "support/hash.h"

namespace ingot {
namespace {

/// For each optimization level: how many of our own candidates are timed for a problem, at least and at most. Between
/// those, the problems share a budget, since compiling the candidates is most of a build.
struct Effort {
  size_t fewest, most, budget;
};
constexpr Effort kEfforts[] = {{1, 1, 0}, {2, 4, 60}, {2, 8, 120}, {3, 16, 210}, {8, 32, 800}, {48, 48, 0}};

/// A library's time counts this much more: choosing it ties the plan to that library.
constexpr double kLibraryMargin = 1.03;
/// Where shapes vary it counts more still, since a library takes the host's time to prepare for each new one.
constexpr double kDynamicLibraryMargin = 1.12;

/// The candidates for one problem, which may occur in several steps.
struct Contest {
  const Step* step;
  std::string key;
  std::vector<Candidate> candidates;  ///< The winner first, once there is one.
  bool decided = false;
};

std::string describe(const Step& step) {
  const Node* core = step.problem.core();
  return fmt::format("{} for [{}]", core ? core->op.name() : "pointwise", fmt::join(step.sources, ", "));
}

TacticOptions allowed_for(const Step& step, TacticOptions options) {
  options.tf32 &= std::ranges::none_of(step.problem.group->nodes(), [](const Node* node) { return node->notes.exact; });
  return options;
}

/// Makes a recorded decision the winner, if the back end still offers it.
bool follow(Contest& contest, const std::optional<TimingCache::Entry>& entry) {
  if (!entry) return false;
  const auto found = std::ranges::find(contest.candidates, entry->tactic, &Candidate::tactic);
  if (found == contest.candidates.end()) return false;
  found->estimate_us = entry->time_us;
  contest.candidates = {*found};
  return true;
}

/// Keeps the candidates that are worth timing. A library has to prove itself, so it is never chosen unmeasured.
void shortlist(Contest& contest, const TimingCache& precedents, size_t problems, const PlanOptions& options) {
  std::erase_if(contest.candidates, [&](const Candidate& candidate) {
    return candidate.workspace.range().max > options.tactics.workspace_limit;
  });
  contest.decided = follow(contest, precedents.find(contest.key)) ||
                    (options.cache && follow(contest, options.cache->find(contest.key)));
  if (contest.decided) return;

  const int level = options.device ? std::clamp<int>(options.level, 0, std::size(kEfforts) - 1) : 0;
  const Effort& effort = kEfforts[level];
  const size_t contenders = std::clamp(effort.budget / problems, effort.fewest, effort.most);
  auto libraries = std::ranges::stable_partition(contest.candidates, std::logical_not{}, &Candidate::library);
  const size_t own = libraries.begin() - contest.candidates.begin();
  if (level == 0 && own > 0) contest.candidates.resize(own);
  contest.candidates.erase(contest.candidates.begin() + std::min(own, contenders), contest.candidates.begin() + own);
  contest.decided = level == 0 || contest.candidates.size() < 2;
}

void decide(Contest& contest, const CodeStore& code, const PlanOptions& options) {
  const std::vector<double> times = options.device->measure(contest.step->problem, contest.candidates, code);
  if (times.empty()) return;
  for (size_t i = 0; i < times.size(); ++i) {
    Candidate& candidate = contest.candidates[i];
    options.log.verbose("{}: {} takes {:.2f} us, estimated {:.2f}", describe(*contest.step), candidate.tactic, times[i],
                        candidate.estimate_us);
    candidate.estimate_us = times[i];
  }
  const bool is_static = std::ranges::all_of(contest.step->problem.inputs,
                                             [](const Operand& input) { return input.type.count().is_constant(); });
  const double margin = is_static ? kLibraryMargin : kDynamicLibraryMargin;
  std::ranges::stable_sort(contest.candidates, {}, [&](const Candidate& candidate) {
    return candidate.estimate_us * (candidate.library ? margin : 1);
  });
  const Candidate& winner = contest.candidates.front();
  if (std::isinf(winner.estimate_us)) {
    throw Error(ErrorCode::kExecution, "no tactic ran correctly on this device: {}", describe(*contest.step));
  }
  if (options.cache) options.cache->insert(contest.key, {winner.tactic, winner.estimate_us});
}

void run_contests(std::span<Contest> contests, const Backend& backend, const PlanOptions& options) {
  std::vector<Contest*> open;
  std::vector<Choice> choices;
  for (Contest& contest : contests) {
    if (!contest.decided) open.push_back(&contest);
    for (const Candidate& candidate : contest.candidates) choices.push_back({&contest.step->problem, candidate.tactic});
  }
  if (open.empty()) return;

  const Progress progress = options.progress ? options.progress : [](std::string_view, int64_t, int64_t) {};
  progress("Compiling candidates", 0, 1);
  CodeStore code;
  backend.compile(choices, code);
  progress("Compiling candidates", 1, 1);
  for (int64_t i = 0; i < std::ssize(open); ++i) {
    progress("Timing candidates", i, std::ssize(open));
    decide(*open[i], code, options);
  }
  progress("Timing candidates", std::ssize(open), std::ssize(open));
}

void record_decisions(const Plan& plan, const auto& key_of, TimingCache& decisions) {
  for (const Program* root : programs_of(plan)) {
    for_each_program(*root, [&](const Program& program) {
      for (const Step& step : program.steps) {
        if (step.runs_on_device()) decisions.insert(key_of(step), {step.tactic, step.time_us});
      }
    });
  }
}

}  // namespace

std::vector<Candidate> choose_tactics(std::span<Step* const> steps, const Backend& backend,
                                      const PlanOptions& options) {
  const std::string device = options.device ? options.device->name() : "";
  const auto key_of = [&](const Step& step) {
    const TacticOptions allowed = allowed_for(step, options.tactics);
    return digest(fmt::format("{} {} {} {} {}\n{}", device, backend.target(), allowed.tf32, allowed.cublas,
                              allowed.cudnn, step.problem.key()));
  };
  TimingCache precedents;
  if (options.precedent) record_decisions(*options.precedent, key_of, precedents);

  std::vector<Contest> contests;
  std::unordered_map<std::string, size_t> by_key;
  std::vector<size_t> contest_of;
  std::vector<std::string> refused;
  for (const Step* step : steps) {
    std::string key = key_of(*step);
    const auto [entry, is_new] = by_key.emplace(key, contests.size());
    if (is_new)
      contests.push_back(
          {step, std::move(key), backend.candidates(step->problem, allowed_for(*step, options.tactics))});
    contest_of.push_back(entry->second);
  }
  for (Contest& contest : contests) shortlist(contest, precedents, contests.size(), options);
  for (size_t i = 0; i < steps.size(); ++i) {
    if (contests[contest_of[i]].candidates.empty()) refused.push_back(describe(*steps[i]));
  }
  if (!refused.empty()) unsupported("{} has no kernel for:\n  {}", backend.target(), fmt::join(refused, "\n  "));

  run_contests(contests, backend, options);
  std::vector<Candidate> winners;
  winners.reserve(contest_of.size());
  for (const size_t index : contest_of) winners.push_back(contests[index].candidates.front());
  return winners;
}

}  // namespace ingot
