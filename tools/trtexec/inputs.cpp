#include "inputs.h"

#include "files.h"
#include "npy.h"

namespace trtexec {
namespace {

/// TensorRT 8 names a dump `x.Float.raw` and TensorRT 10 `x.fp32.raw`, and scripts have either written in.
std::string existing_spelling(const std::string& path, DataType type) {
  const std::array endings = {fmt::format(".{}.raw", name_of(type)), fmt::format(".{}.raw", old_name_of(type))};
  for (const size_t i : {0, 1}) {
    if (!path.ends_with(endings[i]) || std::filesystem::exists(path)) continue;
    std::string other = path.substr(0, path.size() - endings[i].size()) + endings[1 - i];
    if (std::filesystem::exists(other)) return other;
  }
  return path;
}

/// Completes `shape` in each way that keeps it in the port's range and multiplies its size by `count`.
/// Two answers are enough to know that a size is ambiguous.
void find_shapes(const Port& port, int64_t count, Shape& shape, std::vector<Shape>& found) {
  const size_t axis = shape.size();
  if (axis == port.shape.size()) {
    if (count == 1) found.push_back(shape);
    return;
  }
  const int64_t padding = port.shape[axis] < 0 ? 0 : port.layout.padded(port.shape)[axis] - port.shape[axis];
  const auto try_extent = [&](int64_t extent) {
    if (found.size() == 2 || extent - padding < port.min[axis] || extent - padding > port.max[axis]) return;
    shape.push_back(extent - padding);
    find_shapes(port, count / extent, shape, found);
    shape.pop_back();
  };
  for (int64_t divisor = 1; divisor <= count / divisor; ++divisor) {
    if (count % divisor != 0) continue;
    try_extent(divisor);
    if (divisor != count / divisor) try_extent(count / divisor);
  }
}

Shape shape_of_size(const Port& port, int64_t bytes, const Shape& usual) {
  if (bytes == byte_size(port.type, port.layout.padded(usual))) return usual;
  if (bytes == byte_size(port.type, port.layout.padded(port.opt))) return port.opt;
  const auto size = static_cast<int64_t>(size_of(port.type));
  Shape partial;
  std::vector<Shape> found;
  if (bytes % size == 0) find_shapes(port, bytes / size, partial, found);
  require(!found.empty(), "its {} bytes fit no {} tensor of shape {}{}", bytes, name_of(port.type),
          to_string(port.shape),
          std::ranges::contains(port.max, INT64_MAX)
              ? ""
              : fmt::format(" from {} to {}", to_string(port.min), to_string(port.max)));
  require(found.size() == 1, "its {} bytes fit both {} and {}: say which with --shapes", bytes, to_string(found[0]),
          to_string(found.back()));
  return found[0];
}

Tensor from_bare_bytes(std::string_view bytes, const Port& port, const std::optional<Shape>& shape,
                       const Shape& usual) {
  const Shape settled = shape ? *shape : shape_of_size(port, std::ssize(bytes), usual);
  const int64_t expected = byte_size(port.type, port.layout.padded(settled));
  require(std::ssize(bytes) == expected, "it has {} bytes, but {} of {} takes {}{}", bytes.size(), to_string(settled),
          name_of(port.type), expected,
          std::ssize(bytes) == 2 * expected ? ". Was it saved in a wider type? A .npy file would be converted" : "");
  return {port.type, settled, port.layout.restore(bytes, settled, size_of(port.type))};
}

Tensor from_array(Tensor array, const Port& port, const std::optional<Shape>& shape) {
  // Axes of extent 1 do not change the order of elements, so an image without its batch axis can mean only one thing.
  const auto squeezed = [](Shape extents) {
    std::erase(extents, 1);
    return extents;
  };
  if (shape && squeezed(*shape) == squeezed(array.shape)) array.shape = *shape;
  if (!shape && array.shape.size() + 1 == port.shape.size()) array.shape.insert(array.shape.begin(), 1);
  require(shape ? array.shape == *shape : agrees(port, array.shape), "its shape is {}, not {}", to_string(array.shape),
          to_string(shape.value_or(port.shape)));
  return convert(array, port.type);
}

Tensor array_for(const Port& port, std::map<std::string, Tensor> arrays) {
  if (arrays.size() == 1 && arrays.contains("arr_0"))
    return std::move(arrays.begin()->second);  // It was given no name.
  require(arrays.contains(port.name), "it has no array of that name, only '{}'",
          fmt::join(std::views::keys(arrays), "', '"));
  return std::move(arrays.at(port.name));
}

}  // namespace

Tensor load_tensor(const std::string& path, const Port& port, const std::optional<Shape>& shape, const Shape& usual) {
  const Bytes file = read_file(existing_spelling(path, port.type));
  const std::string_view bytes = view(file);
  const std::optional<Shape> known = is_static(port.shape) ? port.shape : shape;
  try {
    if (is_npy(bytes) || path.ends_with(".npy")) return from_array(parse_npy(bytes), port, known);
    if (is_npz(bytes) || path.ends_with(".npz")) return from_array(array_for(port, parse_npz(bytes)), port, known);
    return from_bare_bytes(bytes, port, known, usual);
  } catch (const Failure& failure) {
    fail("Cannot use '{}' for '{}': {}", path, port.name, failure.what());
  }
}

Tensor made_up_input(const Port& port, const Shape& extents, std::mt19937& generator) {
  if (!port.is_shape_tensor) return random_tensor(port.type, extents, generator);
  Tensor tensor(DataType::kINT64, port.shape);
  for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, extents[i]);
  return convert(tensor, port.type);
}

NamedTensors make_inputs(const std::vector<Port>& ports, const NamedList<Shape>& shapes,
                         const NamedList<std::string>& files, Shape Port::* usual) {
  require_in_range(ports, shapes);
  require_known("--loadInputs", files, "input", names_of(ports));
  std::mt19937 generator;
  NamedTensors inputs;
  for (const Port& port : ports) {
    const Shape* given = lookup(shapes, port.name);
    const Shape& shape = given != nullptr ? *given : port.*usual;
    if (const std::string* path = lookup(files, port.name)) {
      inputs.push_back(
          {port.name, load_tensor(*path, port, given != nullptr ? std::optional(shape) : std::nullopt, shape)});
    } else {
      inputs.push_back({port.name, made_up_input(port, shape, generator)});
    }
    inputs.back().value.layout = port.layout;
  }
  return inputs;
}

Shape extents_of(const Port& port, const Tensor& tensor) {
  if (!port.is_shape_tensor) return tensor.shape;
  Shape values;
  for (int64_t i = 0; i < tensor.count(); ++i) values.push_back(static_cast<int64_t>(tensor.get(i)));
  return values;
}

}  // namespace trtexec
