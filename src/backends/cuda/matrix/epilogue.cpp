#include "backends/cuda/matrix/epilogue.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace ingot::cuda {
namespace {

bool varies_along_rows(const Operand& operand) {
  for (int axis = 0; axis + 1 < operand.type.rank(); ++axis) {
    if (operand.type.shape[axis] != 1 && operand.strides[axis] != 0) return true;
  }
  return false;
}

/// The expression for the offset of the element at `row` and `column`.
std::string offset_of(const Operand& operand, KernelWriter& writer) {
  const Shape& shape = operand.type.shape;
  Dim reach = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    reach = reach + shape[axis] * max(operand.strides[axis], -operand.strides[axis]);
  const char* index = reach.range().max <= std::numeric_limits<int>::max() ? "int" : "(long long)";

  std::string offset = fmt::format("{}(column) * {}", index, writer.dim(operand.strides.back()));
  Dim inner = 1;
  for (int axis = operand.type.rank() - 2; axis >= 0;) {
    const Dim& stride = operand.strides[axis];
    Dim extent = shape[axis];
    for (--axis; axis >= 0 && (shape[axis] == 1 || operand.strides[axis] == extent * stride); --axis)
      extent = extent * shape[axis];
    std::string place = fmt::format("unsigned(row) / unsigned({})", writer.dim(inner));
    if (axis >= 0) place += fmt::format(" % unsigned({})", writer.dim(extent));
    if (stride != 0 && extent != 1) offset += fmt::format(" + {}({}) * {}", index, place, writer.dim(stride));
    inner = inner * extent;
  }
  return offset;
}

/// Whether every run is whole, contiguous and aligned.
bool moves_as_vector(const Operand& operand, int run, const Dim& columns) {
  const int64_t size = size_of(operand.type.dtype), access = std::min<int64_t>(run * size, 16);
  if (operand.strides.back() != 1 || columns.divisor() % run != 0 || operand.alignment < access) return false;
  for (int axis = 0; axis + 1 < operand.type.rank(); ++axis) {
    if (operand.type.shape[axis] != 1 && operand.strides[axis].divisor() * size % access != 0) return false;
  }
  return true;
}

}  // namespace

Epilogue::Epilogue(const Problem& problem) : problem_(problem) {
  const Node* core = problem.core();
  std::vector<bool> needed(problem.group->nodes().size());
  needed[problem.group->outputs()[0].value.node->id] = true;
  for (const Node* node : problem.group->nodes() | std::views::reverse) {
    if (!needed[node->id] || node == core || node->op.is<Input>()) continue;
    nodes_.insert(nodes_.begin(), node);
    for (const Value operand : node->inputs) {
      needed[operand.node->id] = true;
      const int input = problem.input_index(operand);
      if (input < 0) continue;
      auto& inputs = varies_along_rows(problem.inputs[input]) ? element_inputs_ : column_inputs_;
      if (!std::ranges::contains(inputs, input)) inputs.push_back(input);
    }
  }
}

int64_t Epilogue::bytes_of(const std::vector<int>& inputs) const {
  int64_t bytes = 0;
  for (const int input : inputs) bytes += size_of(problem_.inputs[input].type.dtype);
  return bytes;
}

bool Epilogue::reads(int input) const {
  return std::ranges::contains(column_inputs_, input) || std::ranges::contains(element_inputs_, input);
}

int Epilogue::instructions() const {
  int count = 1;
  for (const Node* node : nodes_) {
    const auto* map = node->op.as<Map>();
    const bool is_special = map && map->fn >= Fn::sqrt && map->fn <= Fn::gelu_tanh && map->fn != Fn::relu;
    count += is_special ? 8 : node->op.is<Map, Cast>();
  }
  return count;
}

void Epilogue::write(KernelWriter& writer, int run, const Dim& columns) const {
  auto access = [&](const Address& address, const Operand& operand) {
    return fmt::format("<{}, {}>({} + ({}), {}, count", run, moves_as_vector(operand, run, columns),
                       writer.pointer(address, operand.type.dtype), offset_of(operand, writer),
                       writer.dim(operand.strides.back()));
  };
  auto write_operands = [&](std::string_view name, const std::vector<int>& inputs) {
    writer.line("  struct {} {{", name);
    for (const int input : inputs) {
      writer.line("    Vector<{}, {}> input{};", type_name(problem_.inputs[input].type.dtype), run, input);
    }
    writer.line("    void load(const Params& p, int row, int column, int count) {{");
    for (const int input : inputs) {
      writer.line("      input{} = load_run{});", input, access(Address::input(input), problem_.inputs[input]));
    }
    writer.line("    }}\n  }};");
  };
  const Node* core = problem_.core();
  auto name_of = [&](Value value) -> std::string {
    if (value.node == core) return "sums.at[i]";
    const int input = problem_.input_index(value);
    if (input < 0) return fmt::format("v{}", value.node->id);
    return fmt::format("{}.input{}.at[i]", std::ranges::contains(column_inputs_, input) ? "columns" : "elements",
                       input);
  };

  const Operand& output = problem_.outputs[0];
  writer.line("struct Epilogue {{\n  static constexpr int kRun = {};\n  using Sum = {};", run,
              type_name(core->results[0].dtype));
  write_operands("Columns", column_inputs_);
  write_operands("Elements", element_inputs_);
  writer.line("  static void finish(const Params& p, Status& status, int row, int column, int count,");
  writer.line(
      "                     const Vector<Sum, kRun>& sums, const Columns& columns, const Elements& elements) {{");
  writer.line("    Vector<{}, kRun> results;\n#pragma unroll\n    for (int i = 0; i < kRun; ++i) {{",
              type_name(output.type.dtype));
  if (columns.divisor() % run != 0) writer.line("      if (i >= count) continue;");
  for (const Node* node : nodes_) {
    std::vector<std::string> operands;
    for (const Value operand : node->inputs) operands.push_back(name_of(operand));
    const auto* constant = node->op.as<Constant>();
    writer.line("      const auto v{} = {};", node->id,
                constant ? literal(constant->value)
                : node->op.is<Broadcast>()
                    ? operands[0]
                    : elementwise_expression(*node, operands, tolerates_rough_activations(*problem_.group)));
  }
  writer.line("      results.at[i] = {};\n    }}", name_of(problem_.group->outputs()[0].value));
  writer.line("    store_run{}, results);\n  }}\n}};", access(Address::output(0), output));
}

}  // namespace ingot::cuda
