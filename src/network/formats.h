#pragma once

// TensorRT's tensor formats. The IR has only dense row-major tensors, so one in another format is a dense tensor of
// another shape, its stored shape, with a rearrangement on either side. Clients and plugins see the plain shape.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "NvInferRuntimeBase.h"
#include "engine/model.h"
#include "ir/builder.h"

namespace ingot {

/// How one tensor lies in memory.
struct Packing {
  /// Those of `formats` that a tensor of this plain shape can have, the linear one first.
  static std::vector<Packing> choices(nvinfer1::TensorFormats formats, const Shape& shape);
  /// For numbers that were saved. Throws unless they make sense.
  static Packing restore(int64_t format, int64_t channels);

  bool is_linear() const { return format == nvinfer1::TensorFormat::kLINEAR; }
  const char* description() const;
  /// How many channels make a vector.
  int lanes() const;
  /// In a plain shape of this rank. Not for the linear format.
  int channel_axis(int rank) const;

  /// Throws if `plain` has other channels.
  Shape stored(Shape plain) const;
  Shape plain(Shape stored) const;
  Ints stored(const Ints& plain) const;
  Ints plain(const Ints& stored) const;
  /// Of each axis of a plain shape, in vectors.
  Ints strides(const Ints& plain) const;

  /// The channels that pad a vector are zeros.
  Value pack(Builder& b, Value plain) const;
  Value unpack(Builder& b, Value stored) const;

  nvinfer1::TensorFormat format = nvinfer1::TensorFormat::kLINEAR;
  int64_t channels = 0;
};

/// The inputs and outputs of a model that are not linear. They travel in its settings.
class Packings {
 public:
  Packings() = default;
  explicit Packings(const Settings& settings);
  void save(Settings& settings) const;

  void set(const std::string& name, Packing packing);
  Packing of(const std::string& name) const;

  std::vector<Profile> stored(std::vector<Profile> plain) const;
  std::vector<Profile> plain(std::vector<Profile> stored) const;

 private:
  std::map<std::string, Packing> by_name_;
};

}  // namespace ingot
