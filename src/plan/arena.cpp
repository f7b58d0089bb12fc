#include "plan/arena.h"

#include <algorithm>
#include <ranges>
#include <vector>

namespace ingot {
namespace {

constexpr int64_t kAlignment = 256;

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
      tenants.push_back({&buffer, (bytes + kAlignment - 1) / kAlignment * kAlignment, wave});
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

}  // namespace

int64_t plan_arena(Program& program) {
  std::vector<Tenant> tenants = find_tenants(program);
  std::ranges::stable_sort(tenants, std::greater{}, &Tenant::bytes);
  std::vector<std::vector<const Tenant*>> living(program.steps.size()), born(program.steps.size());
  for (const Tenant& tenant : tenants) {
    std::vector<const Tenant*> neighbours = living[tenant.first_wave];
    for (int wave = tenant.first_wave + 1; wave <= tenant.last_wave; ++wave) {
      neighbours.insert(neighbours.end(), born[wave].begin(), born[wave].end());
    }
    tenant.buffer->index = first_gap(std::move(neighbours), tenant.bytes);
    program.arena_bytes = std::max(program.arena_bytes, tenant.buffer->index + tenant.bytes);
    born[tenant.first_wave].push_back(&tenant);
    for (int wave = tenant.first_wave; wave <= tenant.last_wave; ++wave) living[wave].push_back(&tenant);
  }
  int64_t peak = 0;
  for (const auto& wave : living)
    peak =
        std::max(peak, std::ranges::fold_left(wave | std::views::transform(&Tenant::bytes), int64_t{0}, std::plus{}));
  return peak;
}

}  // namespace ingot
