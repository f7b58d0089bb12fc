#include "ir/graph.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ir/attributes.h"
#include "support/hash.h"

namespace ingot {
namespace {

/// Tensors of up to this many bytes compare by content.
constexpr size_t kSmallTensorBytes = 4096;

template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}
bool same(double a, double b) { return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b); }
bool same(const Enumerator& a, const Enumerator& b) { return a.index == b.index; }
bool same(const Tensor& a, const Tensor& b) {
  if (a.dtype != b.dtype || a.shape != b.shape || a.bytes.size() != b.bytes.size()) return false;
  return a.bytes.data() == b.bytes.data() || (a.bytes.size() <= kSmallTensorBytes && a.bytes.text() == b.bytes.text());
}

uint64_t hash_of(bool value) { return value ? 1 : 0; }
uint64_t hash_of(int64_t value) { return value; }
uint64_t hash_of(double value) { return std::bit_cast<uint64_t>(value); }
uint64_t hash_of(const std::string& text) { return hash_bytes(std::as_bytes(std::span(text))); }
uint64_t hash_of(const Enumerator& value) { return value.index; }
uint64_t hash_of(const Dim& dim) { return dim.hash(); }
uint64_t hash_of(const Region& region) { return std::hash<Region>()(region); }
uint64_t hash_of(const Type& type);
template <class T>
uint64_t hash_of(const std::vector<T>& values) {
  uint64_t hash = values.size();
  for (const T& value : values) hash = hash_combine(hash, hash_of(value));
  return hash;
}
uint64_t hash_of(const Type& type) { return hash_combine(static_cast<uint64_t>(type.dtype), hash_of(type.shape)); }
uint64_t hash_of(const Tensor& tensor) {
  const bool small = tensor.bytes.size() <= kSmallTensorBytes;
  return hash_combine(hash_of(tensor.shape),
                      small ? hash_bytes(tensor.bytes.bytes()) : std::hash<const void*>()(tensor.bytes.data()));
}

void for_each_dim_in(Attribute::Data& data, const std::function<void(Dim&)>& visit) {
  if (auto* dim = std::get_if<Dim>(&data)) visit(*dim);
  if (auto* dims = std::get_if<std::vector<Dim>>(&data)) std::ranges::for_each(*dims, visit);
  if (auto* type = std::get_if<Type>(&data)) std::ranges::for_each(type->shape, visit);
  if (auto* types = std::get_if<std::vector<Type>>(&data)) {
    for (Type& type : *types) std::ranges::for_each(type.shape, visit);
  }
}

/// Appends each field that it is called with.
struct FieldReader {
  std::vector<Attribute> attributes;

  template <class T>
  void operator()(std::string_view name, const T& field) {
    if constexpr (std::is_enum_v<T>) {
      attributes.push_back({name, Enumerator{static_cast<int>(field), enumerators(field)}});
    } else {
      attributes.push_back({name, field});
    }
  }
};

/// Fills each field that it is called with from the next attribute.
struct FieldWriter {
  std::vector<Attribute>::iterator next;

  template <class T>
  void operator()(std::string_view /*name*/, T& field) {
    if constexpr (std::is_enum_v<T>) {
      field = static_cast<T>(std::get<Enumerator>(next->data).index);
    } else {
      field = std::get<T>(std::move(next->data));
    }
    ++next;
  }
};

}  // namespace

std::span<const std::string_view> enumerators(Fn /*unused*/) {
#define INGOT_NAME(name, arity) #name,
  static constexpr auto kNames = std::to_array<std::string_view>({INGOT_FUNCTIONS(INGOT_NAME)});
#undef INGOT_NAME
  return kNames;
}

int arity(Fn fn) {
#define INGOT_ARITY(name, arity) arity,
  static constexpr std::array kArities = {INGOT_FUNCTIONS(INGOT_ARITY)};
#undef INGOT_ARITY
  return kArities[static_cast<int>(fn)];
}

std::span<const std::string_view> enumerators(Bounds /*unused*/) {
  static constexpr auto kNames = std::to_array<std::string_view>({"checked", "zero"});
  return kNames;
}

std::span<const std::string_view> enumerators(Combine /*unused*/) {
  static constexpr auto kNames = std::to_array<std::string_view>({"sum", "product", "max", "min", "replace"});
  return kNames;
}

std::span<const std::string_view> enumerators(Pooling /*unused*/) {
  static constexpr auto kNames = std::to_array<std::string_view>({"max", "sum", "average"});
  return kNames;
}

bool Attribute::operator==(const Attribute& other) const {
  return data.index() == other.data.index() &&
         std::visit([&]<class T>(const T& value) { return same(value, std::get<T>(other.data)); }, data);
}

std::vector<Attribute> attributes_of(const Op& op) {
  FieldReader reader;
  op.visit([&](const auto& typed) { typed.fields(reader); });
  return std::move(reader.attributes);
}

Op with_attributes(const Op& op, std::vector<Attribute> attributes) {
  FieldWriter writer{attributes.begin()};
  return op.visit([&]<class T>(const T& /*kind*/) {
    T typed{};
    typed.fields(writer);
    return Op(std::move(typed));
  });
}

std::optional<Op> default_op(std::string_view name) {
#define INGOT_DEFAULT(T) Op(T{}),
  static const std::array kDefaults = {INGOT_OPERATORS(INGOT_DEFAULT)};
#undef INGOT_DEFAULT
  const auto* found = std::ranges::find(kDefaults, name, &Op::name);
  return found == kDefaults.end() ? std::nullopt : std::optional(*found);
}

std::span<const Dim> bound_symbols(const Op& op) {
  if (const auto* read = op.as<ReadDims>()) return read->symbols;
  if (const auto* branch = op.as<If>()) return branch->binds;
  if (const auto* loop = op.as<Loop>()) return loop->binds;
  return {};
}

void for_each_symbol(const Node& node, const std::function<void(const Symbol&)>& visit) {
  node.op.for_each_dim([&](const Dim& dim) { dim.for_each_symbol(visit); });
  for (const Type& type : node.results) {
    for (const Dim& dim : type.shape) dim.for_each_symbol(visit);
  }
}

#define INGOT_CONSTRUCTOR(T) \
  Op::Op(T op) : kind_(OpKind::T), data_(std::make_shared<T>(std::move(op))) {}
INGOT_OPERATORS(INGOT_CONSTRUCTOR)
#undef INGOT_CONSTRUCTOR

std::string_view Op::name() const {
  return visit([]<class T>(const T& /*op*/) { return T::kName; });
}

std::vector<Region> Op::regions() const {
  if (const auto* branch = as<If>()) return {branch->then_region, branch->else_region};
  if (const auto* loop = as<Loop>()) return {loop->body};
  return {};
}

Op Op::transformed(const std::function<Dim(const Dim&)>& dim,
                   const std::function<Region(const Region&)>& region) const {
  if (!dim && regions().empty()) return *this;
  std::vector<Attribute> attributes = attributes_of(*this);
  for (Attribute& attribute : attributes) {
    if (dim) for_each_dim_in(attribute.data, [&](Dim& old) { old = dim(old); });
    if (auto* old = std::get_if<Region>(&attribute.data); old && region) *old = region(*old);
  }
  return with_attributes(*this, std::move(attributes));
}

void Op::for_each_dim(const std::function<void(const Dim&)>& visit) const {
  for (Attribute& attribute : attributes_of(*this)) for_each_dim_in(attribute.data, [&](Dim& dim) { visit(dim); });
}

bool Op::operator==(const Op& other) const {
  return kind_ == other.kind_ && (data_ == other.data_ || attributes_of(*this) == attributes_of(other));
}

uint64_t Op::hash() const {
  auto hash = static_cast<uint64_t>(kind_);
  for (const Attribute& attribute : attributes_of(*this)) {
    hash = hash_combine(hash, std::visit([](const auto& value) { return hash_of(value); }, attribute.data));
  }
  return hash;
}

Graph::Graph(std::shared_ptr<SymbolTable> symbols) : symbols_(std::move(symbols)) {}
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

}  // namespace ingot
