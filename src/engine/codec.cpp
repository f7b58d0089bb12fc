#include "engine/codec.h"

#include <flatbuffers/flexbuffers.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <unordered_map>

#include "ir/rewrite.h"
#include "ir/text.h"
#include "support/error.h"
#include "support/hash.h"

namespace ingot {

// Beside its enumeration, for lookup from the templates below.
static std::span<const std::string_view> enumerators(Buffer::Kind /*kind*/) {
  static constexpr std::array<std::string_view, 5> kNames{"input", "output", "constant", "arena", "dynamic"};
  return kNames;
}

namespace {

// ---- The fields of each record. Their names are the format.

template <class T, class Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

/// A graph inside a plan, with its few constants.
struct GroupText {
  std::string text;
  std::vector<Tensor> tensors;
};

void fields_of(auto& x, auto&& f)
  requires requires { x.fields(f); }
{
  x.fields(f);
}
void fields_of(Is<Tensor> auto& x, auto&& f) { f("dtype", x.dtype), f("shape", x.shape), f("blob", x.bytes); }
void fields_of(Is<Type> auto& x, auto&& f) { f("dtype", x.dtype), f("shape", x.shape); }
void fields_of(Is<GroupText> auto& x, auto&& f) { f("text", x.text), f("tensors", x.tensors); }
void fields_of(Is<Tactic> auto& x, auto&& f) { f("name", x.name), f("parameters", x.parameters); }
void fields_of(Is<Buffer> auto& x, auto&& f) { f("kind", x.kind), f("index", x.index), f("bytes", x.bytes); }
void fields_of(Is<Location> auto& x, auto&& f) { f("buffer", x.buffer), f("offset", x.offset); }
void fields_of(Is<Ordering> auto& x, auto&& f) { f("joins_wave", x.joins_wave); }
void fields_of(Is<Problem> auto& x, auto&& f) { f("group", x.group), f("inputs", x.inputs), f("outputs", x.outputs); }
void fields_of(Is<Symbol> auto& x, auto&& f) {
  f("name", x.name), f("min", x.range.min), f("max", x.range.max), f("typical", x.typical);
}
void fields_of(Is<Operand> auto& x, auto&& f) {
  f("type", x.type), f("strides", x.strides), f("alignment", x.alignment), f("constant", x.constant);
}
void fields_of(Is<Step> auto& x, auto&& f) {
  f("problem", x.problem), f("tactic", x.tactic), f("inputs", x.inputs), f("outputs", x.outputs);
  f("workspace", x.workspace), f("ordering", x.ordering), f("regions", x.regions), f("sources", x.sources);
  f("time_us", x.time_us);
}
void fields_of(Is<Program> auto& x, auto&& f) {
  f("inputs", x.inputs), f("outputs", x.outputs), f("buffers", x.buffers), f("steps", x.steps);
  f("arena_bytes", x.arena_bytes);
}
void fields_of(Is<Variant> auto& x, auto&& f) {
  f("least_work", x.work.min), f("most_work", x.work.max), f("symbols", x.symbols), f("program", x.program);
}
/// A symbol table holds for what follows it, so the variants come last.
void fields_of(Is<Plan> auto& x, auto&& f) {
  f("target", x.target), f("symbols", x.symbols), f("program", x.program), f("constants", x.constants);
  f("code", x.code), f("work", x.work), f("variants", x.variants);
}

/// A plan has its regions planned, and their weights packed, elsewhere. Its copy of them need only be well typed.
Graph without_weights(const Graph& group) {
  return rewrite(group, [](Builder& b, const Node& node, std::span<const Value> /*inputs*/) -> std::vector<Value> {
    const auto* constant = node.op.as<Constant>();
    if (!constant || constant->value.count() <= 1) return {};
    return {b.full(node.results[0], 0)};
  });
}

class Encoder {
 public:
  enum class Blobs { in_order, deduplicated };
  explicit Encoder(Blobs mode = Blobs::in_order) : mode_(mode) {}

  std::vector<Blob> finish(const auto& root) && {
    put(root);
    out_.Finish();
    blobs_.front() = Blob::copy_of(std::as_bytes(std::span(out_.GetBuffer())));
    return std::move(blobs_);
  }

 private:
  void put(bool x) { out_.Bool(x); }
  void put(int x) { out_.Int(x); }
  void put(int64_t x) { out_.Int(x); }
  void put(double x) { out_.Double(x); }
  void put(const std::string& x) { out_.String(x); }
  void put(const Dim& x) { x.is_constant() ? put(*x.constant()) : put(x.text()); }
  void put(const Blob& x) { put(index_of(x)); }

  void put(const std::shared_ptr<SymbolTable>& table) {
    out_.Vector([&] {
      for (const Dim& dim : table->all()) put(*dim.symbol());
    });
  }

  void put(const Region& group) {
    GroupText stored;
    const PrintOptions options{.tensors = &stored.tensors, .symbols = false};
    const bool has_regions = std::ranges::any_of(group->nodes(), [](const Node* n) { return n->op.is<If, Loop>(); });
    stored.text = has_regions ? print(without_weights(*group), options) : print(*group, options);
    put(stored);
  }

  template <class T>
  void put(const std::optional<T>& x) {
    x ? put(*x) : out_.Null();
  }

  template <class T>
  void put(const std::vector<T>& items) {
    out_.Vector([&] {
      for (const T& item : items) put(item);
    });
  }

  /// Keys and values alternate in a vector, since a FlexBuffers key cannot hold every name.
  template <class T>
  void put(const std::map<std::string, T>& items) {
    out_.Vector([&] {
      for (const auto& [key, value] : items) put(key), put(value);
    });
  }

  template <class T>
  void put(const T& x) {
    if constexpr (std::is_enum_v<T>) {
      put(std::string(enumerators(x)[static_cast<int>(x)]));
    } else {
      out_.Map([&] { fields_of(x, [&](const char* name, const auto& field) { out_.Key(name), put(field); }); });
    }
  }

  int64_t index_of(const Blob& blob) {
    if (mode_ == Blobs::deduplicated) {
      std::vector<int64_t>& alike = by_hash_[hash_bytes(blob.bytes())];
      for (const int64_t index : alike) {
        if (blobs_[index].text() == blob.text()) return index;
      }
      alike.push_back(std::ssize(blobs_));
    }
    blobs_.push_back(blob);
    return std::ssize(blobs_) - 1;
  }

  Blobs mode_;
  flexbuffers::Builder out_;
  std::vector<Blob> blobs_{1};
  std::unordered_map<uint64_t, std::vector<int64_t>> by_hash_;
};

/// A field that is absent keeps its default, and one that is unknown is skipped: that is how the format grows.
class Decoder {
 public:
  explicit Decoder(std::span<const Blob> blobs) : blobs_(blobs) {}

  template <class T>
  T root() {
    constexpr size_t kMaxDepth = 512;
    require(!blobs_.empty(), "it is empty");
    const Blob description = Blob::copy_of(blobs_.front().bytes());  // For alignment.
    const auto* bytes = reinterpret_cast<const uint8_t*>(description.data());
    std::vector<uint8_t> visited;
    require(description.size() < FLATBUFFERS_MAX_BUFFER_SIZE &&
                flexbuffers::Verifier(bytes, description.size(), &visited, true, kMaxDepth).VerifyBuffer(),
            "its description is malformed");
    T value;
    get(flexbuffers::GetRoot(bytes, description.size()), value);
    return value;
  }

 private:
  using In = flexbuffers::Reference;

  /// FlexBuffers would convert any other type, and a NaN with undefined behaviour.
  static int64_t integer(In in) {
    require(in.IsIntOrUint() || in.IsBool(), "one of its integers is of another type");
    return in.AsInt64();
  }

  static void get(In in, bool& x) { x = integer(in) != 0; }
  static void get(In in, int& x) { x = static_cast<int>(integer(in)); }
  static void get(In in, int64_t& x) { x = integer(in); }
  static void get(In in, double& x) { x = in.AsDouble(); }
  static void get(In in, std::string& x) { x = in.AsString().str(); }
  void get(In in, Dim& x) { x = in.IsString() ? parse_dim(in.AsString().str(), *symbols_) : Dim(integer(in)); }

  void get(In in, Blob& x) {
    const size_t index = integer(in);
    require(index < blobs_.size(), "it refers to blob {}, but has only {}", index, blobs_.size());
    x = blobs_[index];
  }

  void get(In in, Tensor& x) {
    get_fields(in, x);
    int64_t bytes = size_of(x.dtype);
    for (const int64_t extent : x.shape) {
      require(extent >= 0 && !__builtin_mul_overflow(bytes, extent, &bytes), "a tensor has an impossible shape");
    }
    require(bytes == x.bytes.size(), "a tensor of type {} has {} bytes", x.type(), x.bytes.size());
    if (reinterpret_cast<uintptr_t>(x.bytes.data()) % size_of(x.dtype) != 0) x.bytes = Blob::copy_of(x.bytes.bytes());
  }

  void get(In in, std::shared_ptr<SymbolTable>& table) {
    std::vector<Symbol> symbols;
    get(in, symbols);
    table = symbols_ = std::make_shared<SymbolTable>();
    for (const Symbol& symbol : symbols) table->add(symbol.name, symbol.range, symbol.typical);
  }

  void get(In in, Region& group) {
    GroupText stored;
    get(in, stored);
    for (Tensor& tensor : stored.tensors) tensor.bytes = Blob::copy_of(tensor.bytes.bytes());
    group = std::make_shared<Graph>(parse_graph(stored.text, {stored.tensors, symbols_}));
  }

  template <class T>
  void get(In in, std::optional<T>& x) {
    get(in, x.emplace());
  }

  template <class T>
  void get(In in, std::vector<T>& items) {
    const flexbuffers::Vector stored = in.AsVector();
    items.resize(stored.size());
    for (size_t i = 0; i < items.size(); ++i) get(stored[i], items[i]);
  }

  template <class T>
  void get(In in, std::map<std::string, T>& items) {
    const flexbuffers::Vector stored = in.AsVector();
    for (size_t i = 0; i + 1 < stored.size(); i += 2) get(stored[i + 1], items[stored[i].AsString().str()]);
  }

  template <class T>
  void get(In in, T& x) {
    if constexpr (std::is_enum_v<T>) {
      const std::string name = in.AsString().str();
      const auto found = std::ranges::find(enumerators(x), name);
      require(found != enumerators(x).end(), "it uses the unknown name '{}'", name);
      x = static_cast<T>(found - enumerators(x).begin());
    } else {
      get_fields(in, x);
    }
  }

  void get_fields(In in, auto& record) {
    const flexbuffers::Map stored = in.AsMap();
    fields_of(record, [&](const char* name, auto& field) {
      if (const In value = stored[name]; !value.IsNull()) get(value, field);
    });
  }

  std::span<const Blob> blobs_;
  std::shared_ptr<SymbolTable> symbols_ = std::make_shared<SymbolTable>();
};

void validate(const Plan& plan, const Program& program);

void validate(const Plan& plan, const Program& program, const Step& step) {
  const auto exists = [&](const Location& location) { return size_t(location.buffer) < program.buffers.size(); };
  require(step.problem.group && (step.runs_on_device() || step.problem.core()), "a step has nothing to run");
  require(step.inputs.size() == step.problem.inputs.size() && step.outputs.size() == step.problem.outputs.size() &&
              std::ranges::all_of(step.inputs, exists) && std::ranges::all_of(step.outputs, exists) &&
              (step.workspace.buffer < 0 || exists(step.workspace)),
          "a step's operands are not in the plan's buffers");
  const Node* core = step.problem.core();
  const size_t regions = core && !step.runs_on_device() ? core->op.regions().size() : 0;
  require(step.regions.size() == regions, "a step lacks its regions");
  for (const Program& region : step.regions) validate(plan, region);
}

/// Makes every index safe to use. What the steps then compute is taken on trust, as machine code has to be.
void validate(const Plan& plan, const Program& program) {
  for (const Buffer& buffer : program.buffers) {
    size_t count = Range::kUnbounded;
    if (buffer.kind == Buffer::Kind::input) count = program.inputs.size();
    if (buffer.kind == Buffer::Kind::output) count = program.outputs.size();
    if (buffer.kind == Buffer::Kind::constant) count = plan.constants.size();
    require(buffer.kind == Buffer::Kind::dynamic || size_t(buffer.index) < count, "a buffer refers to nothing");
  }
  for (const Step& step : program.steps) validate(plan, program, step);
}

}  // namespace

Blob encode_header(const Header& header) { return Encoder().finish(header).front(); }

Header decode_header(const Blob& bytes) { return Decoder({&bytes, 1}).root<Header>(); }

std::vector<Blob> encode_weights(std::span<const Tensor> tensors) {
  return Encoder().finish(std::vector(tensors.begin(), tensors.end()));
}

std::vector<Tensor> decode_weights(std::span<const Blob> blobs) { return Decoder(blobs).root<std::vector<Tensor>>(); }

std::vector<Blob> encode_plans(std::span<const Plan> plans) {
  return Encoder(Encoder::Blobs::deduplicated).finish(std::vector(plans.begin(), plans.end()));
}

std::vector<Plan> decode_plans(std::span<const Blob> blobs) {
  auto plans = Decoder(blobs).root<std::vector<Plan>>();
  for (const Plan& plan : plans) {
    require(plan.symbols != nullptr, "a plan has no symbol table");
    for (const Variant& variant : plan.variants) {
      require(variant.symbols && variant.program.inputs.size() == plan.program.inputs.size() &&
                  variant.program.outputs.size() == plan.program.outputs.size(),
              "a variant does not have the plan's symbols, inputs and outputs");
    }
    for (const Program* program : programs_of(plan)) validate(plan, *program);
  }
  return plans;
}

}  // namespace ingot
