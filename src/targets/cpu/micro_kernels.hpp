// The precompiled inner loops that serve every tile program: one set for each instruction set. Pointers to
// bytes and to void may have any alignment.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "microtile/types.hpp"

namespace microtile::cpu {

/// Micro-kernels walk along a row this many elements at a time: whole bytes and whole blocks of every type.
constexpr int kGroup = 32;
/// The most rows of a strip that Decoder::dot takes.
constexpr int kDotRows = 4;

constexpr std::int64_t packed_bytes(std::int64_t elements, int bits) { return ceildiv(elements * bits, 8); }

/// Rows of adjacent packed elements, `stride` bytes apart.
struct Rows {
  std::uint8_t* data = nullptr;
  std::int64_t stride = 0;

  std::uint8_t* operator[](std::int64_t row) const { return data + row * stride; }
};

/// The part of a float32 tile that a product is added to.
struct Accumulator {
  float* data;
  std::int64_t stride;
  int rows;
  int columns;

  Accumulator part(int row, int num_rows, int column, int num_columns) const {
    return {data + row * stride + column, stride, num_rows, num_columns};
  }
};

/// Reads one real or scaled type, giving element times scale in float32. A plain type ignores `scales`.
class Decoder {
 public:
  virtual ~Decoder() = default;

  virtual std::string_view name() const = 0;
  virtual void decode(const std::uint8_t* codes, const std::uint8_t* scales, int count,
                      void* values) const = 0;
  /// Reorders [num_rows, depth] as `dot` reads it. `depth` is in whole groups.
  virtual void arrange(const float* rows, int num_rows, int depth, float* strip) const = 0;
  /// acc[i, j] += the product of row i of an arranged strip and row j of `codes`, which is decoded in
  /// registers. No sum depends on the size of `acc`.
  virtual void dot(const float* strip, Rows codes, Rows scales, int depth, Accumulator acc) const = 0;
  /// A faster `dot` for one row, which adds in another order.
  virtual void dot_row(const float* strip, Rows codes, Rows scales, int depth, Accumulator acc) const = 0;
};

class MicroKernels {
 public:
  virtual ~MicroKernels() = default;

  virtual std::string_view name() const = 0;
  virtual std::shared_ptr<const Decoder> decoder(Type type) const = 0;

  /// Casts to a real type. A code under 8 bits takes a byte of its own.
  virtual void encode(DType dtype, const float* values, int count, void* codes) const = 0;
  /// Packs one code from each byte into `packed_bytes(count, bits)`. They fill whole bytes.
  virtual void pack(int bits, const std::uint8_t* codes, int count, std::uint8_t* packed) const = 0;
  /// Chooses each block's scale and divides its values by it, so that encoding them completes a quantization.
  virtual void normalize(const Format& format, ScaleRule rule, float factor, float* values, int num_blocks,
                         std::uint8_t* scales) const = 0;
  /// Multiplies each block of `block` values by a number of its own.
  virtual void rescale(int block, const float* multipliers, int num_blocks, float* values) const = 0;

  /// The largest accumulator that `multiply` takes.
  virtual int strip_rows() const = 0;
  virtual int panel_columns() const = 0;
  /// Turns [panel_columns, depth] into [depth, panel_columns]. `depth` is in whole groups.
  virtual void transpose(const float* rows, int depth, float* panel) const = 0;
  /// acc += strip * panel, for [acc.rows, depth] and [depth, panel_columns]. No sum depends on the size of
  /// `acc`.
  virtual void multiply(const float* strip, const float* panel, int depth, Accumulator acc) const = 0;
};

// Each set, or null where this processor lacks its instructions.
const MicroKernels* avx2_kernels();
const MicroKernels* portable_kernels();

/// The set that the environment variable MICROTILE_CPU names, or else the fastest.
const MicroKernels& select_micro_kernels();

}  // namespace microtile::cpu
