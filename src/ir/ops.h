#pragma once

// The operators. Each is a plain struct: `kName` is its stable name, and `fields` lists its attributes, from which
// printing, parsing, comparison and symbol substitution derive. Type rules are in infer.cpp.
//
// Axes are never negative. Nothing broadcasts by itself, and nothing promotes types.
// Images are channels-last, [N, spatial..., C]: importers transpose around them, and a pass cancels the transposes.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/tensor.h"
#include "ir/type.h"

namespace ingot {

class Graph;

/// A closed graph: whatever it needs from outside is one of its inputs. It shares the outer graph's symbols.
using Region = std::shared_ptr<const Graph>;
using Ints = std::vector<int64_t>;

// ---- Sources

/// An input of the graph or region.
struct Input {
  static constexpr std::string_view kName = "input";
  std::string name;
  Type type;
  /// For a shape tensor, which lives in host memory: the symbol or constant that each element is.
  std::vector<Dim> contents;
  void fields(this auto& op, auto&& f) { f("name", op.name), f("type", op.type), f("contents", op.contents); }
};

struct Constant {
  static constexpr std::string_view kName = "constant";
  Tensor value;
  std::string name;  ///< The user's name for the weights, by which they are refitted; empty for derived ones.
  void fields(this auto& op, auto&& f) { f("value", op.value), f("name", op.name); }
};

/// A small integer or boolean tensor whose elements are expressions.
struct DimValues {
  static constexpr std::string_view kName = "dim_values";
  Type type;
  std::vector<Dim> values;
  void fields(this auto& op, auto&& f) { f("type", op.type), f("values", op.values); }
};

/// Each element is its own index along `axis`.
struct Iota {
  static constexpr std::string_view kName = "iota";
  Type type;
  int64_t axis;
  void fields(this auto& op, auto&& f) { f("type", op.type), f("axis", op.axis); }
};

// ---- Elementwise

/// X(name, arity). scalar.h gives each its meaning. `div` and `rem` truncate, and give 0 for an integer divisor of 0.
/// `round` takes halves to even. `min` and `max` propagate NaN. The `bit_` functions are logical on booleans.
// clang-format off
#define INGOT_FUNCTIONS(X)                                                                                           \
  X(neg, 1) X(abs, 1) X(sign, 1) X(floor, 1) X(ceil, 1) X(round, 1) X(sqrt, 1) X(rsqrt, 1) X(exp, 1) X(log, 1)       \
  X(sin, 1) X(cos, 1) X(tan, 1) X(asin, 1) X(acos, 1) X(atan, 1) X(sinh, 1) X(cosh, 1) X(tanh, 1) X(asinh, 1)        \
  X(acosh, 1) X(atanh, 1) X(erf, 1) X(sigmoid, 1) X(softplus, 1) X(relu, 1) X(silu, 1) X(gelu, 1) X(gelu_tanh, 1)    \
  X(bit_not, 1) X(add, 2) X(sub, 2) X(mul, 2) X(div, 2) X(rem, 2) X(pow, 2) X(min, 2) X(max, 2) X(bit_and, 2)        \
  X(bit_or, 2) X(bit_xor, 2) X(shift_left, 2) X(shift_right, 2) X(equal, 2) X(less, 2) X(less_equal, 2) X(select, 3)
// clang-format on

enum class Fn : uint8_t {
#define INGOT_ENUMERATOR(name, arity) name,
  INGOT_FUNCTIONS(INGOT_ENUMERATOR)
#undef INGOT_ENUMERATOR
};
std::span<const std::string_view> enumerators(Fn);
inline std::string_view format_as(Fn fn) { return enumerators(fn)[static_cast<int>(fn)]; }

/// Applies `fn` to operands of one shape and dtype. Comparisons give booleans; `select` takes one first.
/// Floats narrower than f32 are computed in f32 and rounded once.
struct Map {
  static constexpr std::string_view kName = "map";
  Fn fn;
  void fields(this auto& op, auto&& f) { f("fn", op.fn); }
};

/// Floats round to nearest even: to infinity past the range of f16 and bf16, to the largest finite value for f8.
/// Floats become integers by truncating and saturating, NaN giving 0. Integers wrap. Nonzero is true.
struct Cast {
  static constexpr std::string_view kName = "cast";
  DType to;
  void fields(this auto& op, auto&& f) { f("to", op.to); }
};

/// Reads the bits as another dtype of the same size.
struct Bitcast {
  static constexpr std::string_view kName = "bitcast";
  DType to;
  void fields(this auto& op, auto&& f) { f("to", op.to); }
};

// ---- Views: addressing, not arithmetic

struct Reshape {
  static constexpr std::string_view kName = "reshape";
  Shape shape;
  void fields(this auto& op, auto&& f) { f("shape", op.shape); }
};

/// Axis i of the result is axis perm[i] of the operand.
struct Transpose {
  static constexpr std::string_view kName = "transpose";
  Ints perm;
  void fields(this auto& op, auto&& f) { f("perm", op.perm); }
};

/// Keeps the rank. Each extent of the operand is 1 or that of `shape`; which, may be known only at run time.
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  Shape shape;
  void fields(this auto& op, auto&& f) { f("shape", op.shape); }
};

/// result[i] = x[start + i * step] on every axis, always within bounds. Steps may be negative.
struct Slice {
  static constexpr std::string_view kName = "slice";
  std::vector<Dim> start;
  Shape size;
  std::vector<Dim> step;
  void fields(this auto& op, auto&& f) { f("start", op.start), f("size", op.size), f("step", op.step); }
};

// ---- Indexing

struct Concat {
  static constexpr std::string_view kName = "concat";
  int64_t axis;
  void fields(this auto& op, auto&& f) { f("axis", op.axis); }
};

/// (x, fill): surrounds x with the scalar `fill`. The amounts are not negative.
struct Pad {
  static constexpr std::string_view kName = "pad";
  std::vector<Dim> before, after;
  void fields(this auto& op, auto&& f) { f("before", op.before), f("after", op.after); }
};

/// What an index means that is not in [0, extent).
enum class Bounds : uint8_t {
  checked,  ///< A negative one counts from the end. One still out of range reads zero, writes nothing, and is a fault.
  zero,     ///< It reads zero and writes nothing.
};
std::span<const std::string_view> enumerators(Bounds);

/// (x, index_1, ..., index_k): result[b, o, j, i] = x[b, o, index_1[b, j], ..., index_k[b, j], i].
/// b is `batch_rank` axes, and the k indexed axes start at `axis`. The indices are i32 or i64, and of one shape.
struct Gather {
  static constexpr std::string_view kName = "gather";
  int64_t axis;
  int64_t batch_rank = 0;
  Bounds bounds = Bounds::checked;
  void fields(this auto& op, auto&& f) { f("axis", op.axis), f("batch_rank", op.batch_rank), f("bounds", op.bounds); }
};

/// `replace` is for Scatter only. On booleans `max` is "any" and `min` is "all".
enum class Combine : uint8_t { sum, product, max, min, replace };
std::span<const std::string_view> enumerators(Combine);

/// (x, updates, index_1, ..., index_k): a copy of x in which, for each j in row-major order,
/// result[index_1[j], ..., index_k[j], i] is combined with updates[j, i].
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  Combine combine;
  Bounds bounds = Bounds::checked;
  void fields(this auto& op, auto&& f) { f("combine", op.combine), f("bounds", op.bounds); }
};

/// (mask: boolean[n]) -> (i64[n], i64[]): the positions that are true, in order and followed by zeros, and their
/// number.
struct Compact {
  static constexpr std::string_view kName = "compact";
  void fields(auto&& /*f*/) const {}
};

// ---- Reductions

/// The reduced axes, which are ascending, stay with extent 1. Reducing nothing gives the identity.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  Combine combine;
  Ints axes;
  void fields(this auto& op, auto&& f) { f("combine", op.combine), f("axes", op.axes); }
};

/// Inclusive running result.
struct Scan {
  static constexpr std::string_view kName = "scan";
  Combine combine;
  int64_t axis;
  void fields(this auto& op, auto&& f) { f("combine", op.combine), f("axis", op.axis); }
};

/// (x) -> (values, i64 positions): the first `count` of a stable sort along the last axis. NaN is the largest value.
/// With a count of 1 this is argmax or argmin.
struct Sort {
  static constexpr std::string_view kName = "sort";
  bool descending;
  Dim count;
  void fields(this auto& op, auto&& f) { f("descending", op.descending), f("count", op.count); }
};

/// (boxes: f32[b, n, 4], candidate: boolean[b, n], threshold: f32[]) -> boolean[b, n]: greedy non-maximum suppression.
/// Boxes are (low, low, high, high) corners, best first. A candidate is kept unless its intersection over union with an
/// earlier kept box exceeds the threshold.
struct Suppress {
  static constexpr std::string_view kName = "suppress";
  void fields(auto&& /*f*/) const {}
};

// ---- Windows and products

/// How a window slides over the spatial axes: one entry an axis. Padding is not negative.
struct Window {
  Ints strides, dilations;
  std::vector<Dim> pad_before, pad_after;
  void fields(this auto& window, auto&& f) {
    f("strides", window.strides), f("dilations", window.dilations);
    f("pad_before", window.pad_before), f("pad_after", window.pad_after);
  }
};

/// Padding takes no part: `average` divides by the number of real elements under the window.
enum class Pooling : uint8_t { max, sum, average };
std::span<const std::string_view> enumerators(Pooling);

/// (x: [N, spatial..., C])
struct Pool {
  static constexpr std::string_view kName = "pool";
  Pooling pooling;
  Ints size;
  Window window;
  void fields(this auto& op, auto&& f) { f("pooling", op.pooling), f("size", op.size), op.window.fields(f); }
};

/// (x: [N, spatial..., C], w: [O, kernel..., C / groups]) -> accumulator_of(dtype)[N, spatial..., O].
/// One to three spatial axes. `input_dilations` spreads x's elements apart with zeros, ahead of the padding:
/// with flipped weights, that is a transposed convolution. The operands have one dtype, except that u8 and i8 may mix.
struct Conv {
  static constexpr std::string_view kName = "conv";
  Window window;
  Ints input_dilations;
  int64_t groups = 1;
  void fields(this auto& op, auto&& f) {
    op.window.fields(f), f("input_dilations", op.input_dilations), f("groups", op.groups);
  }
};

/// (a: [batch..., M, K], b: [batch..., K, N] or [K, N]) -> accumulator_of(dtype)[batch..., M, N]. Dtypes as for Conv.
struct MatMul {
  static constexpr std::string_view kName = "matmul";
  void fields(auto&& /*f*/) const {}
};

// ---- Composites: decompose.h spells each in primitives, for back ends that have no kernel for it

/// Along the last axis.
struct Softmax {
  static constexpr std::string_view kName = "softmax";
  void fields(auto&& /*f*/) const {}
};

/// (x - mean) / sqrt(variance + epsilon) over `axes`, or without `centered` x / sqrt(mean square + epsilon).
/// Gain and bias are ordinary operators after it.
struct Normalize {
  static constexpr std::string_view kName = "normalize";
  Ints axes;
  double epsilon;
  bool centered = true;
  void fields(this auto& op, auto&& f) { f("axes", op.axes), f("epsilon", op.epsilon), f("centered", op.centered); }
};

/// (x: f32[rows..., C]) -> f32[C / length, rows..., 2]: the mean and the mean square of each `length` neighbours.
/// Only back ends make this and Standardize, which split a normalization so that other kernels can do its work.
struct Moments {
  static constexpr std::string_view kName = "moments";
  int64_t length;
  void fields(this auto& op, auto&& f) { f("length", op.length); }
};

/// (y: f32[rows..., N], moments of some x): each row of y, scaled as Normalize would scale that row of x.
/// With `shifts`, the mean of x's row is subtracted first.
struct Standardize {
  static constexpr std::string_view kName = "standardize";
  double epsilon;
  bool centered = true;
  bool shifts = true;
  void fields(this auto& op, auto&& f) { f("epsilon", op.epsilon), f("centered", op.centered), f("shifts", op.shifts); }
};

/// (q: [B, Sq, H, D], k: [B, Sk, Hk, D], v: [B, Sk, Hk, Dv], optional bias: f32[B, H, Sq, Sk], optional hidden: f32[])
///   -> accumulator_of(dtype)[B, Sq, H, Dv]: softmax(scale * q k^T + bias) v.
/// Hk divides H, and head h uses key head h / (H / Hk). With `causal`, query i sees the keys up to i + Sk - Sq.
/// The others score `hidden`, by default minus infinity. A row whose scores are all minus infinity gives zeros.
struct Attention {
  static constexpr std::string_view kName = "attention";
  double scale;
  bool causal = false;
  void fields(this auto& op, auto&& f) { f("scale", op.scale), f("causal", op.causal); }
};

/// (x: f32, scale: f32, zero_point), all of one shape -> zero_point's dtype: saturate(round(x / scale) + zero_point).
/// To f8 there is no rounding to whole numbers.
struct Quantize {
  static constexpr std::string_view kName = "quantize";
  void fields(auto&& /*f*/) const {}
};

/// (q, scale: f32, zero_point), all of one shape -> f32: (q - zero_point) * scale.
struct Dequantize {
  static constexpr std::string_view kName = "dequantize";
  void fields(auto&& /*f*/) const {}
};

// ---- Run by the runtime itself. These are the only operators that give symbols their values, so passes keep them
// ahead of every node that uses those symbols.

/// (x: integers) -> (): gives each of `symbols`, which are fresh, the value of one element. Waits for the device.
struct ReadDims {
  static constexpr std::string_view kName = "read_dims";
  std::vector<Dim> symbols;
  void fields(this auto& op, auto&& f) { f("symbols", op.symbols); }
};

/// () -> (): the inference fails with `message` unless low <= high. Tested as soon as its symbols have values.
struct Check {
  static constexpr std::string_view kName = "check";
  Dim low, high;
  std::string message;
  void fields(this auto& op, auto&& f) { f("low", op.low), f("high", op.high), f("message", op.message); }
};

/// () -> u64[]: another number each time that it runs, in a loop too, from which random values are made.
/// A `seeded` one counts from zero in each context. Waits for the device.
struct RandomKey {
  static constexpr std::string_view kName = "random_key";
  bool seeded = false;
  void fields(this auto& op, auto&& f) { f("seeded", op.seeded); }
};

/// (condition: boolean[], arguments...) -> `results`. Both regions take the arguments.
/// Where the branches' extents differ, `results` has one of the fresh symbols in `binds`.
struct If {
  static constexpr std::string_view kName = "if";
  Region then_region, else_region;
  std::vector<Type> results;
  std::vector<Dim> binds;
  void fields(this auto& op, auto&& f) {
    f("then", op.then_region), f("else", op.else_region), f("results", op.results), f("binds", op.binds);
  }
};

/// (limit: i64[], condition: boolean[], carried..., captured...) -> (carried..., stacked...), typed by `results`.
/// The body maps (iteration: i64[], carried..., captured...) to (condition, carried..., items...), and runs while the
/// condition holds and iteration < limit. Each item is stacked along a new first axis.
/// `binds` lists the fresh symbols that stand, bare, for extents of the body's inputs that change between iterations,
/// and for extents of `results` that only running can tell.
struct Loop {
  static constexpr std::string_view kName = "loop";
  Region body;
  int64_t carried;
  std::vector<Type> results;
  std::vector<Dim> binds;
  void fields(this auto& op, auto&& f) {
    f("body", op.body), f("carried", op.carried), f("results", op.results), f("binds", op.binds);
  }
};

/// A client's own operator, on dense operands of the dtypes that it negotiated. `state` is opaque outside plugins/.
/// An output of data-dependent size has its largest shape here, and is cut by ReadDims and Slice.
struct Plugin {
  static constexpr std::string_view kName = "plugin";
  std::string name, version, name_space;
  Tensor state;
  std::vector<Type> results;
  std::vector<Dim> shape_values;  ///< The elements of its shape inputs.
  Dim workspace;
  void fields(this auto& op, auto&& f) {
    f("name", op.name), f("version", op.version), f("namespace", op.name_space), f("state", op.state);
    f("results", op.results), f("shape_values", op.shape_values), f("workspace", op.workspace);
  }
};

// clang-format off
#define INGOT_OPERATORS(X)                                                                                           \
  X(Input) X(Constant) X(DimValues) X(Iota) X(Map) X(Cast) X(Bitcast) X(Reshape) X(Transpose) X(Broadcast) X(Slice)  \
  X(Concat) X(Pad) X(Gather) X(Scatter) X(Compact) X(Reduce) X(Scan) X(Sort) X(Suppress) X(Pool) X(Conv) X(MatMul)   \
  X(Softmax) X(Normalize) X(Moments) X(Standardize) X(Attention) X(Quantize) X(Dequantize) X(ReadDims) X(Check)      \
  X(If) X(Loop) X(Plugin) X(RandomKey)
// clang-format on

}  // namespace ingot
