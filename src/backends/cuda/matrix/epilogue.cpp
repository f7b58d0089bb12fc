#include "backends/cuda/matrix/epilogue.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "plan/fusion.h"
#include "support/rounding.h"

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
bool moves_as_vector(const Operand& operand, int64_t run, const Dim& columns) {
  const int64_t size = size_of(operand.type.dtype), access = std::min<int64_t>(run * size, 16);
  if (operand.strides.back() != 1 || columns.divisor() % run != 0 || operand.alignment < access) return false;
  for (int axis = 0; axis + 1 < operand.type.rank(); ++axis) {
    if (operand.type.shape[axis] != 1 && operand.strides[axis].divisor() * size % access != 0) return false;
  }
  return true;
}

/// The template arguments and the first arguments of load_run and store_run.
std::string run_access(KernelWriter& writer, const Address& address, const Operand& operand, int64_t run,
                       const Dim& columns) {
  return fmt::format("<{}, {}>({} + ({}), {}, count", run, moves_as_vector(operand, run, columns),
                     writer.pointer(address, operand.type.dtype), offset_of(operand, writer),
                     writer.dim(operand.strides.back()));
}

}  // namespace

Epilogue::Epilogue(const Problem& problem, const Node& core) : problem_(problem), core_(core) {
  find_results();
  std::vector<bool> needed(problem.group->nodes().size());
  if (output_ >= 0) needed[problem.group->outputs()[output_].value.node->id] = true;
  if (handed_) needed[handed_.node->id] = true;
  for (const Node* node : problem.group->nodes() | std::views::reverse) {
    if (!needed[node->id] || node == &core || node->op.is<Input>()) continue;
    nodes_.insert(nodes_.begin(), node);
    for (const Value operand : node->inputs | std::views::take(node->op.is<Standardize>() ? 1 : 3)) {
      needed[operand.node->id] = true;
      const int input = problem.input_index(operand);
      if (input < 0) continue;
      auto& inputs = varies_along_rows(problem.inputs[input]) ? element_inputs_ : column_inputs_;
      if (!std::ranges::contains(inputs, input)) inputs.push_back(input);
    }
  }
}

void Epilogue::find_results() {
  const Graph& group = *problem_.group;
  std::vector<bool> follows_core(group.nodes().size());
  for (const Node* node : group.nodes()) {
    const bool follows = std::ranges::any_of(node->inputs, [&](Value input) { return follows_core[input.node->id]; });
    const bool is_later_core = follows && is_core(node->op) && !node->op.is<Standardize>();
    if (is_later_core) handed_ = node->inputs[0];
    follows_core[node->id] = node == &core_ || (follows && !is_later_core);
  }
  for (int i = 0; i < std::ssize(group.outputs()); ++i) {
    const Value output = group.outputs()[i].value;
    if (follows_core[output.node->id]) output_ = i;
    if (output.producer<Moments>()) moments_output_ = i;
  }
}

int64_t Epilogue::bytes_of(const std::vector<int>& inputs) const {
  int64_t bytes = 0;
  for (const int input : inputs) bytes += size_of(problem_.inputs[input].type.dtype);
  return bytes;
}

int64_t Epilogue::moments_length() const {
  return measures() ? problem_.group->outputs()[moments_output_].value.producer<Moments>()->length : 0;
}

int64_t Epilogue::row_registers() const {
  int64_t registers = 0;
  for (const Node* node : nodes_) {
    if (!node->op.is<Standardize>()) continue;
    const int64_t loads = divide_up(node->inputs[1].shape()[0].typical(), 4);
    registers += loads <= 6 ? 2 * loads : 2;  // As Statistics in epilogue.cuh.
  }
  return registers;
}

bool Epilogue::reads(int input) const {
  return std::ranges::contains(column_inputs_, input) || std::ranges::contains(element_inputs_, input);
}

int Epilogue::instructions() const {
  int count = measures() ? 4 : 1;
  for (const Node* node : nodes_) {
    const auto* map = node->op.as<Map>();
    const bool is_special = map && map->fn >= Fn::sqrt && map->fn <= Fn::gelu_tanh && map->fn != Fn::relu;
    count += is_special ? 8 : node->op.is<Map, Cast, Standardize>();
  }
  return count;
}

std::string Epilogue::name_of(Value value) const {
  if (value.node == &core_) return "sums.at[i]";
  const int input = problem_.input_index(value);
  if (input < 0) return fmt::format("v{}", value.node->id);
  return std::ranges::contains(column_inputs_, input) ? fmt::format("columns[i / 4].input{}.at[i % 4]", input)
                                                      : fmt::format("elements.input{}.at[i]", input);
}

std::string Epilogue::expression_of(const Node& node) const {
  if (const auto* constant = node.op.as<Constant>()) return literal(constant->value);
  const std::string first = name_of(node.inputs[0]);
  if (node.op.is<Broadcast>()) return first;
  if (const auto* standardize = node.op.as<Standardize>()) {
    const std::string shifted = standardize->shifts ? fmt::format("({} - rows.of{}.mean)", first, node.id) : first;
    return fmt::format("{} * rows.of{}.scale", shifted, node.id);
  }
  std::vector<std::string> operands;
  for (const Value operand : node.inputs) operands.push_back(name_of(operand));
  return elementwise_expression(node, operands, tolerates_rough_activations(*problem_.group));
}

void Epilogue::write_rows(KernelWriter& writer) const {
  std::string loads, settling;
  writer.line("  struct Rows {{");
  for (const Node* node : nodes_) {
    const auto* standardize = node->op.as<Standardize>();
    if (!standardize) continue;
    const int input = problem_.input_index(node->inputs[1]);
    const Operand& moments = problem_.inputs[input];
    writer.line("    Statistics<{}, {}> of{};", moments.type.shape[0].typical(), standardize->centered, node->id);
    loads += fmt::format("of{}.load({} + 2ll * row, {}); ", node->id, writer.pointer(Address::input(input), DType::f32),
                         writer.dim(moments.strides[0]));
    settling += fmt::format("of{}.settle({:a}f); ", node->id, static_cast<float>(standardize->epsilon));
  }
  writer.line("    void load(const Params& p, int row) {{ {}}}\n    void settle() {{ {}}}\n  }};", loads, settling);
}

void Epilogue::write_finish(KernelWriter& writer, int64_t run, const Dim& columns) const {
  std::string assignments;
  // Declares a vector for the elements of `value`, and gives the expression for the whole run.
  const auto collect = [&](std::string_view name, Value value) {
    const Value unrounded = before_rounding(value), kept = unrounded ? unrounded : value;
    writer.line("    Vector<{}, kRun> {}{{}};", type_name(kept.dtype()), name);
    assignments += fmt::format("      {}.at[i] = {};\n", name, name_of(kept));
    return unrounded ? fmt::format("round_run<{}>({})", type_name(value.dtype()), name) : std::string(name);
  };
  writer.line("  static Handed finish(const Params& p, Status& status, int row, int column, int count,");
  writer.line("                       const Vector<Sum, kRun>& sums, const Columns* columns, const Rows& rows,");
  writer.line("                       const Elements& elements) {{");
  const std::string stored = output_ < 0 ? "" : collect("stored", problem_.group->outputs()[output_].value);
  const std::string handed = handed_ ? collect("handed", handed_) : "{}";
  writer.line("#pragma unroll\n    for (int i = 0; i < kRun; ++i) {{");
  if (columns.divisor() % run != 0) writer.line("      if (i >= count) continue;");
  for (const Node* node : nodes_) writer.line("      const auto v{} = {};", node->id, expression_of(*node));
  writer.line("{}    }}", assignments);
  if (output_ >= 0) {
    writer.line("    store_run{}, {});",
                run_access(writer, Address::output(output_), problem_.outputs[output_], run, columns), stored);
  }
  writer.line("    return {};\n  }}", handed);
}

void Epilogue::write(KernelWriter& writer, int64_t run, const Dim& columns, std::string_view name) const {
  const auto write_operands = [&](std::string_view kind, const std::vector<int>& inputs, int64_t length) {
    std::string loads;
    writer.line("  struct {} {{", kind);
    for (const int input : inputs) {
      const Operand& operand = problem_.inputs[input];
      writer.line("    Vector<{}, {}> input{};", type_name(operand.type.dtype), length, input);
      loads += fmt::format("      input{} = load_run{});\n", input,
                           run_access(writer, Address::input(input), operand, length, columns));
    }
    writer.line("    void load(const Params& p, int row, int column, int count) {{\n{}    }}\n  }};", loads);
  };
  writer.line("struct {} {{\n  static constexpr int kRun = {}, kMomentsLength = {};", name, run, moments_length());
  writer.line("  using Sum = {};\n  using Handed = Vector<{}, kRun>;", type_name(core_.results[0].dtype),
              type_name(handed_ ? handed_.dtype() : DType::u8));
  write_operands("Columns", column_inputs_, 4);
  write_operands("Elements", element_inputs_, run);
  write_rows(writer);
  write_finish(writer, run, columns);
  if (measures()) {
    writer.line(
        "  static float* moments(const Params& p, int row, long long part) {{ return {} + part * {} + 2ll * row; }}",
        writer.pointer(Address::output(moments_output_), DType::f32),
        writer.dim(problem_.outputs[moments_output_].strides[0]));
  }
  writer.line("}};");
}

}  // namespace ingot::cuda
