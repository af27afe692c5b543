// Asks for each element which lane, register and slot hold it, which is the inverse of the generator's
// layouts. The arithmetic is the model that MMA-Sim fitted to the hardware.
#include "sim/cuda/warp_mma.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "microtile/types.hpp"

namespace microtile::sim::cuda {
namespace {

using Lanes = std::array<const WarpMma*, 32>;

constexpr int kRows = 16;
constexpr int kColumns = 8;
constexpr int kMostDepth = 64;
/// Packed nibbles are summed exactly in groups of this many.
constexpr int kGroup = 16;
/// So low that a zero never sets the alignment.
constexpr int kExponentOfZero = -1000;
constexpr std::uint32_t kNan = 0x7FFFFFFF;

/// In the order of MatrixType.
constexpr std::array kTypes = {DType::float16, DType::bfloat16, DType::e4m3, DType::e5m2,
                               DType::int8,    DType::e3m2,     DType::e2m3, DType::e2m1};

const DTypeInfo& type_of(const WarpOperand& operand) { return info(kTypes[static_cast<int>(operand.type)]); }

double power_of_two(int exponent) { return std::bit_cast<double>(std::uint64_t(exponent + 1023) << 52); }

/// A subnormal has its type's least exponent.
struct Number {
  double value;
  int exponent;
};

Number read_float(const DTypeInfo& type, std::uint32_t code) {
  const std::uint32_t ones = (1U << (type.bits - 1)) - 1;
  const std::uint32_t one = 1U << type.mantissa_bits;
  const std::uint32_t magnitude = code & ones;
  const double sign = code > ones ? -1 : 1;
  if (type.specials == Specials::ieee && magnitude == ones + 1 - one)
    return {sign * std::numeric_limits<double>::infinity(), 0};
  if ((type.specials == Specials::ieee && magnitude > ones + 1 - one) ||
      (type.specials == Specials::nan && magnitude == ones))
    return {std::numeric_limits<double>::quiet_NaN(), 0};
  if (magnitude == 0) return {0, kExponentOfZero};
  const int exponent = std::max(static_cast<int>(magnitude >> type.mantissa_bits), 1) - type.bias;
  const std::uint32_t significand = magnitude < one ? magnitude : (magnitude & (one - 1)) | one;
  return {sign * significand * power_of_two(exponent - type.mantissa_bits), exponent};
}

/// Aligns the terms to the largest exponent, cuts each to `kept_bits` bits of fraction, adds them exactly and
/// rounds toward zero.
std::uint32_t add(const Number* terms, int count, int kept_bits) {
  int top = kExponentOfZero;
  double plain = 0;
  for (int term = 0; term < count; ++term) {
    top = std::max(top, terms[term].exponent);
    plain += terms[term].value;
  }
  if (std::isnan(plain)) return kNan;
  if (std::isinf(plain)) return std::bit_cast<std::uint32_t>(static_cast<float>(plain));
  if (top < kExponentOfZero / 2) return 0;
  const double units = power_of_two(kept_bits - top);
  std::int64_t total = 0;
  for (int term = 0; term < count; ++term) total += static_cast<std::int64_t>(terms[term].value * units);
  const double exact = static_cast<double>(total) / units;
  const auto nearest = static_cast<float>(exact);
  const bool went_up = std::abs(nearest) > std::abs(exact) && std::abs(exact) < 0x1p128;
  return std::bit_cast<std::uint32_t>(nearest) - (went_up ? 1 : 0);
}

class Product {
 public:
  Product(const Place& place, const Lanes& lanes)
      : place_(place),
        lanes_(lanes),
        form_(*lanes[0]),
        depth_(is_scaled() ? form_.k : 256 / type_of(form_.a).bits),
        block_(form_.scale == ScaleType::ue4m3 ? 16 : 32) {
    if (is_scaled()) check_form();
    const int slots = depth_ / 8;
    for (int m = 0; m < kRows; ++m) {
      for (int k = 0; k < depth_; ++k) {
        const WarpOperand& holder = lanes[4 * (m % 8) + k / slots % 4]->a;
        rows_[m].elements[k] = element(holder, m / 8 + 2 * (k / (4 * slots)), k % slots);
      }
      read_scales(lanes[4 * (m % 8) + 2 * form_.a.lanes + m / 8]->a, rows_[m]);
    }
    for (int n = 0; n < kColumns; ++n) {
      for (int k = 0; k < depth_; ++k)
        columns_[n].elements[k] = element(lanes[4 * n + k / slots % 4]->b, k / (4 * slots), k % slots);
      read_scales(lanes[4 * n + form_.b.lanes]->b, columns_[n]);
    }
  }

  void run() const {
    for (int m = 0; m < kRows; ++m) {
      for (int n = 0; n < kColumns; ++n) {
        auto& sum = static_cast<std::uint32_t*>(lanes_[4 * (m % 8) + n / 2]->sums)[2 * (m / 8) + n % 2];
        sum = dot(rows_[m], columns_[n], sum);
      }
    }
  }

 private:
  struct Line {
    std::array<Number, kMostDepth> elements;
    std::array<Number, kMostDepth / kGroup> scales;
  };

  bool is_scaled() const { return form_.scale != ScaleType::none; }

  void check_form() const {
    const bool has_nibbles = form_.a.type == MatrixType::e2m1 && form_.b.type == MatrixType::e2m1;
    const bool has_bytes = type_of(form_.a).bits <= 8 && type_of(form_.b).bits <= 8;
    if (depth_ == 64 ? !has_nibbles : depth_ != 32 || !has_bytes || form_.scale != ScaleType::ue8m0) {
      fail(place_,
           "out of range: mma.sync has no block-scaled form with k = {} for {} and {} in blocks of {}",
           depth_, type_of(form_.a).name, type_of(form_.b).name, block_);
    }
    const auto check = [&](const WarpOperand& operand, int choices, char side) {
      if (operand.lanes < 0 || operand.lanes >= choices || operand.byte < 0 || operand.byte > 3 ||
          operand.byte % (depth_ / block_) != 0) {
        fail(
            place_,
            "out of range: selectors {{{}, {}}} for the scales of {}; the first takes a multiple of {} under "
            "4, and the second 0 to {}",
            operand.byte, operand.lanes, side, depth_ / block_, choices - 1);
      }
    };
    check(form_.a, 2, 'a');
    check(form_.b, 4, 'b');
  }

  Number element(const WarpOperand& operand, int reg, int slot) const {
    const int width = 256 / depth_;
    const std::uint32_t field = operand.words[reg] >> slot * width & ((1U << width) - 1);
    if (operand.type == MatrixType::int8) return {static_cast<double>(static_cast<std::int8_t>(field)), 0};
    const DTypeInfo& type = type_of(operand);
    const int shift = type.bits == 4 && width == 8 ? 2 : 0;
    const std::uint32_t code = field >> shift & ((1U << type.bits) - 1);
    if (code << shift != field)
      fail(place_, "out of range: the byte {:#04x} holds {} and has padding bits set", field, type.name);
    return read_float(type, code);
  }

  void read_scales(const WarpOperand& operand, Line& line) const {
    line.scales.fill({1, 0});
    for (int block = 0; is_scaled() && block < depth_ / block_; ++block) {
      const int byte = static_cast<int>(operand.scales >> 8 * (operand.byte + block) & 0xFF);
      Number& scale = line.scales[block];
      if (form_.scale == ScaleType::ue8m0) {
        scale = {byte == 0xFF ? std::numeric_limits<double>::quiet_NaN() : power_of_two(byte - 127),
                 byte - 127};
        continue;
      }
      scale = read_float(info(DType::e4m3), byte);
      if (scale.value < 0)
        fail(place_, "out of range: the scale {:#04x} is negative, and mma.sync takes no sign", byte);
    }
  }

  std::uint32_t dot(const Line& row, const Line& column, std::uint32_t old) const {
    const auto product = [](const Number& a, const Number& b) -> Number {
      return {a.value * b.value, a.exponent + b.exponent};
    };
    if (form_.a.type == MatrixType::int8) {
      for (int k = 0; k < depth_; ++k)
        old += static_cast<int>(row.elements[k].value * column.elements[k].value);
      return old;
    }
    std::array<Number, 1 + 32> terms;
    terms[0] = read_float(sum_type_, old);
    if (depth_ < kMostDepth) {
      const Number scale = product(row.scales[0], column.scales[0]);
      for (int k = 0; k < depth_; ++k)
        terms[1 + k] = product(product(row.elements[k], column.elements[k]), scale);
      return add(terms.data(), 1 + depth_, 25);
    }
    for (int first = 0; first < depth_; first += kGroup) {
      double group = 0;
      for (int k = first; k < first + kGroup; ++k) group += row.elements[k].value * column.elements[k].value;
      terms[1 + first / kGroup] = product({group, group == 0 ? kExponentOfZero : 0},
                                          product(row.scales[first / block_], column.scales[first / block_]));
    }
    return add(terms.data(), 1 + depth_ / kGroup, 35);
  }

  const Place& place_;
  const Lanes& lanes_;
  const WarpMma& form_;
  const DTypeInfo& sum_type_ = info(DType::float32);
  int depth_;
  int block_;
  std::array<Line, kRows> rows_;
  std::array<Line, kColumns> columns_;
};

}  // namespace

void multiply_in_warp(const Place& place, const Lanes& lanes) { Product(place, lanes).run(); }

}  // namespace microtile::sim::cuda
