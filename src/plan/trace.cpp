#include "plan/trace.h"

#include <nvtx3/nvToolsExt.h>

#include <utility>

namespace ingot {
namespace {

thread_local std::span<const std::string> labels;

}  // namespace

TraceRange::TraceRange(const std::string& name) { nvtxRangePushA(name.c_str()); }

TraceRange::TraceRange(const Invocation& call) {
  nvtxRangePushA(call.step < std::ssize(labels) ? labels[call.step].c_str() : "step");
}

TraceRange::~TraceRange() { nvtxRangePop(); }

StepLabels::StepLabels(std::span<const std::string> by_step) : outer_(std::exchange(labels, by_step)) {}
StepLabels::~StepLabels() { labels = outer_; }

}  // namespace ingot
