#pragma once

// What the user asked for, before any pass: all that is needed to plan for a device that nobody has seen yet.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "plan/plan.h"

namespace ingot {

/// The smallest, the usual and the largest of a shape, or of the values of a shape tensor.
struct Limits {
  Ints min, opt, max;
  void fields(this auto& limits, auto&& f) { f("min", limits.min), f("opt", limits.opt), f("max", limits.max); }
};

/// An optimization profile, by input name. A static input needs no entry.
struct Profile {
  std::map<std::string, Limits> shapes;
  std::map<std::string, Limits> values;
  void fields(this auto& profile, auto&& f) { f("shapes", profile.shapes), f("values", profile.values); }
};

/// The choices that travel with an engine, and hold again whenever it is planned anew.
struct Settings {
  std::optional<DType> narrow_float;  ///< f16 or bf16. Only a GPU makes use of it, or a CPU with `imitate_gpu`.
  std::optional<DType> quantized;     ///< i8 or f8e4m3, for the tensors that have a Notes::magnitude.
  bool imitate_gpu = false;           ///< The CPU rounds every tensor that a GPU's plan would store narrow.
  bool random_calibration = false;    ///< The ranges are made up, which is said whenever the engine is loaded.
  TacticOptions tactics;
  int max_lanes = 4;

  // These only come back out of the engine.
  std::string name;
  int64_t max_batch_size = 0;  ///< Positive if the first axis of every input and output is an implicit batch.
  std::map<std::string, std::string> attributes;  ///< Whatever else the API wants to remember.

  void fields(this auto& s, auto&& f) {
    f("narrow_float", s.narrow_float), f("quantized", s.quantized), f("imitate_gpu", s.imitate_gpu);
    f("random_calibration", s.random_calibration), f("tf32", s.tactics.tf32), f("cublas", s.tactics.cublas);
    f("cudnn", s.tactics.cudnn), f("workspace_limit", s.tactics.workspace_limit), f("max_lanes", s.max_lanes);
    f("name", s.name), f("max_batch_size", s.max_batch_size), f("attributes", s.attributes);
  }
};

struct Model {
  /// Each extent of an input, and each element of Input::contents, is a constant or a bare symbol.
  Region graph;
  std::vector<Profile> profiles;  ///< May be empty if all inputs are static.
  Settings settings;
};

/// An input or output of an engine.
struct Port {
  std::string name;
  bool is_input = false;
  bool is_shape_tensor = false;  ///< Its values decide shapes, and its address is in host memory.
  DType dtype = DType::f32;
  Ints shape;  ///< -1 where an extent is not the same in every run.

  void fields(this auto& port, auto&& f) {
    f("name", port.name), f("is_input", port.is_input), f("is_shape_tensor", port.is_shape_tensor);
    f("dtype", port.dtype), f("shape", port.shape);
  }
};

/// What can be known of an engine without reading its graph or its plans.
struct Manifest {
  std::vector<Port> ports;        ///< Inputs, then outputs. An index into this names a tensor in the runtime.
  std::vector<Profile> profiles;  ///< At least one; each has the shape of every input, static or not.
  Settings settings;
  std::vector<std::string> plugins;  ///< The name and version of each that it needs, for people.

  /// -1 if there is none.
  int find_port(std::string_view name) const;
  void fields(this auto& m, auto&& f) {
    f("ports", m.ports), f("profiles", m.profiles), f("settings", m.settings), f("plugins", m.plugins);
  }
};

/// The ports, profiles and plugins that these plans, one a profile, amount to. The settings are left at their defaults.
Manifest manifest_of(std::span<const Plan> plans);

}  // namespace ingot
