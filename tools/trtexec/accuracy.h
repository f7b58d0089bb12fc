#pragma once

#include "options.h"
#include "ports.h"

namespace trtexec {

/// Logs the loss of each output that has a file in `references`. False if one is over the threshold.
bool compare_with_references(const NamedTensors& outputs, const NamedList<std::string>& references,
                             const AccuracyOptions& options);

}  // namespace trtexec
