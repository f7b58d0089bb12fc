#pragma once

#include "api/engine.h"
#include "runtime/context.h"

namespace ingot::api {

/// Shared so that an inspector can tell when the client has deleted it.
std::shared_ptr<const Context> context_of(const nv::IExecutionContext& context);
const Reporter& reporter_of(const nv::IExecutionContext& context);

}  // namespace ingot::api
