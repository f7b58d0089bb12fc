#include "npy.h"

#include <miniz.h>

#include <bit>
#include <cstring>

namespace trtexec {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
static_assert(std::endian::native == std::endian::little);

/// The text between `open` and `close` in the value of `key`. The header is a Python dictionary of three keys.
std::string_view header_value(std::string_view header, std::string_view key, char open, char close) {
  const size_t start = header.find(open, header.find(':', header.find(key)));
  require(start != std::string_view::npos, "its header has no '{}'", key);
  header.remove_prefix(start + 1);
  return header.substr(0, header.find(close));
}

/// Splits the header off the front of `bytes`.
std::string_view take_header(std::string_view& bytes) {
  constexpr size_t kLengthAt = kMagic.size() + 2;
  require(is_npy(bytes) && bytes.size() >= kLengthAt + 4, "it is not a .npy file, or is cut short");
  const size_t length_bytes = bytes[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + kLengthAt, length_bytes);
  bytes.remove_prefix(kLengthAt + length_bytes);
  require(length <= bytes.size(), "it is cut short");
  const std::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return header;
}

void swap_byte_order(Tensor& tensor) {
  const size_t size = size_of(tensor.type);
  for (size_t at = 0; at < tensor.bytes.size(); at += size) std::ranges::reverse(std::span(&tensor.bytes[at], size));
}

/// `stored` has the first axis fastest.
Tensor from_fortran_order(const Tensor& stored) {
  Tensor result(stored.type, stored.shape);
  const size_t size = size_of(stored.type);
  for (int64_t from = 0; from < stored.count(); ++from) {
    int64_t to = 0;
    int64_t rest = from;
    for (const int64_t extent : stored.shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(&result.bytes[to * size], &stored.bytes[from * size], size);
  }
  return result;
}

std::string extract(mz_zip_archive& archive, mz_uint index) {
  size_t size = 0;
  const std::unique_ptr<void, decltype(&mz_free)> bytes(mz_zip_reader_extract_to_heap(&archive, index, &size, 0),
                                                        mz_free);
  require(bytes != nullptr, "it is damaged: {}", mz_zip_get_error_string(mz_zip_get_last_error(&archive)));
  return {static_cast<const char*>(bytes.get()), size};
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

bool is_npz(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") && bytes.substr(0, 1024).contains(".npy");
}

Tensor parse_npy(std::string_view bytes) {
  const std::string_view header = take_header(bytes);
  const std::string_view descr = header_value(header, "descr", '\'', '\'');
  const auto type = descr.empty() ? std::nullopt : type_from_numpy(descr.substr(1));
  if (!type) fail("its elements ('{}') are not plain numbers", descr);

  Shape shape;
  for (const std::string& extent : split(header_value(header, "shape", '(', ')'), ',')) {
    shape.push_back(parse_integer(extent));
  }
  const int64_t expected = byte_size(*type, shape);
  require(std::cmp_equal(expected, bytes.size()), "it has {} bytes of data, but {} of {} takes {}", bytes.size(),
          to_string(shape), name_of(*type), expected);

  Tensor tensor(*type, shape, bytes);
  if (descr.front() == '>') swap_byte_order(tensor);
  return header_value(header, "fortran_order", ':', ',').contains("True") ? from_fortran_order(tensor) : tensor;
}

std::map<std::string, Tensor> parse_npz(std::string_view bytes) {
  mz_zip_archive archive{};
  require(mz_zip_reader_init_mem(&archive, bytes.data(), bytes.size(), 0) != 0, "it is not a .npz file, or is damaged");
  const std::unique_ptr<mz_zip_archive, decltype(&mz_zip_reader_end)> closer(&archive, mz_zip_reader_end);

  std::map<std::string, Tensor> arrays;
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&archive); ++index) {
    mz_zip_archive_file_stat entry{};
    mz_zip_reader_file_stat(&archive, index, &entry);
    std::string_view name = entry.m_filename;
    if (name.ends_with(".npy")) name.remove_suffix(4);
    arrays.emplace(name, parse_npy(extract(archive, index)));
  }
  return arrays;
}

std::string to_npy(const Tensor& tensor) {
  if (numpy_name_of(tensor.type).empty()) return to_npy(convert(tensor, nvinfer1::DataType::kFLOAT));
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}", numpy_name_of(tensor.type),
                  fmt::join(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "");
  constexpr size_t kAlignment = 64;
  constexpr size_t kPreamble = kMagic.size() + 4;
  header.append(kAlignment - 1 - ((kPreamble + header.size()) % kAlignment), ' ');
  header += '\n';
  const std::array<char, 4> version_and_length = {1, 0, static_cast<char>(header.size() & 0xff),
                                                  static_cast<char>(header.size() >> 8)};
  return fmt::format("{}{}{}{}", kMagic, std::string_view(version_and_length), header, tensor.bytes);
}

}  // namespace trtexec
