#include "build/build.h"

#include <flatbuffers/flexbuffers.h>
#include <gmock/gmock.h>

#include "backends/devices.h"
#include "engine/codec.h"
#include "ir/text.h"
#include "support/system.h"
#include "testing/engines.h"

namespace ingot {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// Its weights are large enough to be stored outside the graph's text, and the factor is folded into them.
constexpr std::string_view kProduct = R"(
  symbols(n in [0, inf] ~ 1)
  graph(%x: f32[n, 2]) {
    %w = f32[2, 10](1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, -1) {name = "weight"}
    %doubled = mul(%w, 2)
    %y = matmul(%x, %doubled) @{sources = ["dense"]}
    return %y
  })";

Profile batches(int64_t min, int64_t max) { return {.shapes = {{"x", {{min, 2}, {max, 2}, {max, 2}}}}}; }

Model model_of(std::string_view text, std::vector<Profile> profiles) {
  return {std::make_shared<Graph>(parse_graph(text)), std::move(profiles)};
}

class Engines : public ::testing::Test {
 protected:
  static EngineFile build(const Model& model = model_of(kProduct, {batches(1, 4)}), BuildOptions options = {}) {
    options.device = reference_device();
    return build_engine(model, options);
  }
  static std::string bytes_of(const EngineFile& file) { return std::string(Blob::join(file.serialize()).text()); }

  /// From memory that is misaligned, and overwritten before the engine is used.
  std::shared_ptr<Engine> load(std::string_view bytes) {
    std::string client = " " + std::string(bytes);
    auto engine = load_engine(EngineFile::read({nullptr, std::as_bytes(std::span(client)).subspan(1)}),
                              {reference_device()}, log_into(logged));
    std::ranges::fill(client, '\xff');
    return engine;
  }

  static double last_output(Context& context) {
    return run_one(context, {Tensor::from_doubles(DType::f32, {1, 2}, std::array{1.0, 3.0})}).back();
  }
  static double last_output(const std::shared_ptr<Engine>& engine) {
    Context context(engine);
    return last_output(context);
  }
  static constexpr double kLastOutput = 2 * (10 - 3);

  /// An engine whose one plan claims to be for another machine.
  static EngineFile built_elsewhere() {
    EngineFile file = build();
    std::vector<Plan> plans = file.plans("reference");
    plans.front().target = "sm_999";
    file.set_plans(plans);
    file.remove_plans("reference");
    return file;
  }

  TemporaryCacheFolder cache;
  std::string logged;
};

TEST_F(Engines, RoundTripByteForByte) {
  const std::string bytes = bytes_of(build());
  EXPECT_EQ(bytes_of(build()), bytes);
  const std::shared_ptr<Engine> engine = load(bytes);
  EXPECT_EQ(last_output(engine), kLastOutput);
  EXPECT_EQ(bytes_of(engine->file()), bytes);
  EXPECT_THAT(logged, IsEmpty());
}

TEST_F(Engines, DescribeThemselves) {
  EXPECT_THAT(build().describe(), AllOf(HasSubstr("format version 1"), HasSubstr("plan for reference"),
                                        HasSubstr("Output: 'y' f32[-1, 10]"), HasSubstr("min [1, 2], opt [4, 2]")));
}

TEST_F(Engines, ShareWeightsBetweenProfiles) {
  const std::shared_ptr<Engine> engine = load(bytes_of(build(model_of(kProduct, {batches(2, 2), batches(1, 1)}))));
  EXPECT_EQ(engine->weight_bytes(), load(bytes_of(build()))->weight_bytes());
  EXPECT_THAT(engine->manifest().ports[0].shape, ElementsAre(-1, 2));
  Context context(engine);
  EXPECT_THAT(failure_of([&] { last_output(context); }), HasSubstr("profile 0 allows only [2, 2]"));
  context.set_profile(1);
  EXPECT_EQ(last_output(context), kLastOutput);
}

TEST_F(Engines, RefuseProfilesThatDoNotFit) {
  const auto refusal = [](const std::vector<Profile>& profiles) {
    return failure_of([&] { build(model_of(kProduct, profiles)); });
  };
  EXPECT_THAT(refusal({}), HasSubstr("input 'x': no optimization profile"));
  EXPECT_THAT(refusal({batches(1, 2), batches(4, 2)}), AllOf(HasSubstr("profile 1"), HasSubstr("not in that order")));
  EXPECT_THAT(refusal({{.shapes = {{"x", {{1, 3}, {1, 3}, {1, 3}}}}}}), HasSubstr("its shape is [n, 2]"));
  Profile misspelt = batches(1, 2);
  misspelt.shapes["z"] = misspelt.shapes["x"];
  EXPECT_THAT(refusal({misspelt}), HasSubstr("the profile names 'z'"));
}

TEST_F(Engines, ComputeWithShapeTensors) {
  const Model model = model_of(R"(
    graph(%length: i64[] {contents = [n]}) {
      %y = cast(%length) {to = f32}
      return %y
    })",
                               {{.values = {{"length", {{1}, {2}, {9}}}}}});
  Context context(load(bytes_of(build(model))));
  EXPECT_THAT(run_one(context, {Tensor::from_integers(DType::i64, {}, Ints{7})}), ElementsAre(7));
}

TEST_F(Engines, KeepControlFlowAndItsWeights) {
  Context context(load(bytes_of(build(model_of(R"(
    graph(%c: boolean[], %x: f32[20]) {
      %y = if(%c, %x) {
        then = graph(%a: f32[20]) {
          %w = f32[20](0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19)
          %b = add(%a, %w)
          return %b
        },
        else = graph(%a: f32[20]) {
          return %a
        }, results = [f32[20]]}
      return %y
    })",
                                               {})))));
  for (const int64_t condition : {0, 1}) {
    const Tensor flag = Tensor::from_integers(DType::boolean, {}, Ints{condition});
    EXPECT_EQ(run_one(context, {flag, floats(std::vector(20, 1.0))}).back(), 1 + 19 * condition);
  }
}

TEST_F(Engines, CatchEveryTruncation) {
  const std::string bytes = bytes_of(build());
  for (size_t size = 1; size < bytes.size(); ++size) {
    ASSERT_THAT(failure_of([&] { load(bytes.substr(0, size)); }), HasSubstr("truncated")) << size;
  }
}

TEST_F(Engines, CatchEveryFlippedByte) {
  std::string bytes = bytes_of(build());
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] ^= 0x10;
    ASSERT_THAT(failure_of([&] { EngineFile::read(Blob::copy_of(bytes)).verify(); }), HasSubstr("damaged")) << i;
    bytes[i] ^= 0x10;
  }
}

TEST_F(Engines, RefuseNonsenseBehindSoundChecksums) {
  std::vector<Blob> blobs = encode_plans(build().plans("reference"));
  const std::string sound(blobs.front().text());
  int refused = 0;
  for (size_t i = 0; i < sound.size(); ++i) {
    for (const int change : {0x01, 0x04, 0x80}) {
      std::string description = sound;
      description[i] = static_cast<char>(description[i] ^ change);
      blobs.front() = Blob::copy_of(description);
      refused += failure_of([&] { decode_plans(blobs); }) != failure_of([] {});
    }
  }
  EXPECT_GT(refused, sound.size() / 4);
}

TEST_F(Engines, RefuseANanWhereAnIntegerBelongs) {
  flexbuffers::Builder out;
  out.Map([&] { out.Map("manifest", [&] { out.Map("settings", [&] { out.Double("max_batch_size", NAN); }); }); });
  out.Finish();
  const Blob header = Blob::copy_of(std::as_bytes(std::span(out.GetBuffer())));
  EXPECT_THAT(failure_of([&] { decode_header(header); }), HasSubstr("integers is of another type"));
}

TEST_F(Engines, CheckOnlyThePartsThatTheyUse) {
  std::string bytes = bytes_of(build());
  bytes[bytes.find("graph(%x")] ^= 1;
  const std::shared_ptr<Engine> engine = load(bytes);
  EXPECT_EQ(last_output(engine), kLastOutput);
  EXPECT_THAT(failure_of([&] { engine->model(); }), HasSubstr("the checksum of its graph is wrong"));
}

TEST_F(Engines, PlanAgainWhenThePlanIsDamaged) {
  std::string bytes = bytes_of(build());
  bytes.back() ^= 1;
  EXPECT_EQ(last_output(load(bytes)), kLastOutput);
  EXPECT_THAT(logged, AllOf(HasSubstr("its plan for reference is wrong"), HasSubstr("planning it again")));
}

TEST_F(Engines, PlanAgainOnceOnAnotherDevice) {
  const std::string bytes = bytes_of(built_elsewhere());
  EXPECT_EQ(last_output(load(bytes)), kLastOutput);
  EXPECT_THAT(std::exchange(logged, {}), AllOf(HasSubstr("built for sm_999"), HasSubstr("planning it again")));
  EXPECT_EQ(last_output(load(bytes)), kLastOutput);
  EXPECT_THAT(logged, HasSubstr("from the cache folder"));
}

TEST_F(Engines, GainPlansByRetuning) {
  const EngineFile tuned = retune_engine(built_elsewhere(), {.device = reference_device()});
  EXPECT_THAT(tuned.targets(), ElementsAre("reference", "sm_999"));
  EXPECT_EQ(last_output(load(bytes_of(tuned))), kLastOutput);
  EXPECT_THAT(logged, IsEmpty());
}

TEST_F(Engines, WithOnlyPlansAreTiedToTheirTarget) {
  const EngineFile small = build(model_of(kProduct, {batches(1, 4)}), {.plan_only = true});
  EXPECT_FALSE(small.has_model());
  EXPECT_EQ(last_output(load(bytes_of(small))), kLastOutput);
  EngineFile foreign = built_elsewhere();
  foreign.remove_model();
  EXPECT_THAT(failure_of([&] { load(bytes_of(foreign)); }), AllOf(HasSubstr("sm_999"), HasSubstr("--planOnly")));
}

TEST_F(Engines, ExplainOtherFiles) {
  const auto refusal = [&](std::string_view bytes) { return failure_of([&] { load(bytes); }); };
  EXPECT_THAT(refusal(""), HasSubstr("empty"));
  EXPECT_THAT(refusal("ftrt and so on"), HasSubstr("NVIDIA TensorRT"));
  EXPECT_THAT(refusal(read_file("examples/digits/digits.onnx").text()), HasSubstr("ONNX model"));
  EXPECT_THAT(refusal("{\"stride\": 32}" + bytes_of(build())), HasSubstr("starts only at byte 14"));
}

TEST_F(Engines, RefitFoldedWeightsUnderALiveContext) {
  const std::shared_ptr<Engine> engine = load(bytes_of(build()));
  Context context(engine);
  EXPECT_EQ(last_output(context), kLastOutput);
  EXPECT_THAT(failure_of([&] { refit_engine(*engine, {{"bias", floats({1})}}); }),
              HasSubstr("no weights named 'bias'"));
  EXPECT_THAT(failure_of([&] { refit_engine(*engine, {{"weight", floats({1})}}); }), HasSubstr("are 20 values"));
  EXPECT_EQ(last_output(context), kLastOutput);

  refit_engine(*engine, {{"weight", floats(std::vector(20, 5.0))}});
  EXPECT_EQ(last_output(context), 2 * 5 * (1 + 3));
  EXPECT_EQ(last_output(load(bytes_of(engine->file()))), 2 * 5 * (1 + 3));
}

TEST_F(Engines, CanBeCancelled) {
  const Progress cancel = [](std::string_view, int64_t, int64_t) { throw Error(ErrorCode::kCancelled, "enough"); };
  EXPECT_EQ(failure_of([&] { build(model_of(kProduct, {batches(1, 4)}), {.progress = cancel}); }), "enough");
}

}  // namespace
}  // namespace ingot
