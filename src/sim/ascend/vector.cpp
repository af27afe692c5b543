// The vector unit. Lanes of padding may hold anything, so no operation traps.
#include <algorithm>
#include <cmath>
#include <limits>

#include "format/encoding.hpp"
#include "sim/ascend/execution.hpp"

namespace microtile::sim::ascend {
namespace {

using Op = VectorMap::Op;
using Codes = std::vector<std::uint32_t>;

Size bytes_of(Element type, Size count) { return ceildiv(count * bits_of(type), 8); }

void check_rows(const Execution& run, const Rows& rows) {
  run.check_operand(rows.at, "a vector operand", Space::ub, kBlockBytes);
}

void check_count(const Execution& run, Size count) {
  // A count of zero need not be a no-op.
  run.check_field("the number of elements", count, 1, std::numeric_limits<std::int32_t>::max());
}

Lanes read_operand(Execution& run, const VectorMap& map, const Rows& source) {
  const Size count = map.rows * map.columns;
  if (source.at.space == Space::constant) {
    Lanes lanes;
    lanes.codes.assign(count, static_cast<std::uint32_t>(source.at.address));
    return lanes;
  }
  check_rows(run, source);
  const Size row_bytes = bytes_of(source.at.type, source.repeats ? 1 : map.columns);
  const Size dst_bytes = bytes_of(map.dst.at.type, map.columns);
  const bool is_in_place = source.at.address == map.dst.at.address && row_bytes == dst_bytes &&
                           (map.rows == 1 || source.pitch == map.dst.pitch);
  if (!is_in_place && (map.rows == 1 || (map.dst.pitch == dst_bytes && source.pitch <= row_bytes)))
    run.check_apart(map.dst.at, map.rows * dst_bytes, source.at, (map.rows - 1) * source.pitch + row_bytes);
  if (!source.repeats) return run.load(source.at, 0, map.rows, map.columns, source.pitch);

  const Lanes firsts = run.load(source.at, 0, map.rows, 1, source.pitch);
  Lanes lanes(count);
  for (Size row = 0, lane = 0; row < map.rows; ++row) {
    for (Size column = 0; column < map.columns; ++column) lanes.take(lane++, firsts, row);
  }
  return lanes;
}

/// NaN wins, and -0 lies below +0. The manual says so of the reducing forms.
float extreme(float a, float b, bool is_max) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  return (a == b ? std::signbit(a) : a < b) == is_max ? b : a;
}

/// Where the last place is in doubt, results are cut toward zero.
template <class Function>
float approximate(Accuracy accuracy, float a, float b, const Function& function) {
  const bool flushes = accuracy == Accuracy::flushes_subnormals || accuracy == Accuracy::exact_but_flushes;
  const auto flush = [&](float x) {
    return flushes && std::abs(x) < std::numeric_limits<float>::min() ? std::copysign(0.0F, x) : x;
  };
  const double exact = function(double{flush(a)}, double{flush(b)});
  const auto nearest = static_cast<float>(exact);
  const bool cuts =
      accuracy < Accuracy::exact_but_flushes && std::isfinite(nearest) && std::abs(nearest) > std::abs(exact);
  return flush(cuts ? float_from_bits(float_bits(nearest) - 1) : nearest);
}

template <class Value>
void compare(Op op, const std::vector<Value>& a, const std::vector<Value>& b, Codes& bits) {
  const auto each = [&](const auto& holds) {
    std::transform(a.begin(), a.end(), b.begin(), bits.begin(), holds);
  };
  switch (op) {
    case Op::eq: return each(std::equal_to());
    case Op::ne: return each(std::not_equal_to());
    case Op::lt: return each(std::less());
    case Op::le: return each(std::less_equal());
    case Op::gt: return each(std::greater());
    default: return each(std::greater_equal());
  }
}

void compute_floats(const Execution& run, Op op, Accuracy accuracy, Element type, Codes& codes,
                    const Codes& others) {
  std::vector<float> a = to_floats(type, codes);
  const std::vector<float> b = to_floats(type, others);
  if (op >= Op::eq) return compare(op, a, b, codes);
  const auto each = [&](const auto& function) {
    std::transform(a.begin(), a.end(), b.begin(), a.begin(), function);
  };
  const auto roughly = [&](Accuracy how, const auto& function) {
    each([&](float x, float y) { return approximate(how, x, y, function); });
  };
  // No mode says how these two round.
  const Accuracy nearest =
      accuracy == Accuracy::flushes_subnormals ? Accuracy::exact_but_flushes : Accuracy::exact;
  switch (op) {
    case Op::abs: each([](float x, float) { return std::abs(x); }); break;
    case Op::exp: roughly(nearest, [](double x, double) { return std::exp(x); }); break;
    case Op::log: roughly(nearest, [](double x, double) { return std::log(x); }); break;
    case Op::sqrt: roughly(accuracy, [](double x, double) { return std::sqrt(x); }); break;
    case Op::div: roughly(accuracy, std::divides()); break;
    case Op::add: each(std::plus()); break;
    case Op::sub: each(std::minus()); break;
    case Op::mul: each(std::multiplies()); break;
    case Op::max: each([](float x, float y) { return extreme(x, y, true); }); break;
    case Op::min: each([](float x, float y) { return extreme(x, y, false); }); break;
    default: fail(run.place(), "illegal instruction: it does not take {}", name(type));
  }
  Modes modes = run.modes();
  modes.saturates &= type == Element::f16;
  from_floats(type, a, Rounding::nearest_even, modes, codes);
}

std::vector<std::int64_t> to_integers(Element type, const Codes& codes) {
  std::vector<std::int64_t> values(codes.size());
  std::transform(codes.begin(), codes.end(), values.begin(),
                 [bits = bits_of(type), has_sign = is_signed(type)](std::uint32_t code) {
                   return integer_of(code, bits, has_sign);
                 });
  return values;
}

void compute_integers(const Execution& run, Op op, Element type, Codes& codes, const Codes& others) {
  using Whole = std::int64_t;
  const std::vector<Whole> a = to_integers(type, codes);
  const std::vector<Whole> b = to_integers(type, others);
  if (op >= Op::eq) return compare(op, a, b, codes);
  const int bits = bits_of(type);
  const auto each = [&](const auto& function) {
    for (std::size_t lane = 0; lane < a.size(); ++lane)
      codes[lane] = static_cast<std::uint32_t>(function(a[lane], b[lane])) & ~0U >> (32 - bits);
  };
  // What a division by zero or a wild shift gives is not published.
  constexpr Whole kRubbish = 0x5A5A5A5A;
  const auto is_wild = [&](Whole amount) { return amount < 0 || amount >= bits; };
  switch (op) {
    case Op::abs: return each([](Whole x, Whole) { return std::abs(x); });
    case Op::bit_not: return each([](Whole x, Whole) { return ~x; });
    case Op::add: return each(std::plus());
    case Op::sub: return each(std::minus());
    case Op::mul: return each(std::multiplies<std::uint64_t>());
    case Op::div: return each([](Whole x, Whole y) { return y == 0 ? kRubbish : x / y; });
    case Op::max: return each([](Whole x, Whole y) { return std::max(x, y); });
    case Op::min: return each([](Whole x, Whole y) { return std::min(x, y); });
    case Op::bit_and: return each(std::bit_and());
    case Op::bit_or: return each(std::bit_or());
    case Op::shift_left: return each([&](Whole x, Whole y) { return is_wild(y) ? kRubbish : x << y; });
    case Op::shift_right: return each([&](Whole x, Whole y) { return is_wild(y) ? kRubbish : x >> y; });
    default: fail(run.place(), "illegal instruction: it does not take {}", name(type));
  }
}

/// a = op(a, b).
void compute(const Execution& run, Op op, Accuracy accuracy, Element type, Lanes& a, const Lanes& b) {
  const bool is_bitwise = op == Op::bit_and || op == Op::bit_or;
  for (Size lane = 0; lane < a.size() && op != Op::bit_not && !(a.are_defined() && b.are_defined()); ++lane) {
    if (a.is_defined(lane) && b.is_defined(lane)) continue;
    const std::uint32_t in_a = a.are_defined() ? 0 : a.unknown[lane];
    const std::uint32_t in_b = b.are_defined() ? 0 : b.unknown[lane];
    if (in_b != 0) a.spoil(lane, b.origins[lane]);
    // A defined zero decides an `and`, and a defined one an `or`.
    const std::uint32_t flip = op == Op::bit_and ? 0 : ~0U;
    a.unknown[lane] =
        is_bitwise ? (in_a | in_b) & (in_a | (a.codes[lane] ^ flip)) & (in_b | (b.codes[lane] ^ flip)) : ~0U;
  }
  if (is_float(type)) return compute_floats(run, op, accuracy, type, a.codes, b.codes);
  compute_integers(run, op, type, a.codes, b.codes);
}

struct Conversion {
  Element from;
  std::vector<Element> to;
  /// The range of its roundings.
  Rounding first;
  Rounding last;
};

bool has_cast(Element from, Element to, Rounding rounding) {
  using enum Element;
  using enum Rounding;
  static const std::vector<Conversion> kConversions = {{f32, {f16}, nearest_even, odd},
                                                       {f32, {bf16, s32, s16, f32}, nearest_even, trunc},
                                                       {f32, {e4m3, e5m2}, nearest_even, nearest_even},
                                                       {f16, {f32}, none, none},
                                                       {f16, {s32, s16, s8, u8}, nearest_even, trunc},
                                                       {bf16, {f32}, none, none},
                                                       {bf16, {f16, s32, e2m1}, nearest_even, trunc},
                                                       {e4m3, {f32}, none, none},
                                                       {e5m2, {f32}, none, none},
                                                       {e2m1, {bf16}, none, none},
                                                       {s8, {f16, s16, s32}, none, none},
                                                       {u8, {f16, u16}, none, none},
                                                       {s16, {f16}, nearest_even, trunc},
                                                       {s16, {f32, s32, u32, u8}, none, none},
                                                       {s32, {f32}, nearest_even, trunc},
                                                       {s32, {s16, u16, u8}, none, none}};
  return std::any_of(kConversions.begin(), kConversions.end(), [&](const Conversion& row) {
    return row.from == from && ir::contains(row.to, to) && rounding >= row.first && rounding <= row.last;
  });
}

float round_to_float(std::int64_t value, Rounding rounding) {
  const int dropped = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(std::abs(value)))) - 24;
  if (dropped <= 0) return static_cast<float>(value);
  return static_cast<float>(
      std::ldexp(round_to_whole(std::ldexp(static_cast<double>(value), -dropped), rounding), dropped));
}

void cast(const Execution& run, Element from, Element to, Rounding rounding, Lanes& lanes) {
  constexpr auto kRoundings =
      std::to_array<std::string_view>({"NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD"});
  if (!has_cast(from, to, rounding)) {
    fail(run.place(), "illegal instruction: no cast from {} to {} has the mode CAST_{}", name(from), name(to),
         kRoundings.at(static_cast<int>(rounding)));
  }
  for (std::uint32_t& unknown : lanes.unknown) unknown = unknown != 0 ? ~0U : 0;
  std::vector<float> values = to_floats(from, lanes.codes);
  const bool has_sign = is_signed(from);
  const int from_bits = bits_of(from);
  if (is_float(to)) {
    for (Size lane = 0; lane < lanes.size() && (from == to || from == Element::s32); ++lane) {
      values[lane] = from == to ? static_cast<float>(round_to_whole(values[lane], rounding))
                                : round_to_float(static_cast<std::int32_t>(lanes.codes[lane]), rounding);
    }
    return from_floats(to, values, rounding, run.modes(), lanes.codes);
  }
  const std::int64_t lowest = is_signed(to) ? -(std::int64_t{1} << (bits_of(to) - 1)) : 0;
  const std::int64_t highest = lowest + (std::int64_t{1} << bits_of(to)) - 1;
  const bool is_from_float = is_float(from);
  for (Size lane = 0; lane < lanes.size(); ++lane) {
    const float value = values[lane];
    const std::int64_t whole =
        !is_from_float ? integer_of(lanes.codes[lane], from_bits, has_sign)
        : std::isnan(value)
            ? 0
            : static_cast<std::int64_t>(round_to_whole(std::clamp(value, -0x1p62F, 0x1p62F), rounding));
    const bool wraps = run.modes().casts_wrap && !std::isinf(value);
    lanes.codes[lane] = static_cast<std::uint32_t>(wraps ? whole : std::clamp(whole, lowest, highest));
  }
}

Lanes select(const Lanes& a, const Lanes& b, const Lanes& mask) {
  Lanes chosen(a.size());
  for (Size lane = 0; lane < a.size(); ++lane) {
    chosen.depend(lane, mask, lane);
    chosen.take(lane, mask.codes[lane] != 0 ? a : b, lane);
  }
  return chosen;
}

}  // namespace

void execute(Execution& run, const VectorMap& map) {
  check_count(run, std::min(map.rows, map.columns));
  check_rows(run, map.dst);
  const Element type = map.a.at.type;
  Lanes lanes = read_operand(run, map, map.a);
  if (map.op == Op::cast) {
    cast(run, type, map.dst.at.type, map.rounding, lanes);
  } else if (map.op == Op::iota) {
    for (Size lane = 0; lane < lanes.size(); ++lane) lanes.codes[lane] += lane % map.columns;
  } else if (map.op == Op::select) {
    lanes = select(lanes, read_operand(run, map, map.b), read_operand(run, map, map.c));
  } else if (map.op != Op::copy) {
    compute(run, map.op, map.accuracy, type, lanes,
            map.op < Op::add ? Lanes(lanes.size()) : read_operand(run, map, map.b));
  }
  run.store(map.dst.at, 0, map.rows, map.columns, map.dst.pitch, lanes);
}

void execute(Execution& run, const VectorReduction& reduction) {
  const auto& [op, rows, columns, dst, src, for_each_row] = reduction;
  check_count(run, std::min(rows, columns));
  check_rows(run, dst);
  check_rows(run, src);
  const Size results = for_each_row ? rows : columns;
  run.check_apart(dst.at, bytes_of(dst.at.type, results), src.at, rows * src.pitch);
  const Lanes matrix = run.load(src.at, 0, rows, columns, src.pitch);
  // Term t of result r is lane t * results + r. The upper half of the terms joins the lower, again and again.
  Lanes terms(matrix.size());
  for (Size row = 0, lane = 0; row < rows; ++row) {
    for (Size column = 0; column < columns; ++column, ++lane)
      terms.take(for_each_row ? column * rows + row : lane, matrix, lane);
  }
  for (Size left = matrix.size() / results; left > 1; left -= left / 2) {
    Lanes lower(left / 2 * results);
    Lanes upper(lower.size());
    for (Size lane = 0; lane < lower.size(); ++lane) {
      lower.take(lane, terms, lane);
      upper.take(lane, terms, (left - left / 2) * results + lane);
    }
    compute(run, op, Accuracy::exact, src.at.type, lower, upper);
    for (Size lane = 0; lane < lower.size(); ++lane) terms.take(lane, lower, lane);
  }
  run.store(dst.at, 0, for_each_row ? rows : 1, for_each_row ? 1 : columns, dst.pitch, terms);
}

void execute(Execution& run, const VectorGather& gather) {
  check_count(run, gather.count);
  for (const Operand& operand : {gather.dst, gather.table, gather.indices}) check_rows(run, {operand});
  Lanes indices = run.load(gather.indices, 0, 1, gather.count, 0);
  run.check_defined(indices, "takes what depends on it as an index");
  const Size size = bytes_of(gather.table.type, 1);
  Size last = 0;
  for (std::uint32_t& index : indices.codes) {
    const Size offset = Size{index} * gather.index_bytes;
    if (offset % size != 0)
      fail(run.place(), "misaligned gather: an offset of {} to elements of {} bytes", offset, size);
    index = static_cast<std::uint32_t>(offset / size);
    last = std::max<Size>(last, index);
  }
  if (size < 4) run.check_field("an index of narrow elements", last, 0, 65535);
  const Lanes table = run.load(gather.table, 0, 1, last + 1, 0);
  run.check_apart(gather.dst, gather.count * size, gather.table, (last + 1) * size);
  Lanes lanes(gather.count);
  for (Size lane = 0; lane < gather.count; ++lane) lanes.take(lane, table, indices.codes[lane]);
  run.store(gather.dst, 0, 1, gather.count, 0, lanes);
}

void execute(Execution& run, const VectorQuantization& quantization) {
  constexpr int kBlock = 32;
  const auto& [count, dst, scales, src] = quantization;
  check_count(run, count);
  for (const Operand& operand : {dst, scales, src}) check_rows(run, {operand});
  run.check_apart(dst, bytes_of(dst.type, count), src, bytes_of(src.type, count));
  const Lanes elements = run.load(src, 0, 1, count, 0);
  std::vector<float> values = to_floats(src.type, elements.codes);
  Lanes exponents(count / kBlock);
  Lanes codes(count);
  for (Size block = 0; block < exponents.size(); ++block) {
    std::int32_t peak = 0;
    for (Size lane = block * kBlock; lane < (block + 1) * kBlock; ++lane) {
      peak = std::max(peak, magnitude_bits(values[lane]));
      exponents.depend(block, elements, lane);
    }
    const bool has_nan = peak > kInfinityBits;
    const int exponent = std::max((peak >> kFloatMantissaBits) - info(dtype_of(dst.type)).max_exponent, 0);
    exponents.codes[block] = has_nan ? 0xFF : exponent;
    const float multiplier = has_nan ? float_from_bits(peak) : std::ldexp(1.0F, kFloatBias - exponent);
    for (Size lane = block * kBlock; lane < (block + 1) * kBlock; ++lane) {
      values[lane] *= multiplier;
      codes.depend(lane, exponents, block);
    }
  }
  from_floats(dst.type, values, Rounding::nearest_even, run.modes(), codes.codes);
  run.store(dst, 0, 1, count, 0, codes);
  run.store(scales, 0, 1, exponents.size(), 0, exponents);
}

void execute(Execution& run, const VectorScratch& scratch) {
  check_rows(run, {scratch.at});
  run.write(scratch.at, 0, scratch.bytes).spoil(scratch.bytes);
}

}  // namespace microtile::sim::ascend
