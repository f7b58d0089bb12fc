#pragma once

// The release of TensorRT whose API these headers follow. Ingot's own version is ingot::getVersion().
// Clients' build scripts read these lines as text, so the values stay plain digits.

#define NV_TENSORRT_MAJOR 10
#define NV_TENSORRT_MINOR 16
#define NV_TENSORRT_PATCH 0
#define NV_TENSORRT_BUILD 0

#define NV_TENSORRT_VERSION_INT(major, minor, patch) ((major) * 10000L + (minor) * 100L + (patch))
#define NV_TENSORRT_VERSION NV_TENSORRT_VERSION_INT(NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH)

/// Lets a client tell that it is compiled against Ingot.
#define INGOT_API_VERSION 1
