#pragma once

#include <NvInfer.h>

#include <memory>

namespace trtexec {

/// Draws the build's current phase as a bar on stderr. Null unless that is a terminal.
std::unique_ptr<nvinfer1::IProgressMonitor> make_progress_bar();

/// Clears the bar's line for other output. The bar comes back with the next step.
void erase_progress_bar();

}  // namespace trtexec
