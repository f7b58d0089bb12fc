#include "plugins/state.h"

#include <flatbuffers/flexbuffers.h>

#include "support/error.h"

namespace ingot {
namespace {

void put_blob(flexbuffers::Builder& out, const char* key, const Blob& blob) {
  out.Blob(key, blob.size() > 0 ? blob.text().data() : "", blob.size());
}

/// A copy, which is aligned for whatever the plugin reads from it.
Blob get_blob(flexbuffers::Reference in) {
  const flexbuffers::Blob blob = in.AsBlob();
  return Blob::copy_of(std::as_bytes(std::span(blob.data(), blob.size())));
}

}  // namespace

Tensor PluginState::encode() const {
  flexbuffers::Builder out;
  out.Map([&] {
    put_blob(out, "serialized", serialized);
    out.Int("tactic", tactic);
    out.Vector("scales", [&] {
      for (const float scale : scales) out.Float(scale);
    });
    out.Vector("packings", [&] {
      for (const Packing& packing : packings) {
        out.Map([&] {
          out.Int("format", std::to_underlying(packing.format));
          out.Int("channels", packing.channels);
        });
      }
    });
    out.Vector("aliases", [&] {
      for (const int32_t input : aliases) out.Int(input);
    });
    out.Vector("fields", [&] {
      for (const Field& field : fields) {
        out.Map([&] {
          out.String("name", field.name);
          out.Int("type", field.type);
          out.Int("length", field.length);
          put_blob(out, "data", field.data);
        });
      }
    });
  });
  out.Finish();
  return {DType::u8, {std::ssize(out.GetBuffer())}, Blob::copy_of(std::as_bytes(std::span(out.GetBuffer())))};
}

PluginState PluginState::decode(const Tensor& state) {
  const Blob aligned = Blob::copy_of(state.bytes.bytes());
  const auto* bytes = reinterpret_cast<const uint8_t*>(aligned.data());
  require(flexbuffers::VerifyBuffer(bytes, aligned.size()), "its saved state is malformed");
  const flexbuffers::Map in = flexbuffers::GetRoot(bytes, aligned.size()).AsMap();

  PluginState result{.serialized = get_blob(in["serialized"]), .tactic = in["tactic"].AsInt32()};
  const flexbuffers::Vector scales = in["scales"].AsVector(), fields = in["fields"].AsVector();
  for (size_t i = 0; i < scales.size(); ++i) result.scales.push_back(scales[i].AsFloat());
  const flexbuffers::Vector packings = in["packings"].AsVector(), aliases = in["aliases"].AsVector();
  for (size_t i = 0; i < packings.size(); ++i) {
    const flexbuffers::Map packing = packings[i].AsMap();
    result.packings.push_back(Packing::restore(packing["format"].AsInt64(), packing["channels"].AsInt64()));
  }
  result.packings.resize(result.scales.size());
  for (size_t i = 0; i < aliases.size(); ++i) result.aliases.push_back(aliases[i].AsInt32());
  for (size_t i = 0; i < fields.size(); ++i) {
    const flexbuffers::Map field = fields[i].AsMap();
    result.fields.push_back(
        {field["name"].AsString().str(), field["type"].AsInt32(), field["length"].AsInt32(), get_blob(field["data"])});
  }
  return result;
}

}  // namespace ingot
