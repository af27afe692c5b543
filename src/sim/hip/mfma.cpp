// Asks for each element which lane and bits hold it, which is the inverse of the generator's layouts.
#include "sim/hip/mfma.hpp"

#include <bit>
#include <cstdint>

#include "format/encoding.hpp"

namespace microtile::sim::hip {
namespace {

using Lanes = std::array<Mfma*, kWaveSize>;
using Side = MfmaOperand Mfma::*;

constexpr int kEdge = 16;
constexpr int kGroups = kWaveSize / kEdge;
constexpr int kScaledDepth = 128;
constexpr int kBlock = 32;
/// By the value of cbsz or blgp.
constexpr std::array kFormats = {DType::e4m3, DType::e5m2, DType::e2m3, DType::e3m2, DType::e2m1};

/// For each k, the rows of the first operand or the columns of the second.
using Plane = std::array<std::array<double, kEdge>, kScaledDepth>;

/// A lane's registers are one little-endian string of bits.
std::uint32_t field(const unsigned* words, int index, int bits) {
  const int at = index * bits;
  std::uint64_t pair = words[at / 32];
  if (at % 32 + bits > 32) pair |= std::uint64_t{words[at / 32 + 1]} << 32;
  return pair >> at % 32 & ((1U << bits) - 1);
}

void check_immediates(const Place& place, const MfmaOperand& operand, const char* format_field) {
  if (operand.format < 0 || operand.format >= std::ssize(kFormats))
    fail(place, "out of range: {} of v_mfma_scale names a format from 0 to 4, got {}", format_field,
         operand.format);
  if (operand.byte < 0 || operand.byte > 3)
    fail(place, "out of range: op_sel of v_mfma_scale picks a byte from 0 to 3, got {}", operand.byte);
}

void read_scaled(const Lanes& lanes, Side side, Plane& plane) {
  static const ByteTable scales = decode_all(DType::e8m0);
  static const auto tables = [] {
    std::array<ByteTable, kFormats.size()> all{};
    for (std::size_t code = 0; code < kFormats.size(); ++code) all[code] = decode_all(kFormats[code]);
    return all;
  }();
  const MfmaOperand& immediates = lanes[0]->*side;
  const ByteTable& values = tables[immediates.format];
  const int bits = info(kFormats[immediates.format]).bits;
  for (int k = 0; k < kScaledDepth; ++k) {
    // Bytes come in two runs of 16, so their scales mostly lie in other lanes.
    const int group = bits == 8 ? k / 16 % kGroups : k / 32;
    const int index = bits == 8 ? 16 * (k / (kScaledDepth / 2)) + k % 16 : k % 32;
    for (int line = 0; line < kEdge; ++line) {
      const MfmaOperand& holder = lanes[line + kEdge * group]->*side;
      const MfmaOperand& scaler = lanes[line + kEdge * (k / kBlock)]->*side;
      plane[k][line] = static_cast<double>(values[field(holder.words, index, bits)]) *
                       scales[scaler.scales >> 8 * immediates.byte & 0xFF];
    }
  }
}

/// Returns the depth. Each lane holds one run of 16 bytes.
int read_plain(const Lanes& lanes, Side side, Plane& plane) {
  const Mfma::Form form = lanes[0]->form;
  const int bits = form == Mfma::Form::int8 ? 8 : 16;
  const int run = 128 / bits;
  for (int k = 0; k < kGroups * run; ++k) {
    for (int line = 0; line < kEdge; ++line) {
      const std::uint32_t code = field((lanes[line + kEdge * (k / run)]->*side).words, k % run, bits);
      plane[k][line] = form == Mfma::Form::int8      ? static_cast<float>(static_cast<std::int8_t>(code))
                       : form == Mfma::Form::float16 ? decode(DType::float16, code)
                                                     : std::bit_cast<float>(code << 16);
    }
  }
  return kGroups * run;
}

}  // namespace

void multiply_in_wave(const Place& place, const Lanes& lanes) {
  Plane rows;
  Plane columns;
  const Mfma& first = *lanes[0];
  int depth = kScaledDepth;
  if (first.form == Mfma::Form::scaled) {
    check_immediates(place, first.a, "cbsz");
    check_immediates(place, first.b, "blgp");
    read_scaled(lanes, &Mfma::a, rows);
    read_scaled(lanes, &Mfma::b, columns);
  } else {
    read_plain(lanes, &Mfma::a, rows);
    depth = read_plain(lanes, &Mfma::b, columns);
  }

  for (int m = 0; m < kEdge; ++m) {
    std::array<double, kEdge> totals{};
    for (int k = 0; k < depth; ++k) {
      const double factor = rows[k][m];
#pragma GCC unroll 16
      for (int n = 0; n < kEdge; ++n) totals[n] += factor * columns[k][n];
    }
    for (int n = 0; n < kEdge; ++n) {
      unsigned& sum = lanes[n + kEdge * (m / 4)]->sums[m % 4];
      sum = first.form == Mfma::Form::int8
                ? sum + static_cast<int>(totals[n])
                : std::bit_cast<unsigned>(static_cast<float>(totals[n] + std::bit_cast<float>(sum)));
    }
  }
}

}  // namespace microtile::sim::hip
