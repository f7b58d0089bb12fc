// Plugins written in Python, as Ingot sees them; and native plugins, as Python sees them.

#include <ingot/plugin.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/tuple.h>

#include <memory>

#include "binding.h"

namespace ingot::python {
namespace {

template <class T>
std::vector<T> list_of(const T* items, int32_t count) {
  return {items, items + count};
}

/// Copies a list that a plugin's method returned to where Ingot wants it.
template <class T>
void store(const std::vector<T>& items, T* destination, int32_t count) {
  if (std::cmp_not_equal(items.size(), count)) throw std::invalid_argument("the plugin must describe every output");
  std::ranges::copy(items, destination);
}

/// A reference to a Python object that any thread may drop.
class Reference {
 public:
  explicit Reference(nb::handle object) : object_(object.inc_ref()) {}
  Reference(const Reference&) = delete;
  ~Reference() {
    if (!nb::is_alive()) return;
    const Gil gil;
    object_.dec_ref();
  }
  nb::handle operator*() const { return object_; }
  const nb::handle* operator->() const { return &object_; }

 private:
  nb::handle object_;
};

/// A Python PluginFieldCollection, copied.
class Fields {
 public:
  Fields() = default;
  Fields(const Fields&) = delete;

  const PluginFieldCollection* assign(nb::handle fields) {
    entries_.clear();
    fields_.clear();
    for (const nb::handle field : fields.is_none() ? nb::list() : nb::list(fields)) {
      const auto [name, data, type, length] = nb::cast<Raw>(field.attr("to_raw")());
      entries_.push_back({name, std::string(data.c_str(), data.size())});
      fields_.emplace_back(nullptr, nullptr, type, length);
    }
    for (size_t i = 0; i < fields_.size(); ++i) {
      fields_[i].name = entries_[i].name.c_str();
      fields_[i].data = entries_[i].data.empty() ? nullptr : entries_[i].data.data();
    }
    collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
    return &collection_;
  }

 private:
  using Raw = std::tuple<std::string, nb::bytes, PluginFieldType, int32_t>;
  struct Entry {
    std::string name;
    std::string data;
  };

  std::vector<Entry> entries_;
  std::vector<PluginField> fields_;
  PluginFieldCollection collection_{};
};

nb::object to_python(const PluginFieldCollection* fields) {
  nb::object result = python_class("plugins", "PluginFieldCollection")();
  const nb::object from_raw = python_class("plugins", "PluginField").attr("from_raw");
  for (const PluginField& field : fields ? list_of(fields->fields, fields->nbFields) : std::vector<PluginField>()) {
    result.attr("append")(from_raw(field.name, address(field.data), field.type, field.length));
  }
  return result;
}

/// Ingot's expression builder, which is null once get_output_shapes has returned. A plugin may keep its Python
/// objects for longer than that, so they reach Ingot's only through this.
struct ExprBuilder {
  IExprBuilder& get() const {
    if (!*builder) throw std::runtime_error("shape expressions are valid only inside get_output_shapes");
    return **builder;
  }
  std::shared_ptr<IExprBuilder*> builder;
};

struct Expr {
  const IDimensionExpr& get() const {
    owner.get();
    return *created(expr);
  }
  ExprBuilder owner;
  const IDimensionExpr* expr;
};

nb::list to_python(const ExprBuilder& builder, const DimsExprs* shapes, int32_t count) {
  nb::list result;
  for (const DimsExprs& shape : list_of(shapes, count)) {
    nb::list extents;
    for (const IDimensionExpr* extent : list_of(shape.d, shape.nbDims)) extents.append(Expr{builder, extent});
    result.append(python_class("plugins", "DimsExprs")(extents));
  }
  return result;
}

DimsExprs from_python(const std::vector<Expr>& extents) {
  if (extents.size() > Dims::MAX_DIMS) throw std::invalid_argument("a plugin's output has too many axes");
  DimsExprs shape{static_cast<int32_t>(extents.size()), {}};
  std::ranges::transform(extents, shape.d, [](const Expr& extent) { return &extent.get(); });
  return shape;
}

std::string text_of(nb::handle object, const char* attribute) { return nb::cast<std::string>(object.attr(attribute)); }

IPluginV3* adapt(nb::handle plugin);

/// All capabilities of a Python plugin, each of which may be an object of its own.
class Plugin : public IPluginV3, public IPluginV3OneCore, public IPluginV3OneBuild, public IPluginV3OneRuntime {
 public:
  explicit Plugin(nb::handle plugin)
      : plugin_(plugin),
        name_(text_of(capability(kCORE), "plugin_name")),
        version_(text_of(capability(kCORE), "plugin_version")),
        namespace_(text_of(capability(kCORE), "plugin_namespace")) {}

 protected:
  using enum PluginCapabilityType;

  int32_t run(const char* method, const PluginTensorDesc* input_desc, const PluginTensorDesc* output_desc,
              const void* const* inputs, void* const* outputs, const auto&... rest) {
    std::vector<Address> input_addresses(input_count_), output_addresses(output_count_);
    std::ranges::transform(inputs, inputs + input_count_, input_addresses.begin(), address);
    std::ranges::transform(outputs, outputs + output_count_, output_addresses.begin(), address);
    call(kRUNTIME, method, list_of(input_desc, input_count_), list_of(output_desc, output_count_), input_addresses,
         output_addresses, address(rest)...);
    return 0;
  }

 private:
  nb::object capability(PluginCapabilityType type) const { return plugin_->attr("get_capability_interface")(type); }

  template <class Result = void, class... Args>
  Result call(PluginCapabilityType type, const char* method, Args&&... args) const {
    const Gil gil;
    const nb::object result = capability(type).attr(method)(std::forward<Args>(args)...);
    if constexpr (!std::is_void_v<Result>) return nb::cast<Result>(result);
  }

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) override {
    if (type == kCORE) return static_cast<IPluginV3OneCore*>(this);
    if (type == kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    return static_cast<IPluginV3OneRuntime*>(this);
  }
  IPluginV3* clone() override {
    const Gil gil;
    return adapt(plugin_->attr("clone")());
  }

  const char* getPluginName() const override { return name_.c_str(); }
  const char* getPluginVersion() const override { return version_.c_str(); }
  const char* getPluginNamespace() const override { return namespace_.c_str(); }

  int32_t getNbOutputs() const override {
    const Gil gil;
    return nb::cast<int32_t>(capability(kBUILD).attr("num_outputs"));
  }
  int32_t getOutputDataTypes(DataType* outputs, int32_t output_count, const DataType* inputs,
                             int32_t input_count) const override {
    store(call<std::vector<DataType>>(kBUILD, "get_output_data_types", list_of(inputs, input_count)), outputs,
          output_count);
    return 0;
  }
  int32_t getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs* shape_inputs,
                          int32_t shape_count, DimsExprs* outputs, int32_t output_count,
                          IExprBuilder& native) override {
    const Gil gil;
    const ExprBuilder builder{std::make_shared<IExprBuilder*>(&native)};
    const auto expire = [](IExprBuilder** slot) { *slot = nullptr; };
    const std::unique_ptr<IExprBuilder*, decltype(expire)> until_return(builder.builder.get());
    const auto answer =
        call<std::vector<std::vector<Expr>>>(kBUILD, "get_output_shapes", to_python(builder, inputs, input_count),
                                             to_python(builder, shape_inputs, shape_count), ExprBuilder(builder));
    std::vector<DimsExprs> shapes(answer.size());
    std::ranges::transform(answer, shapes.begin(), from_python);
    store(shapes, outputs, output_count);
    return 0;
  }
  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* in_out, int32_t input_count,
                                 int32_t output_count) override {
    return call<bool>(kBUILD, "supports_format_combination", position, list_of(in_out, input_count + output_count),
                      input_count);
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                          const DynamicPluginTensorDesc* outputs, int32_t output_count) override {
    call(kBUILD, "configure_plugin", list_of(inputs, input_count), list_of(outputs, output_count));
    return 0;
  }
  size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                          const DynamicPluginTensorDesc* outputs, int32_t output_count) const override {
    return call<size_t>(kBUILD, "get_workspace_size", list_of(inputs, input_count), list_of(outputs, output_count));
  }
  int32_t getNbTactics() override {
    tactics_ = call<std::vector<int32_t>>(kBUILD, "get_valid_tactics");
    return static_cast<int32_t>(tactics_.size());
  }
  int32_t getValidTactics(int32_t* tactics, int32_t count) override {
    store(tactics_, tactics, count);
    return 0;
  }

  int32_t setTactic(int32_t tactic) override {
    call(kRUNTIME, "set_tactic", tactic);
    return 0;
  }
  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t input_count, const PluginTensorDesc* outputs,
                        int32_t output_count) override {
    input_count_ = input_count;
    output_count_ = output_count;
    call(kRUNTIME, "on_shape_change", list_of(inputs, input_count), list_of(outputs, output_count));
    return 0;
  }
  int32_t enqueue(const PluginTensorDesc* input_desc, const PluginTensorDesc* output_desc, const void* const* inputs,
                  void* const* outputs, void* workspace, cudaStream_t stream) override {
    return run("enqueue", input_desc, output_desc, inputs, outputs, workspace, stream);
  }
  IPluginV3* attachToContext(IPluginResourceContext*) override {
    const Gil gil;
    return adapt(call<nb::object>(kRUNTIME, "attach_to_context", python_class("plugins", "IPluginResourceContext")()));
  }
  const PluginFieldCollection* getFieldsToSerialize() override {
    const Gil gil;
    return saved_.assign(call<nb::object>(kRUNTIME, "get_fields_to_serialize"));
  }

  Reference plugin_;
  std::string name_, version_, namespace_;
  std::vector<int32_t> tactics_;
  int32_t input_count_ = 0, output_count_ = 0;
  Fields saved_;
};

class HostPlugin : public Plugin, public IHostPlugin {
 public:
  using Plugin::Plugin;

 private:
  int32_t enqueueOnHost(const PluginTensorDesc* input_desc, const PluginTensorDesc* output_desc,
                        const void* const* inputs, void* const* outputs, void* workspace) override {
    return run("enqueue_on_host", input_desc, output_desc, inputs, outputs, workspace);
  }
};

/// The caller owns the result.
IPluginV3* adapt(nb::handle plugin) {
  if (plugin.is_none()) return nullptr;
  const nb::object runtime = plugin.attr("get_capability_interface")(PluginCapabilityType::kRUNTIME);
  return nb::hasattr(runtime, "enqueue_on_host") ? new HostPlugin(plugin) : new Plugin(plugin);
}

class Creator : public IPluginCreatorV3One {
 public:
  Creator(nb::handle creator, std::string space)
      : creator_(creator),
        name_(text_of(creator, "name")),
        version_(text_of(creator, "plugin_version")),
        namespace_(std::move(space)),
        field_names_(fields_.assign(creator.attr("field_names"))) {}

  nb::object object() const { return nb::borrow(*creator_); }

 private:
  const char* getPluginName() const override { return name_.c_str(); }
  const char* getPluginVersion() const override { return version_.c_str(); }
  const char* getPluginNamespace() const override { return namespace_.c_str(); }
  const PluginFieldCollection* getFieldNames() override { return field_names_; }
  IPluginV3* createPlugin(const char* layer, const PluginFieldCollection* fields, TensorRTPhase phase) override {
    const Gil gil;
    const char* method = nb::hasattr(*creator_, "_create_v3") ? "_create_v3" : "create_plugin";
    return adapt(creator_->attr(method)(layer, to_python(fields), phase));
  }

  Reference creator_;
  std::string name_, version_, namespace_;
  Fields fields_;
  const PluginFieldCollection* field_names_;
};

/// Plugins of the V2 family are freed by `destroy`.
struct NativePluginV2 {
  std::shared_ptr<IPluginV2> plugin;
};

/// nanobind would free a bare IPluginV3 by that base's address, which need not be the object's.
struct NativePluginV3 {
  std::shared_ptr<IPluginV3> plugin;
};

std::optional<NativePluginV3> own(IPluginV3* plugin) {
  if (!plugin) return std::nullopt;
  return NativePluginV3{std::shared_ptr<IPluginV3>(plugin)};
}

std::optional<NativePluginV2> own(IPluginV2* plugin) {
  if (!plugin) return std::nullopt;
  return NativePluginV2{{plugin, [](IPluginV2* owned) { owned->destroy(); }}};
}

nb::object to_python(IPluginCreatorInterface* creator) {
  if (const auto* ours = dynamic_cast<Creator*>(creator)) return ours->object();
  if (auto* v2 = dynamic_cast<IPluginCreator*>(creator)) return nb::cast(v2, nb::rv_policy::reference);
  return nb::cast(dynamic_cast<IPluginCreatorV3One*>(creator), nb::rv_policy::reference);
}

void bind_descriptions(nb::module_& module) {
  nb::class_<PluginTensorDesc>(module, "PluginTensorDesc")
      .def_ro("dims", &PluginTensorDesc::dims)
      .def_ro("type", &PluginTensorDesc::type)
      .def_ro("format", &PluginTensorDesc::format)
      .def_ro("scale", &PluginTensorDesc::scale);
  nb::class_<DynamicPluginTensorDesc>(module, "DynamicPluginTensorDesc")
      .def_ro("desc", &DynamicPluginTensorDesc::desc)
      .def_ro("min", &DynamicPluginTensorDesc::min)
      .def_ro("opt", &DynamicPluginTensorDesc::opt)
      .def_ro("max", &DynamicPluginTensorDesc::max);
  nb::class_<Expr>(module, "IDimensionExpr")
      .def("is_constant", [](const Expr& self) { return self.get().isConstant(); })
      .def("get_constant_value", [](const Expr& self) { return self.get().getConstantValue(); })
      .def("is_size_tensor", [](const Expr& self) { return self.get().isSizeTensor(); });

  const auto operation = [](const ExprBuilder& self, DimensionOperation op, const Expr& first, const Expr& second) {
    return Expr{self, self.get().operation(op, first.get(), second.get())};
  };
  const auto declare_size_tensor = [](const ExprBuilder& self, int32_t output, const Expr& opt, const Expr& upper) {
    return Expr{self, self.get().declareSizeTensor(output, opt.get(), upper.get())};
  };
  ApiClass<ExprBuilder>(module, "IExprBuilder")
      .method("constant", [](const ExprBuilder& self, int64_t value) { return Expr{self, self.get().constant(value)}; })
      .method("operation", operation)
      .method("declare_size_tensor", declare_size_tensor);
}

template <class Native>
ApiClass<Native> bind_native_creator(nb::module_& module, const char* name) {
  ApiClass<Native> creator(module, name);
  creator.getter("name", &Native::getPluginName)
      .getter("plugin_version", &Native::getPluginVersion)
      .getter("plugin_namespace", &Native::getPluginNamespace)
      .type.def_prop_ro("field_names", [](Native& self) { return to_python(self.getFieldNames()); });
  return creator;
}

void bind_native_plugins(nb::module_& module) {
  ApiClass<NativePluginV2>(module, "IPluginV2")
      .getter("plugin_type", [](const NativePluginV2& self) { return self.plugin->getPluginType(); })
      .getter("plugin_version", [](const NativePluginV2& self) { return self.plugin->getPluginVersion(); })
      .getter("num_outputs", [](const NativePluginV2& self) { return self.plugin->getNbOutputs(); });
  const nb::class_<NativePluginV3> v3(module, "NativePluginV3");

  const auto create_v2 = [](IPluginCreator& self, const char* name, nb::handle collection) {
    Fields fields;
    const PluginFieldCollection* native = fields.assign(collection);
    return call_ingot([&] { return own(self.createPlugin(name, native)); });
  };
  const auto deserialize_v2 = [](IPluginCreator& self, const char* name, nb::handle serialized) {
    const Bytes bytes = bytes_of(serialized);
    return call_ingot([&] { return own(self.deserializePlugin(name, bytes.data(), bytes.size())); });
  };
  const auto create_v3 = [](IPluginCreatorV3One& self, const char* name, nb::handle collection, TensorRTPhase phase) {
    Fields fields;
    const PluginFieldCollection* native = fields.assign(collection);
    return call_ingot([&] { return own(self.createPlugin(name, native, phase)); });
  };
  bind_native_creator<IPluginCreator>(module, "NativePluginCreator")
      .unguarded("create_plugin", create_v2, "name"_a, "field_collection"_a)
      .unguarded("deserialize_plugin", deserialize_v2, "name"_a, "serialized_plugin"_a);
  bind_native_creator<IPluginCreatorV3One>(module, "NativePluginCreatorV3One")
      .unguarded("create_plugin", create_v3, "name"_a, "field_collection"_a, "phase"_a);
}

void bind_registry(nb::module_& module) {
  using Registry = IPluginRegistry;
  // An engine may use a creator at any time, so a registered one is never freed.
  const auto register_creator = [](Registry& self, nb::handle object, const char* space) {
    auto creator = std::make_unique<Creator>(object, space);
    return call_ingot([&] { return self.registerCreator(*creator, space); }) && creator.release();
  };
  const auto all_creators = [](const Registry& self) {
    int32_t count = 0;
    IPluginCreatorInterface* const* creators = self.getAllCreators(&count);
    return list_of(creators, count);
  };
  const auto deregister_creator = [all_creators](Registry& self, nb::handle object) {
    return std::ranges::any_of(all_creators(self), [&](IPluginCreatorInterface* creator) {
      return to_python(creator).is(object) && call_ingot([&] { return self.deregisterCreator(*creator); });
    });
  };
  const auto get_creator = [](Registry& self, const char* name, const char* version, const char* space) {
    return to_python(call_ingot([&] { return self.getCreator(name, version, space); }));
  };
  const auto list_creators = [all_creators](const Registry& self) {
    nb::list result;
    for (IPluginCreatorInterface* creator : all_creators(self)) result.append(to_python(creator));
    return result;
  };
  const auto load_library = [](Registry& self, const std::filesystem::path& path) {
    return address(self.loadLibrary(path.c_str()));
  };
  ApiClass<Registry> registry(module, "IPluginRegistry");
  registry.unguarded("register_creator", register_creator, "creator"_a, "plugin_namespace"_a = "")
      .unguarded("deregister_creator", deregister_creator, "creator"_a)
      .unguarded("get_creator", get_creator, "name"_a, "version"_a, "namespace"_a = "")
      .unguarded("get_plugin_creator", get_creator, "type"_a, "version"_a, "plugin_namespace"_a = "")
      .method("load_library", load_library, "plugin_path"_a)
      .method(
          "deregister_library", [](Registry& self, Address handle) { self.deregisterLibrary(pointer(handle)); },
          "handle"_a)
      .hint("parent_search_enabled", true)
      .error_recorder()
      .type.def_prop_ro("all_creators", list_creators)
      .def_prop_ro("plugin_creator_list", list_creators);
  module.def("get_plugin_registry", &::getPluginRegistry, nb::rv_policy::reference)
      .def("get_builder_plugin_registry", &getBuilderPluginRegistry, "capability"_a, nb::rv_policy::reference);
}

}  // namespace

IPluginV2& plugin_v2(nb::handle plugin) {
  if (!nb::isinstance<NativePluginV2>(plugin)) throw nb::type_error("the plugin is not an IPluginV2");
  return *nb::cast<NativePluginV2&>(plugin).plugin;
}

IPluginV3& plugin_v3(nb::handle network, nb::handle plugin) {
  const nb::object native =
      nb::isinstance<NativePluginV3>(plugin) ? nb::borrow(plugin) : nb::cast(own(created(adapt(plugin))));
  keep(network, native);
  return *nb::cast<NativePluginV3&>(native).plugin;
}

void bind_plugins(nb::module_& module) {
  bind_descriptions(module);
  bind_native_plugins(module);
  bind_registry(module);
}

}  // namespace ingot::python
