#include "sim/core/products.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace microtile::sim {
namespace {

constexpr int kLanes = 8;
using Ints [[gnu::vector_size(4 * kLanes), gnu::aligned(4), gnu::may_alias]] = std::int32_t;
using Words [[gnu::vector_size(4 * kLanes), gnu::aligned(4), gnu::may_alias]] = std::uint32_t;
using Floats [[gnu::vector_size(4 * kLanes), gnu::aligned(4), gnu::may_alias]] = float;
static_assert(alignof(Ints) == 4 && sizeof(Ints) == 4 * kLanes, "compilers differ on where attributes count");
// A function could not pass these between code for different processors.
#define LANES(Vector, first) (*(Vector*)&(first))

constexpr int kFractionBits = 23;
constexpr int kBias = 127;
constexpr std::uint32_t kNan = 0x7FFFFFFF;
/// So low that a product with zero never sets the alignment.
constexpr int kExponentOfZero = -1000;

}  // namespace

void Factor::reset(DType new_type, int new_lines, int new_depth) {
  type = new_type;
  lines = new_lines;
  depth = new_depth;
  is_special.fill(0);
}

void Factor::set(int line, int k, const std::uint8_t* codes, int count, bool along_k) {
  const DTypeInfo format = info(type);
  const unsigned ones = (1U << (format.bits - 1)) - 1;
  const unsigned one = 1U << format.mantissa_bits;
  const unsigned least_special = format.specials == Specials::ieee ? ones + 1 - one : ones;
  const float step = 1.0F / static_cast<float>(one);
  for (; count > 0; --count, codes += format.bits / 8, ++(along_k ? k : line)) {
    if (type == DType::int8) {
      significands[k][line] = static_cast<std::int8_t>(*codes);
      continue;
    }
    const unsigned code = format.bits == 8 ? codes[0] : codes[0] | codes[1] << 8;
    const unsigned magnitude = code & ones;
    const int field = static_cast<int>(magnitude >> format.mantissa_bits);
    float significand =
        static_cast<float>(static_cast<int>((magnitude & (one - 1)) | (field != 0 ? one : 0))) * step;
    if (magnitude >= least_special) {
      significand = (magnitude & (one - 1)) == 0 ? std::numeric_limits<float>::infinity()
                                                 : std::numeric_limits<float>::quiet_NaN();
      is_special[line] = -1;
    }
    significands[k][line] =
        std::bit_cast<float>(std::bit_cast<std::uint32_t>(significand) | code >> (format.bits - 1) << 31);
    exponents[k][line] = magnitude == 0 ? kExponentOfZero : std::max(field, 1) - format.bias;
  }
}

namespace {

void add_integers(const Factor& a, const Factor& b, int row, std::uint32_t* sums) {
  for (int column = 0; column < b.lines; column += kLanes) {
    // A float holds 32 products of bytes exactly.
    Floats total{};
    for (int k = 0; k < a.depth; ++k)
      total += LANES(Floats, b.significands[k][column]) * a.significands[k][row];
    LANES(Words, sums[column]) += Words(__builtin_convertvector(total, Ints));
  }
}

/// `total` counts units of 2^exponent.
std::uint32_t finish_slowly(const Factor& a, const Factor& b, int row, int column, float old, double total,
                            int exponent, int fraction_bits) {
  if (!std::isfinite(old) || a.is_special[row] != 0 || b.is_special[column] != 0) {
    // The sizes of the finite terms do not matter.
    float special = std::isfinite(old) ? 0 : old;
    for (int k = 0; k < a.depth; ++k) special += a.significands[k][row] * b.significands[k][column];
    return std::isnan(special) ? kNan : std::bit_cast<std::uint32_t>(special);
  }
  if (total == 0) return 0;
  const int last_place = std::max(std::ilogb(total) + exponent, 1 - kBias) - fraction_bits;
  return std::bit_cast<std::uint32_t>(
      static_cast<float>(std::ldexp(std::trunc(std::ldexp(total, exponent - last_place)), last_place)));
}

/// One row of sums between their two stages. They count units of 2^exponents.
struct Row {
  std::array<std::int32_t, Factor::kMostLines> products;
  std::array<std::int32_t, Factor::kMostLines> carried;
  std::array<std::int32_t, Factor::kMostLines> exponents;
  std::array<std::int32_t, Factor::kMostLines> is_unusual;
};

/// Leaves the unusual sums as they were, and returns whether there are any.
WIDEST_VECTORS bool add_floats(const Factor& a, const Factor& b, int row, int kept_bits, std::uint32_t* sums,
                               Row& left) {
  const int dropped_bits = std::max(kFractionBits - kept_bits, 0);
  Ints any_unusual{};
  for (int column = 0; column < b.lines; column += kLanes) {
    const Ints old = LANES(Ints, sums[column]);
    const Ints field = old >> kFractionBits & 0xFF;
    const Ints old_exponent = (field == 0 ? 1 : field) - kBias;
    Ints top = old_exponent;
    for (int k = 0; k < a.depth; ++k) {
      const Ints exponent = LANES(Ints, b.exponents[k][column]) + a.exponents[k][row];
      top = exponent > top ? exponent : top;
    }

    // Each term becomes a count of the last kept bit. The products alone just fit an int32, but lanes with an
    // infinity hold nonsense.
    const Ints rebias = kBias + kept_bits - top;
    Words wrapping{};
    for (int k = 0; k < a.depth; ++k) {
      const Ints shift = LANES(Ints, b.exponents[k][column]) + a.exponents[k][row] + rebias;
      const Floats product = LANES(Floats, b.significands[k][column]) * a.significands[k][row];
      wrapping +=
          Words(__builtin_convertvector(product * Floats((shift > 64 ? shift : 64) << kFractionBits), Ints));
    }
    const Ints whole = (old & 0x7FFFFF) | (field == 0 ? 0 : 1 << kFractionBits);
    const Ints shift = old_exponent + rebias - kFractionBits;
    const Ints carried = __builtin_convertvector(__builtin_convertvector(old < 0 ? -whole : whole, Floats) *
                                                     Floats((shift > 64 ? shift : 64) << kFractionBits),
                                                 Ints);

    const Ints products = Ints(wrapping);
    const Ints exponent = top - kept_bits;
    const Ints is_unusual = (products > 1 << 30) | (products < -(1 << 30)) | (exponent > 96) |
                            (field == 0xFF) | ((exponent < 1 - kBias) & ((products | carried) != 0)) |
                            LANES(Ints, b.is_special[column]) | a.is_special[row];
    const Ints total = (products & ~is_unusual) + carried;
    const Ints magnitude = total < 0 ? -total : total;
    const Floats nearest = __builtin_convertvector(magnitude, Floats);
    // A comparison that holds is minus one, which takes a float that was rounded up to the one below.
    const Words cut = Words(Ints(nearest) + (__builtin_convertvector(nearest, Ints) > magnitude)) >>
                      dropped_bits << dropped_bits;
    const Ints result =
        total == 0 ? 0 : Ints((cut + (Words(exponent) << kFractionBits)) | Words(total) >> 31 << 31);
    LANES(Ints, sums[column]) = is_unusual != 0 ? old : result;
    LANES(Ints, left.products[column]) = products;
    LANES(Ints, left.carried[column]) = carried;
    LANES(Ints, left.exponents[column]) = exponent;
    LANES(Ints, left.is_unusual[column]) = is_unusual;
    any_unusual |= is_unusual;
  }
  int any = 0;
  for (int lane = 0; lane < kLanes; ++lane) any |= any_unusual[lane];
  return any != 0;
}

}  // namespace

void multiply_add(const Factor& a, const Factor& b, int kept_bits, std::uint32_t* sums) {
  Row left;
  for (int row = 0; row < a.lines; ++row, sums += b.lines) {
    if (a.type == DType::int8) {
      add_integers(a, b, row, sums);
    } else if (add_floats(a, b, row, kept_bits, sums, left)) {
      for (int column = 0; column < b.lines; ++column) {
        if (left.is_unusual[column] == 0) continue;
        sums[column] = finish_slowly(a, b, row, column, std::bit_cast<float>(sums[column]),
                                     static_cast<double>(left.products[column]) + left.carried[column],
                                     left.exponents[column], std::min(kept_bits, kFractionBits));
      }
    }
  }
}

}  // namespace microtile::sim
