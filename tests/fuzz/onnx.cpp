// The ONNX importer, from the bytes to a verified graph. Few changes of bytes leave a protobuf message whole, so the
// mutator mostly changes one of its fields.

#include <onnx/onnx_pb.h>

#include <random>

#include "fuzz/fuzzing.h"
#include "ir/text.h"
#include "onnx/import.h"

namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

/// A field that is set, or one element of it.
struct Site {
  Message* message;
  const FieldDescriptor* field;
  int index;  ///< -1 unless the field is repeated.
};

class Mutator {
 public:
  Mutator(Message& root, unsigned seed) : random_(seed) { collect(root); }

  void change_one_field() {
    if (sites_.empty()) return;
    const Site site = pick(sites_);
    const auto& [message, field, index] = site;
    const auto* access = message->GetReflection();
    if (one_in(8)) return index < 0 ? access->ClearField(message, field) : access->RemoveLast(message, field);
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT64: return set(site, pick(kIntegers));
      case FieldDescriptor::CPPTYPE_INT32: return set(site, static_cast<int32_t>(random_() % 28));  // An element type.
      case FieldDescriptor::CPPTYPE_FLOAT: return set(site, pick(kFloats));
      case FieldDescriptor::CPPTYPE_STRING: return set(site, changed_text(site));
      case FieldDescriptor::CPPTYPE_MESSAGE:
        if (index >= 0) access->AddMessage(message, field)->CopyFrom(child(site));
        return;
      default: return;
    }
  }

 private:
  static constexpr std::array<int64_t, 20> kIntegers{
      0, 1, 2, 3, 4, 5, 7, 11, 13, 18, 24, -1, -2, -5, 65536, INT32_MAX, 1LL << 32, 1LL << 61, INT64_MAX, INT64_MIN};
  static constexpr std::array<float, 9> kFloats{0, 0.5, 1, 3, -1, 1e-30F, 1e30F, INFINITY, NAN};

  bool one_in(int count) { return random_() % count == 0; }
  template <class Items>
  Items::value_type pick(const Items& items) {
    return items[random_() % items.size()];
  }

  static Message& child(const Site& site) {
    const auto& [message, field, index] = site;
    const auto* access = message->GetReflection();
    return *(index < 0 ? access->MutableMessage(message, field)
                       : access->MutableRepeatedMessage(message, field, index));
  }

  static std::string text_at(const Site& site) {
    const auto& [message, field, index] = site;
    const auto* access = message->GetReflection();
    return index < 0 ? access->GetString(*message, field) : access->GetRepeatedString(*message, field, index);
  }

  void collect(Message& message) {
    const auto* access = message.GetReflection();
    std::vector<const FieldDescriptor*> fields;
    access->ListFields(message, &fields);
    for (const FieldDescriptor* field : fields) {
      const int end = field->is_repeated() ? access->FieldSize(message, field) : 0;
      for (int index = field->is_repeated() ? 0 : -1; index < end; ++index) {
        const Site site = sites_.emplace_back(&message, field, index);
        if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) collect(child(site));
        if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) texts_.push_back(site);
      }
    }
  }

  /// Operators are swapped for those of other inputs, and names for other names. Weights keep their size.
  std::string changed_text(const Site& site) {
    static std::set<std::string> operators;
    std::string text = text_at(site);
    if (site.field->name() == "op_type") {
      operators.insert(text);
      return *std::next(operators.begin(), static_cast<int>(random_() % operators.size()));
    }
    if (site.field->name() == "raw_data" && text.size() >= sizeof(int64_t)) {
      const auto bytes = std::bit_cast<std::array<char, sizeof(int64_t)>>(pick(kIntegers));
      return text.replace(random_() % (text.size() / bytes.size()) * bytes.size(), bytes.size(), bytes.data(),
                          bytes.size());
    }
    return one_in(3) ? fuzzing::mutated(text) : text_at(pick(texts_));
  }

  template <class T>
  void set(const Site& site, const T& value) {
    const auto& [message, field, index] = site;
    const auto* access = message->GetReflection();
    if (index >= 0) {
      const auto items = access->GetMutableRepeatedFieldRef<T>(message, field);
      one_in(4) ? items.Add(value) : items.Set(index, value);
    } else if constexpr (std::is_same_v<T, int64_t>) {
      access->SetInt64(message, field, value);
    } else if constexpr (std::is_same_v<T, int32_t>) {
      access->SetInt32(message, field, value);
    } else if constexpr (std::is_same_v<T, float>) {
      access->SetFloat(message, field, value);
    } else {
      access->SetString(message, field, value);
    }
  }

  std::minstd_rand random_;
  std::vector<Site> sites_, texts_;
};

/// Every dynamic extent runs from 1 to 8.
ingot::Profile profile_for(const ingot::Network& network) {
  ingot::Profile profile;
  for (const ingot::NetworkTensor* input : network.inputs()) {
    const auto with = [&](int64_t dynamic) {
      ingot::Ints extents = input->input->extents;
      std::ranges::replace(extents, -1, dynamic);
      return extents;
    };
    profile.shapes[input->name] = {with(1), with(4), with(8)};
  }
  return profile;
}

void import_bytes(std::span<const std::byte> bytes) try {
  ingot::Network network({}, false);
  // Nothing lies below /dev/null, so external data is never found.
  auto model = ingot::onnx::read_model(bytes, "/dev/null/model.onnx");
  if (import_model(std::move(model), {}, network).empty()) verify(network.lower({{profile_for(network)}}));
} catch (const ingot::Error&) {
  return;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  ::onnx::ModelProto model;
  const bool by_field = seed % 8 != 0 && model.ParseFromArray(data, static_cast<int>(size));
  if (by_field) Mutator(model, seed).change_one_field();
  return fuzzing::replace_input(by_field ? model.SerializeAsString() : "", data, size, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzzing::verdict_on([&] { import_bytes(std::as_bytes(std::span(data, size))); });
}
