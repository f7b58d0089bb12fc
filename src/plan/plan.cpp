#include "plan/plan.h"

#include <algorithm>

namespace ingot {
namespace {

bool contains(const Range& range, int64_t value) { return value >= range.min && value <= range.max; }

/// Only symbols of the inputs are narrowed, so those that have no value yet are passed over.
bool admits(const Plan& plan, const Variant& variant, std::span<const int64_t> symbols) {
  const std::span<const Dim> own = plan.symbols->all(), narrowed = variant.symbols->all();
  for (size_t id = 0; id < std::min(own.size(), narrowed.size()); ++id) {
    const Range& range = narrowed[id].symbol()->range;
    if (range != own[id].symbol()->range && !contains(range, symbols[id])) return false;
  }
  return true;
}

}  // namespace

std::vector<const Program*> programs_of(const Plan& plan) {
  std::vector<const Program*> programs{&plan.program};
  for (const Variant& variant : plan.variants) programs.push_back(&variant.program);
  return programs;
}

int choose_program(const Plan& plan, std::span<const int64_t> symbols) {
  const int64_t work = plan.work.evaluate(symbols);
  const auto found = std::ranges::find_if(plan.variants, [&](const Variant& variant) {
    return contains(variant.work, work) && admits(plan, variant, symbols);
  });
  return found == plan.variants.end() ? 0 : 1 + static_cast<int>(found - plan.variants.begin());
}

int64_t arena_bytes(const Plan& plan) {
  int64_t most = plan.program.arena_bytes;
  for (const Variant& variant : plan.variants) most = std::max(most, variant.program.arena_bytes);
  return most;
}

}  // namespace ingot
