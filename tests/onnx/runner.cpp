// Builds and runs ONNX models for the Python tests, thousands in one process. onnx_support.py is the other end.
//
// A request or a reply is one line of JSON, followed by the bytes of the tensors that it describes.
// With the argument --operators, it prints docs/operators.md instead.

#include <algorithm>
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>

#include "build/build.h"
#include "ir/text.h"
#include "onnx/import.h"
#include "onnx/operators.h"
#include "runtime/device_choice.h"
#include "runtime/host_run.h"
#include "support/system.h"

namespace ingot {
namespace {

using nlohmann::json;
using Feed = std::map<std::string, Tensor>;

Tensor read_tensor(const json& description) {
  const auto names = enumerators(DType{});
  const auto dtype = std::ranges::find(names, description.at("dtype").get<std::string>()) - names.begin();
  Tensor tensor = Tensor::allocate(static_cast<DType>(dtype), description.at("shape").get<Ints>());
  std::cin.read(reinterpret_cast<char*>(tensor.bytes.mutable_data()), std::ssize(tensor.bytes.bytes()));
  return tensor;
}

std::vector<Feed> read_feeds(const json& request) {
  std::vector<Feed> feeds;
  for (const json& run : request.at("runs")) {
    Feed& feed = feeds.emplace_back();
    for (const json& input : run) feed[input.at("name").get<std::string>()] = read_tensor(input);
  }
  return feeds;
}

/// The narrowest profile that holds all feeds, tuned for the first.
Profile profile_for(const Network& network, std::span<const Feed> feeds) {
  Profile profile;
  for (const NetworkTensor* input : network.inputs()) {
    for (const Feed& feed : feeds) {
      const Ints& shape = feed.at(input->name).shape;
      Limits& limits = profile.shapes.try_emplace(input->name, shape, shape, shape).first->second;
      std::ranges::transform(limits.min, shape, limits.min.begin(), std::ranges::min);
      std::ranges::transform(limits.max, shape, limits.max.begin(), std::ranges::max);
    }
  }
  return profile;
}

void import_into(Network& network, const json& request) {
  const std::string path = request.at("model");
  const auto outputs = request.value("outputs", std::vector<std::string>());
  std::string report;
  for (const onnx::Problem& problem : import_model(onnx::read_model(read_file(path).bytes(), path), outputs, network)) {
    report += fmt::format("{}\n", problem.error.what());
  }
  require(report.empty(), "{}", report);
}

/// Fills in `reply` as far as it gets, and returns the tensors that go with it.
std::vector<Tensor> serve(const json& request, std::span<const Feed> feeds, json& reply) {
  const Log log([&](Severity /*severity*/, const std::string& message) { reply["log"].push_back(message); });
  reply["stage"] = "import";
  Network network(log, false);
  import_into(network, request);

  Model model{.profiles = {profile_for(network, feeds)}};
  model.settings.tactics.tf32 = false;
  if (request.value("fp16", false)) model.settings.narrow_float = DType::f16;
  model.settings.imitate_gpu = model.settings.narrow_float.has_value();
  model.graph = std::make_shared<Graph>(network.lower({model.profiles, {}, model.settings.narrow_float}));
  reply["graph"] = print(*model.graph, {.notes = false, .types = true});

  reply["stage"] = "build";
  verify(*model.graph);
  set_cpu_threads(request.value("threads", 0));
  const Placement placement{default_device()};
  const EngineFile file =
      build_engine(model, {.device = placement.device, .level = request.value("level", 0), .log = log});
  Context context(load_engine(EngineFile::read(Blob::join(file.serialize())), placement, log));

  reply["stage"] = "run";
  std::vector<Tensor> all;
  for (const Feed& feed : feeds) {
    std::vector<Tensor> inputs;
    for (const NetworkTensor* input : network.inputs()) inputs.push_back(feed.at(input->name));
    json outputs = json::array();
    const std::clock_t start = std::clock();
    const std::vector<Tensor> results = run(context, inputs);
    reply["cpu_seconds"].push_back(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    for (const Tensor& output : results) {
      outputs.push_back({{"dtype", format_as(output.dtype)}, {"shape", output.shape}});
      all.push_back(output);
    }
    reply["runs"].push_back(outputs);
  }
  return all;
}

void serve_all() {
  for (std::string line; std::getline(std::cin, line);) {
    const json request = json::parse(line);
    const std::vector<Feed> feeds = read_feeds(request);
    json reply = {{"log", json::array()}, {"runs", json::array()}, {"cpu_seconds", json::array()}};
    std::vector<Tensor> outputs;
    try {
      outputs = serve(request, feeds, reply);
    } catch (const Error& error) {
      reply["error"] = error.what();
    }
    std::cout << reply.dump(-1, ' ', false, json::error_handler_t::replace) << '\n';
    for (const Tensor& output : outputs) std::cout << output.bytes.text();
    std::cout.flush();
  }
}

}  // namespace
}  // namespace ingot

int main(int argc, char** argv) try {
  if (argc > 1 && argv[1] == std::string_view("--operators")) {
    std::cout << ingot::onnx::describe_operators();
  } else {
    ingot::serve_all();
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
