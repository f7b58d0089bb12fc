#pragma once

// What all parts of the binding share: conversions of the API's value types, and the rules for calls in each direction.

#include <NvInfer.h>
#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace nb = nanobind;

namespace ingot::python {

using namespace nb::literals;
using namespace nvinfer1;

void bind_callbacks(nb::module_& module);
void bind_plugins(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_network(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_refitter(nb::module_& module);
void bind_parser(nb::module_& module);
void bind_runner(nb::module_& module);
void bind_builder(nb::module_& module);

[[noreturn]] void sleep_until_exit();

/// For whatever may take the GIL. Once the interpreter is exiting, Python ends a daemon thread there by unwinding its
/// stack, which would abort the process in the first noexcept frame. Such a thread sleeps instead.
template <class Call>
decltype(auto) surviving_exit(const Call& call) {
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    sleep_until_exit();
  }
}

/// Holds the GIL, on any thread.
class Gil {
 public:
  Gil() : state_(surviving_exit(PyGILState_Ensure)) {}
  Gil(const Gil&) = delete;
  ~Gil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    surviving_exit([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

/// Surrounds every call into Ingot, and releases the GIL. Even a trivial call needs that: it may log an error, and
/// another thread may hold the log's lock while it waits for the GIL. Throws in a process that was forked after
/// Ingot was used, where its threads and the GPU's context are gone.
class IntoIngot {
 public:
  IntoIngot();

 private:
  WithoutGil release_;
};

/// Whether this process was forked after Ingot was used.
bool is_forked();

/// For functions that handle Python objects, and so cannot be guarded as a whole.
template <class Call>
auto call_ingot(const Call& call) {
  const IntoIngot guard;
  return call();
}

/// Python passes pointers, streams and events as integers.
using Address = uintptr_t;

template <class Pointer = void*>
Pointer pointer(Address address) {
  return reinterpret_cast<Pointer>(address);
}
inline Address address(const void* pointer) { return reinterpret_cast<Address>(pointer); }

/// A class of the package's Python modules, such as ("dims", "Dims").
nb::object python_class(const char* module, const char* name);

/// The bytes of any object with a contiguous buffer. They stay in place while this lives.
using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
Bytes bytes_of(nb::handle object);

/// A message may quote a damaged model, so it need not be valid UTF-8.
nb::str lenient_text(const char* text);

/// For `__getitem__`: counts from the end if negative, and raises the IndexError that ends an iteration.
int32_t checked_index(int32_t index, int32_t size);

/// What `get` gives for a profile's min, opt and max.
template <class Get>
auto over_range(const Get& get) {
  return std::vector{get(OptProfileSelector::kMIN), get(OptProfileSelector::kOPT), get(OptProfileSelector::kMAX)};
}

/// For constructors, which cannot return None.
template <class T>
T* created(T* object) {
  if (!object) throw std::runtime_error("the object could not be created; the logger has been told why");
  return object;
}

/// Keeps `object` alive for as long as `owner` is.
inline void keep(nb::handle owner, nb::handle object) { nb::detail::keep_alive(owner.ptr(), object.ptr()); }

/// Weights, with the array that holds their values.
struct HeldWeights {
  Weights weights{DataType::kFLOAT, nullptr, 0};
  nb::object array;
};

/// A NumPy copy.
nb::object to_array(const Weights& weights);

/// The weights, which now stay valid for as long as `network` does. Nothing stands for empty weights.
Weights lend(nb::handle network, const std::optional<HeldWeights>& held);

/// A bool that may also be given as a number or as NumPy's.
struct Truth {
  bool value;
  operator bool() const { return value; }  // NOLINT(google-explicit-constructor): it stands in for a bool.
};

/// `function`, with Truth in place of each bool parameter if it is a method of T.
template <class T, class Function>
Function lenient(Function function) {
  return function;
}
template <class T, class Result, class Owner, class... Args>
  requires(std::is_same_v<Args, bool> || ...)
auto lenient(Result (Owner::*method)(Args...) noexcept) {
  return [method](T& self, std::conditional_t<std::is_same_v<Args, bool>, Truth, Args>... args) {
    return (self.*method)(args...);
  };
}

/// For ApiClass::property: the methods get##Name and set##Name of the class that is being bound.
#define INGOT_PAIR(Name) \
  []<class Bound>(std::type_identity<Bound>) { return std::pair(&Bound::get##Name, &Bound::set##Name); }

/// A class of the API. Its methods and properties are guarded by IntoIngot, so they must not touch Python objects.
template <class T, class... Base>
class ApiClass {
 public:
  template <class... Extra>
  ApiClass(nb::handle scope, const char* name, const Extra&... extra) : type(scope, name, extra...) {}

  template <class Function, class... Extra>
  ApiClass& method(const char* name, Function function, const Extra&... extra) {
    type.def(name, lenient<T>(function), Guard(), extra...);
    return *this;
  }
  /// The result belongs to this object.
  template <class Function, class... Extra>
  ApiClass& part(const char* name, Function function, const Extra&... extra) {
    return method(name, function, nb::rv_policy::reference_internal, extra...);
  }
  /// The result belongs to the caller, and needs the logger that this object keeps alive.
  template <class Function, class... Extra>
  ApiClass& factory(const char* name, Function function, const Extra&... extra) {
    return method(name, function, nb::rv_policy::take_ownership, nb::keep_alive<0, 1>(), extra...);
  }
  /// An object that `get` points to must be one that this object keeps alive.
  template <class Getter>
  ApiClass& getter(const char* name, Getter get) {
    type.def_prop_ro(name, get, Guard(), nb::rv_policy::automatic_reference);
    return *this;
  }
  template <class Getter, class Setter>
  ApiClass& property(const char* name, Getter get, Setter set) {
    type.def_prop_rw(name, get, lenient<T>(set), Guard());
    return *this;
  }
  template <class Accessors>
  ApiClass& property(const char* name, Accessors accessors) {
    const auto [get, set] = accessors(std::type_identity<T>());
    return property(name, get, set);
  }
  /// A property whose value Ingot borrows, or None.
  template <class Getter, class Setter>
  ApiClass& borrowed(const char* name, Getter get, Setter set) {
    type.def_prop_rw(name, get, set, Guard(), nb::rv_policy::reference, nb::for_setter(nb::keep_alive<1, 2>()),
                     nb::for_setter(nb::arg("value").none()));
    return *this;
  }
  /// The loop, conditional or attention that a layer belongs to.
  template <class Getter>
  ApiClass& owner(const char* name, Getter get) {
    type.def_prop_ro(name, get, Guard(), nb::rv_policy::reference_internal);
    return *this;
  }
  /// A property that is a tensor of this object's network.
  template <class Accessors>
  ApiClass& tensor(const char* name, Accessors accessors) {
    const auto [get, set] = accessors(std::type_identity<T>());
    const auto set_or_raise = [set](T& self, ITensor& tensor) {
      if constexpr (std::is_void_v<decltype((self.*set)(tensor))>) {
        (self.*set)(tensor);
      } else if (!(self.*set)(tensor)) {
        throw nb::value_error("the tensor was refused; the logger has been told why");
      }
    };
    type.def_prop_rw(name, get, set_or_raise, Guard(), nb::for_getter(nb::rv_policy::reference_internal));
    return *this;
  }
  /// A setting that has no meaning in Ingot, and cannot change a result. It takes any value, and reads as `value`.
  template <class Value>
  ApiClass& hint(const char* name, Value value) {
    return property(name, [value](const T&) { return value; }, [](T&, Value) {});
  }
  /// The recorder counts Ingot's references to it, so nothing else has to keep it alive.
  ApiClass& error_recorder() {
    type.def_prop_rw(
        "error_recorder", [](const T& self) { return self.getErrorRecorder(); },
        [](T& self, IErrorRecorder* recorder) { self.setErrorRecorder(recorder); }, Guard(), nb::rv_policy::reference,
        nb::for_setter(nb::arg("value").none()));
    return *this;
  }
  /// A layer's weights. They read as a NumPy copy, and the layer's network keeps a new value alive.
  template <class Accessors>
  ApiClass& weights(const char* name, Accessors accessors) {
    const auto methods = accessors(std::type_identity<T>());
    type.def_prop_rw(
        name, [methods](const T& layer) { return to_array((layer.*methods.first)()); },
        [methods](nb::pointer_and_handle<T> layer, const HeldWeights& held) {
          const Weights lent = lend(nb::getattr(layer.h, "_network"), held);
          call_ingot([&] { (layer.p->*methods.second)(lent); });
        });
    return *this;
  }
  /// For functions that handle Python objects, and use call_ingot themselves.
  template <class Function, class... Extra>
  ApiClass& unguarded(const char* name, Function function, const Extra&... extra) {
    type.def(name, function, extra...);
    return *this;
  }

  nb::class_<T, Base...> type;

 private:
  using Guard = nb::call_guard<IntoIngot>;
};

/// Lets `type` stand in a `with` statement. Its objects stay valid afterwards, until their last reference goes.
void allow_with(nb::handle type);

/// Calls the method `name` of the Python object around `self`, from any thread. An exception passes into Ingot, which
/// logs it with its traceback and fails the operation.
template <class Result = void, class Self, class... Args>
Result call_python(const Self* self, const char* name, const Args&... args) {
  const Gil gil;
  const nb::object method = nb::find(self).attr(name);
  const nb::object result = surviving_exit([&] { return method(args...); });
  if constexpr (!std::is_void_v<Result>) return nb::cast<Result>(result);
}

/// A plugin as the network takes it, from one written in Python or made by a native creator.
IPluginV2& plugin_v2(nb::handle plugin);
IPluginV3& plugin_v3(nb::handle network, nb::handle plugin);

}  // namespace ingot::python

namespace nanobind::detail {

/// Any sequence of integers goes in, and an ingotrt.Dims comes out; or None, for the answer to a question without one.
template <>
struct type_caster<nvinfer1::Dims> {
  NB_TYPE_CASTER(nvinfer1::Dims, io_name("collections.abc.Sequence[int]", "Dims"))

  bool from_python(handle source, uint8_t flags, cleanup_list* cleanup) noexcept;
  static handle from_cpp(const nvinfer1::Dims& dims, rv_policy policy, cleanup_list* cleanup) noexcept;
};

/// Axes that the sequence leaves out stay in their places.
template <>
struct type_caster<nvinfer1::Permutation> {
  NB_TYPE_CASTER(nvinfer1::Permutation, io_name("collections.abc.Sequence[int]", "Dims"))

  bool from_python(handle source, uint8_t flags, cleanup_list* cleanup) noexcept;
  static handle from_cpp(const nvinfer1::Permutation& permutation, rv_policy policy, cleanup_list* cleanup) noexcept;
};

template <>
struct type_caster<ingot::python::Truth> {
  NB_TYPE_CASTER(ingot::python::Truth, const_name("bool"))

  bool from_python(handle source, uint8_t flags, cleanup_list* cleanup) noexcept;
};

/// A NumPy array or an ingotrt.Weights.
template <>
struct type_caster<ingot::python::HeldWeights> {
  NB_TYPE_CASTER(ingot::python::HeldWeights, const_name("Weights | numpy.typing.NDArray[typing.Any]"))

  bool from_python(handle source, uint8_t flags, cleanup_list* cleanup) noexcept;
};

// A forked child has no GPU context and lacks the pinned memory, so it must drop these objects without destroying them.
#define INGOT_SURVIVE_FORK(Class)                                                            \
  template <>                                                                                \
  inline void wrap_destruct<nvinfer1::Class>(void* object) noexcept {                        \
    if (!ingot::python::is_forked()) std::destroy_at(static_cast<nvinfer1::Class*>(object)); \
  }
INGOT_SURVIVE_FORK(ICudaEngine)
INGOT_SURVIVE_FORK(IEngineInspector)
INGOT_SURVIVE_FORK(IExecutionContext)
INGOT_SURVIVE_FORK(IRefitter)
#undef INGOT_SURVIVE_FORK

/// A layer appears in Python as the interface that its type names.
template <>
struct type_hook<nvinfer1::ILayer> {
  static const std::type_info* get(const nvinfer1::ILayer* layer);
};

}  // namespace nanobind::detail
