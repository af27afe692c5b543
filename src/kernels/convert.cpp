#include "kernels/convert.hpp"

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace microtile::kernels {
namespace {

namespace T = language;
using Buffers = std::span<const T::Buffer>;

struct Tile {
  int rows;
  int columns;
  int threads = 0;

  std::string constants() const { return fmt::format("tile={}x{}", rows, columns); }
  T::Region of(const T::Buffer& matrices, const std::vector<T::Expr>& origin) const {
    return matrices.slice(origin, {rows, columns});
  }
  /// Declares a grid that covers `matrices`, and returns where this block's tile starts.
  std::vector<T::Expr> cover(const T::Buffer& matrices) const {
    const T::Kernel block(
        {matrices.shape(0), T::ceildiv(matrices.shape(1), rows), T::ceildiv(matrices.shape(2), columns)},
        {.threads = threads});
    return {block[0], block[1] * rows, block[2] * columns};
  }
};

/// A GPU's block keeps its tile in registers; a CPU's prefetcher wants long rows.
Tile tile_for(const Queue& queue) { return queue.target() == Target::cpu ? Tile{16, 1024} : Tile{16, 512}; }

/// Quantizing loads, computes and then stores. Smaller blocks take these turns less in step with each other.
Tile quantizing_tile_for(const Queue& queue) {
  return queue.target() == Target::sm90 ? Tile{8, 512, 128} : tile_for(queue);
}

/// Too little work to fill Hopper lasts as long as one thread's share, so that is a single vector.
Tile widening_tile_for(const Queue& queue, std::int64_t elements) {
  constexpr std::int64_t kMostForShortTiles = 1 << 20;
  return queue.target() == Target::sm90 && elements <= kMostForShortTiles ? Tile{4, 512} : tile_for(queue);
}

/// The CPU reduces the whole of a fragment, also where it lies past an edge, so its tiles fit more closely.
Tile reduction_tile_for(const Queue& queue, std::int64_t rows, std::int64_t columns) {
  if (queue.target() != Target::cpu) return tile_for(queue);
  // One long row streams from memory faster than several short ones.
  if (columns >= 2048) return {1, 4096};
  return rows < 8 ? Tile{1, 1024} : Tile{8, 512};
}

/// The same memory as integers, so that one kernel moves every type of a width and no NaN is touched.
Tensor as_bits(const Tensor& tensor) {
  const int bits = info(tensor.dtype()).bits;
  const DType dtype = bits == 8    ? DType::uint8
                      : bits == 16 ? DType::uint16
                      : bits == 32 ? DType::uint32
                                   : DType::int64;
  return {tensor.data(), dtype, tensor.shape(), tensor.strides(), tensor.device(), tensor.owner()};
}

}  // namespace

void quantize(const Queue& queue, const Tensor& x, const ScaledTensor& q, ScaleRule rule) {
  const Tile tile = quantizing_tile_for(queue);
  const auto body = [=](Buffers buffers) {
    const auto &X = buffers[0], &Q = buffers[1];
    const auto origin = tile.cover(X);
    T::quantize(tile.of(X, origin), Q.at(origin), rule);
  };
  const std::string constants =
      q.format().two_level ? tile.constants() : fmt::format("{} rule={}", tile.constants(), name(rule));
  queue.launch({"quantize", constants, body}, {{"X", x}, {"Q", q}});
}

void dequantize(const Queue& queue, const ScaledTensor& q, const Tensor& out) {
  const Tile tile = widening_tile_for(queue, out.size());
  const auto body = [=](Buffers buffers) {
    const auto &Q = buffers[0], &X = buffers[1];
    const auto origin = tile.cover(X);
    T::dequantize(tile.of(Q, origin), X.at(origin));
  };
  queue.launch({"dequantize", tile.constants(), body}, {{"Q", q}, {"X", out}});
}

void copy(const Queue& queue, const Tensor& src, const Tensor& dst) {
  const Tile tile = tile_for(queue);
  const auto body = [=](Buffers buffers) {
    const auto &Src = buffers[0], &Dst = buffers[1];
    const auto origin = tile.cover(Dst);
    T::copy(tile.of(Src, origin), Dst.at(origin));
  };
  queue.launch({"copy", tile.constants(), body}, {{"Src", as_bits(src)}, {"Dst", as_bits(dst)}});
}

void copy_scales(const Queue& queue, const ScaledTensor& src, const ScaledTensor& dst) {
  // A row of scales is short.
  constexpr Tile tile{32, 256};
  const auto body = [=](Buffers buffers) {
    const auto Src = buffers[0].scales(), Dst = buffers[1].scales();
    const auto origin = tile.cover(Dst);
    T::copy(tile.of(Src, origin), Dst.at(origin));
  };
  queue.launch({"copy_scales", tile.constants(), body}, {{"Src", src}, {"Dst", dst}});
}

void absmax(const Queue& queue, const Tensor& x, const Tensor& largest) {
  // Atomics on one address take turns, so a few blocks walk over all the tiles and each reports once.
  constexpr int kBlocksPerCore = 4;
  const Tile tile = reduction_tile_for(queue, x.shape()[1], x.shape()[2]);
  const auto body = [=](Buffers buffers) {
    const auto &X = buffers[0], &Largest = buffers[1];
    const auto down = T::ceildiv(X.shape(1), tile.rows);
    const auto across = T::ceildiv(X.shape(2), tile.columns);
    const auto num_tiles = X.shape(0) * down * across;
    const auto num_blocks = T::min(num_tiles, T::num_cores() * kBlocksPerCore);
    const T::Kernel block({num_blocks});
    const auto values = T::alloc_fragment({tile.rows, tile.columns}, DType::float32, "values");
    const auto row_max = T::alloc_fragment({tile.rows}, DType::float32, "row_max");
    T::clear(row_max);
    for (const auto& t : T::Serial(block[0], num_tiles, num_blocks)) {
      T::copy(X.at({t / across / down, t / across % down * tile.rows, t % across * tile.columns}), values);
      T::reduce_absmax(values, row_max, {.clear = false});
    }
    // Magnitudes order as their bits do, with NaN above them all.
    for (const auto& [row] : T::Parallel({tile.rows})) {
      T::atomic_max(Largest(0), T::reinterpret(DType::uint32, row_max(row)));
    }
  };
  queue.launch({"absmax", tile.constants(), body}, {{"X", x}, {"Largest", largest}});
}

void tensor_factor(const Queue& queue, const Tensor& largest, const Format& format, const Tensor& factor) {
  const float top = info(format.element).largest * info(format.scale).largest;
  const auto body = [=](Buffers buffers) {
    const auto &Largest = buffers[0], &Factor = buffers[1];
    const T::Kernel block({1});
    for (const auto& [i] : T::Parallel({1})) {
      const auto ratio = T::reinterpret(DType::float32, Largest(i)) / top;
      Factor(i) = T::if_then_else(ratio == 0.0F, 1.0F, ratio);
    }
  };
  queue.launch({"tensor_factor", fmt::format("top={}", top), body},
               {{"Largest", largest}, {"Factor", factor}});
}

}  // namespace microtile::kernels
