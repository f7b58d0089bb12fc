// cuDNN through its descriptor API, whose algorithms do not depend on the shape and compile nothing at run time.

#include <cudnn.h>

#include <algorithm>
#include <functional>

#include "backends/cuda/generic/tiling.h"
#include "backends/cuda/libraries/division.h"
#include "backends/cuda/libraries/families.h"
#include "backends/cuda/libraries/session.h"
#include "backends/reference/strided_copy.h"

namespace ingot::cuda {
namespace {

// Both are implicit matrix products, and deterministic.
constexpr cudnnConvolutionFwdAlgo_t kForward = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
constexpr cudnnConvolutionBwdDataAlgo_t kBackward = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;

struct Cudnn {
  SharedLibrary library = open_library("libcudnn.so.9");
  INGOT_IMPORT(cudnnGetVersion);
  INGOT_IMPORT(cudnnCreate);
  INGOT_IMPORT(cudnnDestroy);
  INGOT_IMPORT(cudnnSetStream);
  INGOT_IMPORT(cudnnGetErrorString);
  INGOT_IMPORT(cudnnCreateTensorDescriptor);
  INGOT_IMPORT(cudnnDestroyTensorDescriptor);
  INGOT_IMPORT(cudnnSetTensorNdDescriptorEx);
  INGOT_IMPORT(cudnnCreateFilterDescriptor);
  INGOT_IMPORT(cudnnDestroyFilterDescriptor);
  INGOT_IMPORT(cudnnSetFilterNdDescriptor);
  INGOT_IMPORT(cudnnCreateConvolutionDescriptor);
  INGOT_IMPORT(cudnnDestroyConvolutionDescriptor);
  INGOT_IMPORT(cudnnSetConvolutionNdDescriptor);
  INGOT_IMPORT(cudnnSetConvolutionGroupCount);
  INGOT_IMPORT(cudnnSetConvolutionMathType);
  INGOT_IMPORT(cudnnCreateActivationDescriptor);
  INGOT_IMPORT(cudnnDestroyActivationDescriptor);
  INGOT_IMPORT(cudnnSetActivationDescriptor);
  INGOT_IMPORT(cudnnConvolutionForward);
  INGOT_IMPORT(cudnnConvolutionBiasActivationForward);
  INGOT_IMPORT(cudnnConvolutionBackwardData);
};

const Cudnn& api() { return library_api<Cudnn>(); }

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) {
    throw Error(ErrorCode::kExecution, "cuDNN failed: {}", api().cudnnGetErrorString(status));
  }
}

template <class T>
std::shared_ptr<T> create(cudnnStatus_t (*make)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* created = nullptr;
  check(make(&created));
  return {created, destroy};
}

struct Handle {
  Handle() {
    cudnnHandle_t created = nullptr;
    check(api().cudnnCreate(&created));
    owned = own(created, api().cudnnDestroy);
  }
  Owned<cudnnHandle_t> owned;
  std::mutex mutex;  ///< The stream is part of its state.
};

bool is_one(int64_t value) { return value == 1; }

/// A Conv as cuDNN states it: with equal padding on both sides, and if transposed, as the gradient of a plain one.
struct Convolution {
  Division division;
  Shape x, w, y;
  bool transposed;
  int64_t groups;
  Shape padding;
  Ints strides, dilations;

  static std::optional<Convolution> of(const Problem& problem) {
    const Node* core = problem.core();
    const Conv* conv = core ? core->op.as<Conv>() : nullptr;
    if (!conv) return std::nullopt;
    const bool transposed = !std::ranges::all_of(conv->input_dilations, is_one);
    const auto is_dense = [](const Problem& /*problem*/, const Operand& output) { return output.is_dense(); };
    const auto division =
        divide(problem, {.widens = false, .fuses = !transposed, .needs_bias = true, .can_write = is_dense});
    if (!division || !problem.inputs[division->left].is_dense()) return std::nullopt;

    Convolution c{*division,    core->inputs[0].shape(), core->inputs[1].shape(), core->results[0].shape, transposed,
                  conv->groups, conv->window.pad_before, conv->window.strides,    conv->window.dilations};
    if (!transposed) {
      return problem.inputs[division->right].is_dense() && c.maps(c.x, c.y) ? std::optional(c) : std::nullopt;
    }
    if (!is_weights(problem, *core, division->right) || !std::ranges::all_of(c.strides, is_one)) return std::nullopt;
    c.strides = conv->input_dilations;
    for (size_t i = 0; i < c.padding.size(); ++i) c.padding[i] = c.reach(i) - c.padding[i];
    c.w.front() = c.x.back();
    c.w.back() = floor_div(c.y.back(), c.groups);
    return c.maps(c.y, c.x) ? std::optional(c) : std::nullopt;
  }

  Dim reach(size_t axis) const { return (w[axis + 1] - 1) * dilations[axis]; }

  /// Whether the plain convolution gives the extents `to` for the extents `from`.
  bool maps(const Shape& from, const Shape& to) const {
    for (size_t i = 0; i < padding.size(); ++i) {
      const Dim extent = floor_div(from[i + 1] + 2 * padding[i] - reach(i) - 1, strides[i]) + 1;
      if (!provably_less_equal(0, padding[i]) || extent != to[i + 1]) return false;
    }
    return true;
  }

  /// cuDNN tells what it needs only on a device. This is room for its tables, and for a padded copy of each operand.
  Dim scratch() const {
    constexpr int64_t kTableBytes = int64_t{8} << 20;
    const int64_t size = size_of(division.result.type.dtype);
    const auto is_aligned = [&](const Dim& channels) { return channels.divisor() * size % 16 == 0; };
    if (!transposed && is_aligned(w.back()) && is_aligned(floor_div(w.front(), groups))) {
      return kTableBytes + 2 * size * product(w);
    }
    Dim bytes = kTableBytes;
    for (const Shape* shape : {&x, &w, &y}) {
      bytes = bytes + product(std::span(*shape).first(shape->size() - 1)) * (shape->back() + 8) * 2 * size;
    }
    return bytes;
  }
};

/// cuDNN has at least two spatial axes: a lone one gets `filler` ahead of it.
std::vector<int> spatial_values(std::span<const int64_t> values, int filler) {
  std::vector<int> result(values.begin(), values.end());
  if (result.size() == 1) result.insert(result.begin(), filler);
  return result;
}

/// cuDNN lists the channels second, wherever they lie in memory.
std::vector<int> channels_second(const Shape& shape, std::span<const int64_t> symbols) {
  const Ints extents = evaluate(shape, symbols);
  std::vector<int> result = spatial_values(std::span(extents).subspan(1, extents.size() - 2), 1);
  result.insert(result.begin(), {static_cast<int>(extents.front()), static_cast<int>(extents.back())});
  return result;
}

class CudnnCall final : public Kernel {
 public:
  CudnnCall(Convolution convolution, bool tf32) : c_(std::move(convolution)), tf32_(tf32), scratch_(c_.scratch()) {}

  std::unique_ptr<Kernel> clone() const override { return std::make_unique<CudnnCall>(c_, tf32_); }

  void run(const Invocation& call) override {
    const Setup& s = setups_.find(call.symbols, [&] { return set_up(call.symbols); });
    const Division& division = c_.division;
    const void* x = call.inputs[division.left];
    const void* w = call.inputs[division.right];
    void* y = division.result_address(call);
    void* scratch = static_cast<std::byte*>(call.workspace) + division.scratch_offset().evaluate(call.symbols);
    const size_t scratch_bytes = scratch_.evaluate(call.symbols);
    const float one = 1;
    const float zero = 0;

    const std::scoped_lock lock(handle_->mutex);
    cudnnHandle_t handle = handle_->owned.get();
    check(api().cudnnSetStream(handle, static_cast<cudaStream_t>(call.stream)));
    if (c_.transposed) {
      check(api().cudnnConvolutionBackwardData(handle, &one, s.w.get(), w, s.x.get(), x, s.convolution.get(), kBackward,
                                               scratch, scratch_bytes, &zero, s.y.get(), y));
    } else if (division.bias) {
      check(api().cudnnConvolutionBiasActivationForward(
          handle, &one, s.x.get(), x, s.w.get(), w, s.convolution.get(), kForward, scratch, scratch_bytes,
          division.residual ? &one : &zero, s.y.get(), division.residual ? call.inputs[*division.residual] : y,
          s.bias.get(), call.inputs[*division.bias], s.activation.get(), s.y.get(), y));
    } else {
      check(api().cudnnConvolutionForward(handle, &one, s.x.get(), x, s.w.get(), w, s.convolution.get(), kForward,
                                          scratch, scratch_bytes, &zero, s.y.get(), y));
    }
  }

 private:
  struct Setup {
    Owned<cudnnTensorDescriptor_t> x, y, bias;
    Owned<cudnnFilterDescriptor_t> w;
    Owned<cudnnConvolutionDescriptor_t> convolution;
    Owned<cudnnActivationDescriptor_t> activation;
  };

  cudnnDataType_t data_type() const {
    const DType dtype = c_.division.result.type.dtype;
    return dtype == DType::f32 ? CUDNN_DATA_FLOAT : dtype == DType::f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  }

  Owned<cudnnTensorDescriptor_t> describe_tensor(const Shape& shape, std::span<const int64_t> symbols) const {
    auto tensor = create(api().cudnnCreateTensorDescriptor, api().cudnnDestroyTensorDescriptor);
    const std::vector<int> extents = channels_second(shape, symbols);
    check(api().cudnnSetTensorNdDescriptorEx(tensor.get(), CUDNN_TENSOR_NHWC, data_type(),
                                             static_cast<int>(extents.size()), extents.data()));
    return tensor;
  }

  Owned<cudnnConvolutionDescriptor_t> describe_convolution(std::span<const int64_t> symbols) const {
    auto convolution = create(api().cudnnCreateConvolutionDescriptor, api().cudnnDestroyConvolutionDescriptor);
    const std::vector<int> padding = spatial_values(evaluate(c_.padding, symbols), 0);
    // A gradient walks the kernel backward, and a true convolution turns it round again.
    check(api().cudnnSetConvolutionNdDescriptor(
        convolution.get(), static_cast<int>(padding.size()), padding.data(), spatial_values(c_.strides, 1).data(),
        spatial_values(c_.dilations, 1).data(), c_.transposed ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION,
        CUDNN_DATA_FLOAT));
    check(api().cudnnSetConvolutionGroupCount(convolution.get(), static_cast<int>(c_.groups)));
    const cudnnMathType_t for_f32 = tf32_ ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
    check(api().cudnnSetConvolutionMathType(convolution.get(),
                                            data_type() == CUDNN_DATA_FLOAT ? for_f32 : CUDNN_TENSOR_OP_MATH));
    return convolution;
  }

  Setup set_up(std::span<const int64_t> symbols) const {
    Shape bias(c_.y.size(), 1);
    bias.back() = c_.y.back();
    Setup setup{describe_tensor(c_.x, symbols),
                describe_tensor(c_.y, symbols),
                describe_tensor(bias, symbols),
                create(api().cudnnCreateFilterDescriptor, api().cudnnDestroyFilterDescriptor),
                describe_convolution(symbols),
                create(api().cudnnCreateActivationDescriptor, api().cudnnDestroyActivationDescriptor)};
    const std::vector<int> extents = channels_second(c_.w, symbols);
    check(api().cudnnSetFilterNdDescriptor(setup.w.get(), data_type(), CUDNN_TENSOR_NHWC,
                                           static_cast<int>(extents.size()), extents.data()));
    const cudnnActivationMode_t mode = c_.division.relu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY;
    check(api().cudnnSetActivationDescriptor(setup.activation.get(), mode, CUDNN_PROPAGATE_NAN, 0));
    return setup;
  }

  Convolution c_;
  bool tf32_;
  Dim scratch_;
  std::shared_ptr<Handle> handle_ = shared_handle<Handle>();
  ShapeCache<Setup> setups_;
};

class CudnnFamily final : public Family {
 public:
  std::string_view name() const override { return "cudnn"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& options) const override {
    const std::optional<Convolution> c = options.cudnn ? Convolution::of(problem) : std::nullopt;
    if (!c) return {};
    const Shape& plain_result = c->transposed ? c->x : c->y;
    const auto multiplications = static_cast<double>(product(plain_result).typical()) *
                                 static_cast<double>(product(std::span(c->w).subspan(1)).typical());
    const bool is_f32 = c->division.result.type.dtype == DType::f32;
    const bool is_depthwise = c->w.back() == 1 && !c->transposed;
    const bool has_own =
        is_depthwise || (target.has_mma() && (options.tf32 || !is_f32) && c->groups == 1 && !c->transposed);
    if (!is_worth_a_library(multiplications, has_own)) return {};

    const Tactic tactic{"cudnn", {{"tf32", is_f32 && options.tf32}}};
    Candidate candidate = library_candidate(problem, c->division, tactic, multiplications, c->scratch(), target);
    if (candidate.workspace.range().max > options.workspace_limit || !is_installed<Cudnn>()) return {};
    // Narrow groups fill only part of a tensor core.
    const auto group_width = static_cast<double>(c->w.front().typical()) / static_cast<double>(c->groups);
    if (group_width < 32) candidate.estimate_us *= 2;
    return {candidate};
  }

  std::vector<Launch> launches(const Choice& choice, const Target& target) const override {
    return remaining_launches(*choice.problem, Convolution::of(*choice.problem).value().division, target);
  }

  bool packs(const Choice& choice, int input) const override {
    const Convolution c = Convolution::of(*choice.problem).value();
    return c.transposed && input == c.division.right;
  }

  /// The gradient's weights have each group's input and output channels exchanged.
  Blob pack(const Choice& choice, int /*input*/, const Tensor& value) const override {
    const int64_t groups = choice.problem->core()->op.as<Conv>()->groups;
    const int64_t outputs = value.shape.front();
    const int64_t inputs = value.shape.back();
    const Tensor grouped{
        value.dtype, {groups, outputs / groups, value.count() / (outputs * inputs), inputs}, value.bytes};
    return transposed(grouped, Ints{0, 3, 2, 1}).bytes;
  }

  std::unique_ptr<Kernel> library_call(const Choice& choice) const override {
    return std::make_unique<CudnnCall>(Convolution::of(*choice.problem).value(), choice.tactic["tf32"] != 0);
  }
};

}  // namespace

std::string describe_cudnn() { return describe_library(api().library, api().cudnnGetVersion()); }

const Family& cudnn_family() {
  static const CudnnFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
