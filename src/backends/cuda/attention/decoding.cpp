// Attention for a few queries. decoding.cuh has the kernel.

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/problem.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"
#include "ir/strides.h"
#include "passes/match.h"
#include "support/rounding.h"

namespace ingot::cuda {
namespace {

/// Queries that share a key head. With more, arithmetic outweighs reading, and tensor cores are faster.
constexpr int64_t kMostRows = 8;
/// Channels of one key that a lane has.
constexpr int64_t kShare = 8;

bool has_few_queries(const Node& node) {
  const AttentionSizes sizes(node);
  const Dim heads = sizes.heads_per_key_head();
  return heads.is_constant() && heads != 0 && sizes.queries.range().max > 0 &&
         provably_less_equal(sizes.queries * heads, kMostRows);
}

/// Which elements a thread has under a tactic.
class Layout {
 public:
  Layout(const Problem& problem, const Tactic& tactic) : problem_(problem), sizes_(*problem.core()), tactic_(tactic) {}

  int64_t heads() const { return sizes_.heads_per_key_head().typical(); }
  int64_t rows() const { return sizes_.queries.range().max * heads(); }
  int64_t lanes() const {
    return ceil_power_of_two(round_up(std::max(sizes_.key_channels, sizes_.value_channels), kShare) / kShare);
  }
  int64_t slots() const { return tactic_["threads"] / lanes(); }
  int64_t keys_per_round() const { return tactic_["splits"] * tactic_["depth"] * slots(); }
  Dim rounds() const { return max(ceil_div(sizes_.keys, keys_per_round()), 1); }
  Dim groups() const { return sizes_.batch * sizes_.key_heads; }
  int64_t shared_bytes() const {
    return tactic_["splits"] * tactic_["threads"] / kWarpSize * rows() * (lanes() * kShare + 4) * 4;
  }

  void declare_readers(KernelWriter& writer) const {
    const std::span<const Value> operands = problem_.core()->inputs;
    Tile queries(writer, problem_);
    const Point group = group_of(queries);
    const Index lane = queries.parameter(lanes());
    Points points;
    for (int64_t row = 0; row < rows(); ++row)
      append(points, share_of(queries, query_at(queries, group, row), operands[kQueries], lane));
    std::move(queries).declare_reader("Queries", operands[kQueries], points, DType::f32);

    declare_keyed(writer, "Keys", kKeys);
    declare_keyed(writer, "Values", kValues);
    declare_keyed(writer, "Biases", kBias);
    if (sizes_.has_hidden_score) {
      Tile(writer, problem_).declare_reader("Hidden", operands[kHiddenScore], Tile::origin(0), DType::f32);
    } else {
      Tile(writer, problem_).declare_reader("Hidden", DType::f32, {{"Max<float>::identity()"}});
    }
  }

  void declare_writer(KernelWriter& writer) const {
    const Value result = problem_.core()->result();
    Tile tile(writer, problem_);
    const Point group = group_of(tile);
    const Point query = query_at(tile, group, tile.parameter(rows()));
    const Points points = tile.spread({query}, result.shape(), {3}, tile.parameter(lanes() * kShare));
    std::move(tile).declare_writer("Writer", result, points, DType::f32);
  }

 private:
  /// The first element of a key head, from the tile's next parameter.
  Point group_of(Tile& tile) const {
    const auto [batch, head] = tile.indexer().divide(tile.parameter(groups()), sizes_.key_heads);
    return {{batch, 0, head, 0}};
  }

  Point query_at(Tile& tile, const Point& group, const Index& row) const {
    const auto [query, head] = tile.indexer().divide(row, heads());
    Points points{{{group.at[0], query, group.at[2] * heads() + head, 0}}};
    tile.guard(points, query, sizes_.queries);
    return points[0];
  }

  static Points share_of(Tile& tile, const Point& line, Value operand, const Index& lane) {
    return tile.spread({line}, operand.shape(), {3}, lane * kShare, kShare);
  }

  void declare_keyed(KernelWriter& writer, std::string_view name, AttentionOperand which) const {
    const std::span<const Value> operands = problem_.core()->inputs;
    Tile tile(writer, problem_);
    const Point group = group_of(tile);
    const Index lane = tile.parameter(lanes());
    const Index first = tile.parameter(rounds() * keys_per_round() - (tactic_["depth"] - 1) * slots());
    Points points;
    for (const Point& key : tile.spread({group}, operands[kKeys].shape(), {1}, first, tactic_["depth"], slots())) {
      if (which != kBias) append(points, share_of(tile, key, operands[which], lane));
      for (int64_t row = 0; row < rows() && which == kBias; ++row) {
        const Point query = query_at(tile, group, row);
        points.push_back(
            {{query.at[0], query.at[2], query.at[1], key.at[1]}, tile.statements().both(query.guard, key.guard)});
      }
    }
    if (which == kBias && !sizes_.has_bias) {
      std::move(tile).declare_reader(name, DType::f32, Elements(points.size(), {"0"}));
    } else {
      std::move(tile).declare_reader(name, operands[which], points, DType::f32);
    }
  }

  const Problem& problem_;
  AttentionSizes sizes_;
  const Tactic& tactic_;
};

class DecodingFamily final : public Family {
 public:
  std::string_view name() const override { return "decoding_attention"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    const Node* core = problem.core();
    if (!core || !core->op.is<Attention>() || !has_few_queries(*core)) return {};
    std::vector<Candidate> candidates;
    for (const int64_t threads : {128, 256, 512}) {
      for (int64_t splits = 1; splits <= (target.has_dependent_launch() ? kClusterBlocks : 1); splits *= 2) {
        for (const int64_t depth : {2, 4, 8}) {
          const Tactic tactic{std::string(name()), {{"threads", threads}, {"splits", splits}, {"depth", depth}}};
          const Layout layout(problem, tactic);
          const int64_t registers = 32 + kShare * (2 * layout.rows() + depth) + 2 * depth * layout.rows();
          if (layout.shared_bytes() > target.shared_bytes / 2 ||
              registers > std::min<int64_t>(kRegistersPerMultiprocessor / threads, 232)) {
            continue;
          }
          const auto rounds = static_cast<double>(layout.rounds().typical());
          const int64_t merging = 60 * layout.rows() + splits * threads / 4;
          const Work work{.blocks = layout.groups() * splits,
                          .threads = threads,
                          .bytes = operand_bytes(problem),
                          .instructions = 60 + rounds * static_cast<double>(depth * (30 + 32 * layout.rows())) +
                                          static_cast<double>(merging),
                          .round_trips = rounds + (splits > 1 ? 0.7 : 0),
                          .registers = registers};
          candidates.push_back({tactic, estimate_us(work, target)});
        }
      }
    }
    return best(std::move(candidates), 5);
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    const Problem& problem = *choice.problem;
    const AttentionSizes sizes(*problem.core());
    const Layout layout(problem, choice.tactic);

    KernelWriter writer("backends/cuda/attention/decoding.cuh");
    Tactic constants = choice.tactic;
    constants.parameters.insert({{"rows", layout.rows()},
                                 {"heads", layout.heads()},
                                 {"lanes", layout.lanes()},
                                 {"share", kShare},
                                 {"causal", sizes.causal},
                                 {"one_round", layout.rounds() == 1}});
    declare_config(writer, constants);
    layout.declare_readers(writer);
    layout.declare_writer(writer);

    const std::string call = fmt::format(
        "DecodingAttention<Config, Queries, Keys, Values, Biases, Hidden, Writer, Params>(p, {}, {}, {:a}f).run();",
        writer.dim(sizes.queries), writer.dim(sizes.keys),
        static_cast<float>(problem.core()->op.as<Attention>()->scale));
    const int64_t splits = choice.tactic["splits"];
    Launch launch = launch_of("decoding_attention", layout.groups() * splits, choice.tactic["threads"]);
    launch.shared_bytes = static_cast<int>(layout.shared_bytes());
    launch.cluster[0] = static_cast<int>(splits);
    return {std::move(writer).finish(launch, call)};
  }
};

Value cast_without_detour(Builder& b, Value x, DType dtype) {
  if (x.producer<Cast>() && x.operand(0).dtype() == dtype) return x.operand(0);
  const Value narrow = b.cast(x, dtype);
  if (narrow != x) b.notes_of(narrow).storage = dtype;
  return narrow;
}

/// `value` in `dtype` from a concatenation that nothing else reads, if it is a view of one.
Value from_own_concat(Builder& b, Value value, DType dtype) {
  const bool narrows = value.producer<Cast>() && value.operand(0).dtype() == DType::f32 && value.dtype() == dtype;
  if (narrows || is_view(value.node->op)) {
    const Value source = from_own_concat(b, value.operand(0), dtype);
    return !source || narrows ? source : b.add(value.node->op, {source});
  }
  const auto* concat = value.producer<Concat>();
  if (!concat) return {};
  std::vector<Value> parts;  // The extra axis keeps the builder from finding the original again.
  for (const Value part : value.node->inputs) parts.push_back(b.unsqueeze(cast_without_detour(b, part, dtype), 0));
  return b.squeeze(b.concat(parts, static_cast<int>(concat->axis) + 1), 0);
}

}  // namespace

const Family& decoding_attention_family() {
  static const DecodingFamily kFamily;
  return kFamily;
}

bool attention_takes_prologue(const Node& node, int input) {
  if (input == kHiddenScore) return node.inputs[input].producer<Constant>() != nullptr;
  return input != kBias && has_few_queries(node);
}

Graph read_caches_in_parts(const Graph& graph) {
  return rewrite_outside_regions(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
    if (!node.op.is<Attention>() || !has_few_queries(node)) return std::vector<Value>();
    std::vector<Value> operands = passes::to_vector(inputs);
    for (const int which : {kKeys, kValues}) {
      if (const Value own = from_own_concat(b, inputs[which], inputs[which].dtype())) operands[which] = own;
    }
    return b.add_node(node.op, operands);
  });
}

}  // namespace ingot::cuda
