#include "targets/ascend/cube/operands.hpp"

#include "targets/ascend/cube/crossing.hpp"

namespace microtile::ascend {
namespace {

/// Two blocks, whose scales are one pair.
constexpr int kScaledDepth = 64;

bool has_native_scales(Type type) {
  return type.is_scaled() && type.format().scale == DType::e8m0 && 2 * type.format().block == kScaledDepth &&
         info(type.dtype()).encoding == Encoding::floating;
}

bool is_float8(Type type) { return type == DType::e4m3 || type == DType::e5m2; }

/// A plain type that holds every value of both.
DType common_type(Type a, Type b) {
  if (a == DType::float32 || b == DType::float32) return DType::float32;
  if (a != DType::float16 && b != DType::float16) return DType::bfloat16;
  const auto fits_float16 = [](Type type) {
    return type == DType::float16 || (!type.is_scaled() && type.bits() <= 8 && type != DType::e8m0);
  };
  return fits_float16(a) && fits_float16(b) ? DType::float16 : DType::float32;
}

bool spans_matrix(const ir::Region& region) {
  return std::min(ir::buffer_axis(region, 0), ir::buffer_axis(region, 1)) == region.buffer.rank() - 2;
}

}  // namespace

Side Side::part(int k, int depth) const {
  return {ir::part_of(region, {0, k}, {lines(), depth}), dtype, keeps_scales};
}

int Side::depth_unit() const {
  return keeps_scales ? kScaledDepth : std::max(fractal_width(dtype), kFractalRows);
}

bool Side::lies_in_fractals(bool is_padded) const {
  if (elements().buffer->type != dtype || !spans_matrix(region)) return false;
  const int line_unit = is_transposed() ? std::max(fractal_width(dtype), kFractalRows) : kFractalRows;
  const int k_axis = ir::buffer_axis(region, 1);
  const bool ends_tile =
      ir::constant_difference(region.buffer->shape[k_axis], region.origin[k_axis]) == depth();
  return is_multiple(region.origin[ir::buffer_axis(region, 0)], line_unit) &&
         (!is_transposed() || lines() % line_unit == 0) && is_multiple(region.origin[k_axis], depth_unit()) &&
         (depth() % depth_unit() == 0 || (is_padded && ends_tile));
}

bool Side::scales_lie_in_fractals() const {
  return keeps_scales && spans_matrix(region) && is_multiple(region.origin.end()[-2], kFractalRows) &&
         is_multiple(region.origin.back(), kScaledDepth) && depth() % kScaledDepth == 0;
}

std::array<Side, 2> sides_of(const ir::Mma& mma) {
  const Type a = mma.a.buffer->type;
  const Type b = mma.b.buffer->type;
  if (has_native_scales(a) && has_native_scales(b)) {
    // FP4 pairs only with itself, and every FP4 and FP6 number is an E4M3 one.
    const bool is_narrow = a.bits() == 4 && b.bits() == 4 && mma.a.shape[1] % 2 == 0;
    const auto taken = [&](Type type) { return is_narrow || type.bits() == 8 ? type.dtype() : DType::e4m3; };
    return {Side{mma.a, taken(a), true}, Side{mma.b, taken(b), true}};
  }
  if (mma.acc.buffer->type == DType::int32 || (is_float8(a) && is_float8(b)))
    return {Side{mma.a, a.dtype(), false}, Side{mma.b, b.dtype(), false}};
  const DType common = common_type(a, b);
  return {Side{mma.a, common, false}, Side{mma.b, common, false}};
}

}  // namespace microtile::ascend
