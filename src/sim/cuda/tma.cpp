// The tensor memory accelerator, in its tiled mode with bytes as elements.
#include <fmt/ranges.h>

#include <cstring>
#include <limits>

#include "sim/cuda/machine.hpp"

namespace microtile::sim::cuda {
namespace {

constexpr int kChunkBytes = 16;
constexpr int kTileAlignment = 128;
constexpr Operation kRead{Effect::read, "reads it by TMA", true};
constexpr Operation kWrite{Effect::write, "writes it by TMA", true};

const TiledMap& map_of(Thread& thread, const Box& box, std::int64_t tile_offset) {
  const TiledMap& map = thread.cluster.launch.tensor_maps.at(box.map);
  if (box.rank != map.rank)
    fail(thread.place, "descriptor out of range: {} coordinates for a tensor map of rank {}", box.rank,
         map.rank);
  if (box.at[0] % kChunkBytes != 0) {
    fail(thread.place, "misaligned access to {}: a box must start on a multiple of {} bytes, got byte {}",
         thread.cluster.launch.global.name_at(thread.place, reinterpret_cast<std::uintptr_t>(map.address)),
         kChunkBytes, box.at[0]);
  }
  if (tile_offset % kTileAlignment != 0) {
    fail(thread.place, "misaligned access to {}: a box must start on a multiple of {} bytes",
         thread.block.shared.map().describe(tile_offset), kTileAlignment);
  }
  return map;
}

int bytes_of(const TiledMap& map) {
  return static_cast<int>(map.box[0] * map.box[1] * map.box[2] * map.box[3]);
}

/// Calls `visit` for each 16 bytes of a box, with their place in shared memory, their address in the array,
/// and how many of them are inside the array.
template <class Visit>
void for_each_chunk(const TiledMap& map, const Box& box, std::int64_t tile_offset, const Visit& visit) {
  const int row_bytes = static_cast<int>(map.box[0]);
  const int pitch = map.swizzle_bytes != 0 ? map.swizzle_bytes : row_bytes;
  for (int row = 0; row < bytes_of(map) / row_bytes; ++row) {
    auto address = reinterpret_cast<std::uint64_t>(map.address);
    bool is_inside = true;
    for (int axis = 1, rest = row; axis < map.rank; rest /= static_cast<int>(map.box[axis++])) {
      const auto index = static_cast<std::uint64_t>(std::int64_t{box.at[axis]} + rest % map.box[axis]);
      is_inside = is_inside && index < map.shape[axis];
      address += index * map.strides[axis - 1];
    }
    for (int byte = 0; byte < row_bytes; byte += kChunkBytes) {
      const auto column = static_cast<std::uint64_t>(std::int64_t{box.at[0]} + byte);
      const std::uint64_t inside = is_inside && column < map.shape[0]
                                       ? std::min<std::uint64_t>(map.shape[0] - column, kChunkBytes)
                                       : 0;
      visit(swizzle(tile_offset + row * pitch + byte, std::max(map.swizzle_bytes, kChunkBytes)),
            address + column, static_cast<int>(inside));
    }
  }
}

void load_into(Thread& thread, Block& block, std::int64_t offset, const Box& box, std::int64_t barrier) {
  const TiledMap& map = map_of(thread, box, offset);
  const Stamp stamp = barrier_for_transfer(thread, block, barrier).completion();
  for_each_chunk(map, box, offset, [&](std::int64_t place, std::uint64_t address, int inside) {
    std::uint8_t* to = block.shared.access({kWrite, thread, stamp}, place, kChunkBytes, kChunkBytes);
    std::memset(to, 0, kChunkBytes);
    if (inside > 0) std::memcpy(to, reach_global(thread, kRead, stamp, address, inside, kChunkBytes), inside);
  });
  complete_bytes(thread, block, barrier, bytes_of(map));
}

}  // namespace

void check_tensor_map(const TiledMap& map, const std::string& array) {
  const auto require = [&](bool holds, std::string_view rule, const auto& values, int count) {
    if (holds) return;
    fail({}, "descriptor out of range: in the tensor map of {}, {}, got {}", array, rule,
         fmt::join(values.begin(), values.begin() + count, ", "));
  };
  const auto address = reinterpret_cast<std::uintptr_t>(map.address);
  require(map.rank >= 2, "the rank must be at least 2", std::array{map.rank}, 1);
  require(address % kChunkBytes == 0, "the address modulo 16 must be 0", std::array{address % kChunkBytes},
          1);
  for (int axis = 0; axis < ir::kMaxRank; ++axis) {
    require(map.box[axis] >= 1 && map.box[axis] <= (axis < map.rank ? 256 : 1),
            "each side of the box must be 1 to 256", map.box, ir::kMaxRank);
    if (axis >= map.rank) continue;
    require(map.shape[axis] >= 1 && map.shape[axis] <= std::uint64_t{1} << 32, "each size must be 1 to 2^32",
            map.shape, map.rank);
    require(axis == 0 ||
                (map.strides[axis - 1] % kChunkBytes == 0 && map.strides[axis - 1] < std::uint64_t{1} << 40),
            "each stride must be a multiple of 16 bytes below 2^40", map.strides, map.rank - 1);
  }
  require(map.box[0] % kChunkBytes == 0, "the box must be a multiple of 16 bytes wide", map.box, 1);
  require(ir::contains(std::array{0, 32, 64, 128}, map.swizzle_bytes),
          "a swizzle must span 32, 64 or 128 bytes", std::array{map.swizzle_bytes}, 1);
  require(map.swizzle_bytes == 0 || static_cast<int>(map.box[0]) <= map.swizzle_bytes,
          "the box must be no wider than its swizzle", map.box, 1);
}

void tma_load(Thread& thread, unsigned to, const Box* box, unsigned barrier, unsigned blocks) {
  const std::int64_t offset = own_offset(thread, to);
  const std::int64_t barrier_offset = own_offset(thread, barrier);
  if (blocks == 0) return load_into(thread, thread.block, offset, *box, barrier_offset);
  if (blocks >> thread.cluster.blocks.size() != 0)
    fail(thread.place, "out of range: multicast to blocks {:#b} of a cluster of {}", blocks,
         thread.cluster.blocks.size());
  for (Block& block : thread.cluster.blocks) {
    if ((blocks >> block.rank & 1) != 0) load_into(thread, block, offset, *box, barrier_offset);
  }
}

void tma_store(Thread& thread, unsigned from, const Box* box) {
  const std::int64_t offset = own_offset(thread, from);
  const TiledMap& map = map_of(thread, *box, offset);
  const std::span origin(box->at, box->rank);
  if (*std::min_element(origin.begin(), origin.end()) < 0)
    fail(thread.place, "out of range: a TMA store needs coordinates that are not negative, got {}",
         fmt::join(origin, ", "));
  const Stamp reading = thread.queue(thread.stores).issue(thread.place.line);
  // A wait is only for the reading. The array is not known to be written before the kernel ends.
  const Stamp writing{reading.track, std::numeric_limits<std::uint32_t>::max()};
  for_each_chunk(map, *box, offset, [&](std::int64_t place, std::uint64_t address, int inside) {
    if (inside == 0) return;
    const std::uint8_t* bytes =
        thread.block.shared.access({kRead, thread, reading}, place, inside, kChunkBytes);
    std::memcpy(reach_global(thread, kWrite, writing, address, inside, kChunkBytes), bytes, inside);
  });
}

void commit_stores(Thread& thread) { thread.queue(thread.stores).commit(); }

void wait_for_stores(Thread& thread, int pending) { thread.queue(thread.stores).wait(thread, pending); }

}  // namespace microtile::sim::cuda
