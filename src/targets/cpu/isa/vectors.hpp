// The micro-kernels are written once, over an instruction set `Isa`. A source file defines MICROTILE_VECTOR
// as the attributes that enable its instructions, and then includes these headers. Every template takes its
// `Isa`, so that no two sets share an instantiation.
//
// A vector has kLanes lanes of 32 bits, in quads of four that shuffles do not leave. Every `Isa` supplies:
//
//   kName, kLanes, kRegisters   its name, and the width and number of its vector registers
//   kStripRows                  the rows of its float32 register tile
//   Floats, Integers            vectors of float and int32, with the compiler's operators
//   multiply_add, broadcast, sum_lanes, max_lane
//   evens, odds                 lanes 0 and 2, or 1 and 3, of a quad of x and then of y
//   load_quads                  16 bytes from each row
//   with_reader                 calls a function with its best Reader for a type
//   encode_natively             casts with an instruction made for the type, if there is one
//
// For the shared readers:
//
//   Words                       a vector of int16
//   load_float16, load_bfloat16, load_int8, load_int8_as_words, widen_float16
//   load_sixes                  one vector's part of a group of 6-bit codes, each at the top of a word
//
// For integer products:
//
//   Bytes, Sums                 a vector of uint8, and one whose lanes hold sums of their products
//   look_up                     each quad of indices reads a quad of 16 bytes; index 255 gives zero
//   load_lane_bytes             kLanes bytes, at the start of every quad
//   multiply_bytes              adds four products to each lane, of a number under 32 and an int8
//   total                       Sums as int32
#pragma once

#include <array>
#include <cstring>

#include "targets/cpu/micro_kernels.hpp"

#ifndef MICROTILE_VECTOR
#define MICROTILE_VECTOR
#endif
// Loops over registers must be unrolled, and their helpers inlined, at every level of optimisation.
#define MICROTILE_INLINE MICROTILE_VECTOR [[gnu::always_inline]] inline
#define MICROTILE_UNROLL _Pragma("GCC unroll 32")

namespace microtile::cpu {

// The limits of every DotProduct.
constexpr int kDotRows = 4;
constexpr int kDotColumns = 16;
constexpr int kDotDepth = 4096;

template <class Isa, class Vector = typename Isa::Floats>
MICROTILE_INLINE Vector load(const void* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Isa, class Vector>
MICROTILE_INLINE void store(void* destination, Vector vector) {
  std::memcpy(destination, &vector, sizeof vector);
}

/// The first four 32-bit columns of kLanes rows.
template <class Isa>
MICROTILE_INLINE std::array<typename Isa::Floats, 4> load_columns(Rows rows) {
  std::array<typename Isa::Floats, 4> quads;
  MICROTILE_UNROLL
  for (int i = 0; i < 4; ++i) quads[i] = Isa::load_quads({rows[i], 4 * rows.stride});
  const std::array evens{Isa::evens(quads[0], quads[1]), Isa::evens(quads[2], quads[3])};
  const std::array odds{Isa::odds(quads[0], quads[1]), Isa::odds(quads[2], quads[3])};
  return {Isa::evens(evens[0], evens[1]), Isa::evens(odds[0], odds[1]), Isa::odds(evens[0], evens[1]),
          Isa::odds(odds[0], odds[1])};
}

/// The sums of a PanelProduct.
template <class Isa, int NumRows, class Vector = typename Isa::Floats>
using RegisterTile = std::array<std::array<Vector, 2>, NumRows>;

template <class Isa, int NumRows>
MICROTILE_INLINE void prefetch_tile(Accumulator acc) {
  MICROTILE_UNROLL
  for (int i = 0; i < NumRows; ++i) {
    MICROTILE_UNROLL
    for (std::size_t j = 0; j < 2 * Isa::kLanes; j += kCacheLine / sizeof(float))
      __builtin_prefetch(acc.data + i * acc.stride + j);
  }
}

/// acc += sums * factor
template <class Isa, int NumRows>
MICROTILE_INLINE void add_tile(const RegisterTile<Isa, NumRows>& sums, float factor, Accumulator acc) {
  constexpr int kLanes = Isa::kLanes;
  MICROTILE_UNROLL
  for (int i = 0; i < NumRows; ++i) {
    float* out = acc.data + i * acc.stride;
    if (acc.columns == 2 * kLanes) {
      store<Isa>(out, load<Isa>(out) + sums[i][0] * factor);
      store<Isa>(out + kLanes, load<Isa>(out + kLanes) + sums[i][1] * factor);
    } else {
      std::array<float, 2 * kLanes> row;
      store<Isa>(row.data(), sums[i][0] * factor);
      store<Isa>(row.data() + kLanes, sums[i][1] * factor);
#pragma GCC unroll 1
      for (int j = 0; j < acc.columns; ++j) out[j] += row[j];
    }
  }
}

}  // namespace microtile::cpu
