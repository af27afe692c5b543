// The precompiled inner loops that serve every tile program: one set for each instruction set. Pointers to
// bytes and to void may have any alignment.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "microtile/types.hpp"

namespace microtile::cpu {

/// Micro-kernels walk along a row this many elements at a time: whole bytes and whole blocks of every type.
constexpr int kGroup = 32;
constexpr int kCacheLine = 64;

constexpr std::int64_t packed_bytes(std::int64_t elements, int bits) { return ceildiv(elements * bits, 8); }

/// Rows of adjacent packed elements, `stride` bytes apart.
struct Rows {
  std::uint8_t* data = nullptr;
  std::int64_t stride = 0;

  std::uint8_t* operator[](std::int64_t row) const { return data + row * stride; }
};

/// A plain type ignores `scales`.
struct CodedRows {
  Rows codes;
  Rows scales;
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
};

/// Adds `a` times the transpose of `b` to an accumulator, in a form of its own. No sum depends on how many
/// rows or columns a call takes. Depths are in whole groups. Strips and panels start on a cache line.
class Product {
 public:
  /// What one call takes: at most these rows of `a` and of `b`, and a depth in this range.
  struct Limits {
    int rows;
    int columns;
    int min_depth;
    int max_depth;
  };

  virtual ~Product() = default;

  virtual std::string describe() const = 0;
  virtual Limits limits() const = 0;
  virtual std::int64_t strip_bytes(int depth) const = 0;
  virtual void make_strip(CodedRows a, int num_rows, int depth, std::uint8_t* strip) const = 0;
};

/// For few rows of `a`: each row of `b` is decoded in registers and used at once.
class DotProduct : public Product {
 public:
  virtual void multiply(const std::uint8_t* strip, CodedRows b, int depth, Accumulator acc) const = 0;
};

/// For many: rows of `b` are decoded once, into the columns of a panel.
class PanelProduct : public Product {
 public:
  virtual std::int64_t panel_bytes(int depth) const = 0;
  /// Reads all of `limits().columns` rows.
  virtual void make_panel(CodedRows b, int depth, std::uint8_t* panel) const = 0;
  virtual void multiply(const std::uint8_t* strip, const std::uint8_t* panel, int depth,
                        Accumulator acc) const = 0;
};

using AnyProduct = std::variant<std::shared_ptr<const DotProduct>, std::shared_ptr<const PanelProduct>>;

struct Quantization {
  const Format& format;
  ScaleRule rule;
  float factor;
};

class MicroKernels {
 public:
  virtual ~MicroKernels() = default;

  virtual std::string_view name() const = 0;
  virtual std::shared_ptr<const Decoder> decoder(Type type) const = 0;
  /// The fastest for a tile of `a` of this shape. Products add in different orders, so nothing else may sway
  /// the choice.
  virtual AnyProduct product(Type a, Type b, int rows, int depth) const = 0;

  /// Casts to a real type. A code under 8 bits takes a byte of its own.
  virtual void encode(DType dtype, const float* values, int count, void* codes) const = 0;
  /// Packs one code from each byte into `packed_bytes(count, bits)`. They fill whole bytes.
  virtual void pack(int bits, const std::uint8_t* codes, int count, std::uint8_t* packed) const = 0;
  /// Turns whole blocks of float32 into scales and packed codes. `upcoming` is brought into the cache behind
  /// the arithmetic.
  virtual void quantize(const Quantization& how, const void* values, int count, std::uint8_t* codes,
                        std::uint8_t* scales, std::span<const std::uint8_t> upcoming) const = 0;
  /// Multiplies each block of `block` values by a number of its own.
  virtual void rescale(int block, const float* multipliers, int num_blocks, float* values) const = 0;
  /// NaN if any value is.
  virtual float largest_magnitude(const float* values, std::int64_t count) const = 0;
};

// Each set, or null where this processor lacks its instructions.
const MicroKernels* avx512_kernels();
const MicroKernels* avx2_kernels();
const MicroKernels* neon_kernels();
const MicroKernels* portable_kernels();

/// The sets that this processor runs, fastest first.
std::vector<const MicroKernels*> available_micro_kernels();
/// The set that the environment variable MICROTILE_CPU names, or else the fastest.
const MicroKernels& select_micro_kernels();

}  // namespace microtile::cpu
