// Stores from L0C: scaling, ReLU, conversion and layout, in that order.
#include <cmath>
#include <limits>

#include "sim/ascend/execution.hpp"

namespace microtile::sim::ascend {
namespace {

struct Conversion {
  QuantMode mode;
  std::string_view name;
  Element sums;
  Element result;
};

using enum Element;
constexpr auto kConversions = std::to_array<Conversion>({{NoQuant, "NoQuant", f32, f32},
                                                         {NoQuant, "NoQuant", s32, s32},
                                                         {F322F16, "F322F16", f32, f16},
                                                         {F322BF16, "F322BF16", f32, bf16},
                                                         {VQF322B8_PRE, "VQF322B8_PRE", f32, s8},
                                                         {VQF322B8_PRE, "VQF322B8_PRE", f32, u8},
                                                         {VQF322F16_PRE, "VQF322F16_PRE", f32, f16},
                                                         {VQF322BF16_PRE, "VQF322BF16_PRE", f32, bf16},
                                                         {VQF322F32_PRE, "VQF322F32_PRE", f32, f32},
                                                         {VQF322FP8_PRE, "VQF322FP8_PRE", f32, e4m3},
                                                         {VREQ8, "VREQ8", s32, s8},
                                                         {VREQ8, "VREQ8", s32, u8},
                                                         {VDEQF16, "VDEQF16", s32, f16},
                                                         {VQS322BF16_PRE, "VQS322BF16_PRE", s32, bf16}});

void check_mode(const Execution& run, const SumStore& store) {
  std::string_view mode;
  for (const Conversion& row : kConversions) {
    if (row.mode != store.mode) continue;
    if (row.sums == store.src.type && row.result == store.dst.type) return;
    mode = row.name;
  }
  fail(run.place(), "illegal instruction: mode {} does not store {} as {}", mode, name(store.src.type),
       name(store.dst.type));
}

/// The matrix by rows.
Lanes read_sums(Execution& run, const SumStore& store) {
  const Size groups = ceildiv(store.n, kFractalRows);
  const Lanes fractals =
      run.load(store.src, 0, groups, store.m * kFractalRows, store.src_stride * kFractalRows * 4);
  Lanes sums(store.m * store.n);
  for (Size row = 0, lane = 0; row < store.m; ++row) {
    for (Size column = 0; column < store.n; ++column)
      sums.take(lane++, fractals,
                (column / kFractalRows * store.m + row) * kFractalRows + column % kFractalRows);
  }
  return sums;
}

/// `high` is the upper half of the column's word. Whether its offset has a sign is not published: the
/// vendor's reference scripts give it none.
std::uint32_t quantize(float value, std::uint32_t high) {
  const bool has_sign = (high >> (46 - 32) & 1) != 0;
  const auto offset = static_cast<int>(high >> (37 - 32) & 0x1FF);
  const int whole =
      std::isnan(value) ? 0 : static_cast<int>(std::nearbyint(std::clamp(value, -256.0F, 255.0F)));
  return std::clamp(whole + offset, has_sign ? -128 : 0, has_sign ? 127 : 255);
}

void convert(Execution& run, const SumStore& store, Lanes& lanes) {
  if (store.mode == NoQuant && store.src.type == s32) {
    for (std::uint32_t& code : lanes.codes) code = store.relu && code >> 31 != 0 ? 0 : code;
    return;
  }
  std::vector<float> values = to_floats(store.src.type, lanes.codes);
  for (float& value : values) value = store.relu && value < 0 ? 0 : value;
  if (store.mode >= VQF322B8_PRE) {
    const Operand buffer{Space::fb, u32, run.registers().words, std::numeric_limits<Size>::max()};
    run.check_alignment(buffer, 128);
    const Lanes words = run.load(buffer, 0, 1, 2 * store.n, 0);
    const bool gives_bytes = !is_float(store.dst.type);
    for (Size lane = 0; lane < lanes.size(); ++lane) {
      const Size word = lane % store.n * 2;
      // The multiplier keeps 10 bits of its mantissa.
      values[lane] *= std::bit_cast<float>(words.codes[word] >> 13 << 13);
      lanes.depend(lane, words, word);
      if (!gives_bytes) continue;
      lanes.codes[lane] = quantize(values[lane], words.codes[word + 1]);
      lanes.depend(lane, words, word + 1);
    }
    if (gives_bytes) return;
  }
  from_floats(store.dst.type, values, Rounding::nearest_even, run.modes(), lanes.codes);
}

}  // namespace

void execute(Execution& run, const SumStore& store) {
  using Order = SumStore::Order;
  check_mode(run, store);
  run.check_operand(store.src, "the source", Space::l0c, 64);
  run.check_field("nSize", store.n, 1, 4095);
  run.check_field("mSize", store.m, 1, store.order == Order::nd ? 8192 : 65535);
  run.check_field("srcStride", store.src_stride, 0, 65535);
  run.check_field("dstStride", store.dst_stride, 1, std::numeric_limits<std::uint32_t>::max());
  const Size bytes = bits_of(store.dst.type) / 8;
  const Size pitch = store.dst_stride * bytes;
  if (store.dst.space == Space::global) {
    run.check_alignment(store.dst, store.order == Order::nd ? bytes : kBlockBytes);
  } else {
    run.check_operand(store.dst, "the destination", Space::ub, kBlockBytes);
    if (pitch % kBlockBytes != 0) fail(run.place(), "misaligned rows: they lie {} bytes apart in UB", pitch);
  }
  if (store.splits_channels &&
      (store.order != Order::nz || store.dst.type != f32 || store.dst.space != Space::global))
    fail(run.place(), "illegal instruction: only an NZ store of float32 to global memory splits channels");
  // The columns that lie side by side in the destination.
  const Size width = store.order == Order::nd   ? store.n
                     : store.order == Order::dn ? 1
                     : store.splits_channels    ? 8
                     : bytes == 1               ? 32
                                                : kFractalRows;
  if (store.n % width != 0)
    fail(run.place(), "descriptor out of range: this NZ store's nSize must be a multiple of {}, got {}",
         width, store.n);

  Lanes sums = read_sums(run, store);
  convert(run, store, sums);
  for (std::uint32_t& unknown : sums.unknown) unknown = unknown != 0 ? ~0U : 0;
  if (store.order == Order::nd) return run.store(store.dst, 0, store.m, store.n, pitch, sums);
  Lanes ordered(sums.size());
  for (Size left = 0, lane = 0; left < store.n; left += width) {
    for (Size row = 0; row < store.m; ++row) {
      for (Size column = left; column < left + width; ++column)
        ordered.take(lane++, sums, row * store.n + column);
    }
  }
  run.store(store.dst, 0, store.n / width, store.m * width, pitch, ordered);
}

}  // namespace microtile::sim::ascend
