#pragma once

#include "api/engine.h"
#include "runtime/context.h"

namespace ingot::api {

const Context& context_of(const nv::IExecutionContext& context);
const Reporter& reporter_of(const nv::IExecutionContext& context);

}  // namespace ingot::api
