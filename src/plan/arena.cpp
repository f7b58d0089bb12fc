#include "plan/arena.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "support/rounding.h"

namespace ingot {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int kMaxAttempts = 16;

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
  std::vector<Tenant> best = tenants;
  int64_t best_size = Range::kUnbounded;
  for (int attempt = 0; attempt < kMaxAttempts && best_size > floor; ++attempt) {
    if (attempt == kMaxAttempts / 2) std::ranges::stable_sort(tenants, std::greater{}, area);
    const int64_t size = place_in_order(tenants, waves);
    if (size < best_size) best = tenants, best_size = size;
    std::ranges::stable_partition(tenants,
                                  [&](const Tenant& tenant) { return tenant.buffer->index + tenant.bytes > floor; });
  }
  program.arena_bytes = place_in_order(best, waves);
  return floor;
}

}  // namespace ingot
