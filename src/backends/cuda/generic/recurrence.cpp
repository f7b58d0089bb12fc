// A RecurrentLoop as one kernel. recurrence.cuh has it.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/recurrent_loop.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"
#include "support/rounding.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kStepBytes = 32, kTileColumns = 16, kTileRows = 8;
constexpr int64_t kMostOwnElements = 4;

struct Division {
  int64_t blocks, threads, rows;
  int64_t exact;  ///< Whether floats keep all their bits.

  void fields(this auto& division, auto&& f) {
    f("blocks", division.blocks), f("threads", division.threads), f("rows", division.rows), f("exact", division.exact);
  }
};

/// What follows from a division: the constants of the same names in recurrence.cuh.
struct Layout : Division {
  Layout(const RecurrentLoop& found, const Division& division)
      : Division(division),
        size(size_of(found.weights().dtype())),
        units(round_up(found.units(), 8 * blocks) / blocks),
        row_tiles(round_up(rows, kTileRows) / kTileRows),
        own(round_up(rows * units, threads) / threads),
        state_pitch(round_up(blocks * units * size, 128) + kStepBytes) {
    const int64_t all_tiles = round_up(found.gates() * units, kTileColumns) / kTileColumns;
    const int64_t all_steps = blocks * units * size / kStepBytes, warps = threads / kWarpSize;
    split = std::gcd(all_steps, floor_power_of_two(std::clamp<int64_t>(warps / all_tiles, 1, 4)));
    across = warps / split;
    tiles = round_up(all_tiles, across) / across;
    steps = all_steps / split;

    const int64_t registers = std::min<int64_t>(kRegistersPerMultiprocessor / threads, 255);
    const int64_t spare = registers - 48 - 20 * own - 4 * std::max<int64_t>(tiles * row_tiles, 4) - 4 * row_tiles;
    held = std::clamp<int64_t>(spare / (exact ? 10 : 4), 1, fragments());
  }

  /// Of a thread: 16 bytes of weights each.
  int64_t fragments() const { return tiles * steps; }
  int64_t working_bytes() const {
    const int64_t sums = split * (kTileColumns * tiles * across + 4) * 4;
    return 16 + kTileRows * row_tiles * (2 * state_pitch + sums) + rows * units * size;
  }
  int64_t shared(const Target& target) const {
    return std::min(fragments() - held, (target.shared_bytes - working_bytes()) / (16 * threads));
  }

  int64_t size, units, row_tiles, own, state_pitch;
  int64_t split, across, tiles, steps, held;
};

Dim sequences(const RecurrentLoop& found) { return product(std::span(found.shape()).first(found.shape().size() - 1)); }
Dim clusters(const RecurrentLoop& found, const Division& division) { return ceil_div(sequences(found), division.rows); }

double estimate_us(const RecurrentLoop& found, const Layout& layout, const Target& target) {
  constexpr double kCyclesPerUs = 1700, kExchangeCycles = 700, kElementCycles = 150;
  const int64_t warps = layout.threads / kWarpSize, streamed = layout.fragments() - layout.held - layout.shared(target);
  const int64_t products = layout.fragments() * layout.row_tiles * (layout.exact ? 3 : 1) * 2;
  const int64_t reading = 2 * layout.steps * layout.row_tiles + 4 * layout.shared(target) + 10 * streamed;
  const double step = kExchangeCycles + kElementCycles * static_cast<double>(layout.own) +
                      static_cast<double>(warps * (std::max(products, reading) + 8));
  const int64_t at_once = std::max<int64_t>(target.multiprocessors * 7 / 8 / layout.blocks, 1);
  const int64_t turns = ceil_div(clusters(found, layout), at_once).typical();
  return static_cast<double>(turns * found.times().typical()) * step / kCyclesPerUs;
}

/// Declares the three structs through which a thread reaches its element of the states.
class CellWriter {
 public:
  CellWriter(KernelWriter& writer, const Problem& problem, const RecurrentLoop& found, const Layout& layout)
      : writer_(writer), problem_(problem), found_(found), layout_(layout) {}

  void declare_initial() const {
    Tile tile(writer_, problem_);
    const Point element = element_of(tile);
    Elements states;
    for (int i = 0; i < found_.loop->carried; ++i)
      append(states, tile.evaluator().evaluate_or(found_.node->inputs[2 + i], {element}, DType::f32));
    std::move(tile).declare_reader("Initial", DType::f32, states);
  }

  void declare_cell() const {
    // A cell is made after the wait, so it may load everything as early as weights: ahead of the step's product.
    Problem ready = problem_;
    for (Operand& input : ready.inputs) input.constant = true;
    Tile tile(writer_, ready);
    const Point element = element_of(tile);
    const Index time = tile.parameter(found_.times());
    const Problem body{found_.loop->body};
    Evaluator inner(writer_, body, tile.statements(), tile.indexer());
    supply_recurring(tile, inner, element);
    supply_captured(tile, inner, time);

    Elements results;
    for (const Output& output : body.group->outputs().subspan(1))
      append(results, inner.evaluate_or(output.value, {element}, DType::f32));
    for (int i = static_cast<int>(found_.loop->carried); i < std::ssize(results); ++i)
      store(tile, i, at_time(element, 0, time), results[i]);
    results.resize(found_.loop->carried);
    std::move(tile).declare_reader("Cell", DType::f32, results);
  }

  void declare_final() const {
    Tile tile(writer_, problem_);
    const Point element = element_of(tile);
    const Elements states = tile.argument(DType::f32, found_.loop->carried);
    for (int i = 0; i < std::ssize(states); ++i) store(tile, i, element, states[i]);
    std::move(tile).declare_action("Final");
  }

 private:
  Point element_of(Tile& tile) const {
    const Shape& shape = found_.shape();
    const int rank = static_cast<int>(shape.size());
    const Index row = tile.parameter(clusters(found_, layout_) * layout_.rows);
    const Points start = tile.spread(Tile::origin(rank), shape, all_axes(rank - 1), row);
    return tile.spread(start, shape, {rank - 1}, tile.parameter(layout_.blocks * layout_.units))[0];
  }

  static Point at_time(Point point, int64_t axis, const Index& time) {
    point.at.insert(point.at.begin() + axis, time);
    return point;
  }

  void store(Tile& tile, int index, const Point& point, const Code& element) const {
    Evaluator& evaluator = tile.evaluator();
    const Value result = found_.node->result(index);
    evaluator.bind(result, {point}, {evaluator.convert(element, DType::f32, result.dtype())});
    evaluator.store(index, {point}, evaluator.evaluate_output(index, {point}));
  }

  /// The sums and the states are the arguments of the cell's function.
  void supply_recurring(Tile& tile, Evaluator& inner, const Point& element) const {
    const Elements sums = tile.argument(DType::f32, found_.gates());
    inner.supply(found_.product->result(), [=, this](const Point& point) {
      return sums.at((point.at.back() - element.at.back()).constant / found_.units());
    });
    const Elements states = tile.argument(DType::f32, found_.loop->carried);
    for (int i = 0; i < std::ssize(states); ++i) {
      const Code state = inner.convert(states[i], DType::f32, found_.state(i).dtype());
      inner.supply(found_.state(i), [=](const Point&) { return state; });
    }
  }

  void supply_captured(Tile& tile, Evaluator& inner, const Index& time) const {
    Evaluator& outer = tile.evaluator();
    const Code iteration{fmt::format("static_cast<long long>({})", tile.indexer().code(time))};
    inner.supply(found_.iteration(), [=](const Point&) { return iteration; });
    for (const Node* node : found_.loop->body->nodes()) {
      if (const Value operand = found_.captured(node->result())) {
        inner.supply(node->result(), [=, &outer](const Point& point) { return outer.evaluate(operand, {point})[0]; });
      }
      // An index that is known to be the time needs no test, which would make the load a late one.
      const auto* gather = node->op.as<Gather>();
      const Value series = gather && node->inputs.size() == 2 ? found_.captured(node->inputs[0]) : Value();
      if (series && node->inputs[1] == found_.iteration() &&
          provably_less_equal(found_.times(), series.shape()[gather->axis])) {
        inner.supply(node->result(), [=, &outer](const Point& point) {
          return outer.evaluate(series, {at_time(point, gather->axis, time)})[0];
        });
      }
    }
  }

  KernelWriter& writer_;
  const Problem& problem_;
  const RecurrentLoop& found_;
  const Layout& layout_;
};

RecurrentLoop loop_of(const Problem& problem) { return RecurrentLoop::match(*problem.core()).value(); }

int weights_input(const Problem& problem) {
  const RecurrentLoop found = loop_of(problem);
  return stored_input(problem, found.captured(found.weights()));
}

class RecurrenceFamily final : public Family {
 public:
  std::string_view name() const override { return "recurrence"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& options) const override {
    if (!problem.core() || !problem.core()->op.is<Loop>()) return {};
    const RecurrentLoop found = loop_of(problem);
    const bool exact = found.weights().dtype() == DType::f32 && (!options.tf32 || found.product->notes.exact);
    std::vector<Candidate> candidates;
    for (const int64_t blocks : {8, 4, 2}) {
      for (const int64_t threads : {256, 512}) {
        for (const int64_t most : {1, 2, 4, 8, 16, 32}) {
          const Layout layout(found, {blocks, threads, even_share(sequences(found).typical(), most), exact});
          if (layout.own > kMostOwnElements || layout.working_bytes() > target.shared_bytes) continue;
          candidates.push_back({tactic_with(layout), estimate_us(found, layout, target)});
        }
      }
    }
    return best(std::move(candidates), 4);
  }

  std::vector<Launch> launches(const Choice& choice, const Target& target) const override {
    const Problem& problem = *choice.problem;
    const RecurrentLoop found = loop_of(problem);
    const Layout layout(found, settings_of<Division>(choice.tactic));

    KernelWriter writer("backends/cuda/generic/recurrence.cuh");
    Tactic constants = choice.tactic;
    constants.parameters.insert({{"units", layout.units},
                                 {"gates", found.gates()},
                                 {"states", found.loop->carried},
                                 {"multiplied", found.multiplied},
                                 {"tiles", layout.tiles},
                                 {"steps", layout.steps},
                                 {"split", layout.split},
                                 {"held", layout.held},
                                 {"shared", layout.shared(target)},
                                 {"state_pitch", layout.state_pitch}});
    declare_config(writer, constants, {{"Element", type_name(found.weights().dtype())}});
    const CellWriter cells(writer, problem, found, layout);
    cells.declare_initial();
    cells.declare_cell();
    cells.declare_final();

    const std::string call =
        fmt::format("Recurrence<Config, Initial, Cell, Final, Params>(p, {}).run({});",
                    writer.pointer(Address::input(weights_input(problem)), DType::u8), writer.dim(found.times()));
    Launch launch = launch_of("recurrence", clusters(found, layout) * layout.blocks, layout.threads);
    launch.shared_bytes = static_cast<int>(layout.working_bytes() + layout.shared(target) * 16 * layout.threads);
    launch.cluster[0] = static_cast<int>(layout.blocks);
    return {std::move(writer).finish(launch, call)};
  }

  bool packs(const Choice& choice, int input) const override { return input == weights_input(*choice.problem); }

  /// A fragment's words go to the upper and the lower of two columns in turn, and take 8 bytes of the depth from each.
  Blob pack(const Choice& choice, int /*input*/, const Tensor& value) const override {
    const RecurrentLoop found = loop_of(*choice.problem);
    const Layout layout(found, settings_of<Division>(choice.tactic));
    const int64_t size = layout.size, width = found.units(), gates = found.gates();
    const int64_t bytes = layout.blocks * layout.fragments() * layout.threads * 16;
    Blob packed = Blob::allocate(bytes);
    std::memset(packed.mutable_data(), 0, bytes);
    for (int64_t byte = 0; byte < bytes; byte += size) {
      const int64_t word = byte / 4 % 4, thread = byte / 16 % layout.threads, fragment = byte / 16 / layout.threads;
      const int64_t lane = thread % kWarpSize, warp = thread / kWarpSize;
      const int64_t step = warp / layout.across * layout.steps + fragment / layout.tiles % layout.steps;
      const int64_t tile = warp % layout.across * layout.tiles + fragment % layout.tiles;
      const int64_t column = tile * kTileColumns + word % 2 * 8 + lane / 4;
      const int64_t from = (step * kStepBytes + lane % 4 * 8 + word / 2 * 4 + byte % 4) / size;
      const int64_t gate = column / layout.units,
                    to = fragment / layout.fragments() * layout.units + column % layout.units;
      if (from >= width || to >= width || gate >= gates) continue;
      std::memcpy(packed.mutable_data() + byte, value.bytes.data() + ((from * gates + gate) * width + to) * size, size);
    }
    return packed;
  }
};

}  // namespace

const Family& recurrence_family() {
  static const RecurrenceFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
