#include "onnx/model.h"

#include <algorithm>
#include <queue>
#include <set>
#include <unordered_map>

#include "support/error.h"
#include "support/system.h"

namespace ingot::onnx {
namespace {

namespace fs = std::filesystem;

bool is_within(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

constexpr int kGiven = -1;

/// For each name, the node that computes it, or kGiven.
std::unordered_map<std::string_view, int> find_producers(const GraphDef& graph) {
  std::unordered_map<std::string_view, int> producers;
  for (const auto& [name, tensor] : graph.initializers) producers.emplace(name, kGiven);
  for (const InputDef& input : graph.inputs) producers.emplace(input.name, kGiven);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      require(name.empty() || producers.emplace(name, i).second, "the tensor '{}' is defined twice", name);
    }
  }
  return producers;
}

}  // namespace

std::vector<std::string> sort_nodes(GraphDef& graph) {
  const auto producers = find_producers(graph);
  std::set<std::string> undefined;
  std::vector<std::vector<int>> readers(graph.nodes.size());
  std::vector<int> waiting_for(graph.nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const auto* names : {&graph.nodes[i].inputs, &graph.nodes[i].captures}) {
      for (const std::string& name : *names) {
        const auto producer = producers.find(name);
        if (producer == producers.end()) {
          undefined.insert(name);
        } else if (producer->second != kGiven) {
          readers[producer->second].push_back(i);
          ++waiting_for[i];
        }
      }
    }
    if (waiting_for[i] == 0) ready.push(i);
  }
  for (const std::string& name : graph.outputs) {
    if (!producers.contains(name)) undefined.insert(name);
  }
  undefined.erase("");

  std::vector<NodeDef> sorted;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[next]));
    for (const int reader : readers[next]) {
      if (--waiting_for[reader] == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    require(waiting_for[i] == 0, "the graph has a cycle, on which node '{}' depends", graph.nodes[i].name);
  }
  graph.nodes = std::move(sorted);
  return {undefined.begin(), undefined.end()};
}

Blob read_external_data(const fs::path& model, const std::string& location, int64_t offset, int64_t length) {
  const fs::path folder = fs::weakly_canonical(model.has_parent_path() ? model.parent_path() : ".");
  const fs::path written = (folder / location).lexically_normal();
  require(
      !location.empty() && !location.contains('\0') && fs::path(location).is_relative() && is_within(written, folder),
      "the external data '{}' is not inside the model's folder", location);
  // In a Hugging Face cache, the model and its data are both links into one other folder.
  const fs::path real = fs::weakly_canonical(written);
  require(
      is_within(real, folder) || (!model.empty() && real.parent_path() == fs::weakly_canonical(model).parent_path()),
      "the external data '{}' is a link to '{}', which is not inside the model's folder", location, real.string());

  const Blob file = map_file(real);
  const auto size = static_cast<int64_t>(file.size());
  require(offset >= 0 && offset <= size && length <= size - offset,
          "the external data '{}' is cut short: it has {} bytes, but {} are wanted from offset {}", location, size,
          length, offset);
  return Blob::copy_of(file.bytes().subspan(offset, length < 0 ? size - offset : length));
}

}  // namespace ingot::onnx
