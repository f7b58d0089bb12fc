#pragma once

#include <NvInfer.h>

#include <optional>
#include <string>
#include <vector>

#include "device.h"
#include "files.h"
#include "ports.h"

namespace trtexec {

/// Serves --calib and --calibData. It reads one sample file at a time, and regroups their rows into batches.
class Calibrator final : public nvinfer1::IInt8EntropyCalibrator2 {
 public:
  Calibrator(Device& device, std::vector<Port> ports, const CalibrationOptions& options);

  /// The inputs, each with the shape of a batch as its whole range.
  const std::vector<Port>& ports() const { return ports_; }

  /// The next batch, in host memory. Nothing once the samples are used up.
  std::optional<NamedTensors> next_batch();

  int32_t getBatchSize() const override { return 1; }
  bool getBatch(void* bindings[], const char* names[], int32_t count) override;
  const void* readCalibrationCache(size_t& size) override;
  void writeCalibrationCache(const void* data, size_t size) override;

 private:
  struct Feed {
    std::string rows;  ///< Read, and not yet in a batch.
    size_t used = 0;
    size_t batch_bytes = 0;
    Memory batch;

    bool has_batch() const { return rows.size() - used >= batch_bytes; }
  };

  void settle_shapes();
  /// False once there are no more samples.
  bool read_more();
  void append(size_t input, const Tensor& rows);

  Device& device_;
  std::vector<Port> ports_;
  std::string cache_path_;
  Bytes cache_;
  std::vector<std::string> files_;
  size_t next_file_ = 0;
  int random_batches_ = 0;
  std::mt19937 generator_;
  std::vector<Feed> feeds_;
  int64_t batches_ = 0;
};

}  // namespace trtexec
