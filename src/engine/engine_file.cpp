#include "engine/engine_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "engine/codec.h"
#include "ir/text.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/system.h"

namespace ingot {
namespace {

using Chunk = EngineFile::Chunk;
using Part = EngineFile::Part;

constexpr std::string_view kMagic = "INGOTENG";
constexpr std::string_view kGraph = "graph", kWeights = "weights", kPlan = "plan";

/// The first bytes of the file, the same in every format version.
struct Prefix {
  std::array<char, 8> magic;
  uint64_t version;
  uint64_t header_bytes;
  uint64_t checksum;  ///< Of this, with a checksum of zero, the header and its padding.
};
static_assert(std::endian::native == std::endian::little);

size_t padding_after(size_t size) { return -size % Blob::kAlignment; }

Blob zeros(size_t size) {
  static constexpr std::array<std::byte, Blob::kAlignment> kZeros{};
  return Blob::copy_of(std::span(kZeros).first(size));
}

Blob bytes_of(const Prefix& prefix) { return Blob::copy_of(std::as_bytes(std::span(&prefix, 1))); }

uint64_t header_checksum(Prefix prefix, const Blob& header, const Blob& padding) {
  prefix.checksum = 0;
  return hash_pieces(std::array{bytes_of(prefix), header, padding});
}

uint64_t checksum_of(const Chunk& chunk) { return hash_pieces(std::array{chunk.content, chunk.padding}); }

/// On all cores, if there is enough to be worth their threads.
void for_each_chunk(const Part& part, const std::function<void(int64_t)>& body) {
  constexpr int64_t kWorthThreads = 4 << 20;
  if (part.bytes() >= kWorthThreads) return parallel_for(std::ssize(part.chunks), body);
  for (int64_t i = 0; i < part.chunks.size(); ++i) body(i);
}

Part make_part(std::string_view kind, std::span<const Blob> blobs) {
  Part part{.kind = std::string(kind)};
  for (const Blob& blob : blobs) part.chunks.push_back({blob, zeros(padding_after(blob.size()))});
  for_each_chunk(part, [&](int64_t i) { part.chunks[i].checksum = checksum_of(part.chunks[i]); });
  return part;
}

std::string name_of(const Part& part) {
  return part.kind == kPlan ? fmt::format("plan for {}", part.target) : part.kind;
}

template <class... Args>
[[noreturn]] void damaged(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::kInvalidArgument, format, std::forward<Args>(args)...)
      .within("the engine file is damaged")
      .hint("copy it again, in binary mode, or rebuild it");
}

std::vector<Blob> checked_blobs(const Part& part) {
  for_each_chunk(part, [&](int64_t i) {
    if (checksum_of(part.chunks[i]) != part.chunks[i].checksum)
      damaged("the checksum of its {} is wrong", name_of(part));
  });
  std::vector<Blob> blobs;
  blobs.reserve(part.chunks.size());
  for (const Chunk& chunk : part.chunks) blobs.push_back(chunk.content);
  return blobs;
}

auto decode(const Part& part, auto decoder) {
  const std::vector<Blob> blobs = checked_blobs(part);
  try {
    return decoder(blobs);
  } catch (const Error& error) {
    throw error.within(fmt::format("cannot read the engine's {}", name_of(part)));
  }
}

/// Says what users hand over by mistake.
[[noreturn]] void explain_foreign(std::string_view bytes) {
  const auto refuse = [](std::string_view what) { return Error(ErrorCode::kInvalidArgument, "{}", what); };
  if (bytes.empty()) throw refuse("the engine file is empty");
  if (bytes.starts_with("ptrt") || bytes.starts_with("ftrt")) {
    throw refuse("this is an engine of NVIDIA TensorRT's, whose format is private to it")
        .hint("build it again from the model: trtexec --onnx=MODEL --saveEngine=FILE");
  }
  // A ModelProto opens with field 1, its small IR version, and goes on with a field of text or a message.
  if (bytes.size() > 2 && bytes[0] == '\x08' && bytes[1] > 0 && bytes[1] < 32 && (bytes[2] & 7) == 2) {
    throw refuse("this looks like an ONNX model, not an engine").hint("build an engine from it with --onnx");
  }
  if (bytes.starts_with("version https://git-lfs")) {
    throw refuse("this is a Git LFS pointer, not an engine").hint("run 'git lfs pull'");
  }
  if (const size_t start = bytes.substr(0, 1 << 20).find(kMagic); start != std::string_view::npos) {
    throw refuse(fmt::format("the engine starts only at byte {}", start))
        .hint("skip what was written ahead of it, such as an exporter's metadata");
  }
  throw refuse("this is not an Ingot engine, or its first bytes are damaged");
}

/// Hands out a file's bytes in order.
class Cursor {
 public:
  explicit Cursor(const Blob& file) : file_(file) {}

  Blob take(size_t size, std::string_view what) {
    if (size > file_.size() - position_) damaged("it is truncated: it ends at byte {}, in its {}", file_.size(), what);
    position_ += size;
    return file_.slice(position_ - size, size);
  }
  Blob take_padding(std::string_view what) { return take(padding_after(position_), what); }

 private:
  const Blob& file_;
  size_t position_ = 0;
};

Header read_header(Cursor& cursor) {
  Prefix prefix{};
  std::memcpy(&prefix, cursor.take(sizeof prefix, "header").data(), sizeof prefix);
  const Blob header = cursor.take(prefix.header_bytes, "header");
  if (header_checksum(prefix, header, cursor.take_padding("header")) != prefix.checksum) {
    damaged("the checksum of its header is wrong");
  }
  if (prefix.version > EngineFile::kFormatVersion) {
    throw Error(ErrorCode::kUnsupported, "the engine has format version {}, but Ingot {} reads only up to {}",
                prefix.version, release(), EngineFile::kFormatVersion)
        .hint("update Ingot, or build the engine with this release");
  }
  try {
    return decode_header(header);
  } catch (const Error& error) {
    throw error.within("cannot read the engine's header");
  }
}

Header header_of(const Manifest& manifest, std::span<const Part> parts) {
  Header header{manifest};
  for (const Part& part : parts) {
    PartEntry& entry = header.parts.emplace_back(part.kind, part.target, part.release);
    for (const Chunk& chunk : part.chunks) {
      entry.sizes.push_back(static_cast<int64_t>(chunk.content.size()));
      entry.checksums.push_back(std::bit_cast<int64_t>(chunk.checksum));
    }
  }
  return header;
}

void describe_limits(std::string& text, std::string_view what, const std::map<std::string, Limits>& inputs) {
  for (const auto& [name, limits] : inputs) {
    text += fmt::format("  {} of '{}': min {}, opt {}, max {}\n", what, name, limits.min, limits.opt, limits.max);
  }
}

}  // namespace

// Written by release.cmake.
extern const char kRelease[], kPlanRelease[];

std::string_view release() { return kRelease; }
std::string_view plan_release() { return kPlanRelease; }

int64_t EngineFile::Part::bytes() const {
  size_t total = 0;
  for (const Chunk& chunk : chunks) total += chunk.content.size() + chunk.padding.size();
  return static_cast<int64_t>(total);
}

EngineFile::EngineFile(Manifest manifest, const Graph* graph) : manifest_(std::move(manifest)) {
  if (!graph) return;
  std::vector<Tensor> tensors;
  const Blob text = Blob::copy_of(print(*graph, {.tensors = &tensors}));
  parts_.push_back(make_part(kGraph, {&text, 1}));
  parts_.push_back(make_part(kWeights, encode_weights(tensors)));
}

EngineFile EngineFile::read(const Blob& bytes) {
  if (bytes.size() == 0 || !kMagic.starts_with(bytes.text().substr(0, kMagic.size()))) explain_foreign(bytes.text());
  Cursor cursor(bytes);
  Header header = read_header(cursor);

  EngineFile file;
  file.manifest_ = std::move(header.manifest);
  for (const PartEntry& entry : header.parts) {
    Part& part = file.parts_.emplace_back(entry.kind, entry.target, entry.release);
    const std::string name = name_of(part);
    if (entry.sizes.empty() || entry.sizes.size() != entry.checksums.size())
      damaged("its {} is not listed whole", name);
    for (size_t i = 0; i < entry.sizes.size(); ++i) {
      part.chunks.push_back(
          {cursor.take(entry.sizes[i], name), cursor.take_padding(name), std::bit_cast<uint64_t>(entry.checksums[i])});
    }
  }
  return file;
}

size_t EngineFile::least_size(const Blob& start) {
  constexpr uint64_t kMaxHeaderBytes = uint64_t{1} << 31;
  if (start.size() < sizeof(Prefix) || !start.text().starts_with(kMagic)) return sizeof(Prefix);
  Prefix prefix{};
  std::memcpy(&prefix, start.data(), sizeof prefix);
  if (prefix.header_bytes > kMaxHeaderBytes) damaged("its header claims {} bytes", prefix.header_bytes);
  const auto padded = [](size_t size) { return size + padding_after(size); };
  size_t size = padded(sizeof prefix + prefix.header_bytes);
  if (start.size() < size) return size;

  Cursor cursor(start);
  const Header header = read_header(cursor);
  for (const PartEntry& part : header.parts) {
    for (const int64_t bytes : part.sizes) size = padded(size + bytes);
  }
  return size;
}

std::vector<Blob> EngineFile::serialize() const {
  const Blob header = encode_header(header_of(manifest_, parts_));
  const Blob padding = zeros(padding_after(sizeof(Prefix) + header.size()));
  Prefix prefix{.version = kFormatVersion, .header_bytes = header.size()};
  std::ranges::copy(kMagic, prefix.magic.begin());
  prefix.checksum = header_checksum(prefix, header, padding);

  std::vector<Blob> pieces{bytes_of(prefix), header, padding};
  for (const Part& part : parts_) {
    for (const Chunk& chunk : part.chunks) pieces.insert(pieces.end(), {chunk.content, chunk.padding});
  }
  return pieces;
}

const Part* EngineFile::find(std::string_view kind, std::string_view target) const {
  const auto found = std::ranges::find_if(parts_, [&](const Part& part) {
    return part.kind == kind && (kind != kPlan || (part.target == target && part.release == plan_release()));
  });
  return found == parts_.end() ? nullptr : &*found;
}

bool EngineFile::has_model() const { return find(kGraph) && find(kWeights); }

Model EngineFile::model() const {
  if (!has_model()) {
    throw Error(ErrorCode::kUnsupported, "the engine holds only plans, not the model that they were made from")
        .hint("rebuild it without --planOnly");
  }
  const std::vector<Tensor> tensors = decode(*find(kWeights), decode_weights);
  auto graph = decode(*find(kGraph), [&](std::span<const Blob> blobs) {
    auto parsed = std::make_shared<Graph>(parse_graph(blobs.front().text(), {.tensors = tensors}));
    ingot::verify(*parsed);
    return parsed;
  });
  return {std::move(graph), manifest_.profiles, manifest_.settings};
}

void EngineFile::remove_model() {
  std::erase_if(parts_, [](const Part& part) { return part.kind != kPlan; });
}

std::vector<Plan> EngineFile::plans(std::string_view target) const {
  const Part* part = find(kPlan, target);
  return part ? decode(*part, decode_plans) : std::vector<Plan>();
}

void EngineFile::set_plans(std::span<const Plan> plans) {
  Part part = make_part(kPlan, encode_plans(plans));
  part.target = plans.front().target;
  part.release = plan_release();
  remove_plans(part.target);
  // In the order of their targets, so that the bytes do not depend on the order in which plans were added.
  const auto place = std::ranges::find_if(parts_, [&](const Part& other) { return other.target > part.target; });
  parts_.insert(place, std::move(part));
}

void EngineFile::remove_plans(std::string_view target) {
  std::erase_if(parts_, [&](const Part& part) { return part.kind == kPlan && part.target == target; });
}

std::vector<std::string> EngineFile::targets() const {
  std::vector<std::string> targets;
  for (const Part& part : parts_) {
    if (part.kind == kPlan && part.release == plan_release()) targets.push_back(part.target);
  }
  return targets;
}

void EngineFile::own_bytes() {
  for (Part& part : parts_) {
    for_each_chunk(part, [&](int64_t i) {
      Chunk& chunk = part.chunks[i];
      chunk = {chunk.content.owned(), chunk.padding.owned(), chunk.checksum};
    });
  }
}

void EngineFile::verify() const {
  for (const Part& part : parts_) checked_blobs(part);
}

std::string EngineFile::model_digest() const {
  EngineFile model = *this;
  std::erase_if(model.parts_, [](const Part& part) { return part.kind == kPlan; });
  return digest(encode_header(header_of(manifest_, model.parts_)).text());
}

std::string EngineFile::describe() const {
  std::string text = fmt::format("Ingot engine, format version {}\n", kFormatVersion);
  for (const Part& part : parts_) {
    text += fmt::format("Part: {}{}, {} bytes\n", name_of(part), part.kind == kPlan ? " by Ingot " + part.release : "",
                        part.bytes());
  }
  const Settings& settings = manifest_.settings;
  text += fmt::format("Precisions: f32{}", settings.tactics.tf32 ? ", tf32" : "");
  for (const std::optional<DType>& dtype : {settings.narrow_float, settings.quantized}) {
    if (dtype) text += fmt::format(", {}", *dtype);
  }
  text += '\n';
  for (const Port& port : manifest_.ports) {
    text += fmt::format("{}: '{}' {}{}\n", port.is_input ? "Input" : "Output", port.name, port.dtype, port.shape);
  }
  for (size_t i = 0; i < manifest_.profiles.size(); ++i) {
    text += fmt::format("Profile {}:\n", i);
    describe_limits(text, "shape", manifest_.profiles[i].shapes);
    describe_limits(text, "values", manifest_.profiles[i].values);
  }
  for (const std::string& plugin : manifest_.plugins) text += fmt::format("Plugin: {}\n", plugin);
  return text;
}

}  // namespace ingot
