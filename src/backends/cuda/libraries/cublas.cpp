// cuBLASLt is column-major, so it computes the transpose of the result, as right^T * left^T.

#include <cublasLt.h>

#include <algorithm>

#include "backends/cuda/libraries/division.h"
#include "backends/cuda/libraries/families.h"
#include "backends/cuda/libraries/session.h"
#include "ir/strides.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kScratchBytes = int64_t{32} << 20;  ///< What NVIDIA recommends from Hopper on.
constexpr int kRanks = 2;                             ///< How many of the library's first choices are timed.

struct Cublas {
  SharedLibrary library = open_library("libcublasLt.so.13");
  INGOT_IMPORT(cublasLtGetVersion);
  INGOT_IMPORT(cublasLtCreate);
  INGOT_IMPORT(cublasLtDestroy);
  INGOT_IMPORT(cublasLtGetStatusString);
  INGOT_IMPORT(cublasLtMatmulDescCreate);
  INGOT_IMPORT(cublasLtMatmulDescDestroy);
  INGOT_IMPORT(cublasLtMatmulDescSetAttribute);
  INGOT_IMPORT(cublasLtMatrixLayoutCreate);
  INGOT_IMPORT(cublasLtMatrixLayoutDestroy);
  INGOT_IMPORT(cublasLtMatrixLayoutSetAttribute);
  INGOT_IMPORT(cublasLtMatmulPreferenceCreate);
  INGOT_IMPORT(cublasLtMatmulPreferenceDestroy);
  INGOT_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  INGOT_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  INGOT_IMPORT(cublasLtMatmul);
};

const Cublas& api() { return library_api<Cublas>(); }

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw Error(ErrorCode::kExecution, "cuBLASLt failed: {}", api().cublasLtGetStatusString(status));
  }
}

/// Calls one of the SetAttribute functions.
template <class Object, class Attribute, class T>
void set(auto setter, const std::shared_ptr<Object>& object, Attribute attribute, const T& value) {
  check(setter(object.get(), attribute, static_cast<const void*>(&value), sizeof(T)));
}

struct Handle {
  Handle() {
    cublasLtHandle_t created = nullptr;
    check(api().cublasLtCreate(&created));
    owned = own(created, api().cublasLtDestroy);
  }
  Owned<cublasLtHandle_t> owned;
};

/// A batch of row-major matrices, or with `transposed` of their transposes.
struct Matrices {
  DType dtype;
  Dim batch, rows, columns;
  Dim batch_stride, row_stride;
  bool transposed;

  /// From the axes [batch, row, column], if one of the last two is contiguous.
  static std::optional<Matrices> of(DType dtype, const std::optional<Strided>& view) {
    if (!view || !provably_less_equal(0, view->strides[0])) return std::nullopt;
    for (const auto& [outer, inner] : {std::pair{1, 2}, std::pair{2, 1}}) {
      const Dim& length = view->shape[inner];
      const Dim stride = view->shape[outer] == 1 ? length : view->strides[outer];
      if ((view->strides[inner] != 1 && length != 1) || !provably_less_equal(length, stride)) continue;
      return Matrices{dtype, view->shape[0], view->shape[outer], length, view->strides[0], stride, inner == 1};
    }
    return std::nullopt;
  }
};

bool is_product(const Node* core) {
  const auto* conv = core ? core->op.as<Conv>() : nullptr;
  if (!conv) return core && core->op.is<MatMul>();
  const auto all = [](const auto& values, int64_t wanted) {
    return std::ranges::count(values, wanted) == values.size();
  };
  const Shape& w = core->inputs[1].shape();
  return conv->groups == 1 && product(w) == w.front() * w.back() && all(conv->window.strides, 1) &&
         all(conv->input_dilations, 1) && all(conv->window.pad_before, 0) && all(conv->window.pad_after, 0);
}

/// The left operand or the result. Where the right operand has no batch, all leading axes are rows.
std::optional<Matrices> row_matrices(const Problem& problem, const Operand& operand) {
  const Node& core = *problem.core();
  const std::span<const Dim> shape = operand.type.shape;
  const size_t batch_rank = core.op.is<MatMul>() ? core.inputs[1].rank() - 2 : 0;
  const Shape flat{product(shape.first(batch_rank)), product(shape.first(shape.size() - 1).subspan(batch_rank)),
                   shape.back()};
  return Matrices::of(operand.type.dtype, apply_view({operand.type.shape, operand.strides}, Reshape{flat}));
}

std::optional<Matrices> right_matrices(const Problem& problem, const Operand& operand) {
  const Shape& shape = operand.type.shape;
  if (problem.core()->op.is<MatMul>()) {
    const Shape flat{product(std::span(shape).first(shape.size() - 2)), shape.end()[-2], shape.back()};
    return Matrices::of(operand.type.dtype, apply_view({shape, operand.strides}, Reshape{flat}));
  }
  return Matrices::of(operand.type.dtype,
                      Strided{{1, shape.back(), shape.front()}, {0, operand.strides.back(), operand.strides.front()}});
}

struct Product {
  Division division;
  Matrices left, right, result;

  static std::optional<Product> of(const Problem& problem) {
    if (!is_product(problem.core())) return std::nullopt;
    const auto can_write = [](const Problem& whole, const Operand& output) {
      const auto matrices = row_matrices(whole, output);
      return matrices && !matrices->transposed;
    };
    const auto division = divide(problem, {.widens = true, .fuses = true, .needs_bias = false, .can_write = can_write});
    if (!division) return std::nullopt;
    const auto left = row_matrices(problem, problem.inputs[division->left]);
    const auto right = right_matrices(problem, problem.inputs[division->right]);
    const auto result = row_matrices(problem, division->result);
    if (!left || !right || !result) return std::nullopt;
    return Product{*division, *left, *right, *result};
  }
};

class CublasCall final : public Kernel {
 public:
  CublasCall(Product product, Tactic tactic) : product_(std::move(product)), tactic_(std::move(tactic)) {}

  std::unique_ptr<Kernel> clone() const override { return std::make_unique<CublasCall>(product_, tactic_); }

  void run(const Invocation& call) override {
    const Division& division = product_.division;
    const Setup& setup = setups_.find(call.symbols, [&] { return set_up(call); });
    point_at_bias(setup, call);
    void* result = division.result_address(call);
    const float alpha = 1;
    const float beta = division.residual ? 1 : 0;
    check(api().cublasLtMatmul(
        handle_->owned.get(), setup.operation.get(), &alpha, call.inputs[division.right], setup.right.get(),
        call.inputs[division.left], setup.left.get(), &beta,
        division.residual ? call.inputs[*division.residual] : result, setup.result.get(), result, setup.result.get(),
        &setup.algorithm, static_cast<std::byte*>(call.workspace) + division.scratch_offset().evaluate(call.symbols),
        tactic_["scratch"], static_cast<cudaStream_t>(call.stream)));
  }

 private:
  struct Setup {
    Owned<cublasLtMatmulDesc_t> operation;
    Owned<cublasLtMatrixLayout_t> left, right, result;
    cublasLtMatmulAlgo_t algorithm;
  };

  static Owned<cublasLtMatrixLayout_t> describe(const Matrices& m, std::span<const int64_t> symbols) {
    const cudaDataType type = m.dtype == DType::f32 ? CUDA_R_32F : m.dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
    cublasLtMatrixLayout_t created = nullptr;
    check(api().cublasLtMatrixLayoutCreate(&created, type, m.columns.evaluate(symbols), m.rows.evaluate(symbols),
                                           m.row_stride.evaluate(symbols)));
    const Owned<cublasLtMatrixLayout_t> layout(created, api().cublasLtMatrixLayoutDestroy);
    if (const auto batch = static_cast<int32_t>(m.batch.evaluate(symbols)); batch > 1) {
      const auto setter = api().cublasLtMatrixLayoutSetAttribute;
      set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
      set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.batch_stride.evaluate(symbols));
    }
    return layout;
  }

  Owned<cublasLtMatmulDesc_t> describe_operation() const {
    cublasLtMatmulDesc_t created = nullptr;
    const cublasComputeType_t compute = tactic_["tf32"] ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check(api().cublasLtMatmulDescCreate(&created, compute, CUDA_R_32F));
    const Owned<cublasLtMatmulDesc_t> operation(created, api().cublasLtMatmulDescDestroy);

    const auto setter = api().cublasLtMatmulDescSetAttribute;
    set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSA, product_.right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSB, product_.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    const bool relu = product_.division.relu;
    const cublasLtEpilogue_t with_bias = relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
    const cublasLtEpilogue_t without = relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
    set(setter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, product_.division.bias ? with_bias : without);
    return operation;
  }

  void point_at_bias(const Setup& setup, const Invocation& call) const {
    if (const auto bias = product_.division.bias) {
      set(api().cublasLtMatmulDescSetAttribute, setup.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.inputs[*bias]);
    }
  }

  Owned<cublasLtMatmulPreference_t> describe_preference() const {
    cublasLtMatmulPreference_t created = nullptr;
    check(api().cublasLtMatmulPreferenceCreate(&created));
    const Owned<cublasLtMatmulPreference_t> preference(created, api().cublasLtMatmulPreferenceDestroy);

    const auto setter = api().cublasLtMatmulPreferenceSetAttribute;
    set(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, tactic_["scratch"]);
    // The other ways of splitting a sum round its parts to the result's dtype.
    set(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    for (const auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      set(setter, preference, operand, uint32_t{16});
    }
    return preference;
  }

  Setup set_up(const Invocation& call) const {
    Setup setup{describe_operation(), describe(product_.left, call.symbols), describe(product_.right, call.symbols),
                describe(product_.result, call.symbols)};
    point_at_bias(setup, call);
    std::array<cublasLtMatmulHeuristicResult_t, kRanks> ranked{};
    int count = 0;
    check(api().cublasLtMatmulAlgoGetHeuristic(handle_->owned.get(), setup.operation.get(), setup.right.get(),
                                               setup.left.get(), setup.result.get(), setup.result.get(),
                                               describe_preference().get(), kRanks, ranked.data(), &count));
    if (count == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);
    setup.algorithm = ranked.at(std::min<int64_t>(tactic_["rank"], count - 1)).algo;
    return setup;
  }

  Product product_;
  Tactic tactic_;
  std::shared_ptr<Handle> handle_ = shared_handle<Handle>();
  ShapeCache<Setup> setups_;
};

class CublasFamily final : public Family {
 public:
  std::string_view name() const override { return "cublas"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& options) const override {
    const std::optional<Product> product = options.cublas ? Product::of(problem) : std::nullopt;
    if (!product) return {};
    const Node& core = *problem.core();
    const auto multiplications = static_cast<double>(core.results[0].count().typical()) *
                                 static_cast<double>(core.inputs[0].shape().back().typical());
    const bool is_f32 = product->left.dtype == DType::f32;
    const int64_t spare = options.workspace_limit - product->division.scratch_offset().range().max;
    const bool has_own = target.has_mma() && (options.tf32 || !is_f32);
    if (spare < 0 || !is_worth_a_library(multiplications, has_own) || !is_installed<Cublas>()) return {};

    const int64_t scratch = std::min(kScratchBytes, spare);
    std::vector<Candidate> candidates;
    for (int rank = 0; rank < kRanks; ++rank) {
      const Tactic tactic{"cublas", {{"rank", rank}, {"scratch", scratch}, {"tf32", is_f32 && options.tf32}}};
      candidates.push_back(library_candidate(problem, product->division, tactic, multiplications, scratch, target));
      candidates.back().estimate_us *= 1 + 0.1 * rank;
    }
    return candidates;
  }

  std::vector<Launch> launches(const Choice& choice, const Target& target) const override {
    return remaining_launches(*choice.problem, Product::of(*choice.problem).value().division, target);
  }

  std::unique_ptr<Kernel> library_call(const Choice& choice) const override {
    return std::make_unique<CublasCall>(Product::of(*choice.problem).value(), choice.tactic);
  }
};

}  // namespace

std::string describe_cublas() { return describe_library(api().library, api().cublasLtGetVersion()); }

const Family& cublas_family() {
  static const CublasFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
