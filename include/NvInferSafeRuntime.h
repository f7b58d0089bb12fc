#pragma once

// Ingot has no safety-certified runtime. Some programs include this header for the ordinary one's types.

#include "NvInferRuntime.h"
