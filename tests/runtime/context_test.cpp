#include "runtime/context.h"

#include <gmock/gmock.h>

#include <cstring>
#include <thread>

#include "backends/devices.h"
#include "backends/reference/host_device.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "runtime/host_run.h"
#include "testing/engines.h"

static thread_local int64_t allocations = 0;

// ThreadSanitizer does not let a program replace these.
#if !__has_feature(thread_sanitizer)
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(size);
}
void* operator new(size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }
#endif

namespace ingot {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Plan plan_of(std::string_view text) { return make_plan(parse_graph(text), reference_device()->backend(), {}); }

std::shared_ptr<Engine> engine_of(std::string_view text, Log log = {}) {
  return std::make_shared<Engine>(plan_of(text), Placement{reference_device()}, std::move(log));
}

Tensor flag(bool value) { return Tensor::from_integers(DType::boolean, {}, Ints{value}); }
Tensor integer(int64_t value) { return Tensor::from_integers(DType::i64, {}, Ints{value}); }

/// Two steps, so it has an arena: the running sum of x, and that of the squares of that.
constexpr std::string_view kSums = R"(
  symbols(n in [0, 8] ~ 4)
  graph(%x: f32[n]) {
    %a = scan(%x) {combine = sum, axis = 0} @{sources = ["first"]}
    %b = mul(%a, %a)
    %y = scan(%b) {combine = sum, axis = 0} @{sources = ["second"]}
    return %y
  })";

constexpr std::string_view kLookUp = R"(
  graph(%index: i64[]) {
    %table = f32[3](10, 20, 30)
    %y = gather(%table, %index) {axis = 0} @{sources = ["embedding"]}
    return %y
  })";

constexpr std::string_view kPositives = R"(
  symbols(n in [1, 8] ~ 4, found in [0, 8] ~ 2)
  graph(%mask: boolean[n]) {
    %positions, %count = compact(%mask)
    read_dims(%count) {symbols = [found]}
    check() {low = found, high = 3, message = "too many were found"}
    %y = slice(%positions) {start = [0], size = [found]}
    return %y
  })";

TEST(Context, FollowsChangingShapes) {
  Context context(engine_of(kSums));
  EXPECT_THAT(context.shape(1), ElementsAre(-1));
  EXPECT_THAT(run_one(context, {floats({1, 2, 3})}), ElementsAre(1, 10, 46));
  EXPECT_THAT(run_one(context, {floats({})}), ElementsAre());
  EXPECT_THAT(run_one(context, {floats({2, 1})}), ElementsAre(4, 13));
  EXPECT_THAT(context.shape(1), ElementsAre(2));
}

TEST(Context, SaysWhatIsMissing) {
  Context context(engine_of(kSums), Context::Memory::user);
  const auto run = [&] { context.execute(); };
  alignas(256) std::array<float, 1024> memory{1, 2};
  EXPECT_THAT(failure_of(run), HasSubstr("input 'x' has no shape"));
  EXPECT_THAT(failure_of([&] { context.set_input_shape(0, Ints{9}); }),
              HasSubstr("input 'x' has shape [9], but profile 0 allows [0] to [8]"));
  EXPECT_THAT(failure_of([&] { context.set_input_shape(0, Ints{2, 2}); }), HasSubstr("has 1 dimensions"));
  context.set_input_shape(0, Ints{2});
  EXPECT_THAT(failure_of(run), HasSubstr("call setDeviceMemory"));
  context.set_device_memory(&memory[512], context.engine().context_bytes());
  EXPECT_THAT(failure_of(run), HasSubstr("input 'x' has no address"));
  context.set_address(0, &memory[0]);
  EXPECT_THAT(failure_of(run), HasSubstr("output 'y' has no address"));
  context.set_address(1, &memory[64]);
  run();
  EXPECT_EQ(memory[65], 10);
}

TEST(Context, TakesAnyAddresses) {
  Context context(engine_of(kSums));
  context.set_input_shape(0, Ints{2});
  // Aligned, misaligned, and with the output over the input.
  for (const auto& [in, out] : {std::pair{0, 64}, {64, 0}, {1, 67}, {0, 0}}) {
    alignas(256) std::array<float, 128> memory{};
    memory[in] = 1, memory[in + 1] = 2;
    context.set_address(0, &memory[in]);
    context.set_address(1, &memory[out]);
    context.execute();
    EXPECT_THAT(std::span(memory).subspan(out, 3), ElementsAre(1, 10, 0)) << in << " to " << out;
  }
}

TEST(Context, TestsShapesAgainstEachOtherBeforeRunning) {
  Context context(engine_of(R"(
    graph(%a: f32[n], %b: f32[n], %c: f32[m]) {
      check() {low = m, high = n, message = "c is longer than a"}
      %y = add(%a, %b)
      return %y
    })"));
  context.set_input_shape(0, Ints{2});
  context.set_input_shape(1, Ints{3});
  context.set_input_shape(2, Ints{3});
  EXPECT_THAT(failure_of([&] { context.shape(3); }), HasSubstr("'n' is 3 in input 'b', but 2 in input 'a'"));
  context.set_input_shape(1, Ints{2});
  EXPECT_THAT(failure_of([&] { context.shape(3); }), HasSubstr("c is longer than a"));
  context.set_input_shape(2, Ints{1});
  EXPECT_THAT(context.shape(3), ElementsAre(2));
}

TEST(Context, ReadsShapeTensorsInEveryRun) {
  Context context(engine_of(R"(
    symbols(n in [1, 4] ~ 2)
    graph(%length: i64[] {contents = [n]}) {
      %y = iota() {type = i64[n], axis = 0}
      return %y
    })"));
  int64_t length = 3;
  context.set_address(0, &length);
  EXPECT_THAT(context.shape(1), ElementsAre(3));
  length = 2;
  EXPECT_THAT(context.shape(1), ElementsAre(2));
  EXPECT_THAT(run_one(context, {integer(4)}), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(failure_of([&] { run_one(context, {integer(5)}); }), HasSubstr("has values [5], but profile 0 allows"));
}

TEST(Context, LearnsDataDependentShapesByRunning) {
  Context context(engine_of(kPositives));
  const auto mask = [](const Ints& bits) { return Tensor::from_integers(DType::boolean, {std::ssize(bits)}, bits); };
  context.set_input_shape(0, Ints{4});
  EXPECT_THAT(context.shape(1), ElementsAre(-1));
  EXPECT_EQ(context.max_output_bytes(1), 64);
  EXPECT_THAT(run_one(context, {mask({0, 1, 0, 1})}), ElementsAre(1, 3));
  EXPECT_THAT(run_one(context, {mask({0, 0, 0, 0})}), ElementsAre());
  EXPECT_THAT(failure_of([&] { run_one(context, {mask({1, 1, 1, 1})}); }), HasSubstr("too many were found"));
  EXPECT_THAT(run_one(context, {mask({1, 0})}), ElementsAre(0));
}

TEST(Context, TakesBranchesOfDifferentShapes) {
  Context context(engine_of(R"(
    symbols(m in [2, 4] ~ 2)
    graph(%twice: boolean[], %x: f32[2]) {
      %y = if(%twice, %x) {
        then = graph(%a: f32[2]) {
          %b = concat(%a, %a) {axis = 0}
          return %b
        },
        else = graph(%a: f32[2]) {
          %b = neg(%a)
          return %b
        }, results = [f32[m]], binds = [m]}
      %z = add(%y, %y)
      return %z
    })"));
  EXPECT_THAT(run_one(context, {flag(true), floats({1, 2})}), ElementsAre(2, 4, 2, 4));
  EXPECT_THAT(run_one(context, {flag(false), floats({1, 2})}), ElementsAre(-2, -4));
}

TEST(Context, RunsLoopsWhoseStateGrows) {
  Context context(engine_of(R"(
    symbols(k in [1, inf] ~ 2, last in [1, inf] ~ 2, trips in [0, inf] ~ 2)
    graph(%limit: i64[], %go: boolean[], %x: f32[1]) {
      %state, %steps = loop(%limit, %go, %x) {
        body = graph(%i: i64[], %s: f32[k]) {
          %negated = neg(%s)
          %next = concat(%s, %negated) {axis = 0}
          %two = i64[](2)
          %more = less(%i, %two)
          return %more, %next, %i
        }, carried = 1, results = [f32[last], i64[trips]], binds = [k, last, trips]}
      return %state, %steps
    })"));
  const auto run_to = [&](int64_t limit) { return run(context, std::array{integer(limit), flag(true), floats({1})}); };
  const std::vector<Tensor> stopped = run_to(100), limited = run_to(1), skipped = run_to(0);
  EXPECT_THAT(stopped[0].to_doubles(), ElementsAre(1, -1, -1, 1, -1, 1, 1, -1));
  EXPECT_THAT(stopped[1].to_integers(), ElementsAre(0, 1, 2));
  EXPECT_THAT(limited[0].to_doubles(), ElementsAre(1, -1));
  EXPECT_THAT(skipped[0].to_doubles(), ElementsAre(1));
  EXPECT_THAT(skipped[1].shape, ElementsAre(0));
}

TEST(Context, RunsCountedLoops) {
  for (const int proceed : {0, 1}) {
    Context context(engine_of(fmt::format(R"(
      graph(%limit: i64[], %go: boolean[], %x: f32[1]) {{
        %y = loop(%limit, %go, %x) {{
          body = graph(%i: i64[], %s: f32[1]) {{
            %next = add(%s, %s)
            %more = boolean[]({})
            return %more, %next
          }}, carried = 1, results = [f32[1]]}}
        return %y
      }})",
                                          proceed)));
    EXPECT_THAT(run_one(context, {integer(5), flag(true), floats({1})}), ElementsAre(proceed ? 32 : 2));
  }
}

TEST(Context, NamesTheLayerThatFaults) {
  Context context(engine_of(kLookUp));
  EXPECT_THAT(failure_of([&] { run_one(context, {integer(3)}); }), HasSubstr("'embedding': an index is out of range"));
  EXPECT_THAT(run_one(context, {integer(2)}), ElementsAre(30));
}

TEST(Context, LogsAFaultThatNobodyAskedAbout) {
  std::string logged;
  Context context(engine_of(kLookUp, log_into(logged)));
  int64_t index = 7;
  float found = -1;
  context.set_address(0, &index);
  context.set_address(1, &found);
  context.enqueue(nullptr);
  EXPECT_EQ(found, 0);
  index = 0;
  context.execute();
  EXPECT_THAT(logged, HasSubstr("an earlier run: layer 'embedding'"));
  EXPECT_EQ(found, 10);
}

TEST(Context, ProfilesEachStep) {
  Context context(engine_of(kSums));
  std::vector<std::string> names;
  context.set_profiler([&](const Step& step, int /*index*/, double milliseconds) {
    names.push_back(step_name(step));
    EXPECT_GE(milliseconds, 0);
  });
  EXPECT_THAT(run_one(context, {floats({1, 2})}), ElementsAre(1, 10));
  EXPECT_THAT(names, ElementsAre("first", "second"));
}

TEST(Context, RefusesASecondThread) {
  Context context(engine_of(kSums));
  std::string refusal;
  context.set_profiler([&](const Step& /*step*/, int /*index*/, double /*milliseconds*/) {
    std::thread([&] { refusal = failure_of([&] { context.enqueue(nullptr); }); }).join();
  });
  EXPECT_THAT(run_one(context, {floats({1, 2})}), ElementsAre(1, 10));
  EXPECT_THAT(refusal, HasSubstr("in use by another thread"));
}

TEST(Engine, ServesManyThreads) {
  const std::shared_ptr<Engine> engine = engine_of(kSums);
  std::vector<std::jthread> threads;
  for (int t = 1; t <= 4; ++t) {
    threads.emplace_back([&, t] {
      Context context(engine);
      for (int i = 0; i < 200; ++i) {
        const int n = 1 + i % 8;
        EXPECT_EQ(run_one(context, {floats(std::vector<double>(n, t))}).back(), t * t * n * (n + 1) * (2 * n + 1) / 6);
      }
    });
  }
}

TEST(Context, AllocatesNothingOnceItIsWarm) {
  if (__has_feature(thread_sanitizer)) GTEST_SKIP() << "allocations cannot be counted";
  /// Does no work of its own, so that only the runtime is observed.
  struct Idle final : Kernel {
    void run(const Invocation& /*call*/) override {}
    std::unique_ptr<Kernel> clone() const override { return std::make_unique<Idle>(); }
  };
  struct IdleDevice final : HostDevice {
    const Backend& backend() const override { return reference_device()->backend(); }
    std::string name() const override { return "idle"; }
    std::unique_ptr<Kernel> load(const Choice&, std::span<void* const>, const CodeStore&) override {
      return std::make_unique<Idle>();
    }
  };
  Context context(std::make_shared<Engine>(plan_of(kSums), Placement{std::make_shared<IdleDevice>()}));
  alignas(256) std::array<std::array<float, 64>, 3> memory{};
  const auto infer = [&](int64_t i) {
    context.set_input_shape(0, std::array{1 + i % 3});
    context.set_address(0, memory[i % 2].data());
    context.set_address(1, memory[2].data());
    context.enqueue(nullptr);
  };
  infer(0);
  const int64_t before = allocations;
  for (int64_t i = 0; i < 10; ++i) infer(i);
  EXPECT_EQ(allocations, before);
  EXPECT_GT(before, 0);
}

/// Refuses one allocation, and counts those that are still held.
struct FailingAllocator final : Allocator {
  void* allocate(size_t bytes, size_t /*alignment*/) override {
    if (countdown-- == 0) return nullptr;
    ++held;
    return reference_device()->allocate(bytes);
  }
  void free(void* memory) noexcept override {
    --held;
    reference_device()->free(memory);
  }
  int countdown = 0, held = 0;
};

TEST(Engine, SurvivesTheFailureOfEachAllocation) {
  const Plan plan = plan_of(R"(
    graph(%x: f32[3]) {
      %a = scan(%x) {combine = sum, axis = 0}
      %w = f32[3](1, 2, 3)
      %b = mul(%a, %w)
      %y = scan(%b) {combine = sum, axis = 0}
      return %y
    })");
  int failures = 0;
  for (bool succeeded = false; !succeeded;) {
    const auto allocator = std::make_shared<FailingAllocator>();
    allocator->countdown = failures;
    try {
      Context context(std::make_shared<Engine>(plan, Placement{reference_device(), allocator}));
      EXPECT_THAT(run_one(context, {floats({1, 1, 1})}), ElementsAre(1, 5, 14));
      succeeded = true;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::kOutOfMemory);
      ++failures;
    }
    EXPECT_EQ(allocator->held, 0);
  }
  EXPECT_EQ(failures, 4);  // Weights, arena, input and output.
}

}  // namespace
}  // namespace ingot
