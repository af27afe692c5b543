// The instructions in which a whole warp loads or multiplies matrices.
#include <cstring>

#include "sim/cuda/machine.hpp"
#include "sim/cuda/warp_mma.hpp"

namespace microtile::sim::cuda {
namespace {

constexpr int kRowBytes = 16;
constexpr Operation kLoad{Effect::read, "reads it by ldmatrix"};

}  // namespace

void load_matrices(Thread& thread, unsigned* words, unsigned row, bool turned) {
  const std::int64_t offset = own_offset(thread, row);
  Warp& warp = thread.warp();
  const int lane = thread.index % kWarpSize;
  auto& rows = warp.matrix_rows[warp.exchanges % 2];
  std::memcpy(rows[lane].data(),
              thread.block.shared.access({kLoad, thread, thread.now}, offset, kRowBytes, kRowBytes),
              kRowBytes);
  warp.meeting.join_in_step(thread.scheduler(), kWarpSize, "ldmatrix", [&](auto) { ++warp.exchanges; });
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto at = [&](int line, int column) -> unsigned {
      return turned ? rows[8 * matrix + column][line] : rows[8 * matrix + line][column];
    };
    words[matrix] = at(lane / 4, 2 * (lane % 4)) | at(lane / 4, 2 * (lane % 4) + 1) << 16;
  }
}

void warp_mma(Thread& thread, const WarpMma* operands) {
  // Taking the address of an unwritten sum counts as reading it.
  thread.registers.settle();
  Warp& warp = thread.warp();
  warp.multiplying[thread.index % kWarpSize] = operands;
  warp.meeting.join_in_step(thread.scheduler(), kWarpSize, "mma.sync",
                            [&](auto) { multiply_in_warp(thread.place, warp.multiplying); });
}

}  // namespace microtile::sim::cuda
