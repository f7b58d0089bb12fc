#include "plan/planner.h"

#include <algorithm>

#include "plan/arena.h"
#include "plan/fusion.h"
#include "plan/schedule.h"
#include "plan/steps.h"
#include "plan/tuner.h"
#include "plan/weights.h"

namespace ingot {
namespace {

void give_workspace(Program& program, Step& step, const Dim& bytes) {
  if (bytes == 0) return;
  step.workspace = {static_cast<int>(program.buffers.size())};
  program.buffers.push_back({Buffer::Kind::arena, 0, bytes});
}

void assign_tactics(Program& root, const Backend& backend, const PlanOptions& options) {
  std::vector<Step*> steps;
  std::vector<Program*> owners;
  for_each_program(root, [&](Program& program) {
    for (Step& step : program.steps) {
      const Node* core = step.problem.core();
      const bool is_one_kernel = core && core->op.is<Loop>() && step.regions.empty();
      if (core && is_run_by_runtime(core->op) && !is_one_kernel) continue;
      steps.push_back(&step);
      owners.push_back(&program);
    }
  });
  const std::vector<Candidate> winners = choose_tactics(steps, backend, options);
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i]->tactic = winners[i].tactic;
    steps[i]->time_us = winners[i].estimate_us;
    give_workspace(*owners[i], *steps[i], winners[i].workspace);
  }
}

/// The program's regions already have their arenas.
void lay_out(Program& program, int wave_width, const Log& log) {
  for (Step& step : program.steps) {
    if (step.runs_on_device()) continue;
    const auto* plugin = step.problem.core()->op.as<Plugin>();
    Dim bytes = plugin ? plugin->workspace : 0;
    for (const Program& region : step.regions) bytes = max(bytes, region.arena_bytes);
    give_workspace(program, step, bytes);
  }
  if (wave_width > 1) form_waves(program, wave_width);
  const int64_t live_bytes = plan_arena(program);
  log.verbose("the arena has {} bytes, of which at most {} are live at once", program.arena_bytes, live_bytes);
}

CodeStore compile_steps(const Program& root, const Backend& backend) {
  std::vector<Choice> choices;
  for_each_program(root, [&](const Program& program) {
    for (const Step& step : program.steps) {
      if (step.runs_on_device()) choices.push_back({&step.problem, step.tactic});
    }
  });
  CodeStore code;
  backend.compile(choices, code);
  return code;
}

}  // namespace

Plan make_plan(const Graph& graph, const Backend& backend, const PlanOptions& options) {
  Plan plan{backend.target(), graph.symbols()};
  std::vector<Tensor> constants;
  plan.program = form_steps(backend.lower(graph), backend.fusion_rules(), constants);
  assign_tactics(plan.program, backend, options);
  const int wave_width = backend.overlaps_steps() ? options.max_lanes : 1;
  for_each_program(plan.program, [&](Program& program) { lay_out(program, wave_width, options.log); });
  plan.code = compile_steps(plan.program, backend);
  store_weights(plan, constants, backend, options.known_constants);
  return plan;
}

}  // namespace ingot
