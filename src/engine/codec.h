#pragma once

// What is in each part of an engine file. A part is a list of blobs: a FlexBuffers description, then the tensors and
// machine code that it refers to by index.

#include <span>
#include <string>
#include <vector>

#include "engine/model.h"

namespace ingot {

struct PartEntry {
  std::string kind, target, release;
  Ints sizes, checksums;  ///< Of its blobs.
  void fields(this auto& part, auto&& f) {
    f("kind", part.kind), f("target", part.target), f("release", part.release);
    f("sizes", part.sizes), f("checksums", part.checksums);
  }
};

struct Header {
  Manifest manifest;
  std::vector<PartEntry> parts;
  void fields(this auto& header, auto&& f) { f("manifest", header.manifest), f("parts", header.parts); }
};

Blob encode_header(const Header& header);
Header decode_header(const Blob& bytes);

// Encoding copies no tensor. Decoding copies only those that are misaligned, and the small ones in plans.
std::vector<Blob> encode_weights(std::span<const Tensor> tensors);
std::vector<Tensor> decode_weights(std::span<const Blob> blobs);

/// Constants and code of equal content are stored once, and share their bytes when they are decoded.
std::vector<Blob> encode_plans(std::span<const Plan> plans);
std::vector<Plan> decode_plans(std::span<const Blob> blobs);

}  // namespace ingot
