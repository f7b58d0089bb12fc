#pragma once

// The editable list of layers that the ONNX parser and the add*() calls fill, and its lowering to IR.
// The parser reaches it through nvinfer1::INetworkDefinition::ingotNetwork().

#include <any>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/model.h"
#include "ir/builder.h"
#include "support/log.h"

namespace ingot {

class Layer;
class Lowering;
class Network;
class Packings;
class TimingCache;

/// The names that a refitter knows weights by, by their address.
using WeightNames = std::map<const void*, std::string>;

/// What a network's input looks like before any profile.
struct InputDeclaration {
  DType dtype = DType::f32;  ///< As the layers see it.
  Ints extents;              ///< -1 where dynamic.
  /// Missing or empty where an axis has no name. Dynamic axes of one name and one range are one symbol.
  std::vector<std::string> axis_names;
  /// Whether its elements decide shapes. They then come from the profile's `values`, and live in host memory.
  /// An input that a profile gives values for is a shape tensor too.
  bool is_shape_tensor = false;
};

/// An edge of the network: one of its inputs, or an output of a layer.
struct NetworkTensor {
  std::string name;
  const Layer* producer = nullptr;
  std::optional<InputDeclaration> input;  ///< Set exactly where there is no producer.
  /// For an input or output of the network: the dtype in the caller's buffer, if the layers work with another.
  std::optional<DType> io_dtype;
  uint32_t formats = 1;             ///< For an input or output: the TensorFormats that the caller's buffer may have.
  std::optional<DType> storage;     ///< The user's pin, for Notes::storage.
  std::optional<double> magnitude;  ///< The user's dynamic range, for Notes::magnitude.
  bool is_debug = false;
};

/// A debug tensor is an output after the marked ones, under this and its name.
constexpr std::string_view kDebugPrefix = "(Debug) ";

/// What a NetworkTensor lowers to.
struct Lowered {
  Lowered() = default;
  Lowered(Value tensor) : value(tensor) {}

  Value value;
  std::any other;  ///< In place of `value`, for what is no tensor, such as an ONNX sequence.
};

struct LowerOptions {
  /// Symbols range over the hull of these, and an extent that they all fix is a constant.
  std::vector<Profile> profiles;
  /// For an implicit-batch network, whose tensors all gain a leading axis of at most this extent.
  std::optional<int64_t> max_implicit_batch;
  std::optional<DType> narrow_float;
  bool int8 = false;
  std::shared_ptr<Device> device;        ///< To time plugins' tactics on, if any.
  TimingCache* cache = nullptr;          ///< Remembers the winners.
  std::map<std::string, double> ranges;  ///< From calibration, by tensor name. A tensor's own magnitude comes first.
  bool observe = false;  ///< For calibration: the outputs are all the float tensors that vary, in place of the marked.
  /// Is told the formats of the inputs and outputs. Without it, as in calibration, they are linear whatever they
  /// allow, and floats that are to be passed as INT8 stay floats unless the user has given their range.
  /// Nor are there debug tensors.
  Packings* packings = nullptr;
};

/// The user's range for a tensor, or else calibration's. `build` may be null.
std::optional<double> magnitude_of(const NetworkTensor& tensor, const LowerOptions* build);

/// What a layer is lowered with.
struct LayerContext {
  /// Its notes already name the layer and carry its precision pin.
  Builder& b;
  /// One for each tensor that the layer needs; empty where that is null.
  std::span<const Lowered> inputs;
  /// Set in an implicit-batch network. Every value then has a leading axis, of this extent or of 1.
  std::optional<Dim> implicit_batch;
  /// Null while only the types of tensors are wanted.
  const LowerOptions* build = nullptr;
  bool strongly_typed = false;
  const Log& log;
  Lowering& lowering;
};

class Layer {
 public:
  virtual ~Layer() = default;

  /// For messages and default names: "Convolution", or an ONNX operator and its opset.
  virtual std::string kind() const = 0;
  /// Throws for what is wrong whatever the inputs are, such as an unknown operator. Unlike `lower` it is also asked
  /// downstream of a layer that failed, so that one report can list every culprit.
  virtual void check() const {}
  /// One result for each output. Runs again after every edit, so it must not change the layer.
  virtual std::vector<Lowered> lower(const LayerContext& context) const = 0;
  /// The tensors that must be lowered first. Only the boundaries of loops and conditionals differ from `inputs`.
  virtual std::vector<const NetworkTensor*> needs() const { return {inputs.begin(), inputs.end()}; }
  /// For a parsed node: an add*() layer that computes the same, with its inputs set; or null if there is none.
  virtual std::unique_ptr<Layer> twin(const LayerContext& /*context*/, Network& /*network*/) const { return nullptr; }

  std::string name;
  std::vector<NetworkTensor*> inputs;  ///< Null where an optional one is absent.
  std::vector<NetworkTensor*> outputs;
  std::optional<DType> precision;  ///< The user's pin on all that the layer computes.

  /// Set in a twin, which keeps ONNX's rules: narrow floats stay narrow, and ranks are broadcast.
  bool is_parsed = false;
  /// The node that a twin stands for. It is lowered in the twin's place, until that is edited.
  std::unique_ptr<Layer> origin;
};

class Network {
 public:
  Network(Log log, bool strongly_typed);
  ~Network();

  NetworkTensor& add_input(std::string name, InputDeclaration declaration);
  /// Takes a layer whose inputs are set, and gives it `output_count` new outputs. What has no name gets one.
  Layer& add_layer(std::unique_ptr<Layer> layer, int output_count);
  /// Puts the twin of the layer at `index` in its place, if it has one, and returns whichever is there now.
  Layer& with_twin(int index);
  /// For twins. The first keeps weights alive, under `name` unless that is empty. The second makes them a tensor, whose
  /// constant layer is not among `layers()`.
  const Tensor& keep_weights(Tensor weights, const std::string& name);
  NetworkTensor& add_unlisted_constant(Tensor weights, const std::string& name);
  void mark_output(NetworkTensor& tensor);
  void unmark_output(const NetworkTensor& tensor);
  /// To be called after changing a layer, or without one after changing an input: forgets what was lowered from it.
  void edited(const Layer* layer = nullptr);

  std::span<NetworkTensor* const> inputs() const { return inputs_; }
  std::span<NetworkTensor* const> outputs() const { return outputs_; }
  std::span<const std::unique_ptr<Layer>> layers() const { return layers_; }
  /// Null if no tensor has this name.
  NetworkTensor* find_tensor(std::string_view name) const;
  const Log& log() const { return log_; }
  bool strongly_typed() const { return strongly_typed_; }
  WeightNames& weight_names() { return weight_names_; }

  /// Lowers no more than `tensor` needs, with dynamic extents in [1, large], and remembers it. Throws as `lower` does.
  Type type_of(const NetworkTensor& tensor);
  /// Whether an input's elements decide shapes, as declared or as the marked outputs show.
  bool is_shape_tensor(const NetworkTensor& input);
  /// Whether the two calls above assume an implicit batch, which they then leave out.
  void assume_implicit_batch(bool implicit);
  /// One message for each layer that `targets` need and that cannot be lowered, whatever the profile.
  std::vector<std::string> problems(std::span<const NetworkTensor* const> targets);

  /// The graph of the marked outputs, with every input. Layers that no output needs are not looked at.
  /// Throws one Error that names every layer at fault. The graph borrows the weights that the layers borrow.
  Graph lower(const LowerOptions& options) const;

 private:
  struct Preview;
  Preview& preview();

  Log log_;
  bool strongly_typed_;
  bool implicit_batch_ = false;
  std::vector<std::unique_ptr<NetworkTensor>> tensors_;
  std::vector<std::unique_ptr<Layer>> layers_, unlisted_layers_;
  std::vector<Tensor> kept_weights_;
  WeightNames weight_names_;
  std::vector<NetworkTensor*> inputs_, outputs_;
  std::unique_ptr<Preview> preview_;
};

/// The profile that takes every batch of an implicit-batch network up to `max_batch`, and is tuned for that.
Profile implicit_batch_profile(const Network& network, int64_t max_batch);

}  // namespace ingot
