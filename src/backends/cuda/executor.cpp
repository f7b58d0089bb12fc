#include "backends/cuda/executor.h"

#include <algorithm>
#include <list>
#include <unordered_map>
#include <vector>

#include "backends/cuda/loaded_kernel.h"
#include "plan/trace.h"
#include "support/system.h"

namespace ingot::cuda {
namespace {

/// How many graphs one stretch of steps keeps, over all shapes.
constexpr size_t kMaxRecordings = 32;
/// Enough for double buffering. Further addresses are patched into the graph that was used least recently.
constexpr int kRecordingsPerShape = 2;

bool replays() { return environment_variable("INGOT_CUDA_GRAPH") != "0"; }

LoadedKernel& kernel_of(const BoundStep& step) { return static_cast<LoadedKernel&>(*step.kernel); }

void append_addresses(const Invocation& call, std::vector<void*>& addresses) {
  addresses.insert(addresses.end(), call.inputs.begin(), call.inputs.end());
  addresses.insert(addresses.end(), call.outputs.begin(), call.outputs.end());
  addresses.push_back(call.workspace);
}

struct Recording {
  std::vector<int64_t> symbols;
  std::vector<void*> addresses;
  CapturedGraph graph;  ///< Empty while these shapes have been seen only once.
  std::vector<std::vector<CapturedLaunch>> launches;
};

class GraphExecutor final : public Executor {
 public:
  GraphExecutor(CUcontext context, const Target& target) : context_(context), overlaps_(overlaps_launches(target)) {
    *status() = 0;
  }

  uint32_t* status() override { return static_cast<uint32_t*>(status_.get()); }

  void run(std::span<const BoundStep> steps, Stream stream) override {
    const ContextScope scope(context_);
    CUstreamCaptureStatus capturing;
    INGOT_CUDA(cuStreamIsCapturing, static_cast<CUstream>(stream), &capturing);
    const bool may_replay = replays_ && capturing == CU_STREAM_CAPTURE_STATUS_NONE && steps.size() > 1;
    if (const Recording* recording = may_replay ? find_recording(steps) : nullptr) {
      INGOT_CUDA(cuGraphLaunch, recording->graph.executable.get(), static_cast<CUstream>(stream));
    } else {
      launch(steps, stream, {overlaps_}, nullptr);
    }
  }

 private:
  static void launch(std::span<const BoundStep> steps, Stream stream, Chaining chaining, Recording* recording) {
    for (size_t i = 0; i < steps.size(); ++i) {
      chaining.wave_is_open &= steps[i].ordering->joins_wave;
      chaining.next_joins_wave = i + 1 < steps.size() && steps[i + 1].ordering->joins_wave;
      if (!steps[i].kernel) continue;
      Invocation call = steps[i].call;
      call.stream = stream;
      const TraceRange range(call);
      kernel_of(steps[i]).enqueue(call, chaining, recording ? &recording->launches[i] : nullptr);
    }
  }

  /// A graph that runs `steps` as they are bound now, or null if they are to be launched directly.
  const Recording* find_recording(std::span<const BoundStep> steps) {
    const std::span<const int64_t> symbols = steps.front().call.symbols;
    addresses_.clear();
    for (const BoundStep& step : steps) append_addresses(step.call, addresses_);

    std::list<Recording>& recordings = recordings_[steps.data()];  // The latest first.
    auto chosen = recordings.end();
    int same_shapes = 0;
    bool exact = false;
    for (auto entry = recordings.begin(); entry != recordings.end() && !exact; ++entry) {
      if (!std::ranges::equal(entry->symbols, symbols)) continue;
      ++same_shapes;
      chosen = entry;
      exact = entry->addresses == addresses_;
    }
    if (same_shapes == 0 || (!exact && chosen->graph.executable && same_shapes < kRecordingsPerShape)) {
      if (recordings.size() == kMaxRecordings) recordings.pop_back();
      recordings.push_front({{symbols.begin(), symbols.end()}});
      if (same_shapes == 0) return nullptr;
    } else {
      recordings.splice(recordings.begin(), recordings, chosen);
    }
    Recording& recording = recordings.front();
    if (!recording.graph.executable) {
      record(recording, steps);
    } else if (!exact) {
      patch(recording, steps);
    }
    return &recording;
  }

  void record(Recording& recording, std::span<const BoundStep> steps) {
    recording.launches.assign(steps.size(), {});
    KernelChain graph;
    launch(steps, nullptr, {.enabled = overlaps_, .graph = &graph}, &recording);
    recording.graph = graph.finish();
    recording.addresses = addresses_;
  }

  void patch(Recording& recording, std::span<const BoundStep> steps) {
    size_t end = 0;
    for (size_t i = 0; i < steps.size(); ++i) {
      const Invocation& call = steps[i].call;
      const auto now = std::span(addresses_).subspan(end, call.inputs.size() + call.outputs.size() + 1);
      const auto before = std::span(recording.addresses).subspan(end, now.size());
      end += now.size();
      if (steps[i].kernel && !std::ranges::equal(now, before)) {
        for (const CapturedLaunch& captured : recording.launches[i]) {
          kernel_of(steps[i]).patch(recording.graph.executable.get(), captured, call);
        }
      }
      std::ranges::copy(now, before.begin());
    }
  }

  CUcontext context_;
  bool replays_ = replays();
  bool overlaps_;
  Owned<void*> status_ = allocate_mapped(sizeof(uint32_t));
  std::unordered_map<const BoundStep*, std::list<Recording>> recordings_;
  std::vector<void*> addresses_;
};

}  // namespace

bool overlaps_launches(const Target& target) { return target.has_dependent_launch() && replays(); }

std::unique_ptr<Executor> make_graph_executor(CUcontext context, const Target& target) {
  const ContextScope scope(context);
  return std::make_unique<GraphExecutor>(context, target);
}

}  // namespace ingot::cuda
