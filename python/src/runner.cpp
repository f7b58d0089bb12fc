// The part of ingotrt.Engine that every call goes through. What it needs of an array library is in arrays.py.

#include <ingot/device.h>
#include <ingot/engine.h>

#include <bitset>
#include <functional>
#include <numeric>
#include <span>

#include "binding.h"

namespace ingot::python {
namespace {

std::span<const int64_t> extents(const Dims& dims) { return {dims.d, static_cast<size_t>(std::max(dims.nbDims, 0))}; }

size_t element_count(const Dims& dims) {
  return std::accumulate(extents(dims).begin(), extents(dims).end(), size_t{1}, std::multiplies());
}

nb::tuple to_tuple(const Dims& dims) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(extents(dims).size())));
  for (int32_t axis = 0; axis < dims.nbDims; ++axis) {
    PyTuple_SetItem(tuple.ptr(), axis, nb::int_(dims.d[axis]).release().ptr());
  }
  return tuple;
}

/// Reads a tuple, or a subclass such as torch.Size, faster than the general conversion does.
Dims to_dims(nb::handle tuple, const std::string& name) {
  const Py_ssize_t rank = PyTuple_Size(tuple.ptr());
  if (rank < 0) throw nb::python_error();
  if (rank > Dims::MAX_DIMS) throw nb::value_error(("input '" + name + "' has too many axes").c_str());
  Dims dims{static_cast<int32_t>(rank), {}};
  for (int32_t axis = 0; axis < rank; ++axis)
    dims.d[axis] = nb::cast<int64_t>(nb::handle(PyTuple_GetItem(tuple.ptr(), axis)));
  return dims;
}

/// The arguments of Arrays.empty.
struct Layout {
  explicit Layout(const Dims& dims) : shape(to_tuple(dims)), strides(to_tuple(dense_strides(dims))) {}

  static Dims dense_strides(Dims dims) {
    int64_t stride = 1;
    for (int32_t axis = dims.nbDims; axis-- > 0;) stride *= std::max<int64_t>(std::exchange(dims.d[axis], stride), 1);
    return dims;
  }

  nb::tuple shape, strides;
};

template <class Values>
bool is_within(const Values& values, const int64_t* low, const int64_t* high) {
  return std::ranges::all_of(values, [&](auto value) { return *low++ <= value && value <= *high++; });
}

/// Device memory for the tensors of callers whose arrays are in host memory, and a stream to copy them on.
class Staging {
 public:
  Staging(IDevice& device, size_t tensors) : device_(device), buffers_(tensors) {
    if (!call_ingot([&] { return device.createStream(stream_); })) throw std::runtime_error("cannot create a stream");
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    if (is_forked()) return;
    const WithoutGil release;
    device_.destroyStream(stream_);
    for (const Buffer& buffer : buffers_) device_.free(buffer.memory);
  }

  cudaStream_t stream() const { return stream_; }

  /// Null if the device has no room.
  void* buffer(size_t tensor, size_t size) {
    Buffer& buffer = buffers_[tensor];
    if (!buffer.memory || buffer.size < size) {
      device_.free(buffer.memory);
      buffer = {device_.allocate(std::max<size_t>(size, 1)), size};
    }
    return buffer.memory;
  }

  bool copy(void* to, const void* from, size_t size) { return size == 0 || device_.copy(to, from, size, stream_); }
  bool wait() { return device_.synchronize(stream_); }

 private:
  struct Buffer {
    void* memory = nullptr;
    size_t size = 0;
  };

  IDevice& device_;
  cudaStream_t stream_ = nullptr;
  std::vector<Buffer> buffers_;
};

/// A method of the array library.
struct Method {
  template <class... Args>
  nb::object operator()(const Args&... args) const {
    return surviving_exit([&] { return bound(args...); });
  }

  nb::object bound;
};

/// An input or output, and its array in the present call.
struct Tensor {
  std::string name;
  size_t index;
  nb::object info;
  size_t item_size;
  bool is_shape_tensor;
  /// Its type, as the array library knows it.
  nb::object native_type;

  Dims shape{-1, {}};
  /// The axes of an output that depend on the data. After a run the context reports that run's extents for them.
  std::bitset<Dims::MAX_DIMS> late_axes{};
  /// For outputs: nothing if the shape depends on the data.
  std::optional<Layout> layout{};
  nb::object array{};
  void* memory = nullptr;

  size_t bytes() const { return element_count(shape) * item_size; }

  Dims shape_before_running() const {
    Dims dims = shape;
    for (int32_t axis = 0; axis < dims.nbDims; ++axis) dims.d[axis] = late_axes[axis] ? -1 : dims.d[axis];
    return dims;
  }
};

/// Runs one inference at a time on an execution context, with the arrays of one library and on one stream.
///
/// While another thread is using it, its methods return NotImplemented. A failure that Ingot has logged comes back as
/// None, for errors.py to raise.
class Runner : IOutputAllocator {
 public:
  /// With a `staging_device`, the arrays are in host memory and the engine is on that device.
  Runner(IExecutionContext& context, const nb::list& inputs, const nb::list& outputs, nb::handle arrays, Address stream,
         IDevice* staging_device)
      : context_(context),
        input_count_(inputs.size()),
        stream_(pointer<cudaStream_t>(stream)),
        is_on_host_(arrays.attr("gpu").is_none()),
        address_if_ready_{arrays.attr("address_if_ready")},
        address_{arrays.attr("address")},
        convert_{arrays.attr("convert")},
        empty_{arrays.attr("empty")},
        is_current_{arrays.attr("is_current")} {
    for (const nb::list& infos : {inputs, outputs}) {
      for (const nb::handle info : infos) {
        tensors_.push_back({.name = nb::cast<std::string>(info.attr("name")),
                            .index = tensors_.size(),
                            .info = nb::borrow(info),
                            .item_size = nb::cast<size_t>(info.attr("dtype").attr("itemsize")),
                            .is_shape_tensor = nb::cast<bool>(info.attr("is_shape_tensor")),
                            .native_type = arrays.attr("native_type")(info.attr("dtype"))});
      }
    }
    if (staging_device) stream_ = staging_.emplace(*staging_device, tensors_.size()).stream();
  }

  /// Starts an inference, and returns its outputs. Those in host memory are complete.
  nb::object run(nb::handle given) {
    return exclusively([&] {
      convert_inputs(given);
      return infer();
    });
  }

  /// The same, but only if the inputs need no conversion and this is the caller's stream. So it may be tried before
  /// anything is known of a call.
  nb::object run_if_alike(nb::handle given) {
    return exclusively([&] {
      const bool is_alike =
          std::ranges::all_of(inputs(), [&](Tensor& input) { return take_as_it_is(input, given[input.index]); }) &&
          (is_on_host_ || nb::cast<bool>(is_current_(address(stream_))));
      return is_alike ? infer() : nb::borrow(Py_NotImplemented);
    });
  }

  /// With -1 where only running can tell.
  nb::object output_shapes(nb::handle given) {
    return exclusively([&]() -> nb::object {
      convert_inputs(given);
      if (!follow_input_shapes()) return nb::none();
      nb::list shapes;
      for (const Tensor& output : outputs()) shapes.append(to_tuple(output.shape_before_running()));
      return shapes;
    });
  }

  nb::object check_status() {
    return exclusively([&] { return nb::cast(call_ingot([&] { return checkStatus(context_); })); });
  }

 private:
  std::span<Tensor> inputs() { return std::span(tensors_).first(input_count_); }
  std::span<Tensor> outputs() { return std::span(tensors_).subspan(input_count_); }

  /// The GIL guards the flag. No array of the call is kept beyond it.
  template <class Work>
  nb::object exclusively(const Work& work) {
    if (std::exchange(is_busy_, true)) return nb::borrow(Py_NotImplemented);
    const auto release = [](Runner* self) {
      for (Tensor& tensor : self->tensors_) tensor.array.reset();
      self->is_busy_ = false;
    };
    const std::unique_ptr<Runner, decltype(release)> until_return(this);
    return work();
  }

  bool take_as_it_is(Tensor& input, nb::object value) {
    const nb::object address = input.is_shape_tensor ? nb::none() : address_if_ready_(value, input.native_type);
    if (address.is_none()) return false;
    input.memory = pointer(nb::cast<Address>(address));
    input.array = std::move(value);
    return true;
  }

  void convert_inputs(nb::handle given) {
    for (Tensor& input : inputs()) {
      if (take_as_it_is(input, given[input.index])) continue;
      const nb::object converted = convert_(input.info, given[input.index]);
      input.array = converted[0];
      input.memory = pointer(nb::cast<Address>(converted[1]));
    }
  }

  nb::object infer() {
    if (!follow_input_shapes()) return nb::none();
    for (Tensor& output : outputs()) {
      if (output.layout) create_array(output, *output.layout);
    }
    if (!call_ingot([&] { return enqueue(); })) return nb::none();
    nb::list results;
    for (Tensor& output : outputs()) {
      if (!output.layout) finish_late_output(output);
      results.append(output.array);
    }
    return !is_on_host_ || call_ingot([&] { return finish(); }) ? nb::object(results) : nb::none();
  }

  bool follow_input_shapes() {
    for (Tensor& input : inputs()) {
      const Dims shape = to_dims(nb::getattr(input.array, shape_attribute_), input.name);
      has_shapes_ = has_shapes_ && !input.is_shape_tensor && std::ranges::equal(extents(input.shape), extents(shape));
      input.shape = shape;
    }
    if (has_shapes_) return true;
    const int32_t profile = choose_profile();
    if (!call_ingot([&] { return set_shapes(profile); })) return false;
    for (Tensor& output : outputs()) {
      output.layout = output.late_axes.none() ? std::optional(Layout(output.shape)) : std::nullopt;
    }
    has_shapes_ = true;
    return true;
  }

  bool fits(int32_t profile, const Tensor& input) const {
    using enum OptProfileSelector;
    const ICudaEngine& engine = context_.getEngine();
    const auto ask = [&](auto get) {
      return call_ingot([&] {
        return std::pair((engine.*get)(input.name.c_str(), profile, kMIN),
                         (engine.*get)(input.name.c_str(), profile, kMAX));
      });
    };
    const auto [low, high] = ask(&ICudaEngine::getProfileShape);
    if (low.nbDims != input.shape.nbDims || !is_within(extents(input.shape), low.d, high.d)) return false;
    if (!input.is_shape_tensor) return true;
    const auto [least, most] = ask(&ICudaEngine::getProfileTensorValuesV2);
    const auto values = nb::cast<std::vector<double>>(input.array.attr("ravel")().attr("tolist")());
    return !least || !most || is_within(values, least, most);
  }

  /// The first that fits. If none does, setting the shapes will say why.
  int32_t choose_profile() {
    const int32_t count = context_.getEngine().getNbOptimizationProfiles();
    for (int32_t profile = 0; count > 1 && profile < count; ++profile) {
      if (std::ranges::all_of(inputs(), [&](const Tensor& input) { return fits(profile, input); })) return profile;
    }
    return 0;
  }

  bool set_shapes(int32_t profile) {
    if (profile != context_.getOptimizationProfile() && !context_.setOptimizationProfileAsync(profile, stream_)) {
      return false;
    }
    for (const Tensor& input : inputs()) {
      if (!context_.setInputShape(input.name.c_str(), input.shape)) return false;
      if (input.is_shape_tensor && !context_.setTensorAddress(input.name.c_str(), input.memory)) return false;
    }
    return std::ranges::all_of(outputs(), [&](Tensor& output) {
      output.shape = context_.getTensorShape(output.name.c_str());
      for (int32_t axis = 0; axis < output.shape.nbDims; ++axis) {
        if (output.shape.d[axis] < 0) output.late_axes.set(axis);
      }
      return output.shape.nbDims >= 0 &&
             context_.setOutputAllocator(output.name.c_str(), output.late_axes.none() ? nullptr : this);
    });
  }

  void create_array(Tensor& output, const Layout& layout) {
    output.array = empty_(layout.shape, layout.strides, output.native_type);
    output.memory = pointer(nb::cast<Address>(address_(output.array)));
  }

  bool bind(const Tensor& tensor) {
    const bool is_input = tensor.index < input_count_;
    if (!is_input && !tensor.layout) return context_.setTensorAddress(tensor.name.c_str(), nullptr);
    if (!staging_ || tensor.is_shape_tensor) return context_.setTensorAddress(tensor.name.c_str(), tensor.memory);
    void* buffer = staging_->buffer(tensor.index, tensor.bytes());
    return buffer && (!is_input || staging_->copy(buffer, tensor.memory, tensor.bytes())) &&
           context_.setTensorAddress(tensor.name.c_str(), buffer);
  }

  bool enqueue() {
    return std::ranges::all_of(tensors_, [&](const Tensor& tensor) { return bind(tensor); }) &&
           context_.enqueueV3(stream_);
  }

  bool finish() {
    const auto download = [&](const Tensor& output) {
      return staging_->copy(output.memory, staging_->buffer(output.index, output.bytes()), output.bytes());
    };
    return (!staging_ || (std::ranges::all_of(outputs(), download) && staging_->wait())) && checkStatus(context_);
  }

  Tensor& output_named(std::string_view name) {
    return *std::ranges::find_if(outputs(), [&](const Tensor& output) { return output.name == name; });
  }

  void* reallocateOutputAsync(const char* name, void* /*current*/, uint64_t size, uint64_t /*alignment*/,
                              cudaStream_t /*stream*/) override {
    Tensor& output = output_named(name);
    if (staging_) return staging_->buffer(output.index, size);
    const Gil gil;
    // One more, since an empty array may have no address.
    create_array(output, Layout({1, {static_cast<int64_t>(size / output.item_size + 1)}}));
    return output.memory;
  }

  void notifyShape(const char* name, const Dims& dims) override { output_named(name).shape = dims; }

  void finish_late_output(Tensor& output) {
    if (staging_ || !output.array) {
      create_array(output, Layout(output.shape));
    } else {
      const nb::slice used(static_cast<Py_ssize_t>(element_count(output.shape)));
      output.array = output.array[used].attr("reshape")(to_tuple(output.shape));
    }
  }

  IExecutionContext& context_;
  /// The inputs, and then the outputs.
  std::vector<Tensor> tensors_;
  size_t input_count_;
  cudaStream_t stream_;
  bool is_on_host_;
  bool is_busy_ = false;
  /// Whether the context and the outputs are at the shapes that the inputs have here.
  bool has_shapes_ = false;
  std::optional<Staging> staging_;

  Method address_if_ready_, address_, convert_, empty_, is_current_;
  nb::object shape_attribute_ = nb::steal(PyUnicode_InternFromString("shape"));
};

/// Null unless the buffer is dense and row-major, with each element at a multiple of its size.
std::optional<Address> dense_address(nb::handle array) {
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_STRIDES) != 0) throw nb::python_error();
  const Address start = address(view.buf);
  const bool is_dense = PyBuffer_IsContiguous(&view, 'C') != 0 && start % view.itemsize == 0;
  PyBuffer_Release(&view);
  return is_dense ? std::optional(start) : std::nullopt;
}

}  // namespace

void bind_runner(nb::module_& module) {
  nb::class_<Runner>(module, "_Runner", "For ingotrt.Engine alone.")
      .def(nb::init<IExecutionContext&, const nb::list&, const nb::list&, nb::handle, Address, IDevice*>(), "context"_a,
           "inputs"_a, "outputs"_a, "arrays"_a, "stream"_a, "staging_device"_a.none(), nb::keep_alive<1, 2>(),
           nb::keep_alive<1, 7>())
      .def("run_if_alike", &Runner::run_if_alike)
      .def("output_shapes", &Runner::output_shapes)
      .def("run", &Runner::run)
      .def("check_status", &Runner::check_status);
  module.def("_dense_address", dense_address, "array"_a);
}

}  // namespace ingot::python
