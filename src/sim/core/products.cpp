#include "sim/core/products.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

// Most of a simulation's time goes here.
#ifdef __x86_64__
#define WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

namespace microtile::sim {
namespace {

constexpr int kLanes = 8;
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Floats = float __attribute__((vector_size(4 * kLanes)));

constexpr int kFractionBits = 23;
constexpr int kBias = 127;
constexpr std::uint32_t kNan = 0x7FFFFFFF;
/// So low that a product with zero never sets the alignment.
constexpr int kExponentOfZero = -1000;

/// `total` times 2^exponent, cut toward zero.
std::uint32_t cut_to_float(double total, int exponent, int fraction_bits) {
  const double exact = total * std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
  double cut = std::bit_cast<double>(std::bit_cast<std::uint64_t>(exact) >> (52 - fraction_bits)
                                                                                << (52 - fraction_bits));
  if (cut != 0 && std::abs(cut) < 0x1p-126) cut = std::trunc(cut * 0x1p149) * 0x1p-149;
  return std::bit_cast<std::uint32_t>(static_cast<float>(cut));
}

}  // namespace

void Factor::reset(DType type, int lines, int depth) {
  type_ = type;
  lines_ = lines;
  depth_ = depth;
  is_special_.fill(false);
}

void Factor::set(int line, int k, const std::uint8_t* codes, int count, bool along_k) {
  const DTypeInfo type = info(type_);
  const unsigned ones = (1U << (type.bits - 1)) - 1;
  const unsigned one = 1U << type.mantissa_bits;
  const unsigned least_special = type.specials == Specials::ieee ? ones + 1 - one : ones;
  const float step = 1.0F / static_cast<float>(one);
  for (; count > 0; --count, codes += type.bits / 8, ++(along_k ? k : line)) {
    if (type_ == DType::int8) {
      significands_[k][line] = static_cast<std::int8_t>(*codes);
      continue;
    }
    const unsigned code = type.bits == 8 ? codes[0] : codes[0] | codes[1] << 8;
    const unsigned magnitude = code & ones;
    const int field = static_cast<int>(magnitude >> type.mantissa_bits);
    float significand =
        static_cast<float>(static_cast<int>((magnitude & (one - 1)) | (field != 0 ? one : 0))) * step;
    if (magnitude >= least_special) {
      significand = (magnitude & (one - 1)) == 0 ? std::numeric_limits<float>::infinity()
                                                 : std::numeric_limits<float>::quiet_NaN();
      is_special_[line] = true;
    }
    significands_[k][line] =
        std::bit_cast<float>(std::bit_cast<std::uint32_t>(significand) | code >> (type.bits - 1) << 31);
    exponents_[k][line] = magnitude == 0 ? kExponentOfZero : std::max(field, 1) - type.bias;
  }
}

struct Multiplier {
  static void integers(const Factor& a, const Factor& b, int row, std::uint32_t* sums) {
    for (int column = 0; column < b.lines_; column += kLanes) {
      // A float holds 32 products of bytes exactly.
      Floats total{};
      for (int k = 0; k < a.depth_; ++k) {
        Floats values;
        std::memcpy(&values, &b.significands_[k][column], sizeof values);
        total += values * a.significands_[k][row];
      }
      for (int lane = 0; lane < kLanes; ++lane) sums[column + lane] += static_cast<int>(total[lane]);
    }
  }

  /// With an infinity or a NaN among the terms, the finite ones do not matter.
  static std::uint32_t special(const Factor& a, const Factor& b, int row, int column, float old) {
    float total = std::isfinite(old) ? 0 : old;
    for (int k = 0; k < a.depth_; ++k) total += a.significands_[k][row] * b.significands_[k][column];
    return std::isnan(total) ? kNan : std::bit_cast<std::uint32_t>(total);
  }

  __attribute__((always_inline)) static void floats(const Factor& a, const Factor& b, int row, int kept_bits,
                                                    std::uint32_t* sums) {
    for (int column = 0; column < b.lines_; column += kLanes) {
      Ints old;
      Ints exponents;
      Floats significands;
      std::memcpy(&old, sums + column, sizeof old);
      const Ints field = old >> kFractionBits & 0xFF;
      const Ints old_exponents = (field == 0 ? 1 : field) - kBias;
      Ints top = old_exponents;
      for (int k = 0; k < a.depth_; ++k) {
        std::memcpy(&exponents, &b.exponents_[k][column], sizeof exponents);
        exponents += a.exponents_[k][row];
        top = exponents > top ? exponents : top;
      }

      // Each term becomes a count of the last kept bit. The products alone just fit an int32.
      const Ints rebias = kBias + kept_bits - top;
      Ints products{};
      for (int k = 0; k < a.depth_; ++k) {
        std::memcpy(&exponents, &b.exponents_[k][column], sizeof exponents);
        std::memcpy(&significands, &b.significands_[k][column], sizeof significands);
        exponents += rebias + a.exponents_[k][row];
        const auto scales = reinterpret_cast<Floats>((exponents > 64 ? exponents : 64) << kFractionBits);
        wrapping_add(products,
                     __builtin_convertvector(significands * a.significands_[k][row] * scales, Ints));
      }
      const Ints whole = (old & 0x7FFFFF) | (field == 0 ? 0 : 1 << kFractionBits);
      exponents = old_exponents + rebias - kFractionBits;
      const auto scales = reinterpret_cast<Floats>((exponents > 64 ? exponents : 64) << kFractionBits);
      const Ints carried =
          __builtin_convertvector(__builtin_convertvector(old < 0 ? -whole : whole, Floats) * scales, Ints);

      for (int lane = 0; lane < kLanes; ++lane) {
        sums[column + lane] =
            field[lane] == 0xFF || a.is_special_[row] || b.is_special_[column + lane]
                ? special(a, b, row, column + lane, std::bit_cast<float>(sums[column + lane]))
                : cut_to_float(static_cast<double>(products[lane]) + carried[lane], top[lane] - kept_bits,
                               std::min(kept_bits, kFractionBits));
      }
    }
  }

  /// Lanes with an infinity hold nonsense, which may overflow.
  __attribute__((always_inline)) static void wrapping_add(Ints& total, const Ints& more) {
    using Words = std::uint32_t __attribute__((vector_size(sizeof(Ints))));
    total = reinterpret_cast<Ints>(reinterpret_cast<Words>(total) + reinterpret_cast<Words>(more));
  }

  __attribute__((always_inline)) static void run(const Factor& a, const Factor& b, int kept_bits,
                                                 std::uint32_t* sums) {
    for (int row = 0; row < a.lines_; ++row, sums += b.lines_) {
      a.type_ == DType::int8 ? integers(a, b, row, sums) : floats(a, b, row, kept_bits, sums);
    }
  }
};

namespace {

WIDEST_VECTORS void multiply_add_widely(const Factor& a, const Factor& b, int kept_bits,
                                        std::uint32_t* sums) {
  Multiplier::run(a, b, kept_bits, sums);
}

}  // namespace

void multiply_add(const Factor& a, const Factor& b, int kept_bits, std::uint32_t* sums) {
  multiply_add_widely(a, b, kept_bits, sums);
}

}  // namespace microtile::sim
