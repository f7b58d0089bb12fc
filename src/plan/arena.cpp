#include "plan/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <vector>

#include "support/rounding.h"

namespace ingot {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int kMaxAttempts = 16;
/// An attempt takes as long as the tenants' lifetimes add up to. All attempts together may take this long.
constexpr int64_t kSearchBudget = int64_t{1} << 21;

/// A bound above this says more about loose ranges than about the tensor.
constexpr int64_t kLargestBoundedBytes = int64_t{16} << 30;

struct Tenant {
  Buffer* buffer;
  int64_t bytes;
  int first_wave, last_wave;
};

std::vector<Tenant> find_tenants(Program& program) {
  std::vector<Tenant> tenants;
  std::vector<int> tenant_of(program.buffers.size(), -1);
  int wave = -1;
  auto touch = [&](const Location& location) {
    if (location.buffer < 0) return;
    Buffer& buffer = program.buffers[location.buffer];
    if (buffer.kind != Buffer::Kind::arena) return;
    const int64_t bytes = buffer.bytes.range().max;
    if (bytes > kLargestBoundedBytes && !buffer.bytes.is_constant()) {
      buffer.kind = Buffer::Kind::dynamic;
      return;
    }
    int& index = tenant_of[location.buffer];
    if (index < 0) {
      index = static_cast<int>(tenants.size());
      tenants.push_back({&buffer, round_up(bytes, kAlignment), wave});
    }
    tenants[index].last_wave = wave;
  };
  for (const Step& step : program.steps) {
    wave += !step.ordering.joins_wave;
    std::ranges::for_each(step.inputs, touch);
    std::ranges::for_each(step.outputs, touch);
    touch(step.workspace);
  }
  return tenants;
}

/// The lowest offset at which `bytes` fit between the neighbours.
int64_t first_gap(std::vector<const Tenant*> neighbours, int64_t bytes) {
  std::ranges::sort(neighbours, {}, [](const Tenant* tenant) { return tenant->buffer->index; });
  int64_t offset = 0;
  for (const Tenant* neighbour : neighbours) {
    if (offset + bytes <= neighbour->buffer->index) break;
    offset = std::max(offset, neighbour->buffer->index + neighbour->bytes);
  }
  return offset;
}

/// Gives each tenant in turn the lowest offset that is free throughout its life. Returns the arena's size.
int64_t place_in_order(std::span<const Tenant> tenants, size_t waves) {
  int64_t size = 0;
  std::vector<std::vector<const Tenant*>> living(waves), born(waves);
  for (const Tenant& tenant : tenants) {
    std::vector<const Tenant*> neighbours = living[tenant.first_wave];
    for (int wave = tenant.first_wave + 1; wave <= tenant.last_wave; ++wave) {
      neighbours.insert(neighbours.end(), born[wave].begin(), born[wave].end());
    }
    tenant.buffer->index = first_gap(std::move(neighbours), tenant.bytes);
    size = std::max(size, tenant.buffer->index + tenant.bytes);
    born[tenant.first_wave].push_back(&tenant);
    for (int wave = tenant.first_wave; wave <= tenant.last_wave; ++wave) living[wave].push_back(&tenant);
  }
  return size;
}

/// Hands out and takes back parts of an arena that grows as it must.
class FreeList {
 public:
  int64_t size() const { return size_; }

  /// From the smallest gap that fits.
  int64_t take(int64_t bytes) {
    const auto fit = by_length_.lower_bound({bytes, 0});
    if (fit != by_length_.end()) {
      const auto [length, offset] = *fit;
      remove(offset);
      add(offset + bytes, length - bytes);
      return offset;
    }
    const int64_t offset = absorb_gap_before(size_);
    size_ = offset + bytes;
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    const int64_t end = offset + bytes + (gaps_.contains(offset + bytes) ? remove(offset + bytes) : 0);
    const int64_t begin = absorb_gap_before(offset);
    add(begin, end - begin);
  }

 private:
  void add(int64_t offset, int64_t length) {
    if (length == 0) return;
    gaps_[offset] = length;
    by_length_.emplace(length, offset);
  }

  /// Returns the gap's length.
  int64_t remove(int64_t offset) {
    const int64_t length = gaps_.extract(offset).mapped();
    by_length_.erase({length, offset});
    return length;
  }

  /// Removes the gap that ends at `end`, if there is one, and returns where it began.
  int64_t absorb_gap_before(int64_t end) {
    const auto next = gaps_.lower_bound(end);
    if (next == gaps_.begin()) return end;
    const auto [offset, length] = *std::prev(next);
    return offset + length == end ? end - remove(offset) : end;
  }

  int64_t size_ = 0;
  std::map<int64_t, int64_t> gaps_;  ///< Lengths by offset.
  std::set<std::pair<int64_t, int64_t>> by_length_;
};

/// Places tenants as a heap would, in the order of their births. Less tight, but quick however many live at once.
int64_t place_as_born(std::span<const Tenant> tenants, size_t waves) {
  std::vector<std::vector<const Tenant*>> born(waves), dying(waves);
  for (const Tenant& tenant : tenants) {
    if (tenant.bytes == 0) continue;
    born[tenant.first_wave].push_back(&tenant);
    dying[tenant.last_wave].push_back(&tenant);
  }
  FreeList arena;
  for (size_t wave = 0; wave < waves; ++wave) {
    for (const Tenant* tenant : born[wave]) tenant->buffer->index = arena.take(tenant->bytes);
    for (const Tenant* tenant : dying[wave]) arena.give_back(tenant->buffer->index, tenant->bytes);
  }
  return arena.size();
}

/// About how many steps place_in_order takes.
int64_t search_cost(std::span<const Tenant> tenants) {
  int64_t cost = 1;
  for (const Tenant& tenant : tenants) cost += tenant.last_wave - tenant.first_wave + 1;
  return cost;
}

int64_t most_live_bytes(std::span<const Tenant> tenants, size_t waves) {
  std::vector<int64_t> change(waves + 1);
  for (const Tenant& tenant : tenants) {
    change[tenant.first_wave] += tenant.bytes;
    change[tenant.last_wave + 1] -= tenant.bytes;
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

}  // namespace

int64_t plan_arena(Program& program) {
  std::vector<Tenant> tenants = find_tenants(program);
  const size_t waves = program.steps.size();
  const int64_t floor = most_live_bytes(tenants, waves);

  // Largest first is usually perfect. Where it is not, bytes times lifetime often is, and failing that a tenant that
  // ended up on top gets an earlier turn.
  auto area = [](const Tenant& tenant) { return tenant.bytes * (tenant.last_wave - tenant.first_wave + 1); };
  std::ranges::stable_sort(tenants, std::greater{}, &Tenant::bytes);
  const std::vector<Tenant> by_size = tenants;
  std::vector<Tenant> best;
  int64_t best_size = Range::kUnbounded;
  const int64_t attempts = std::min<int64_t>(kMaxAttempts, kSearchBudget / search_cost(tenants));
  for (int attempt = 0; attempt < attempts && best_size > floor; ++attempt) {
    if (attempt == (attempts + 1) / 2) std::ranges::stable_sort(tenants, std::greater{}, area);
    const int64_t size = place_in_order(tenants, waves);
    if (size < best_size) best = tenants, best_size = size;
    std::ranges::stable_partition(tenants,
                                  [&](const Tenant& tenant) { return tenant.buffer->index + tenant.bytes > floor; });
  }
  program.arena_bytes = place_as_born(by_size, waves);
  if (best_size <= program.arena_bytes) program.arena_bytes = place_in_order(best, waves);
  return floor;
}

}  // namespace ingot
