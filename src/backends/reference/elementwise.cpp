#include "backends/reference/elementwise.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <array>

#include "backends/reference/operators.h"

namespace ingot {
namespace {

template <class T>
const T* elements(const void* operand) {
  return static_cast<const T*>(operand);
}

/// F is a function of scalar.h as a type.
template <class F, class First, class... Others>
void apply(void* result, const void* const* operands, int64_t count) {
  auto* out = static_cast<std::invoke_result_t<F, First, Others...>*>(result);
  const auto* first = elements<First>(operands[0]);
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    const std::tuple others{elements<Others>(operands[kIndex + 1])...};
    for (int64_t i = 0; i < count; ++i) out[i] = F()(first[i], std::get<kIndex>(others)[i]...);
  }(std::index_sequence_for<Others...>());
}

/// Null if the function does not take a T.
template <class T, class F>
ElementLoop loop_of(F /*function*/) {
  if constexpr (std::invocable<F, T>) return apply<F, T>;
  if constexpr (std::invocable<F, T, T>) return apply<F, T, T>;
  if constexpr (std::invocable<F, bool, T, T>) return apply<F, bool, T, T>;
  return nullptr;
}

template <class T>
ElementLoop map_loop_of(Fn fn) {
  switch (fn) {
#define INGOT_CASE(name, arity) \
  case Fn::name: return loop_of<T>([](auto... x) -> decltype(scalar::name(x...)) { return scalar::name(x...); });
    INGOT_FUNCTIONS(INGOT_CASE)
#undef INGOT_CASE
  }
  return nullptr;
}

template <class From, class To>
void convert(void* result, const void* const* operands, int64_t count) {
  const From* from = elements<From>(operands[0]);
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(result)[i] = scalar::cast<To>(from[i]);
}

#ifdef __x86_64__
[[gnu::target("f16c")]] void narrow_with_f16c(void* result, const void* const* operands, int64_t count) {
  const auto* from = elements<float>(operands[0]);
  auto* to = static_cast<uint16_t*>(result);
  for (; count >= 8; count -= 8, from += 8, to += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
  }
  for (int64_t i = 0; i < count; ++i) to[i] = _cvtss_sh(from[i], _MM_FROUND_TO_NEAREST_INT);
}

[[gnu::target("f16c")]] void widen_with_f16c(void* result, const void* const* operands, int64_t count) {
  const auto* from = elements<uint16_t>(operands[0]);
  auto* to = static_cast<float*>(result);
  for (; count >= 8; count -= 8, from += 8, to += 8) {
    _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  }
  for (int64_t i = 0; i < count; ++i) to[i] = _cvtsh_ss(from[i]);
}
#endif

Tensor run_loop(ElementLoop loop, DType dtype, std::span<const Tensor> operands) {
  Tensor result = Tensor::allocate(dtype, operands[0].shape);
  reference::for_ranges(result.count(), 1, [&](int64_t begin, int64_t end) {
    std::array<const void*, 3> starts{};
    for (size_t i = 0; i < operands.size(); ++i) starts[i] = reference::element(operands[i], begin);
    loop(reference::element(result, begin), starts.data(), end - begin);
  });
  return result;
}

}  // namespace

ElementLoop map_loop(Fn fn, DType dtype) {
  const ElementLoop loop = reference::dispatch_computed(dtype, [&]<class T> { return map_loop_of<T>(fn); });
  require(loop != nullptr, "{} does not take {}", fn, dtype);
  return loop;
}

ElementLoop cast_loop(DType from, DType to) {
#ifdef __x86_64__
  if (from == DType::f32 && to == DType::f16 && __builtin_cpu_supports("f16c")) return narrow_with_f16c;
  if (from == DType::f16 && to == DType::f32 && __builtin_cpu_supports("f16c")) return widen_with_f16c;
#endif
  return dispatch(
      from, [&]<class From> { return dispatch(to, [&]<class To>() -> ElementLoop { return convert<From, To>; }); });
}

Tensor converted(const Tensor& x, DType to) {
  return x.dtype == to ? x : run_loop(cast_loop(x.dtype, to), to, {&x, 1});
}

Tensor reference::map(Fn fn, std::span<const Tensor> operands, DType result) {
  std::vector<Tensor> wide;
  for (const Tensor& operand : operands) wide.push_back(widened(operand));
  return converted(run_loop(map_loop(fn, wide.back().dtype), computed_dtype(result), wide), result);
}

}  // namespace ingot
