// The cube's products. How they round is not published, so exact products are added in float64.
#include <cmath>
#include <limits>

#include "format/encoding.hpp"
#include "sim/ascend/execution.hpp"
#include "sim/core/products.hpp"

namespace microtile::sim::ascend {
namespace {

constexpr int kScaleBlock = 32;
/// Products of fewer fractals than this overlap on the pipe.
constexpr int kLeastOrderedFractals = 10;

/// The rows of A or the columns of B, with their scales applied.
struct Lines {
  /// In panels of 16 lines, each of which is [k][16].
  std::vector<double> values;
  /// A lane for each line, which is undefined if any part of the line is.
  Lanes state;
};

bool is_fp8(Element type) { return type == Element::e4m3 || type == Element::e5m2; }

void check_types(const Execution& run, const Product& product) {
  const Element a = product.a.type;
  const Element b = product.b.type;
  const bool is_plain = a == Element::s8 || a == Element::f16 || a == Element::bf16 || a == Element::f32;
  const bool is_pair =
      (is_fp8(a) && is_fp8(b)) || (a == b && (product.is_scaled ? a == Element::e2m1 : is_plain));
  if (!is_pair || product.c.type != (a == Element::s8 ? Element::s32 : Element::f32)) {
    fail(run.place(), "illegal instruction: no {} product of {} and {} gives {}",
         product.is_scaled ? "scaled" : "plain", name(a), name(b), name(product.c.type));
  }
}

std::vector<float> read_values(const Execution& run, Element type, const Lanes& lanes) {
  std::vector<float> values = to_floats(type, lanes.codes);
  if (!run.modes().saturates || !is_float(type)) return values;
  const float largest = info(dtype_of(type)).largest;
  for (float& value : values)
    value = std::isnan(value) ? 0 : std::isinf(value) ? std::copysign(largest, value) : value;
  return values;
}

/// The instruction has no pitches: it takes operands to be whole fractals, and as few as can be.
Lines read_lines(Execution& run, const Operand& operand, Size count, const Product& product) {
  const Size k = product.k;
  const Size lines = round_up(count, kFractalRows);
  const Size group = kBlockBytes * 8 / bits_of(operand.type);
  const Lanes lanes = run.load(operand, 0, 1, lines * round_up(k, group), 0);
  const std::vector<float> values = read_values(run, operand.type, lanes);
  Lanes scale_lanes;
  std::vector<float> scales;
  if (product.is_scaled) {
    const Space space = operand.space == Space::l0a ? Space::a_scales : Space::b_scales;
    const Operand buffer{space, Element::e8m0, operand.address / 16, std::numeric_limits<Size>::max()};
    scale_lanes = run.load(buffer, 0, 1, lines * k / kScaleBlock, 0);
    scales = read_values(run, Element::e8m0, scale_lanes);
  }

  Lines result{std::vector<double>(lines * k), Lanes(lines)};
  for (Size line = 0; line < lines; ++line) {
    const Size in_panel = line % kFractalRows;
    double* to = &result.values[(line - in_panel) * k + in_panel];
    const Size step = std::min<Size>(group, kScaleBlock);
    for (Size first = 0; first < k; first += step) {
      double scale = 1;
      if (product.is_scaled) {
        const Size block = first / kScaleBlock;
        const Size at =
            (line - in_panel) * k / kScaleBlock + block / 2 * kBlockBytes + in_panel * 2 + block % 2;
        scale = scales[at];
        result.state.depend(line, scale_lanes, at);
      }
      const Size start = (first / group * lines + line) * group + first % group;
      const Size length = std::min(step, k - first);
      for (Size index = 0; index < length; ++index)
        to[(first + index) * kFractalRows] = values[start + index] * scale;
      for (Size index = 0; index < length && !lanes.are_defined(); ++index)
        result.state.depend(line, lanes, start + index);
    }
  }
  return result;
}

using Fractal = std::array<double, kFractalRows * kFractalRows>;

WIDEST_VECTORS void multiply_panels(const double* a, const double* b, Size k, Fractal& sums) {
  using Doubles [[gnu::vector_size(32), gnu::aligned(8), gnu::may_alias]] = double;
  for (int row = 0; row < kFractalRows; row += 2) {
    Doubles totals[2][4] = {};
    for (Size at = 0; at < k * kFractalRows; at += kFractalRows) {
#pragma GCC unroll 8
      for (int part = 0; part < 8; ++part)
        totals[part / 4][part % 4] +=
            *reinterpret_cast<const Doubles*>(b + at + part % 4 * 4) * a[at + row + part / 4];
    }
#pragma GCC unroll 8
    for (int part = 0; part < 8; ++part)
      *reinterpret_cast<Doubles*>(&sums[row * kFractalRows + part * 4]) = totals[part / 4][part % 4];
  }
}

std::uint32_t add_sum(std::uint32_t old, double sum, Element type, bool saturates) {
  // Undefined operands may hold anything, but no sum of bytes leaves an int64.
  if (type == Element::s32) return old + static_cast<std::uint32_t>(static_cast<std::int64_t>(sum));
  constexpr float kLargest = std::numeric_limits<float>::max();
  const auto total = static_cast<float>(std::bit_cast<float>(old) + sum);
  return std::bit_cast<std::uint32_t>(saturates ? std::clamp(total, -kLargest, kLargest) : total);
}

}  // namespace

void execute(Execution& run, const Product& product) {
  check_types(run, product);
  const Size alignment = product.is_scaled && is_fp8(product.a.type) ? 1024 : 512;
  run.check_operand(product.a, "the left operand", Space::l0a, alignment);
  run.check_operand(product.b, "the right operand", Space::l0b, alignment);
  run.check_operand(product.c, "the result", Space::l0c, 1024);
  run.check_field("m", product.m, 1, 4095);
  run.check_field("n", product.n, 1, 4095);
  run.check_field("k", product.k, 1, 4095);
  if (product.is_scaled && product.k % (2 * kScaleBlock) != 0)
    fail(run.place(), "descriptor out of range: a scaled product's k must be a multiple of 64, got {}",
         product.k);
  if (product.m == 1 && product.allows_gemv)
    fail(run.place(),
         "illegal instruction: with m = 1 and no disableGemv, the left operand is not in fractals");

  const Lines a = read_lines(run, product.a, product.m, product);
  const Lines b = read_lines(run, product.b, product.n, product);
  const Size rows = a.state.size();
  const Size columns = b.state.size();
  if (rows * columns >= kLeastOrderedFractals * kFractalRows * kFractalRows) run.follow_pipe();
  Lanes c = product.clears ? Lanes(rows * columns) : run.load(product.c, 0, 1, rows * columns, 0);

  const bool is_whole =
      a.state.are_defined() && b.state.are_defined() && rows == product.m && columns == product.n;
  Fractal sums;
  for (Size left = 0, lane = 0; left < columns; left += kFractalRows) {
    for (Size top = 0; top < rows; top += kFractalRows) {
      multiply_panels(&a.values[top * product.k], &b.values[left * product.k], product.k, sums);
      for (std::size_t index = 0; index < sums.size(); ++index, ++lane) {
        c.codes[lane] = add_sum(c.codes[lane], sums[index], product.c.type, run.modes().saturates);
        if (is_whole) continue;
        const Size row = top + static_cast<Size>(index / kFractalRows);
        const Size column = left + static_cast<Size>(index % kFractalRows);
        c.depend(lane, a.state, row);
        c.depend(lane, b.state, column);
        if (row >= product.m || column >= product.n) c.spoil(lane, 0);
      }
    }
  }
  // It has read its own sums, if it has to, before it writes them.
  if (!product.clears) run.follow_pipe();
  run.store(product.c, 0, 1, rows * columns, 0, c);
}

}  // namespace microtile::sim::ascend
