// Conv and MatMul with constant weights through oneDNN, which knows the bf16 and 8-bit instructions, AMX included.

#include "backends/cpu/onednn.h"

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include <cmath>
#include <map>
#include <mutex>

#include "backends/cpu/kernel.h"
#include "ir/builder.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "support/error.h"

namespace ingot::cpu {
namespace {

using dnnl::algorithm;
using dnnl::memory;

bool has_isa(dnnl::cpu_isa isa) {
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & static_cast<unsigned>(isa)) ==
         static_cast<unsigned>(isa);
}

const dnnl::engine& engine() {
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);  // Kernels may outlive static objects.
  return engine;
}

class PoolAdapter final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit PoolAdapter(ThreadPool& pool) : pool_(pool) {}
  int get_num_threads() const override { return pool_.threads(); }
  bool get_in_parallel() const override { return ThreadPool::inside_loop(); }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int count, const std::function<void(int, int)>& body) override {
    pool_.run(count, [&](int64_t i) { body(static_cast<int>(i), count); });
  }

 private:
  ThreadPool& pool_;
};

memory::data_type data_type(DType dtype) {
  switch (dtype) {
    case DType::u8: return memory::data_type::u8;
    case DType::i8: return memory::data_type::s8;
    case DType::i32: return memory::data_type::s32;
    case DType::bf16: return memory::data_type::bf16;
    default: return memory::data_type::f32;
  }
}

/// Without VNNI, oneDNN has a fast 8-bit kernel for convolutions alone. A MatMul is then one over a line of pixels.
bool runs_as_matmul(const Node& core) { return core.op.is<MatMul>() && onednn_has_instructions(core); }

/// Dense and channels-last, with the axes as oneDNN counts them: a matrix for MatMul, and channels second for Conv.
memory::desc describe(const Node& core, DType dtype, Ints shape) {
  if (core.op.is<MatMul>()) {
    shape = {count_of(shape) / shape.back(), shape.back()};
    if (!runs_as_matmul(core)) shape.insert(shape.begin(), 1);
  }
  Ints strides = row_major_strides(shape);
  for (Ints* axes : {&shape, &strides}) std::rotate(axes->begin() + 1, axes->end() - 1, axes->end());
  return {shape, data_type(dtype), strides};
}

// ---- What the processor can multiply

bool has_usable_shapes(const Node& node) {
  const Value x = node.inputs[0], w = node.inputs[1];
  if (w.type().count().range().min == 0 || (node.op.is<MatMul>() && w.rank() != 2)) return false;
  return !node.op.is<Conv>() || product(std::span(x.shape()).subspan(1)).range().min > 0;
}

/// Without VNNI, two products of a u8 and an i8 are added in 16 bits, with saturation. That is exact if the weights
/// `have_seven_bits`.
bool may_use_avx2(const Node& node) {
  return has_usable_shapes(node) && node.inputs[0].dtype() == DType::u8 && node.inputs[1].dtype() == DType::i8 &&
         has_isa(dnnl::cpu_isa::avx2);
}

bool have_seven_bits(std::span<const int8_t> weights) {
  return std::ranges::all_of(weights, [](int8_t weight) { return std::abs(weight) <= 64; });
}

// ---- Post-operations

/// A node of the epilogue that oneDNN applies to its sums.
struct PostOp {
  algorithm kind;
  float alpha = 0, beta = 0;
  int input = -1;  ///< The step's input that a binary one reads.
  bool per_channel = false;
};

std::optional<PostOp> as_activation(Fn fn) {
  switch (fn) {
    // oneDNN's own relu turns NaN into zero, which would hide a failure. This is x * clamp(x * alpha, 0, 1).
    case Fn::relu: return PostOp{algorithm::eltwise_hardswish, std::numeric_limits<float>::max()};
    case Fn::silu: return PostOp{algorithm::eltwise_swish, 1};
    case Fn::gelu: return PostOp{algorithm::eltwise_gelu_erf};
    case Fn::gelu_tanh: return PostOp{algorithm::eltwise_gelu_tanh};
    case Fn::round: return PostOp{algorithm::eltwise_round};
    default: return std::nullopt;
  }
}

bool reads_as_float(DType dtype) {
  return dtype == DType::u8 || dtype == DType::i8 || (dtype == DType::bf16 && has_isa(dnnl::cpu_isa::avx512_core_bf16));
}

/// Only a scalar, a vector of channels or a dense tensor: other operands send oneDNN to its reference code.
std::optional<PostOp> as_post_op(const Problem& problem, const Node& node, Value sums) {
  const Map* map = node.op.as<Map>();
  if (!map || sums.dtype() != DType::f32) return std::nullopt;
  if (map->fn == Fn::div && node.inputs[0] == sums) {
    const auto reciprocal = static_cast<float>(1 / known_scalar(node.inputs[1]).value_or(0));
    return std::isnormal(reciprocal) ? std::optional(PostOp{algorithm::eltwise_linear, reciprocal}) : std::nullopt;
  }
  if (map->fn != Fn::add && map->fn != Fn::mul) return as_activation(map->fn);
  const bool adds = map->fn == Fn::add;
  Value other = node.inputs[node.inputs[0] == sums ? 1 : 0];
  if (const auto scalar = known_scalar(other)) {
    const auto number = static_cast<float>(*scalar);
    return PostOp{algorithm::eltwise_linear, adds ? 1 : number, adds ? number : 0};
  }
  if (other.producer<Cast>() && reads_as_float(other.operand(0).dtype())) other = other.operand(0);
  const int input = problem.input_index(other);
  if (input < 0) return std::nullopt;

  const Operand& operand = problem.inputs[input];
  bool per_channel = operand.strides.back() == 1;
  for (int axis = 0; axis + 1 < other.rank(); ++axis)
    per_channel &= operand.strides[axis] == 0 || other.shape()[axis] == 1;
  if (!per_channel && !operand.is_dense()) return std::nullopt;
  return PostOp{
      .kind = adds ? algorithm::binary_add : algorithm::binary_mul, .input = input, .per_channel = per_channel};
}

/// The start of the epilogue, as far as it is a chain of post-operations, and the value that it ends with.
struct Fused {
  std::vector<PostOp> post_ops;
  Value result;
  int scales = -1, bias = -1;  ///< The inputs for the first two of them, where the kernel itself applies those.
};

/// A product of bytes has a place for a factor and a bias on each column, which costs less than two post-operations.
void take_scales_and_bias(Fused& fused, const Problem& problem) {
  const auto take = [&](algorithm kind) {
    if (fused.post_ops.empty()) return -1;
    const PostOp first = fused.post_ops.front();
    if (first.kind != kind || !first.per_channel || problem.inputs[first.input].type.dtype != DType::f32) return -1;
    fused.post_ops.erase(fused.post_ops.begin());
    return first.input;
  };
  fused.scales = take(algorithm::binary_mul);
  fused.bias = take(algorithm::binary_add);
}

bool is_whole(Value x) {
  const Map* map = x.producer<Map>();
  if (map && map->fn == Fn::add) return is_whole(x.operand(0)) && is_whole(x.operand(1));
  const std::optional<double> scalar = known_scalar(x);
  return map ? map->fn == Fn::round : scalar && std::floor(*scalar) == *scalar;
}

/// Whether oneDNN can write the cast's result itself. To bytes it rounds, where Cast truncates.
bool is_free_cast(const Node& core, const Node& node) {
  if (!node.op.is<Cast>()) return false;
  const DType operands = core.inputs[1].dtype(), from = node.inputs[0].dtype(), to = node.results[0].dtype;
  if (from == DType::i32) return to == DType::f32;
  if (from != DType::f32) return false;
  return operands == DType::i8 ? (to == DType::i8 || to == DType::u8) && is_whole(node.inputs[0]) : to == operands;
}

Fused fuse(const Problem& problem) {
  const Uses uses(*problem.group);
  Fused fused{{}, problem.core()->result()};
  while (const Node* next = uses.only_reader(fused.result)) {
    if (const std::optional<PostOp> post_op = as_post_op(problem, *next, fused.result)) {
      fused.post_ops.push_back(*post_op);
    } else if (!is_free_cast(*problem.core(), *next)) {
      break;
    }
    fused.result = next->result();
  }
  if (problem.core()->inputs[1].dtype() != DType::i8) return fused;
  const bool rounds_last = !fused.post_ops.empty() && fused.post_ops.back().kind == algorithm::eltwise_round;
  if (rounds_last && size_of(fused.result.dtype()) == 1) fused.post_ops.pop_back();
  take_scales_and_bias(fused, problem);
  return fused;
}

// ---- The kernel

/// The weights in each layout that a primitive has asked for, of which there are few. Shared by a kernel's clones.
class SharedWeights {
 public:
  memory in_layout(const memory::desc& layout, memory plain, const dnnl::stream& stream) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(copies_, layout, &memory::get_desc);
    if (found != copies_.end()) return *found;
    memory copy(layout, engine());
    dnnl::reorder(plain, copy).execute(stream, plain, copy);
    return copies_.emplace_back(copy);
  }

 private:
  std::mutex mutex_;
  std::vector<memory> copies_;
};

class OneDnnKernel : public ShapedKernel {
 protected:
  explicit OneDnnKernel(const Setup& setup) : OneDnnKernel(setup, fuse(setup.problem)) {}
  /// A clone has primitives and a stream of its own.
  OneDnnKernel(const OneDnnKernel& other)
      : ShapedKernel(other),
        fused_(other.fused_),
        plain_weights_(other.plain_weights_),
        weights_(other.weights_),
        adapter_(pool_) {}

  void prepare() override {
    constexpr size_t kMostShapes = 32;
    Ints key = shape(0);
    std::ranges::copy(result_shape(), std::back_inserter(key));
    if (const auto* conv = head_->op.as<Conv>())
      std::ranges::copy(evaluate(conv->window.pad_before, symbols_), std::back_inserter(key));
    if (!primitives_.contains(key)) {
      if (primitives_.size() == kMostShapes) primitives_.clear();
      guarded([&] { primitives_.emplace(key, make_primitive()); });
    }
    current_ = &primitives_.at(key);
  }

  void compute(const Invocation& call) override {
    thread_local Scratch scratch;
    void* result = dense_result(call);
    guarded([&] {
      auto& arguments = current_->arguments;
      arguments.at(DNNL_ARG_SRC).set_data_handle(const_cast<void*>(address<void>(call, 0)));
      arguments.at(DNNL_ARG_DST).set_data_handle(result);
      if (const size_t bytes = current_->scratch_bytes)
        arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratch.get<std::byte>(bytes));
      for (int i = 0; i < std::ssize(fused_.post_ops); ++i) {
        if (const int input = fused_.post_ops[i].input; input >= 0)
          arguments.at(operand_of(i)).set_data_handle(call.inputs[input]);
      }
      if (fused_.scales >= 0) arguments.at(kScalesArgument).set_data_handle(call.inputs[fused_.scales]);
      if (fused_.bias >= 0) arguments.at(DNNL_ARG_BIAS).set_data_handle(call.inputs[fused_.bias]);
      current_->primitive.execute(stream_, arguments);
    });
    finish_dense_result(call, result);
  }

 private:
  static constexpr int kScalesArgument = DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS;

  struct Primitive {
    dnnl::primitive primitive;
    std::unordered_map<int, memory> arguments;
    size_t scratch_bytes = 0;
  };

  OneDnnKernel(const Setup& setup, Fused fused)
      : ShapedKernel(setup, fused.result),
        fused_(std::move(fused)),
        plain_weights_(setup.constants[problem_.input_index(head_->inputs[1])]),
        adapter_(pool_) {
    const std::span weights(static_cast<const int8_t*>(plain_weights_), head_->inputs[1].type().count().typical());
    if (!onednn_has_instructions(*head_) && !(may_use_avx2(*head_) && have_seven_bits(weights)))
      unsupported("this processor has no instructions for products of {}", head_->inputs[0].dtype());
  }

  static int operand_of(int post_op) { return DNNL_ARG_ATTR_MULTIPLE_POST_OP(post_op) | DNNL_ARG_SRC_1; }

  static void guarded(const auto& action) {
    try {
      action();
    } catch (const dnnl::error& error) {
      throw Error(error.status == dnnl_out_of_memory ? ErrorCode::kOutOfMemory : ErrorCode::kExecution, "oneDNN: {}",
                  error.what());
    }
  }

  memory::desc describe_weights() const {
    if (head_->op.is<MatMul>() && !runs_as_matmul(*head_)) {
      const int64_t depth = shape(1)[0], columns = shape(1)[1];
      return {{columns, depth, 1}, memory::data_type::s8, Ints{1, columns, depth * columns}};
    }
    const memory::desc plain = describe(*head_, head_->inputs[1].dtype(), shape(1));
    const auto* conv = head_->op.as<Conv>();
    if (!conv || conv->groups == 1) return plain;
    Ints dims = plain.get_dims(), strides = plain.get_strides();
    dims[0] /= conv->groups;
    strides.insert(strides.begin(), dims[0] * strides[0]);
    dims.insert(dims.begin(), conv->groups);
    return {dims, plain.get_data_type(), strides};
  }

  /// Adds the binary ones' operands to `arguments`.
  dnnl::post_ops describe_post_ops(std::unordered_map<int, memory>& arguments) const {
    dnnl::post_ops post_ops;
    for (const PostOp& op : fused_.post_ops) {
      if (op.input < 0) {
        post_ops.append_eltwise(op.kind, op.alpha, op.beta);
        continue;
      }
      Ints shape = result_shape();
      if (op.per_channel) std::fill(shape.begin(), shape.end() - 1, 1);
      const memory::desc operand = describe(*head_, problem_.inputs[op.input].type.dtype, shape);
      arguments[operand_of(post_ops.len())] = memory(operand, engine(), DNNL_MEMORY_NONE);
      post_ops.append_binary(op.kind, operand);
    }
    return post_ops;
  }

  /// Adds their operands to `arguments`. Returns the bias, which may be empty.
  memory::desc describe_scales_and_bias(dnnl::primitive_attr& attributes,
                                        std::unordered_map<int, memory>& arguments) const {
    const auto* conv = head_->op.as<Conv>();
    const int64_t columns = result_shape().back();
    const memory::desc vector({columns}, memory::data_type::f32, memory::format_tag::a);
    if (fused_.scales >= 0) {
      // A bit for each axis of the weights that runs over the result's columns.
      attributes.set_scales_mask(DNNL_ARG_WEIGHTS, runs_as_matmul(*head_)     ? 0b10
                                                   : conv && conv->groups > 1 ? 0b11
                                                                              : 0b01);
      arguments[kScalesArgument] = memory(vector, engine(), DNNL_MEMORY_NONE);
    }
    if (fused_.bias < 0) return {};
    const memory::desc bias = runs_as_matmul(*head_) ? vector.reshape({1, columns}) : vector;
    arguments[DNNL_ARG_BIAS] = memory(bias, engine(), DNNL_MEMORY_NONE);
    return bias;
  }

  dnnl::primitive_desc describe_primitive(const memory::desc& x, const memory::desc& w, const memory::desc& bias,
                                          const memory::desc& y, const dnnl::primitive_attr& attributes) const {
    if (runs_as_matmul(*head_)) return dnnl::matmul::primitive_desc(engine(), x, w, bias, y, attributes);
    const auto* conv = head_->op.as<Conv>();
    Window window = conv ? conv->window : Window{{1}, {1}, {0}, {0}};
    for (int64_t& gap : window.dilations) --gap;
    return dnnl::convolution_forward::primitive_desc(
        engine(), dnnl::prop_kind::forward_inference, algorithm::convolution_direct, x, w, bias, y, window.strides,
        window.dilations, evaluate(window.pad_before, symbols_), evaluate(window.pad_after, symbols_), attributes);
  }

  Primitive make_primitive() {
    dnnl_threadpool_interop_set_max_concurrency(pool_.threads());  // For this thread.
    if (!stream_) stream_ = dnnl::threadpool_interop::make_stream(engine(), &adapter_);
    Primitive made;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_post_ops(describe_post_ops(made.arguments));
    const memory::desc bias = describe_scales_and_bias(attributes, made.arguments);

    const memory::desc x = describe(*head_, head_->inputs[0].dtype(), shape(0)), w = describe_weights();
    const memory::desc y = describe(*head_, fused_.result.dtype(), result_shape());
    const dnnl::primitive_desc description =
        describe_primitive(x, {w.get_dims(), w.get_data_type(), memory::format_tag::any}, bias, y, attributes);
    made.primitive = dnnl::primitive(description);
    made.scratch_bytes = description.scratchpad_desc().get_size();
    made.arguments[DNNL_ARG_SRC] = memory(x, engine(), DNNL_MEMORY_NONE);
    made.arguments[DNNL_ARG_DST] = memory(y, engine(), DNNL_MEMORY_NONE);
    made.arguments[DNNL_ARG_SCRATCHPAD] = memory(description.scratchpad_desc(), engine(), DNNL_MEMORY_NONE);
    made.arguments[DNNL_ARG_WEIGHTS] =
        weights_->in_layout(description.weights_desc(0), memory(w, engine(), plain_weights_), stream_);
    return made;
  }

  Fused fused_;
  void* plain_weights_;
  std::shared_ptr<SharedWeights> weights_ = std::make_shared<SharedWeights>();
  PoolAdapter adapter_;
  dnnl::stream stream_;
  std::map<Ints, Primitive> primitives_;
  Primitive* current_ = nullptr;
};

bool solves(const Problem& problem) {
  if (!has_packed_weights(problem)) return false;
  const Node& core = *problem.core();
  // Of the products whose sums become floats, `lower` leaves in bytes only those that onednn_multiplies.
  const Node* next = Uses(*problem.group).only_reader(core.result());
  const bool is_widened = next && next->op == Cast{DType::f32};
  return (onednn_has_instructions(core) || (may_use_avx2(core) && is_widened)) &&
         head_operand(problem, 0)->is_dense() && !(core.op.is<Conv>() && is_transposed(*core.op.as<Conv>()));
}

}  // namespace

bool onednn_has_instructions(const Node& node) {
  if (!has_usable_shapes(node)) return false;
  const DType weights = node.inputs[1].dtype();
  if (weights == DType::bf16) return has_isa(dnnl::cpu_isa::avx512_core_bf16);
  if (weights == DType::i8) return has_isa(dnnl::cpu_isa::avx512_core_vnni) || has_isa(dnnl::cpu_isa::avx2_vnni);
  return weights == DType::f32;
}

bool onednn_multiplies(const Node& node) {
  if (onednn_has_instructions(node)) return true;
  return may_use_avx2(node) && passes::is_constant(node.inputs[1]) &&
         have_seven_bits(passes::constant_tensor(node.inputs[1]).values<int8_t>());
}

/// Layouts depend on the processor and the shapes, so the engine holds the weights dense.
const Family kOneDnn{"onednn", solves, load<OneDnnKernel>,
                     [](const Problem& /*problem*/, const Tensor& weights) { return weights.bytes; }};

}  // namespace ingot::cpu
