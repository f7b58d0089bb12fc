#include "engine/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace ingot {
namespace {

Limits limits_of(std::span<const Dim> dims) {
  Limits limits;
  for (const Dim& dim : dims) {
    limits.min.push_back(dim.range().min);
    limits.opt.push_back(dim.typical());
    limits.max.push_back(dim.range().max);
  }
  return limits;
}

std::vector<Port> ports_of(const Program& program) {
  std::vector<Port> ports;
  const auto add = [&](const Input& tensor, bool is_input) {
    Port& port = ports.emplace_back(tensor.name, is_input, !tensor.contents.empty(), tensor.type.dtype);
    for (const Dim& extent : tensor.type.shape) port.shape.push_back(extent.constant().value_or(-1));
  };
  for (const Input& input : program.inputs) add(input, true);
  for (const Input& output : program.outputs) add(output, false);
  return ports;
}

void collect_plugins(const Program& program, std::set<std::string>& plugins) {
  for (const Step& step : program.steps) {
    const Node* core = step.problem.core();
    if (const Plugin* plugin = core ? core->op.as<Plugin>() : nullptr) {
      const std::string prefix = plugin->name_space.empty() ? "" : plugin->name_space + "::";
      plugins.insert(fmt::format("{}{} version {}", prefix, plugin->name, plugin->version));
    }
    for (const Program& region : step.regions) collect_plugins(region, plugins);
  }
}

}  // namespace

int Manifest::find_port(std::string_view name) const {
  const auto found = std::ranges::find(ports, name, &Port::name);
  return found == ports.end() ? -1 : static_cast<int>(found - ports.begin());
}

Manifest manifest_of(std::span<const Plan> plans) {
  Manifest manifest{.ports = ports_of(plans.front().program)};
  std::set<std::string> plugins;
  for (const Plan& plan : plans) {
    const std::vector<Port> ports = ports_of(plan.program);
    for (size_t i = 0; i < ports.size(); ++i) {
      Ints& shape = manifest.ports[i].shape;
      std::ranges::transform(shape, ports[i].shape, shape.begin(),
                             [](int64_t a, int64_t b) { return a == b ? a : -1; });
    }
    Profile& profile = manifest.profiles.emplace_back();
    for (const Input& input : plan.program.inputs) {
      profile.shapes[input.name] = limits_of(input.type.shape);
      if (!input.contents.empty()) profile.values[input.name] = limits_of(input.contents);
    }
    collect_plugins(plan.program, plugins);
  }
  manifest.plugins.assign(plugins.begin(), plugins.end());
  return manifest;
}

}  // namespace ingot
