#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model.h"
#include "plan/plan.h"
#include "support/blob.h"

namespace ingot {

/// This release of Ingot, such as "0.1.0".
std::string_view release();
/// The same with a digest of the back ends' sources, such as "0.1.0+5d41402a". Plans are tied to it.
std::string_view plan_release();

/// An engine as bytes: a manifest, the portable graph, its weights, and plans for any number of targets.
/// docs/engine-format.md has the layout.
///
/// It refers to the bytes that it was given and copies none, so it is cheap to copy. A part is checked and decoded only
/// when it is asked for; damage throws an error that names the part.
class EngineFile {
 public:
  static constexpr int kFormatVersion = 1;

  struct Chunk {
    Blob content, padding;
    uint64_t checksum = 0;  ///< Of both.
  };
  struct Part {
    std::string kind;             ///< "graph", "weights" or "plan".
    std::string target, release;  ///< Of a plan.
    std::vector<Chunk> chunks;

    int64_t bytes() const;
  };

  /// Without a graph, the engine is tied to the targets of its plans.
  EngineFile(Manifest manifest, const Graph* graph);
  /// Reads the header only. Explains what the bytes are if they are not an engine of Ingot's.
  /// They may have any alignment.
  static EngineFile read(const Blob& bytes);
  /// How long a file that begins with `start` is at the least. It grows with `start` until it is the whole length.
  static size_t least_size(const Blob& start);
  /// The bytes of the file, in pieces, for write_file or join. The same content always gives the same bytes.
  std::vector<Blob> serialize() const;

  const Manifest& manifest() const { return manifest_; }
  std::span<const Part> parts() const { return parts_; }

  bool has_model() const;
  Model model() const;
  void remove_model();

  /// This release's plans for `target`, one a profile, or none.
  std::vector<Plan> plans(std::string_view target) const;
  /// One plan a profile. They replace any others for their target.
  void set_plans(std::span<const Plan> plans);
  void remove_plans(std::string_view target);
  /// The targets that this release has plans for.
  std::vector<std::string> targets() const;

  /// Copies whatever bytes are only borrowed, so that their owner may free them.
  void own_bytes();
  /// Checks every part.
  void verify() const;
  /// Stands for the manifest, the graph and the weights.
  std::string model_digest() const;
  /// For people: the format version, parts, precisions, inputs, outputs, profiles and plugins, a line each.
  std::string describe() const;

 private:
  EngineFile() = default;
  const Part* find(std::string_view kind, std::string_view target = {}) const;

  Manifest manifest_;
  std::vector<Part> parts_;
};

}  // namespace ingot
