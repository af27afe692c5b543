// The arithmetic of matrix instructions.
#pragma once

#include <array>
#include <cstdint>

#include "microtile/types.hpp"

// Most of a simulation's time goes here.
#ifdef __x86_64__
#define WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

namespace microtile::sim {

/// One side of a product: up to kMostLines rows of the first operand, or columns of the second.
struct Factor {
  static constexpr int kMostLines = 256;
  static constexpr int kMostDepth = 32;

  /// The type is int8, or a float of 8 or 16 bits. Lines come in eights.
  void reset(DType new_type, int new_lines, int new_depth);
  /// Sets `count` elements from their codes. Each lies one step further along K, or else along the lines.
  void set(int line, int k, const std::uint8_t* codes, int count, bool along_k);

  /// Padded, or a column would fall into a few sets of the cache.
  template <class T>
  using Plane = std::array<std::array<T, kMostLines + 16>, kMostDepth>;

  DType type;
  int lines;
  int depth;
  Plane<float> significands;
  Plane<std::int32_t> exponents;
  /// All ones for the lines that hold an infinity or a NaN.
  std::array<std::int32_t, kMostLines> is_special;
};

/// Adds the products of `a` and `b` to `sums`, the bits of a row-major matrix of float32, or of int32 for
/// integer factors, which wrap.
///
/// Floats are added as a tensor core adds them. The products and the old sum are aligned to the largest of
/// their exponents, cut to `kept_bits` bits of fraction and added exactly. The total is cut to as many bits,
/// or to float32's.
void multiply_add(const Factor& a, const Factor& b, int kept_bits, std::uint32_t* sums);

}  // namespace microtile::sim
