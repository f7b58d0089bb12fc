#pragma once

// A plan as plain data: what the planner makes, the engine file stores and the runtime runs.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plan/device.h"
#include "plan/tactic.h"

namespace ingot {

struct Buffer {
  enum class Kind {
    input,     ///< The program's input number `index`.
    output,    ///< Its output number `index`. The size may be known only just before the first step that writes it.
    constant,  ///< Plan::constants[index].
    arena,     ///< `index` bytes into the program's arena.
    dynamic,   ///< Has no useful upper bound, so the runtime sizes it before the first step that writes it.
  };
  Kind kind;
  int64_t index = 0;
  Dim bytes;
};

struct Location {
  int buffer = -1;
  Dim offset;  ///< In bytes.
};

struct Program;

/// The runtime itself runs a step whose core is ReadDims, Check, If, Loop or Plugin. Such a step has no tactic, its
/// group is that node alone, and its operands are the node's inputs and results, in order, dense and each at the start
/// of a buffer if it is an output. The regions of the node in `problem` are not to be used: `regions` has them planned.
struct Step {
  Problem problem;
  Tactic tactic;
  std::vector<Location> inputs, outputs;
  Location workspace;  ///< No buffer if it needs none. For If and Loop it is the arena of the regions.
  Ordering ordering;
  std::vector<Program> regions;
  std::vector<std::string> sources;  ///< The user's layers that it absorbed.
  double time_us = 0;                ///< As tuned, or as estimated.

  bool runs_on_device() const { return !tactic.name.empty(); }
};

/// A graph or region, planned. Inputs and outputs are dense. Steps write every output; none writes an input.
struct Program {
  std::vector<Input> inputs;
  std::vector<Input> outputs;  ///< Names and types only.
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  int64_t arena_bytes = 0;
};

/// The plan's graph once more, planned for some of the profile's shapes.
struct Variant {
  Range work;                            ///< The values of Plan::work that it is for.
  std::shared_ptr<SymbolTable> symbols;  ///< The plan's, under the same ids. It is right only within their ranges.
  Program program;
};

/// One optimization profile on one target.
struct Plan {
  std::string target;
  std::shared_ptr<SymbolTable> symbols;
  Program program;              ///< Right for every shape, and tuned for the typical one.
  std::vector<Blob> constants;  ///< Each is placed at a multiple of 256 bytes on the device.
  CodeStore code;
  Dim work;                       ///< The size of an inference, in the symbols of the inputs.
  std::vector<Variant> variants;  ///< They share the constants and the code.
};

/// The plan's own program, and then those of its variants.
std::vector<const Program*> programs_of(const Plan& plan);
/// Which of those is best where the symbols of the inputs have these values.
int choose_program(const Plan& plan, std::span<const int64_t> symbols);
/// Enough for each of them.
int64_t arena_bytes(const Plan& plan);

}  // namespace ingot
