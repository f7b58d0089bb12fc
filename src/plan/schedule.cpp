#include "plan/schedule.h"

#include <algorithm>
#include <set>
#include <vector>

namespace ingot {
namespace {

/// A longer step keeps the whole device busy, so running another beside it only costs memory.
constexpr double kShortStepUs = 25;

/// For each step, the later ones that must wait for it. Before memory is shared each byte is written once, so a step
/// waits only for the writers of the buffers that it reads.
std::vector<std::vector<int>> find_successors(const Program& program) {
  std::vector<std::vector<int>> successors(program.steps.size());
  std::vector<std::vector<int>> writers(program.buffers.size());
  int barrier = -1;
  for (int index = 0; index < std::ssize(program.steps); ++index) {
    const Step& step = program.steps[index];
    std::set<int> before;
    if (barrier >= 0) before.insert(barrier);
    for (const Location& input : step.inputs) before.insert(writers[input.buffer].begin(), writers[input.buffer].end());
    if (!step.runs_on_device()) {
      while (++barrier < index) before.insert(barrier);
    }
    for (const int earlier : before) successors[earlier].push_back(index);
    for (const Location& output : step.outputs) writers[output.buffer].push_back(index);
  }
  return successors;
}

}  // namespace

void form_waves(Program& program, int width) {
  std::vector<Step>& steps = program.steps;
  const std::vector<std::vector<int>> successors = find_successors(program);
  std::vector<int> blockers(steps.size());
  for (const auto& later : successors) {
    for (const int index : later) ++blockers[index];
  }
  std::set<int> ready;
  for (int index = 0; index < std::ssize(steps); ++index) {
    if (blockers[index] == 0) ready.insert(index);
  }

  auto is_short = [&](int index) { return steps[index].runs_on_device() && steps[index].time_us < kShortStepUs; };
  std::vector<Step> ordered;
  while (!ready.empty()) {
    std::vector<int> wave{*ready.begin()};
    for (auto next = std::next(ready.begin()); next != ready.end() && std::ssize(wave) < width; ++next) {
      if (!is_short(wave.front()) || !is_short(*next)) break;
      wave.push_back(*next);
    }
    for (const int index : wave) {
      ready.erase(index);
      for (const int later : successors[index]) {
        if (--blockers[later] == 0) ready.insert(later);
      }
      steps[index].ordering.joins_wave = index != wave.front();
      ordered.push_back(std::move(steps[index]));
    }
  }
  steps = std::move(ordered);
}

}  // namespace ingot
