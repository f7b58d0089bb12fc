#pragma once

// The text form of a graph. It parses back, and is how engine files store graphs.
//
//   symbols(n in [1, 64] ~ 8)
//   graph(%x: f32[n, 3, 8]) {
//     %a = transpose(%x) {perm = [0, 2, 1]}
//     %b = relu(%a)
//     return %b
//   }

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace ingot {

struct PrintOptions {
  /// Tensors of more than a few elements are appended here and printed as an index.
  /// Without it only their type is printed, and parsing fills them with seeded random values.
  std::vector<Tensor>* tensors = nullptr;
  bool notes = true;
  bool names = true;    ///< Of inputs, outputs and weights. Without notes and names, equal problems print alike.
  bool symbols = true;  ///< The `symbols(...)` line.
  bool types = false;   ///< Each node's result types, for people. The parser checks them.
};

std::string print(const Graph& graph, const PrintOptions& options = {});

struct ParseOptions {
  std::span<const Tensor> tensors;
  /// The table to use and extend. A symbol that nothing declares is added with the range [1, 1024].
  std::shared_ptr<SymbolTable> symbols;
};

/// Adds the nodes verbatim. Errors give the line.
Graph parse_graph(std::string_view text, const ParseOptions& options = {});
Dim parse_dim(std::string_view text, const SymbolTable& symbols);

/// Throws unless every node is typed as its operator says, and every value and symbol is defined before its use.
void verify(const Graph& graph);

}  // namespace ingot
