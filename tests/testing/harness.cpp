#include "testing/harness.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "backends/reference/evaluate.h"
#include "ir/text.h"
#include "plan/steps.h"
#include "runtime/host_run.h"
#include "support/error.h"

namespace ingot {
namespace {

/// Offers only a back end's candidate number `rank`, or its first where there are fewer.
class ForcedBackend final : public Backend {
 public:
  ForcedBackend(const Backend& inner, size_t rank) : inner_(inner), rank_(rank) {}

  bool has_more() const { return has_more_; }

  std::vector<Candidate> candidates(const Problem& problem, const TacticOptions& options) const override {
    const std::vector<Candidate> all = thinned(inner_.candidates(problem, options));
    has_more_ |= rank_ + 1 < all.size();
    return all.empty() ? all : std::vector{all[rank_ < all.size() ? rank_ : 0]};
  }

  std::string target() const override { return inner_.target(); }
  Graph lower(const Graph& graph) const override { return inner_.lower(graph); }
  const FusionRules& fusion_rules() const override { return inner_.fusion_rules(); }
  bool packs(const Choice& choice, int input) const override { return inner_.packs(choice, input); }
  Blob pack(const Choice& choice, int input, const Tensor& value) const override {
    return inner_.pack(choice, input, value);
  }
  void compile(std::span<const Choice> choices, CodeStore& code) const override { inner_.compile(choices, code); }

 private:
  /// Of hundreds, those that are the first with some value of some parameter.
  static std::vector<Candidate> thinned(std::vector<Candidate> candidates) {
    constexpr size_t kMany = 32;
    if (candidates.size() <= kMany) return candidates;
    std::set<std::tuple<std::string, std::string, int64_t>> seen;
    std::erase_if(candidates, [&](const Candidate& candidate) {
      const size_t before = seen.size();
      for (const auto& [name, value] : candidate.tactic.parameters) seen.emplace(candidate.tactic.name, name, value);
      return seen.size() == before && !candidate.tactic.parameters.empty();
    });
    return candidates;
  }

  const Backend& inner_;
  size_t rank_;
  mutable bool has_more_ = false;
};

/// Fills new memory with ones, which are a NaN in every float type, and checks a guard behind it when it is freed.
class PoisoningDevice final : public Device {
 public:
  explicit PoisoningDevice(std::shared_ptr<Device> inner) : inner_(std::move(inner)) {}

  void* allocate(size_t bytes) override {
    const std::string poison(bytes + kGuardBytes, kPoison);
    void* memory = inner_->allocate(poison.size());
    inner_->copy(memory, poison.data(), poison.size(), nullptr);
    inner_->synchronize(nullptr);
    const std::scoped_lock lock(mutex_);
    sizes_[memory] = bytes;
    return memory;
  }

  void free(void* memory) noexcept override {
    const std::scoped_lock lock(mutex_);
    if (const auto entry = sizes_.extract(memory)) check_guard(memory, entry.mapped());
    inner_->free(memory);
  }

  const Backend& backend() const override { return inner_->backend(); }
  std::string name() const override { return inner_->name(); }
  bool uses_host_memory() const override { return inner_->uses_host_memory(); }
  size_t free_bytes() override { return inner_->free_bytes(); }
  void copy(void* to, const void* from, size_t bytes, Stream stream) override { inner_->copy(to, from, bytes, stream); }
  void synchronize(Stream stream) override { inner_->synchronize(stream); }
  std::unique_ptr<Executor> make_executor() override { return inner_->make_executor(); }
  std::unique_ptr<Kernel> load(const Choice& choice, std::span<void* const> constants, const CodeStore& code) override {
    return inner_->load(choice, constants, code);
  }

 private:
  static constexpr size_t kGuardBytes = 256;
  static constexpr char kPoison = '\xff';

  void check_guard(const void* memory, size_t bytes) noexcept {
    std::string guard(kGuardBytes, 0);
    try {
      inner_->copy(guard.data(), static_cast<const char*>(memory) + bytes, guard.size(), nullptr);
      inner_->synchronize(nullptr);
      EXPECT_TRUE(guard == std::string(kGuardBytes, kPoison)) << "a write went past a buffer of " << bytes << " bytes";
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  }

  std::shared_ptr<Device> inner_;
  std::mutex mutex_;
  std::map<void*, size_t> sizes_;
};

struct Sample {
  SymbolValues symbols;
  std::vector<Tensor> inputs, expected;
};

std::vector<SymbolValues> default_runs(const Graph& graph) {
  SymbolValues typical, least, larger;
  for (const Value input : graph.inputs()) {
    input.node->op.for_each_dim([&](const Dim& dim) {
      dim.for_each_symbol([&](const Symbol& symbol) {
        typical[symbol.name] = symbol.typical;
        least[symbol.name] = symbol.range.min;
        larger[symbol.name] = std::min(symbol.range.max, symbol.typical * 3 / 2 + 1);
      });
    });
  }
  return typical.empty() ? std::vector{typical} : std::vector{typical, least, larger};
}

std::vector<Sample> make_samples(const Graph& graph, const MatchOptions& options) {
  std::vector<Sample> samples;
  for (const SymbolValues& symbols : options.runs.empty() ? default_runs(graph) : options.runs) {
    std::vector<Tensor> inputs = random_inputs(graph, symbols, samples.size());
    if (options.adjust_inputs) options.adjust_inputs(inputs);
    samples.push_back({symbols, inputs, evaluate(graph, inputs)});
  }
  return samples;
}

std::string describe_tactics(const Plan& plan) {
  std::string text = "tactics:";
  for_each_program(plan.program, [&](const Program& program) {
    for (const Step& step : program.steps) text += fmt::format(" {}", step.tactic);
  });
  return text;
}

void check_plan(const Plan& plan, const std::shared_ptr<Device>& device, std::span<const Sample> samples,
                const MatchOptions& options) {
  SCOPED_TRACE(describe_tactics(plan));
  try {
    Context context(std::make_shared<Engine>(plan, Placement{std::make_shared<PoisoningDevice>(device)}));
    for (const Sample& sample : samples) {
      EXPECT_TRUE(options.compare(run(context, sample.inputs), sample.expected, options.tolerance))
          << fmt::format("at {}", sample.symbols);
    }
  } catch (const Error& error) {
    ADD_FAILURE() << error.what();
  }
}

}  // namespace

void expect_matches_reference(const std::shared_ptr<Device>& device, const Graph& graph, const MatchOptions& options) {
  const std::vector<Sample> samples = make_samples(graph, options);
  const std::optional<Graph> prepared = options.prepare ? std::optional(options.prepare(graph)) : std::nullopt;
  for (size_t rank = options.first_candidate;; ++rank) {
    const ForcedBackend backend(device->backend(), rank);
    const Plan plan = make_plan(prepared ? *prepared : graph, backend, {.tactics = options.tactics, .level = 0});
    if (options.inspect) options.inspect(plan);
    check_plan(plan, device, samples, options);
    if (!options.every_tactic || !backend.has_more()) break;
  }
}

void expect_matches_reference(const std::shared_ptr<Device>& device, std::string_view graph,
                              const MatchOptions& options) {
  SCOPED_TRACE(graph);
  try {
    expect_matches_reference(device, parse_graph(graph), options);
  } catch (const Error& error) {
    ADD_FAILURE() << error.what();
  }
}

}  // namespace ingot
