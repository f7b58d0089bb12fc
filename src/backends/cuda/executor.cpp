#include "backends/cuda/executor.h"

#include <algorithm>
#include <list>
#include <map>
#include <optional>
#include <ranges>
#include <unordered_map>
#include <vector>

#include "backends/cuda/loaded_kernel.h"
#include "plan/rehearser.h"
#include "plan/trace.h"
#include "support/system.h"

namespace ingot::cuda {
namespace {

/// How many graphs one stretch of steps keeps, over all shapes.
constexpr size_t kMaxRecordings = 32;
/// Enough for double buffering. Further addresses are patched into the graph that was used least recently.
constexpr int kRecordingsPerShape = 2;
/// Making a graph costs about as much as patching one this many times.
constexpr int kMissesBeforeRecording = 8;
constexpr size_t kMaxCountedShapes = 1024;

bool replays() { return environment_variable("INGOT_CUDA_GRAPH") != "0"; }

LoadedKernel& kernel_of(const BoundStep& step) { return static_cast<LoadedKernel&>(*step.kernel); }

void append_addresses(const Invocation& call, std::vector<void*>& addresses) {
  addresses.insert(addresses.end(), call.inputs.begin(), call.inputs.end());
  addresses.insert(addresses.end(), call.outputs.begin(), call.outputs.end());
  addresses.push_back(call.workspace);
}

void launch(std::span<const BoundStep> steps, Stream stream, Chaining chaining,
            std::span<std::vector<CapturedLaunch>> captured = {}) {
  for (size_t i = 0; i < steps.size(); ++i) {
    chaining.wave_is_open &= steps[i].ordering->joins_wave;
    chaining.next_joins_wave = i + 1 < steps.size() && steps[i + 1].ordering->joins_wave;
    if (!steps[i].kernel) continue;
    Invocation call = steps[i].call;
    call.stream = stream;
    const TraceRange range(call);
    kernel_of(steps[i]).enqueue(call, chaining, captured.empty() ? nullptr : &captured[i]);
  }
}

/// One run of a stretch of steps.
struct Request {
  std::span<const BoundStep> steps;
  std::span<void* const> addresses;  ///< Those of all steps, in the order of append_addresses.

  std::span<const int64_t> symbols() const { return steps.front().call.symbols; }
};

/// A graph of one stretch, and the shapes and addresses that its nodes have now.
class Recording {
 public:
  Recording(const Request& request, bool overlaps) : launches_(request.steps.size()) {
    KernelChain chain;
    launch(request.steps, nullptr, {.enabled = overlaps, .graph = &chain}, launches_);
    graph_ = chain.finish();
    remember(request);
  }

  CUgraphExec executable() const { return graph_.executable.get(); }
  bool has_shapes_of(const Request& request) const {
    return is_whole_ && std::ranges::equal(symbols_, request.symbols());
  }
  bool runs(const Request& request) const {
    return has_shapes_of(request) && std::ranges::equal(addresses_, request.addresses);
  }

  /// Rewrites the nodes that `request` differs in. Fails if other launches are empty at its shapes than were here.
  bool patch(const Request& request) {
    const bool same_shapes = has_shapes_of(request);
    is_whole_ = false;
    size_t end = 0;
    for (const auto& [step, captured] : std::views::zip(request.steps, launches_)) {
      const auto now = request.addresses.subspan(end, step.call.inputs.size() + step.call.outputs.size() + 1);
      const bool is_same = same_shapes && std::ranges::equal(now, std::span(addresses_).subspan(end, now.size()));
      end += now.size();
      if (is_same) continue;
      if (!(step.kernel ? kernel_of(step).patch(executable(), captured, step.call) : captured.empty())) return false;
    }
    remember(request);
    return true;
  }

 private:
  void remember(const Request& request) {
    symbols_.assign(request.symbols().begin(), request.symbols().end());
    addresses_.assign(request.addresses.begin(), request.addresses.end());
    is_whole_ = true;
  }

  CapturedGraph graph_;
  std::vector<std::vector<CapturedLaunch>> launches_;  ///< By step.
  std::vector<int64_t> symbols_;
  std::vector<void*> addresses_;
  bool is_whole_ = false;  ///< No patch has stopped halfway.
};

/// The graphs of one stretch of steps. Shapes that recur get their own, and all others take turns at a spare one.
class Stretch {
 public:
  explicit Stretch(bool overlaps) : overlaps_(overlaps) {}

  const Recording& make_spare(const Request& request) { return spare_.emplace(request, overlaps_); }

  /// A graph that does what is asked, or null if the steps are to be launched directly.
  const Recording* find(const Request& request) {
    if (spare_ && spare_->runs(request)) return &*spare_;
    if (const Recording* own = find_own(request)) return own;
    if (!spare_) return std::exchange(has_run_, true) ? &make_spare(request) : nullptr;

    if (misses_.size() == kMaxCountedShapes) misses_.clear();
    if (++misses_[{request.symbols().begin(), request.symbols().end()}] % kMissesBeforeRecording == 0) {
      return &record(request);
    }
    return spare_->patch(request) ? &*spare_ : nullptr;
  }

 private:
  /// Null if these shapes have no graph of their own.
  const Recording* find_own(const Request& request) {
    auto chosen = own_.end();
    int same_shapes = 0;
    for (auto entry = own_.begin(); entry != own_.end(); ++entry) {
      if (!entry->has_shapes_of(request)) continue;
      ++same_shapes;
      chosen = entry;
      if (entry->runs(request)) return &to_front(entry);
    }
    if (same_shapes == 0) return nullptr;
    if (same_shapes < kRecordingsPerShape) return &record(request);
    return chosen->patch(request) ? &to_front(chosen) : nullptr;
  }

  Recording& to_front(std::list<Recording>::iterator entry) {
    own_.splice(own_.begin(), own_, entry);
    return *entry;
  }

  const Recording& record(const Request& request) {
    if (own_.size() == kMaxRecordings) own_.pop_back();
    return own_.emplace_front(request, overlaps_);
  }

  bool overlaps_;
  bool has_run_ = false;
  std::optional<Recording> spare_;
  std::list<Recording> own_;                    ///< The latest first.
  std::map<std::vector<int64_t>, int> misses_;  ///< By symbols.
};

class GraphExecutor final : public Executor, public Rehearser {
 public:
  GraphExecutor(CUcontext context, const Target& target) : context_(context), overlaps_(overlaps_launches(target)) {
    *status() = 0;
  }

  uint32_t* status() override { return static_cast<uint32_t*>(status_.get()); }

  void run(std::span<const BoundStep> steps, Stream stream) override {
    const ContextScope scope(context_);
    CUstreamCaptureStatus capturing;
    INGOT_CUDA(cuStreamIsCapturing, static_cast<CUstream>(stream), &capturing);
    const bool may_replay = is_worth_a_graph(steps) && capturing == CU_STREAM_CAPTURE_STATUS_NONE;
    if (const Recording* recording = may_replay ? stretch_of(steps).find(request_for(steps)) : nullptr) {
      INGOT_CUDA(cuGraphLaunch, recording->executable(), static_cast<CUstream>(stream));
    } else {
      launch(steps, stream, {overlaps_});
    }
  }

  void rehearse(std::span<const BoundStep> steps) override {
    if (!is_worth_a_graph(steps)) return;
    const ContextScope scope(context_);
    if (!upload_stream_) upload_stream_ = create_stream();
    INGOT_CUDA(cuGraphUpload, stretch_of(steps).make_spare(request_for(steps)).executable(), upload_stream_.get());
  }

 private:
  bool is_worth_a_graph(std::span<const BoundStep> steps) const { return replays_ && steps.size() > 1; }
  Stretch& stretch_of(std::span<const BoundStep> steps) {
    return stretches_.try_emplace(steps.data(), overlaps_).first->second;
  }

  Request request_for(std::span<const BoundStep> steps) {
    addresses_.clear();
    for (const BoundStep& step : steps) append_addresses(step.call, addresses_);
    return {steps, addresses_};
  }

  CUcontext context_;
  bool replays_ = replays();
  bool overlaps_;
  Owned<void*> status_ = allocate_mapped(sizeof(uint32_t));
  Owned<CUstream> upload_stream_;
  std::unordered_map<const BoundStep*, Stretch> stretches_;
  std::vector<void*> addresses_;
};

}  // namespace

bool overlaps_launches(const Target& target) { return target.has_dependent_launch() && replays(); }

std::unique_ptr<Executor> make_graph_executor(CUcontext context, const Target& target) {
  const ContextScope scope(context);
  return std::make_unique<GraphExecutor>(context, target);
}

}  // namespace ingot::cuda
