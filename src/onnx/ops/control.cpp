#include "network/lowering/control.h"

#include <algorithm>
#include <functional>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "onnx/lower.h"
#include "onnx/operators.h"
#include "onnx/sequence.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;
using Data = std::vector<Datum>;

/// A loop over sequences is unrolled up to this many trips, so that they stay lists.
constexpr int64_t kMaxUnrolled = 128;

Data joined(Data first, std::span<const Datum> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<Value> values_in(std::span<const Datum> data) {
  std::vector<Value> values;
  for (const Datum& datum : data) {
    if (datum.tensor) values.push_back(datum.tensor);
    if (datum.sequence) values.insert(values.end(), datum.sequence->values.begin(), datum.sequence->values.end());
  }
  return values;
}

/// Data like `model`, of the first of `values`, which are taken off.
Data rebuilt(std::span<const Datum> model, std::span<const Value>& values) {
  const auto take = [&] { return std::exchange(values, values.subspan(1)).front(); };
  Data data(model.begin(), model.end());
  for (Datum& datum : data) {
    if (datum.tensor) datum.tensor = take();
    if (!datum.sequence) continue;
    auto sequence = std::make_shared<Sequence>(*datum.sequence);
    std::ranges::generate(sequence->values, take);
    datum.sequence = sequence;
  }
  return data;
}

/// The one form in which data leave both branches of an If, or enter and leave the body of a Loop.
/// It is learnt from what passes: when a sequence does not fit it, it widens, and the regions are built again.
class Passage {
 public:
  /// Packs the sequences.
  Data pass(Builder& b, Data data) {
    if (!is_used_) {
      model_ = data;
      for (const Datum& datum : data) forms_.push_back(datum.sequence ? datum.sequence->form() : std::nullopt);
      is_used_ = true;
    }
    require(data.size() == model_.size(), "subgraphs pass on {} values here and {} there", data.size(), model_.size());
    for (size_t i = 0; i < data.size(); ++i) {
      if (!data[i].tensor != !model_[i].tensor || !data[i].sequence != !model_[i].sequence) {
        unsupported("whether value {} is a tensor, a sequence or empty must be known when the engine is built", i);
      }
      if (!data[i].sequence) continue;
      const std::optional<ItemForm> form = merge(forms_[i], data[i].sequence->form());
      if (std::exchange(forms_[i], form) != form) throw Widened();
      if (form) data[i] = std::make_shared<const Sequence>(data[i].sequence->packed(b, *form));
    }
    return model_ = data;
  }

  Data unpack(std::span<const Value>& values) const { return rebuilt(model_, values); }

  /// Calls `build` until the form is settled.
  static Data settle(const std::function<Data()>& build) {
    while (true) {
      try {
        return build();
      } catch (const Widened&) {
        continue;
      }
    }
  }

 private:
  struct Widened : std::exception {};

  bool is_used_ = false;
  Data model_;  ///< Only its structure counts: the values may be those of a region that is gone.
  std::vector<std::optional<ItemForm>> forms_;
};

/// Maps the iteration's number, the carried data and the captured ones to (condition, carried..., items...).
using Step = std::function<Data(Builder& b, Expr iteration, const Data& carried, const Data& captured)>;

Data checked_step(const Step& step, Builder& b, Value iteration, const Data& carried, const Data& captured) {
  Data results = step(b, b(iteration), carried, captured);
  require(results.size() > carried.size(), "the body has too few outputs for {} carried values", carried.size());
  for (size_t i = 0; i < results.size(); ++i) {
    require(results[i].tensor || (i > 0 && i <= carried.size()), "output {} of the body must be a tensor", i);
  }
  return results;
}

/// Nothing, unless the trips are few and the condition is known to hold in all.
std::optional<Data> unrolled(Builder& b, Value limit, Value condition, Data carried, const Data& captured,
                             const Step& step) {
  const std::optional<Tensor> known = limit ? constant_value(as_scalar(b(limit))) : std::nullopt;
  const int64_t trips = known ? known->to_integers()[0] : 0;
  if (trips < 1 || trips > kMaxUnrolled) return std::nullopt;
  std::vector<std::vector<Value>> items;
  for (int64_t trip = 0; trip < trips; ++trip) {
    if (condition && known_truth(b(condition)) != true) return std::nullopt;
    const Data results = checked_step(step, b, b.dim_value(trip), carried, captured);
    condition = results[0].tensor;
    std::copy_n(results.begin() + 1, carried.size(), carried.begin());
    items.resize(results.size() - 1 - carried.size());
    for (size_t i = 0; i < items.size(); ++i) items[i].push_back(results[1 + carried.size() + i].tensor);
  }
  for (const std::vector<Value>& parts : items) carried.emplace_back(stack(b, parts, 0));
  return carried;
}

/// lowering::loop, for data that may be sequences.
Data iterate(Builder& b, Value limit, Value condition, const Data& carried, const Data& captured, const Step& step) {
  if (!std::ranges::all_of(joined(carried, captured), [](const Datum& datum) { return !datum.sequence; })) {
    if (auto results = unrolled(b, limit, condition, carried, captured, step)) return *std::move(results);
  }
  Passage passage;
  const RegionBody body = [&](Builder& inner, std::span<const Value> arguments) {
    std::span<const Value> rest = arguments.subspan(1);
    const Data current = passage.unpack(rest);
    Data results = checked_step(step, inner, arguments[0], current, rebuilt(captured, rest));
    const std::span<Datum> next = std::span(results).subspan(1, carried.size());
    std::ranges::copy(passage.pass(inner, {next.begin(), next.end()}), next.begin());
    return values_in(results);
  };
  return Passage::settle([&] {
    const std::vector<Value> results =
        loop(b, limit, condition, values_in(passage.pass(b, carried)), values_in(captured), body);
    std::span<const Value> rest = results;
    Data data = passage.unpack(rest);
    data.insert(data.end(), rest.begin(), rest.end());
    return data;
  });
}

Results conditional(const Context& n) {
  if (const auto known = known_truth(n.input(0))) {
    return lower_subgraph(n, n.b, n.graph(*known ? "then_branch" : "else_branch"), {}, n.captures);
  }
  Passage passage;
  const auto body = [&](const GraphDef& graph) -> RegionBody {
    return [&](Builder& inner, std::span<const Value> arguments) {
      return values_in(passage.pass(inner, lower_subgraph(n, inner, graph, {}, rebuilt(n.captures, arguments))));
    };
  };
  return Passage::settle([&] {
    const std::vector<Value> results =
        branch(n.input(0), values_in(n.captures), body(n.graph("then_branch")), body(n.graph("else_branch")));
    std::span<const Value> rest = results;
    return passage.unpack(rest);
  });
}

Results repeat(const Context& n) {
  const GraphDef& body = n.graph("body");
  require(n.inputs.size() >= 2 && body.inputs.size() == n.inputs.size(), "the body's inputs do not match the node's");
  const Step step = [&](Builder& b, Expr iteration, const Data& carried, const Data& captured) {
    // Some exporters declare these two as vectors.
    const auto as_declared = [&](Value scalar, int i) {
      return b.reshape(scalar, Shape(body.inputs[i].extents.value_or(Ints{}).size(), 1));
    };
    const Data counters = {as_declared(iteration, 0), as_declared(b.scalar(DType::boolean, 1), 1)};
    return lower_subgraph(n, b, body, joined(counters, carried), captured);
  };
  return iterate(n.b, n.optional(0), n.optional(1), joined({}, n.inputs.subspan(2)), joined({}, n.captures), step);
}

/// Entry i of a list that may be absent, in which case all are 0.
int64_t entry(const Context& n, std::string_view list, size_t i) {
  const Ints entries = n.integers(list);
  require(entries.empty() || i < entries.size(), "'{}' is too short", list);
  return entries.empty() ? 0 : entries[i];
}

/// Takes `count` data off the end.
Data split_off(Data& data, size_t count) {
  Data tail(data.end() - static_cast<ptrdiff_t>(count), data.end());
  data.resize(data.size() - count);
  return tail;
}

/// Scan as opset 9 has it, on `inputs`, which are tensors.
Data scan_once(const Context& n, Builder& b, Data inputs, const Data& captures) {
  const size_t count = n.count("num_scan_inputs");
  require(count <= inputs.size(), "it has fewer inputs than 'num_scan_inputs' says");
  Data scanned = split_off(inputs, count);
  for (size_t i = 0; i < count; ++i) {
    const Expr x =
        b.move_axis(scanned[i].tensor, resolve_axis(entry(n, "scan_input_axes", i), scanned[i].tensor.rank()), 0);
    scanned[i] = entry(n, n.node.opset < 9 ? "directions" : "scan_input_directions", i) != 0 ? reverse(x, 0) : x;
    b.require_equal(x.shape()[0], scanned[0].tensor.shape()[0], "the scanned inputs must be equally long");
  }
  const Step step = [&](Builder& inner, Expr iteration, const Data& state, Data captured) {
    Data arguments = state;
    for (const Datum& whole : split_off(captured, count))
      arguments.emplace_back(inner.gather(whole.tensor, iteration, 0));
    return joined({inner.scalar(DType::boolean, 1)}, lower_subgraph(n, inner, n.graph("body"), arguments, captured));
  };
  Data results = iterate(b, b.dim_value(scanned[0].tensor.shape()[0]), {}, inputs, joined(captures, scanned), step);
  for (size_t i = 0; inputs.size() + i < results.size(); ++i) {
    Datum& result = results[inputs.size() + i];
    const Expr y = entry(n, "scan_output_directions", i) != 0 ? reverse(b(result.tensor), 0) : b(result.tensor);
    result = b.move_axis(y, 0, resolve_axis(entry(n, "scan_output_axes", i), y.rank()));
  }
  return results;
}

Results scan(const Context& n) {
  if (n.node.opset >= 9) return scan_once(n, n.b, Results(n.tensors()), joined({}, n.captures));
  // Opset 8 scans each sample of a batch by itself.
  if (n.has(0)) unsupported("Scan's 'sequence_lens' is not supported; convert the model to opset 9");
  require_min_rank(n.input(1), 1, "input 1");
  Data batched;
  for (size_t i = 1; i < n.inputs.size(); ++i) batched.emplace_back(n.input(i));
  const Step step = [&](Builder& b, Expr sample, const Data& /*carried*/, Data captured) {
    Data inputs = split_off(captured, batched.size());
    for (Datum& input : inputs) input = b.gather(input.tensor, sample, 0);
    return joined({b.scalar(DType::boolean, 1)}, scan_once(n, b, inputs, captured));
  };
  return iterate(n.b, n.b.dim_value(n.input(1).shape()[0]), {}, {}, joined(joined({}, n.captures), batched), step);
}

Results sequence_map(const Context& n) {
  const GraphDef& body = n.graph("body");
  const Step step = [&](Builder& b, Expr iteration, const Data& so_far, Data captured) {
    Data arguments = split_off(captured, n.inputs.size());
    for (Datum& argument : arguments) {
      if (argument.sequence) argument = argument.sequence->at(iteration);
    }
    Data results = {b.scalar(DType::boolean, 1)};
    for (const Datum& item : lower_subgraph(n, b, body, arguments, captured)) {
      require(static_cast<bool>(item.tensor), "the body's outputs must be tensors");
      const Sequence& earlier = *so_far[results.size() - 1].sequence;
      results.emplace_back(
          std::make_shared<const Sequence>(earlier.inserted(b.dim_value(earlier.length()), item.tensor)));
    }
    return results;
  };
  const Data empty(body.outputs.size(), Datum(std::make_shared<const Sequence>()));
  if (n.sequence(0).length() == 0) return empty;
  return iterate(n.b, n.b.dim_value(n.sequence(0).length()), {}, empty, joined(joined({}, n.captures), n.inputs), step);
}

}  // namespace

Family control_operators() {
  return {"Control flow",
          {
              {"If", conditional, "else_branch then_branch",
               "Branches may differ in rank only where shapes decide between them"},
              {"Loop", repeat, "body", "Carried tensors may change extents, but not rank"},
              {"Scan", scan,
               "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
               "scan_output_directions",
               "Without opset 8's sequence_lens"},
              {"SequenceMap", sequence_map, "body"},
          }};
}

}  // namespace ingot::onnx
