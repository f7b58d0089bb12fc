#include "backends/cuda/measure.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "backends/cuda/executor.h"
#include "backends/cuda/loaded_kernel.h"
#include "backends/reference/strided_copy.h"
#include "support/error.h"
#include "support/rounding.h"

namespace ingot::cuda {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

/// A chain is about this long, so that the cost of starting its graph is a small and equal share.
constexpr double kChainUs = 100;
constexpr int kMaxChainLinks = 16;
constexpr int kRounds = 3;
/// Writing this much evicts the weights from any GPU's L2 cache.
constexpr size_t kEvictionBytes = 96 << 20;
/// Weights past this size are cold even when they are read again at once.
constexpr int64_t kAlwaysColdBytes = 32 << 20;
/// How much of each end of an output is compared.
constexpr int64_t kSampleBytes = 32 << 10;

int64_t aligned(int64_t bytes) { return round_up(bytes, 256); }

/// Values to repeat over an operand. Wide integers are zero, so that they are valid as indices.
const Tensor& noise(DType dtype) {
  static const std::vector<Tensor> kPatterns = [] {
    constexpr int64_t kCount = 65521;  // A prime, so that no two nearby rows are equal.
    std::minstd_rand random(1);
    std::vector<double> values(kCount);
    std::vector<Tensor> patterns;
    for (size_t i = 0; i < enumerators(DType{}).size(); ++i) {
      const auto each = static_cast<DType>(i);
      const bool is_byte = is_integer(each) && size_of(each) == 1;
      const double high = is_float(each) ? 0.25 : is_byte ? 8 : 0;
      std::uniform_real_distribution<double> draw(is_float(each) || is_signed(each) ? -high : 0, high);
      std::ranges::generate(values, [&] { return draw(random); });
      patterns.push_back(Tensor::from_doubles(each, {kCount}, values));
    }
    return patterns;
  }();
  return kPatterns[static_cast<int>(dtype)];
}

/// The bytes that an operand reaches at the typical shape, relative to its first element.
struct Span {
  int64_t begin = 0, end = 0;

  explicit Span(const Operand& operand) {
    if (operand.type.count().typical() == 0) return;
    const int64_t size = size_of(operand.type.dtype);
    end = size;
    for (size_t axis = 0; axis < operand.strides.size(); ++axis) {
      const int64_t reach = (operand.type.shape[axis].typical() - 1) * operand.strides[axis].typical() * size;
      (reach < 0 ? begin : end) += reach;
    }
    begin = -aligned(-begin);
  }
  int64_t bytes() const { return end - begin; }
};

/// Made-up operands for one problem.
class Bench {
 public:
  Bench(Device& device, const Target& target, const Problem& problem)
      : device_(device), problem_(problem), chaining_{overlaps_launches(target)} {
    *static_cast<uint32_t*>(status_.get()) = 0;
    for (const Operand& operand : problem.inputs) {
      const Span span(operand);
      const int64_t copies = operand.constant && span.bytes() < kAlwaysColdBytes ? kMaxChainLinks : 1;
      std::byte* memory = allocate(aligned(span.bytes()) * copies);
      repeat(memory, aligned(span.bytes()) * copies, noise(operand.type.dtype).bytes);
      inputs_.push_back({memory - span.begin, copies > 1 ? aligned(span.bytes()) : 0});
    }
    for (const Operand& operand : problem.outputs) outputs_.push_back(allocate(Span(operand).bytes()));
  }

  /// Runs the candidate once for `sample`, and then times it.
  double time(const Candidate& candidate, const CodeStore& code, std::vector<double>& sample) {
    const Choice choice{&problem_, candidate.tactic};
    const std::unique_ptr<Kernel> kernel = device_.load(choice, {}, code);
    const int links = std::clamp<int>(static_cast<int>(kChainUs / (candidate.estimate_us + 2)), 2, kMaxChainLinks);
    const std::vector<Copies> inputs = inputs_for(choice);
    std::byte* workspace = reserve(workspace_, candidate.workspace.typical());

    auto enqueue = [&](int count, KernelChain* graph = nullptr) {
      Chaining chaining = chaining_;
      chaining.graph = graph;
      std::vector<void*> addresses(inputs.size());
      for (int link = 0; link < count; ++link) {
        for (size_t i = 0; i < inputs.size(); ++i) addresses[i] = inputs[i].first + link * inputs[i].stride;
        const Invocation call{symbols_, addresses, outputs_, workspace, static_cast<uint32_t*>(status_.get()),
                              0,        stream()};
        static_cast<LoadedKernel&>(*kernel).enqueue(call, chaining);
      }
    };
    for (size_t i = 0; i < outputs_.size(); ++i) fill(outputs_[i], Span(problem_.outputs[i]).bytes(), 0x7b);
    enqueue(1);
    sample = sample_outputs();
    if (!kernel->replayable()) return time_work([&] { enqueue(links); }) / links;
    KernelChain chain;
    enqueue(links, &chain);
    const CapturedGraph graph = chain.finish();
    return time_work([&] { INGOT_CUDA(cuGraphLaunch, graph.executable.get(), stream()); }) / links;
  }

 private:
  /// Each link of a chain reads its own copy of the weights.
  struct Copies {
    std::byte* first;
    int64_t stride;
  };
  struct Scratch {
    std::byte* memory = nullptr;
    int64_t bytes = 0;
  };

  CUstream stream() const { return stream_.get(); }

  std::byte* allocate(int64_t bytes) {
    memory_.emplace_back(device_.allocate(bytes), [&device = device_](void* memory) { device.free(memory); });
    return static_cast<std::byte*>(memory_.back().get());
  }

  std::byte* reserve(Scratch& scratch, int64_t bytes) {
    if (bytes > scratch.bytes) scratch = {allocate(bytes + bytes / 4), bytes + bytes / 4};
    return scratch.memory;
  }

  void fill(void* memory, size_t bytes, unsigned char value) {
    INGOT_CUDA(cuMemsetD8Async, reinterpret_cast<CUdeviceptr>(memory), value, bytes, stream());
  }

  void repeat(std::byte* memory, int64_t bytes, const Blob& pattern, int64_t period = 0) {
    device_.copy(memory, pattern.data(), std::min<int64_t>(bytes, std::ssize(pattern.bytes())), stream());
    for (int64_t done = std::max<int64_t>(period, std::ssize(pattern.bytes())); done < bytes; done *= 2) {
      device_.copy(memory + done, memory, std::min(done, bytes - done), stream());
    }
  }

  Tensor download(DType dtype, const void* memory, int64_t bytes) {
    Tensor tensor = Tensor::allocate(dtype, {bytes / size_of(dtype)});
    device_.copy(tensor.bytes.mutable_data(), memory, tensor.bytes.size(), stream());
    device_.synchronize(stream());
    return tensor;
  }

  std::vector<Copies> inputs_for(const Choice& choice) {
    std::vector<Copies> inputs = inputs_;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const Operand& operand = problem_.inputs[i];
      if (!operand.constant || !device_.backend().packs(choice, i)) continue;
      auto& [value, scratch] = packed_[i];
      if (value.shape.empty()) {
        const Span span(operand);
        const Tensor raw = download(operand.type.dtype, inputs[i].first + span.begin, span.bytes());
        value = gather_strided(raw.dtype, typical(operand.type.shape), raw.bytes.data() - span.begin,
                               typical(operand.strides));
      }
      const Blob packed = device_.backend().pack(choice, i, value);
      const int64_t period = aligned(std::ssize(packed.bytes())), copies = inputs[i].stride ? kMaxChainLinks : 1;
      inputs[i] = {reserve(scratch, period * copies), copies > 1 ? period : 0};
      repeat(inputs[i].first, period * copies, packed, period);
    }
    return inputs;
  }

  std::vector<double> sample_outputs() {
    std::vector<double> sample;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const int64_t bytes = Span(problem_.outputs[i]).bytes(), part = std::min(bytes, kSampleBytes);
      const DType dtype = problem_.outputs[i].type.dtype;
      const Tensor untouched{dtype, {1}, Blob::copy_of(std::string(size_of(dtype), 0x7b))};
      for (const int64_t offset : {int64_t{0}, bytes - part}) {
        std::vector<double> values = download(dtype, static_cast<std::byte*>(outputs_[i]) + offset, part).to_doubles();
        std::ranges::replace(values, untouched.to_doubles()[0], std::numeric_limits<double>::quiet_NaN());
        sample.insert(sample.end(), values.begin(), values.end());
      }
    }
    return sample;
  }

  double time_work(const std::function<void()>& enqueue) {
    double best = kNever;
    for (int round = 0; round < kRounds; ++round) {
      fill(eviction_, kEvictionBytes, 0);
      INGOT_CUDA(cuEventRecord, start_.get(), stream());
      enqueue();
      INGOT_CUDA(cuEventRecord, end_.get(), stream());
      device_.synchronize(stream());
      float milliseconds = 0;
      INGOT_CUDA(cuEventElapsedTime, &milliseconds, start_.get(), end_.get());
      best = std::min(best, milliseconds * 1e3);
    }
    return best;
  }

  Device& device_;
  const Problem& problem_;
  Chaining chaining_;
  std::vector<int64_t> symbols_ = problem_.group->symbols()->typical_values();
  Owned<CUstream> stream_ = create_stream();
  Owned<CUevent> start_ = create_event(), end_ = create_event();
  std::vector<std::shared_ptr<void>> memory_;
  std::byte* eviction_ = allocate(kEvictionBytes);
  std::shared_ptr<void> status_ = allocate_mapped(sizeof(uint32_t));
  std::vector<Copies> inputs_;
  std::vector<void*> outputs_;
  std::map<int, std::pair<Tensor, Scratch>> packed_;
  Scratch workspace_;
};

/// Allows for rounding, and for a few elements that rounding takes across a threshold.
bool agree(std::span<const double> a, std::span<const double> b) {
  double squares = 0;
  int64_t finite = 0, different = 0;
  for (const double value : a) {
    if (std::isfinite(value)) squares += value * value, ++finite;
  }
  const double tolerance = 0.05 * std::sqrt(squares / static_cast<double>(std::max<int64_t>(finite, 1)));
  for (size_t i = 0; i < a.size(); ++i) {
    const bool same = a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i])) || std::abs(a[i] - b[i]) <= tolerance;
    different += !same;
  }
  return different * 100 <= finite;
}

/// Strikes out the fastest candidates for as long as a majority of the others disagrees with them.
void strike_out_wrong(std::vector<double>& times, const std::vector<std::vector<double>>& samples) {
  auto supporters = [&](size_t index) {
    return std::ranges::count_if(samples, [&](const auto& other) {
      return other.size() == samples[index].size() && agree(samples[index], other);
    });
  };
  const auto ran = std::ranges::count_if(times, [](double time) { return time != kNever; });
  while (true) {
    const size_t best = std::ranges::min_element(times) - times.begin();
    if (times[best] == kNever) return;
    const auto support = supporters(best);
    bool outvoted = false;
    for (size_t other = 0; other < times.size() && 2 * support <= ran; ++other) {
      outvoted |= times[other] != kNever && supporters(other) > support;
    }
    if (!outvoted) return;
    times[best] = kNever;
  }
}

}  // namespace

std::vector<double> time_candidates(Device& device, const Target& target, const Problem& problem,
                                    std::span<const Candidate> candidates, const CodeStore& code) {
  if (std::ranges::all_of(problem.outputs, [](const Operand& output) { return Span(output).bytes() == 0; })) return {};
  Bench bench(device, target, problem);
  std::vector<double> times(candidates.size(), kNever);
  std::vector<std::vector<double>> samples(candidates.size());
  for (size_t i = 0; i < candidates.size(); ++i) {
    try {
      times[i] = bench.time(candidates[i], code, samples[i]);
    } catch (const Error& error) {
      // A library may be missing or may decline, and a workspace may not fit. Our own kernels have no such excuse.
      if (!candidates[i].library && error.code() != ErrorCode::kOutOfMemory)
        throw error.within(format_as(candidates[i].tactic));
      samples[i].clear();
    }
  }
  strike_out_wrong(times, samples);
  return times;
}

}  // namespace ingot::cuda
