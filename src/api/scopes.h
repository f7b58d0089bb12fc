#pragma once

#include <memory>

#include "api/handles.h"

namespace ingot::api {

std::shared_ptr<nv::ILoop> make_loop(Definition& definition, std::string name);
std::shared_ptr<nv::IIfConditional> make_conditional(Definition& definition, std::string name);

}  // namespace ingot::api
