#include "differential/random_graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "ir/builder.h"
#include "ir/rewrite.h"
#include "network/lowering/control.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "testing/tensors.h"

namespace ingot {
namespace {

using namespace lowering;

constexpr int64_t kMaxElements = 12000;
constexpr int64_t kMaxMultiplications = 1'500'000;

/// Each step takes a value and gives a new one, or the same if it does not apply.
class Generator {
 public:
  explicit Generator(uint32_t seed) : random_(seed) {
    symbols_ = {b_.fresh_symbol("n", {one_in(4) ? 0 : 1, 5}, 1 + below(3)),
                b_.fresh_symbol("s", {1, pick<int64_t>({17, 40, 140})}, pick<int64_t>({2, 5, 8, 11})),
                b_.fresh_symbol("t", {2, 25}, pick<int64_t>({3, 4, 16}))};
    values_.push_back(new_input(input_shape()));
    for (int steps = 2 + below(9); steps > 0; --steps) {
      const Expr y = step(one_in(5) ? pick(values_) : values_.back());
      if (y.rank() >= 1 && y.rank() <= 5 && is_small(y.shape(), 1)) values_.push_back(y);
    }
    b_.output("y", values_.back());
    if (one_in(2)) b_.output("z", pick(values_));
  }

  Graph graph() const { return remove_dead_nodes(graph_); }

 private:
  int below(int64_t limit) { return static_cast<int>(random_() % limit); }
  bool one_in(int64_t chances) { return below(chances) == 0; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[below(std::ssize(choices))];
  }
  static int64_t count_of(const Shape& shape) { return product(shape).typical(); }

  /// Memory is poisoned for the largest shapes, so those count too.
  static bool is_small(const Shape& shape, int64_t margin) {
    const int64_t most = product(shape).range().max;
    return count_of(shape) * margin <= kMaxElements &&
           (most <= 20 * kMaxElements / margin || most == Range::kUnbounded);
  }

  /// Those that fit no vector, and those that fit the tensor cores.
  Dim channels() { return pick<Dim>({1, 3, 4, 6, 8, 12, 16, 16, 24, 32, 32, 64, 64, 72, 128}); }

  Shape input_shape() {
    const bool is_static = one_in(4);
    Shape shape(2 + below(3) + (one_in(8) ? 1 : 0));
    for (Dim& extent : shape) extent = is_static || one_in(2) ? pick<Dim>({1, 2, 3, 4, 6, 7, 8, 16}) : pick(symbols_);
    if (!one_in(5)) shape.back() = channels();
    return is_small(shape, 2) ? shape : input_shape();
  }

  Expr new_input(const Shape& shape) {
    return b_.input(fmt::format("x{}", graph_.inputs().size()), {DType::f32, shape});
  }

  /// Some extents of x, and 1 for the others.
  Shape thinned(Expr x, bool (*may_stay)(const Dim&)) {
    Shape shape = x.shape();
    for (Dim& extent : shape) extent = may_stay(extent) && one_in(2) ? extent : 1;
    return shape;
  }

  /// A new input that broadcasts to x.
  Expr input_beside(Expr x) {
    return new_input(thinned(x, [](const Dim& extent) { return extent.is_constant() || is_given(extent); }));
  }
  static bool is_given(const Dim& extent) { return extent.symbol() && extent.symbol()->id < 3; }

  Expr weights(const Shape& shape, int64_t fan_in = 2) {
    const double bound = std::sqrt(2.0 / static_cast<double>(std::max<int64_t>(fan_in, 1)));
    return b_.constant(random_tensor(DType::f32, typical(shape), random_(), -bound, bound));
  }

  /// An earlier value of x's shape, a reduction of x, an input or a constant.
  Expr partner(Expr x) {
    const Expr other = pick(values_);
    if (other.shape() == x.shape()) return other;
    if (one_in(4)) return averaged(x, {below(x.rank())});
    if (one_in(4)) return input_beside(x);
    return weights(thinned(x, [](const Dim& extent) { return extent.is_constant(); }));
  }

  /// Unlike a mean, it is defined for an empty tensor.
  Expr averaged(Expr x, const Ints& axes) {
    Dim terms = 1;
    for (const int64_t axis : axes) terms = terms * x.shape()[axis];
    return b_.reduce(Combine::sum, x, axes) / dim_as(b_, max(terms, 1), DType::f32);
  }

  Ints some_axes(Expr x) {
    const int always = below(x.rank());
    Ints axes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axis == always || one_in(4)) axes.push_back(axis);
    }
    return axes;
  }

  // ---- Views and indexing

  Expr transposed(Expr x) {
    Ints perm(x.rank());
    std::ranges::iota(perm, 0);
    std::ranges::shuffle(perm, random_);
    return b_.transpose(x, perm);
  }

  Expr reshaped(Expr x) {
    int axis = below(x.rank());
    Shape shape = x.shape();
    if (axis > 0 && !one_in(3)) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis--);
      if (one_in(2)) return b_.reshape(x, shape);
    }
    const Dim factor = pick<Dim>({1, 2, 3, 4, 8});
    const auto rest = exact_div(shape[axis], factor);
    if (!rest) return b_.reshape(x, shape);
    shape[axis] = *rest;
    shape.insert(shape.begin() + axis + below(2), factor);
    return b_.reshape(x, shape);
  }

  Expr repeated(Expr x) {
    const int axis = below(x.rank());
    if (one_in(2)) return repeat_elements(x, axis, 2);
    Shape shape = x.shape();
    shape.insert(shape.begin() + axis, 1 + below(3));
    return b_.broadcast(b_.unsqueeze(x, axis), shape);
  }

  Expr sliced(Expr x) {
    const int axis = below(x.rank());
    const Dim extent = x.shape()[axis], half = floor_div(extent, 2);
    const Expr tail = b_.slice(x, axis, half, extent - half);
    return pick<Expr>({tail, tail, b_.slice(x, axis, 0, extent - half, 2), reverse(x, axis),
                       b_.slice(x, axis, 0, min(extent, 1)), b_.concat({tail, b_.slice(x, axis, 0, half)}, axis)});
  }

  /// Indices from -2 * reach up to 2 * reach that depend on data.
  Expr input_indices(const Shape& shape, double reach) {
    return cast(new_input(shape) * (2 * reach), pick<DType>({DType::i32, DType::i64}));
  }

  Expr gathered(Expr x) {
    const int axis = below(x.rank());
    const int64_t extent = x.shape()[axis].range().min;
    if (one_in(3)) return b_.add(Gather{axis, 0, Bounds::zero}, {x, input_indices({pick<Dim>({3, symbols_[1]})}, 4)});
    if (extent <= 0 || one_in(4)) return b_.gather(x, b_.iota({DType::i32, {x.shape()[axis]}}, 0), axis);
    const auto shape = pick<Ints>({{}, {1}, {2}, {5}, {2, 1}, {2, 2}});
    const auto limit = static_cast<double>(extent);
    return b_.gather(x, b_.constant(random_tensor(DType::i64, shape, random_(), -limit, limit)), axis);
  }

  Expr scattered(Expr x) {
    const Dim rows = min(x.shape()[0], 5);
    const Expr updates = call(Fn::tanh, b_.slice(x, 0, 0, rows));
    const Combine combine = pick<Combine>({Combine::replace, Combine::sum, Combine::max, Combine::product});
    return b_.add(Scatter{combine, Bounds::zero}, {x, updates, b_.slice(input_indices({5}, 2), 0, 0, rows)});
  }

  /// The number of rows that are left depends on data.
  Expr filtered(Expr x) {
    const Dim rows = x.shape()[0];
    if (!rows.is_constant() && !is_given(rows)) return x;
    return b_.gather(x, true_positions(less(new_input({rows}), 0.5)), 0);
  }

  Expr padded(Expr x) {
    Pad pad{Shape(x.rank(), 0), Shape(x.rank(), 0)};
    for (const int64_t axis : some_axes(x)) {
      pad.before[axis] = below(2);
      pad.after[axis] = below(3);
    }
    return b_.add(pad, {x, b_.scalar(DType::f32, below(2))});
  }

  Expr joined(Expr x, Expr y) {
    if (x.rank() != y.rank()) return x;
    const int axis = one_in(2) ? x.rank() - 1 : below(x.rank());
    Shape widened = x.shape();
    widened[axis] = y.shape()[axis];
    if (widened != y.shape()) return x;
    return x.shape() == y.shape() && one_in(2) ? x + y : b_.concat({x, y}, axis);
  }
  Expr with_earlier(Expr x) { return joined(x, pick(values_)); }

  // ---- Elementwise

  Expr activated(Expr x) {
    using enum Fn;
    if (one_in(8)) return x * call(sigmoid, x);
    if (one_in(8)) return clamp(x, -0.5, 0.75);
    return call(pick<Fn>({relu, relu, tanh, sigmoid, neg, abs, silu, gelu, gelu_tanh, erf, softplus, cos}), x);
  }

  Expr combined(Expr x) {
    using enum Fn;
    const Expr other = partner(x);
    if (one_in(8)) return x / (call(abs, other) + 1);
    if (one_in(8)) return where(lowering::less(input_beside(x), 0), x, other);
    const Fn fn = pick<Fn>({add, add, sub, mul, mul, max, min});
    return one_in(2) ? b_.map(fn, {x, other}) : b_.map(fn, {other, x});
  }

  Expr with_integers(Expr x) {
    const DType dtype = pick<DType>({DType::i8, DType::i32, DType::i64});
    const int axis = below(x.rank());
    const Expr whole = cast(input_beside(x) * 8, dtype) + positions(b_, x.shape()[axis], dtype, axis, x.rank());
    return x + cast(call(Fn::rem, whole, 3), DType::f32) * 0.25;
  }

  /// What tends to follow a product.
  Expr finished(Expr y, Expr x) {
    const Dim width = y.shape().back();
    if (one_in(3)) y = y * weights({width});
    if (!one_in(3)) y = y + weights({width}, 8);
    if (y.shape() == x.shape() && one_in(2)) y = y + x;
    return one_in(2) ? activated(y) : y;
  }

  // ---- Reductions

  Expr reduced(Expr x) {
    const Ints axes = some_axes(x);
    if (one_in(2)) return averaged(x, axes);
    return clamp(b_.reduce(one_in(2) ? Combine::max : Combine::min, x, axes), -2, 2);
  }

  Expr scanned(Expr x) {
    const int axis = below(x.rank());
    if (one_in(2)) return b_.add(Scan{Combine::max, axis}, {x});
    return b_.add(Scan{Combine::sum, axis}, {x}) / dim_as(b_, max(x.shape()[axis], 1), DType::f32);
  }

  Expr sorted(Expr x) {
    const int axis = below(x.rank());
    return top_k(x, axis, min(x.shape()[axis], pick<Dim>({1, 3, 40})), one_in(2)).first;
  }

  Expr soft_maximum(Expr x) {
    const int axis = one_in(2) ? x.rank() - 1 : below(x.rank());
    return b_.move_axis(b_.add(Softmax{}, {b_.move_axis(x, axis, x.rank() - 1)}), x.rank() - 1, axis);
  }

  Expr normalized(Expr x) {
    const Expr y = b_.add(Normalize{one_in(3) ? some_axes(x) : Ints{x.rank() - 1}, 0.5, !one_in(3)}, {x});
    if (!x.shape().back().is_constant() || one_in(3)) return y;
    const Expr scaled = y * weights({x.shape().back()}) + weights({x.shape().back()}, 8);
    return one_in(2) ? multiplied(scaled) : scaled;
  }

  // ---- Windows and products

  static bool can_multiply(Expr x, int64_t times) {
    return x.rank() >= 2 && x.shape().back().is_constant() && count_of(x.shape()) * times <= kMaxMultiplications;
  }

  Expr projected(Expr x, const Dim& width) {
    const Dim depth = x.shape().back();
    return b_.matmul(x, one_in(4) ? b_.transpose(weights({width, depth}, depth.typical()), {1, 0})
                                  : weights({depth, width}, depth.typical()));
  }

  Expr multiplied(Expr x) {
    const Dim width = one_in(3) ? x.shape().back() : channels();
    return can_multiply(x, width.typical()) ? finished(projected(x, width), x) : x;
  }

  /// A window that fits any extent of at least 1, and its size.
  std::pair<Window, Ints> window_over(Expr x, bool dilates) {
    Window window;
    Ints size;
    const int64_t usual = pick<int64_t>({1, 1, 2, 3, 3, 3, 5}), stride = pick<int64_t>({1, 1, 2});
    for (int axis = 1; axis < x.rank() - 1; ++axis) {
      size.push_back(one_in(5) ? 1 + below(4) : usual);
      window.strides.push_back(one_in(8) ? 3 : stride);
      window.dilations.push_back(dilates && one_in(6) ? 2 : 1);
      const int64_t span = (size.back() - 1) * window.dilations.back();
      const int64_t padding = x.shape()[axis].range().min > span && one_in(3) ? 0 : span;
      window.pad_before.emplace_back(one_in(6) ? padding : padding / 2);
      window.pad_after.push_back(padding - window.pad_before.back());
    }
    return {window, size};
  }

  static bool is_image(Expr x) {
    const auto has_pixels = [](const Dim& extent) { return extent.range().min >= 1; };
    return x.rank() >= 3 && std::ranges::all_of(extents(x.shape(), 1, x.rank() - 1), has_pixels);
  }

  Expr convolved(Expr x) {
    if (!is_image(x) || !can_multiply(x, 1)) return multiplied(x);
    const int64_t depth = x.shape().back().typical();
    const auto [window, size] = window_over(x, true);
    Conv conv{window, Ints(size.size(), 1), pick<int64_t>({1, 1, 1, 1, depth, depth, std::gcd(depth, 4)})};
    if (one_in(8)) {
      conv.input_dilations.assign(size.size(), 2);
      conv.window.strides.assign(size.size(), 1);
    }
    const Dim width = conv.groups > 1 ? pick<Dim>({depth, depth, 2 * conv.groups}) : one_in(3) ? depth : channels();
    const Shape shape = join({{width}, to_shape(size), {depth / std::max<int64_t>(conv.groups, 1)}});
    if (depth == 0 || !can_multiply(x, count_of(shape) / depth)) return x;
    return finished(b_.add(conv, {x, weights(shape, count_of(extents(shape, 1)))}), x);
  }

  Expr two_branches(Expr x) {
    const Expr first = convolved(x);
    return joined(first, convolved(one_in(2) ? x : pick(values_)));
  }

  Expr two_layers(Expr x) { return convolved(convolved(x)); }

  Expr pooled(Expr x) {
    if (!is_image(x)) return x;
    const auto [window, size] = window_over(x, false);
    const Pooling pooling = pick<Pooling>({Pooling::max, Pooling::max, Pooling::average, Pooling::sum});
    const Expr y = b_.add(Pool{pooling, size, window}, {x});
    return pooling == Pooling::sum ? y / static_cast<double>(count_of(to_shape(size))) : y;
  }

  /// Squeeze and excitation.
  Expr gated(Expr x) {
    if (!is_image(x) || !can_multiply(x, 1)) return x;
    const Dim width = x.shape().back(), middle = channels();
    const size_t axes = x.rank() - 2;
    const auto layer = [&](Expr input, const Dim& outputs) {
      const Conv conv{{Ints(axes, 1), Ints(axes, 1), Shape(axes, 0), Shape(axes, 0)}, Ints(axes, 1)};
      const Dim depth = input.shape().back();
      return b_.add(conv, {input, weights(join({{outputs}, Shape(axes, 1), {depth}}), depth.typical())}) +
             weights({outputs});
    };
    const Expr hidden = call(Fn::relu, layer(b_.mean(x, axis_range(1, x.rank() - 1)), middle));
    return x * call(Fn::sigmoid, layer(hidden, width));
  }

  /// Products of two activations, which the passes may recognize as attention.
  Expr self_similar(Expr x) {
    if (x.rank() < 2 || count_of(x.shape()) * x.shape()[x.rank() - 2].typical() > kMaxMultiplications / 8) return x;
    const Expr depth = dim_as(b_, max(x.shape().back(), 1), DType::f32);
    const Expr scores = b_.matmul(x, b_.move_axis(x, x.rank() - 1, x.rank() - 2)) / depth;
    if (one_in(3)) return scores;
    return b_.matmul(b_.add(Softmax{}, {one_in(2) ? scores + partner(scores) : scores}), x);
  }

  Expr attended(Expr x) {
    if (x.rank() < 3) return x;
    const Expr tokens = b_.reshape(x, {x.shape()[0], product(extents(x.shape(), 1, x.rank() - 1)), x.shape().back()});
    const Dim batch = tokens.shape()[0], length = tokens.shape()[1];
    const int64_t key_heads = 1 + below(2), heads = key_heads * (one_in(3) ? 2 : 1);
    const int64_t width = pick<int64_t>({4, 8, 16, 24, 32, 64, 64});
    const int64_t work = batch.typical() * length.typical() * length.typical() * heads * width;
    if (!can_multiply(x, 3 * heads * width) || work > kMaxMultiplications || length.range().min < 1) return x;

    const auto split = [&](int64_t count) {
      return b_.reshape(projected(tokens, count * width), {batch, length, count, width});
    };
    std::vector<Value> operands = {split(heads), split(key_heads), split(key_heads)};
    if (one_in(4)) operands[0] = b_.slice(operands[0], 1, length - 1, 1);
    const Dim queries = operands[0].shape()[1];
    if (one_in(2)) {
      const Expr scores = b_.full({DType::f32, {batch, heads, queries, length}}, 0);
      operands.push_back(b_.broadcast(input_beside(scores), scores.shape()));
    }
    const Expr y = b_.add(Attention{1 / std::sqrt(width), one_in(3)}, operands);
    return b_.reshape(y, {batch, queries, heads * width});
  }

  // ---- Control flow

  Expr branched(Expr x) {
    const auto applying = [](Fn fn, int times) -> RegionBody {
      return [=](Builder& b, std::span<const Value> arguments) {
        return std::vector<Value>{repeat_elements(call(fn, b(arguments[0])), 0, times)};
      };
    };
    const Expr condition = less(new_input({}), 0);
    return b_(branch(condition, std::array<Value, 1>{x}, applying(Fn::tanh, 1), applying(Fn::relu, 1 + below(2)))[0]);
  }

  Expr looped(Expr x) {
    const bool grows = one_in(2);
    const auto body = [=](Builder& b, std::span<const Value> arguments) {
      const Expr state = call(Fn::tanh, b(arguments[1])), given = b(arguments[2]);
      return std::vector<Value>{b.scalar(DType::boolean, 1), grows ? b.concat({state, given}, 0) : state - given};
    };
    const std::array<Value, 1> values{x};
    return b_(loop(b_, b_.dim_value(below(3)), {}, values, values, body)[0]);
  }

  Expr step(Expr x) {
    using G = Generator;
    struct Kind {
      Expr (G::*apply)(Expr);
      int weight;
    };
    static constexpr Kind kKinds[] = {
        {&G::transposed, 8},   {&G::reshaped, 8},   {&G::repeated, 3},  {&G::sliced, 6},
        {&G::gathered, 3},     {&G::scattered, 1},  {&G::filtered, 1},  {&G::padded, 3},
        {&G::with_earlier, 4}, {&G::activated, 5},  {&G::combined, 9},  {&G::with_integers, 1},
        {&G::reduced, 3},      {&G::scanned, 1},    {&G::sorted, 1},    {&G::soft_maximum, 2},
        {&G::normalized, 5},   {&G::multiplied, 6}, {&G::convolved, 8}, {&G::two_branches, 4},
        {&G::two_layers, 3},   {&G::pooled, 3},     {&G::gated, 2},     {&G::self_similar, 2},
        {&G::attended, 4},     {&G::branched, 1},   {&G::looped, 1}};
    int place = below(std::ranges::fold_left(kKinds, 0, [](int sum, const Kind& kind) { return sum + kind.weight; }));
    const Kind* kind = kKinds;
    while ((place -= kind->weight) >= 0) ++kind;
    return (this->*kind->apply)(x);
  }

  std::mt19937 random_;
  Graph graph_;
  Builder b_{graph_};
  std::vector<Dim> symbols_;
  std::vector<Expr> values_;
};

}  // namespace

Graph random_graph(uint32_t seed) { return Generator(seed).graph(); }

}  // namespace ingot
