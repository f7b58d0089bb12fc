#pragma once

#include <memory>
#include <optional>

#include "NvInferNetwork.h"
#include "api/reporter.h"
#include "network/network.h"

namespace ingot::api {

/// `max_batch` is what the builder's setMaxBatchSize was or will be given; 0 until then.
nv::INetworkDefinition* make_network(nv::NetworkDefinitionCreationFlags flags, std::shared_ptr<const int32_t> max_batch,
                                     const Reporter& parent);

/// Throws if an input or output asks for a location that it cannot have, or if layers share a name.
const Network& checked_network(const nv::INetworkDefinition& network);
/// Keeps what ILayer::setMetadata was given among the attributes, each under the key of its layer.
void save_metadata(const nv::INetworkDefinition& network, Settings& settings);
inline std::string metadata_key(const std::string& layer) { return "metadata of " + layer; }
/// Set if the batch is implicit.
std::optional<int64_t> max_implicit_batch(const nv::INetworkDefinition& network);

}  // namespace ingot::api
