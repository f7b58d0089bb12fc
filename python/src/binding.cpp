#include "binding.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <numeric>

namespace ingot::python {
namespace {

std::atomic<bool> forked;

}  // namespace

void sleep_until_exit() {
  while (true) pause();
}

bool is_forked() { return forked; }

IntoIngot::IntoIngot() {
  [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, [] { forked = true; });
  if (forked) {
    throw std::runtime_error(
        "Ingot cannot run in a process that was forked after Ingot was used; start workers with multiprocessing's "
        "'spawn' method, or fork them first");
  }
}

nb::object python_class(const char* module, const char* name) {
  return nb::module_::import_((std::string("ingotrt.") + module).c_str()).attr(name);
}

Bytes bytes_of(nb::handle object) {
  return nb::cast<Bytes>(nb::module_::import_("numpy").attr("frombuffer")(object, "uint8"));
}

nb::str lenient_text(const char* text) { return nb::str(nb::bytes(text).attr("decode")("utf-8", "replace")); }

int32_t checked_index(int32_t index, int32_t size) {
  if (index < -size || index >= size) throw nb::index_error();
  return index < 0 ? index + size : index;
}

void allow_with(nb::handle type) {
  nb::cpp_function_def([](nb::handle self) { return nb::borrow(self); }, nb::scope(type), nb::name("__enter__"),
                       nb::is_method(), nb::sig("def __enter__(self) -> typing.Self"));
  nb::cpp_function_def([](nb::handle, const nb::args&) {}, nb::scope(type), nb::name("__exit__"), nb::is_method(),
                       nb::sig("def __exit__(self, *exception: object) -> None"));
}

nb::object to_array(const Weights& weights) {
  return python_class("weights", "copy_from")(weights.type, address(weights.values), weights.count);
}

Weights lend(nb::handle network, const std::optional<HeldWeights>& held) {
  if (!held) return HeldWeights().weights;
  keep(network, held->array);
  return held->weights;
}

}  // namespace ingot::python

namespace nanobind::detail {

using namespace ingot::python;

bool type_caster<Dims>::from_python(handle source, uint8_t flags, cleanup_list* cleanup) noexcept {
  make_caster<std::vector<int64_t>> extents;
  if (!extents.from_python(source, flags, cleanup) || extents.value.size() > Dims::MAX_DIMS) return false;
  value = {static_cast<int32_t>(extents.value.size()), {}};
  std::ranges::copy(extents.value, value.d);
  return true;
}

handle type_caster<Dims>::from_cpp(const Dims& dims, rv_policy, cleanup_list*) noexcept {
  if (dims.nbDims < 0) return none().release();
  try {
    return python_class("dims", "Dims")(std::vector<int64_t>(dims.d, dims.d + dims.nbDims)).release();
  } catch (python_error& error) {
    error.restore();
    return {};
  }
}

bool type_caster<Permutation>::from_python(handle source, uint8_t flags, cleanup_list* cleanup) noexcept {
  type_caster<Dims> axes;
  if (!axes.from_python(source, flags, cleanup)) return false;
  std::iota(value.order, value.order + Dims::MAX_DIMS, 0);
  std::copy_n(axes.value.d, axes.value.nbDims, value.order);
  return true;
}

handle type_caster<Permutation>::from_cpp(const Permutation& permutation, rv_policy policy,
                                          cleanup_list* cleanup) noexcept {
  Dims axes{Dims::MAX_DIMS, {}};
  std::ranges::copy(permutation.order, axes.d);
  return type_caster<Dims>::from_cpp(axes, policy, cleanup);
}

bool type_caster<Truth>::from_python(handle source, uint8_t, cleanup_list*) noexcept {
  const int truth = PyNumber_Check(source.ptr()) ? PyObject_IsTrue(source.ptr()) : -1;
  PyErr_Clear();
  value = {truth > 0};
  return truth >= 0;
}

bool type_caster<HeldWeights>::from_python(handle source, uint8_t, cleanup_list*) noexcept {
  try {
    const object weights = python_class("weights", "Weights")(source);
    const auto values = cast<Address>(weights.attr("address"));
    value = {{cast<DataType>(weights.attr("dtype")), pointer(values), cast<int64_t>(weights.attr("size"))}, weights};
    return true;
  } catch (const std::exception&) {
    return false;  // nanobind then raises a TypeError that lists what the function takes.
  }
}

}  // namespace nanobind::detail
