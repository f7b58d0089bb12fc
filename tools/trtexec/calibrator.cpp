#include "calibrator.h"

#include "inputs.h"

namespace trtexec {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> sample_files(const fs::path& place) {
  if (fs::is_regular_file(place)) return {place};
  require(fs::is_directory(place), "--calibData: there is no folder '{}'", place.string());
  std::vector<std::string> files;
  for (const fs::path& path : fs::directory_iterator(place)) {
    const std::string extension = path.extension();
    const bool hidden = path.filename().string().starts_with('.');
    if (!hidden && (equal_ignoring_case(extension, ".npy") || equal_ignoring_case(extension, ".npz"))) {
      files.push_back(path);
    }
  }
  require(!files.empty(), "--calibData: '{}' holds no .npy or .npz files", place.string());
  std::ranges::sort(files);
  return files;
}

/// Any number of rows for `port`, whose other extents are `shape`'s.
Tensor load_rows(const std::string& path, Port port, const Shape& shape) {
  port.shape = shape;
  if (!shape.empty()) port.shape[0] = -1;
  return load_tensor(path, port, std::nullopt, port.opt);
}

}  // namespace

Calibrator::Calibrator(Device& device, std::vector<Port> ports, const CalibrationOptions& options)
    : device_(device), ports_(std::move(ports)), cache_path_(options.cache) {
  if (!cache_path_.empty() && (options.data.empty() || fs::exists(cache_path_))) {
    cache_ = read_file(cache_path_);
    require(cache_->size() > 0, "The calibration cache '{}' is empty", cache_path_);
    if (!options.data.empty()) info("The ranges come from {}; delete it to calibrate again", cache_path_);
  }
  constexpr int kRandomBatches = 1;  // More noise would give the same ranges.
  if (options.data == CalibrationOptions::kRandom) {
    random_batches_ = kRandomBatches;
  } else if (!options.data.empty()) {
    files_ = sample_files(options.data);
    const auto npy = std::ranges::find_if(files_, [](const std::string& file) { return file.ends_with(".npy"); });
    if (ports_.size() > 1 && npy != files_.end()) {
      fail("'{}' holds one array, but the model has {} inputs: save each sample with numpy.savez, under the names '{}'",
           *npy, ports_.size(), fmt::join(names_of(ports_), "', '"));
    }
  }
  settle_shapes();
}

/// A batch has the extents of the first sample, and as few rows as the profile allows, so that no sample is left over.
void Calibrator::settle_shapes() {
  for (Port& port : ports_) {
    Shape shape = port.opt;
    if (!files_.empty() && port.min != port.max) {
      shape = extents_of(port, load_rows(files_.front(), port, port.shape));
      if (!port.is_shape_tensor) shape[0] = std::max<int64_t>(port.min[0], 1);
    }
    port.min = port.opt = port.max = shape;
    const size_t bytes = byte_size(port.type, port.is_shape_tensor ? port.shape : shape);
    feeds_.push_back({.batch_bytes = bytes, .batch = allocate(device_, bytes)});
  }
}

void Calibrator::append(size_t input, const Tensor& rows) {
  Feed& feed = feeds_[input];
  feed.rows.erase(0, std::exchange(feed.used, 0));
  feed.rows += rows.bytes;
}

bool Calibrator::read_more() {
  if (random_batches_ > 0) {
    --random_batches_;
    for (size_t i = 0; i < ports_.size(); ++i) append(i, made_up_input(ports_[i], ports_[i].opt, generator_));
    return true;
  }
  if (next_file_ == files_.size()) return false;
  const std::string& path = files_[next_file_++];
  for (size_t i = 0; i < ports_.size(); ++i) {
    append(i, load_rows(path, ports_[i], ports_[i].is_shape_tensor ? ports_[i].shape : ports_[i].opt));
  }
  return true;
}

std::optional<NamedTensors> Calibrator::next_batch() {
  while (!std::ranges::all_of(feeds_, &Feed::has_batch)) {
    if (read_more()) continue;
    require(batches_ > 0 || files_.empty(), "--calibData has too few samples for one batch of {}",
            to_string(ports_.front().opt));
    return std::nullopt;
  }
  NamedTensors batch;
  for (const auto& [port, feed] : std::views::zip(ports_, feeds_)) {
    const std::string_view bytes = std::string_view(feed.rows).substr(feed.used, feed.batch_bytes);
    batch.push_back({port.name, Tensor(port.type, port.is_shape_tensor ? port.shape : port.opt, bytes)});
    feed.used += feed.batch_bytes;
  }
  ++batches_;
  return batch;
}

bool Calibrator::getBatch(void* bindings[], const char* names[], int32_t count) {
  const std::optional<NamedTensors> batch = next_batch();
  if (!batch) return false;
  for (int32_t i = 0; i < count; ++i) {
    const size_t input = std::ranges::find(ports_, names[i], &Port::name) - ports_.begin();
    const auto& [name, tensor] = batch->at(input);
    bindings[i] = feeds_[input].batch.get();
    copy_now(device_, bindings[i], tensor.bytes.data(), tensor.bytes.size(), nullptr);
  }
  return true;
}

const void* Calibrator::readCalibrationCache(size_t& size) {
  size = cache_ ? cache_->size() : 0;
  return cache_ ? cache_->data() : nullptr;
}

void Calibrator::writeCalibrationCache(const void* data, size_t size) {
  if (cache_ || cache_path_.empty()) return;
  write_file(cache_path_, {static_cast<const char*>(data), size});
  info("Saved the calibration cache to {}", cache_path_);
}

}  // namespace trtexec
