#include "passes/arrangement.h"

#include <algorithm>

#include "passes/simplify.h"

namespace ingot::passes {
namespace {

Value reshaped(Builder& b, Value x, const Shape& shape) {
  return x.shape() == shape ? x : add_simplified(b, Reshape{shape}, {x});
}

Value transposed(Builder& b, Value x, const Ints& perm) {
  return std::ranges::is_sorted(perm) ? x : add_simplified(b, Transpose{perm}, {x});
}

}  // namespace

Arrangement::Arrangement(Value value) {
  std::vector<Value> chain{value};
  while (chain.back().node->op.is<Reshape, Transpose>()) chain.push_back(chain.back().operand(0));
  auto start_at = [&](Value source) {
    source_ = source;
    shape_ = source.shape();
    pieces_.assign(source.type().count() == 1 ? 0 : 1, source.type().count());
    order_.assign(pieces_.size(), 0);
  };
  start_at(chain.back());
  for (int i = static_cast<int>(chain.size()) - 2; i >= 0; --i) {
    const auto* op = chain[i].producer<Transpose>();
    if (op && !transpose(op->perm)) {
      start_at(chain[i + 1]);
      if (!transpose(op->perm)) start_at(chain[i]);
    }
    shape_ = chain[i].shape();
  }
}

std::optional<Arrangement::Groups> Arrangement::cut_at_axes() {
  if (std::ranges::contains(shape_, 0)) return std::nullopt;
  Groups groups;
  int place = 0;
  for (Dim missing : shape_) {
    groups.emplace_back();
    while (missing != 1) {
      if (place == std::ssize(order_)) return std::nullopt;
      const int64_t piece = order_[place];
      if (const auto rest = exact_div(missing, pieces_[piece])) {
        missing = *rest;
      } else if (const auto inner = exact_div(pieces_[piece], missing)) {
        pieces_[piece] = std::exchange(missing, 1);
        pieces_.insert(pieces_.begin() + piece + 1, *inner);
        for (int64_t& other : order_) other += other > piece;
        order_.insert(order_.begin() + place + 1, piece + 1);
      } else {
        return std::nullopt;
      }
      groups.back().push_back(place++);
    }
  }
  return place == std::ssize(order_) ? std::optional(groups) : std::nullopt;
}

bool Arrangement::transpose(const Ints& perm) {
  const auto groups = cut_at_axes();
  if (!groups) return false;
  Ints order;
  for (const int64_t axis : perm) {
    for (const int place : (*groups)[axis]) order.push_back(order_[place]);
  }
  order_ = std::move(order);
  merge_pieces();
  return true;
}

void Arrangement::merge_pieces() {
  for (int place = static_cast<int>(order_.size()) - 1; place > 0; --place) {
    const int64_t piece = order_[place];
    if (order_[place - 1] + 1 != piece) continue;
    pieces_[piece - 1] = pieces_[piece - 1] * pieces_[piece];
    pieces_.erase(pieces_.begin() + piece);
    order_.erase(order_.begin() + place);
    for (int64_t& other : order_) other -= other > piece;
  }
}

std::optional<Ints> Arrangement::axis_order() const {
  Arrangement cut = *this;
  const auto groups = cut.cut_at_axes();
  if (!groups) return std::nullopt;
  Ints axes, starts;  // An axis of extent 1 stays behind the one before it.
  for (const std::vector<int>& group : *groups) {
    for (size_t i = 1; i < group.size(); ++i) {
      if (cut.order_[group[i]] != cut.order_[group[i - 1]] + 1) return std::nullopt;
    }
    starts.push_back(!group.empty() ? cut.order_[group[0]] : starts.empty() ? -1 : starts.back());
    axes.push_back(std::ssize(axes));
  }
  std::ranges::stable_sort(axes, {}, [&](int64_t axis) { return starts[axis]; });
  return axes;
}

Value Arrangement::emit(Builder& b) const { return emit_from(b, source_); }

Value Arrangement::emit_from(Builder& b, Value source) const {
  if (keeps_order()) return reshaped(b, source, shape_);
  if (const auto order = axis_order())
    return transposed(b, reshaped(b, source, permuted(shape_, *order)), inverse_permutation(*order));
  return reshaped(b, transposed(b, reshaped(b, source, pieces_), order_), shape_);
}

Shape Arrangement::pieces() const {
  Arrangement cut = *this;
  cut.cut_at_axes();
  return cut.pieces_;
}

Value Arrangement::undo(Builder& b, Value value) const {
  Arrangement cut = *this;
  cut.cut_at_axes();
  return transposed(b, reshaped(b, value, permuted(cut.pieces_, cut.order_)), inverse_permutation(cut.order_));
}

std::optional<Arrangement> Arrangement::with_columns(const Dim& columns) const {
  Arrangement result = *this;
  const auto groups = result.cut_at_axes();
  if (!groups || groups->back().size() != 1 || result.order_.back() + 1 != std::ssize(result.order_) || columns == 1)
    return std::nullopt;
  result.pieces_.back() = result.shape_.back() = columns;
  result.merge_pieces();
  return result;
}

}  // namespace ingot::passes
