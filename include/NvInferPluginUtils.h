#pragma once

#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {

/// Clients put their plugins here, and some open it with a using-directive.
namespace plugin {

/// The fields of BatchedNMS_TRT, which clients' own NMS plugins keep their settings in.
struct NMSParameters {
  bool shareLocation;
  int32_t backgroundLabelId, numClasses, topK, keepTopK;
  float scoreThreshold, iouThreshold;
  bool isNormalized;
};

}  // namespace plugin

}  // namespace nvinfer1
