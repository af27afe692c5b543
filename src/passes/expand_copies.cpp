// The recipes follow format/scale_recipe.hpp operation for operation, since quantized bytes depend on their
// order.
#include <cmath>
#include <limits>
#include <numeric>

#include "ir/trace.hpp"
#include "passes/passes.hpp"
#include "passes/stores.hpp"

namespace microtile::passes {
namespace {

using namespace ir;
namespace T = language;

constexpr int kMantissaBits = 23;
constexpr std::uint32_t kMantissaMask = (1U << kMantissaBits) - 1;
constexpr std::uint32_t kInfinityBits = 0x7F800000;
constexpr std::uint32_t kLeastScaleBits = 0x00400000;

T::Element element(const Region& region, const std::vector<Expr>& point) {
  return {region.buffer, indices_at(region, point)};
}

std::vector<Expr> block_of(std::vector<Expr> point, const Format& format) {
  point.back() = point.back() / format.block;
  return point;
}

Expr factor_at(const Region& scaled, const std::vector<Expr>& point) {
  std::vector<Expr> row = indices_at(scaled, point);
  row.pop_back();
  return scaled.buffer.global_scale(std::move(row));
}

/// The byte of a power-of-two scale, for a block whose largest magnitude is `peak`.
Expr exponent_byte(const Expr& peak, const DTypeInfo& element, ScaleRule rule) {
  const Expr bits = reinterpret(DType::uint32, peak);
  if (rule == ScaleRule::rceil) {
    const Expr ratio = reinterpret(DType::uint32, peak * (1 / element.largest));
    const Expr byte =
        if_then_else(ratio <= kLeastScaleBits, 0U, min((ratio + kMantissaMask) >> kMantissaBits, 254U));
    return if_then_else(bits >= kInfinityBits, 255U, byte);
  }
  const std::uint32_t half_step =
      rule == ScaleRule::even ? 1U << (kMantissaBits - 1 - element.mantissa_bits) : 0;
  const Expr exponent =
      cast(DType::int32, (bits + (rule == ScaleRule::ceil ? kMantissaMask : half_step)) >> kMantissaBits);
  return if_then_else(bits >= kInfinityBits - half_step, 255,
                      min(max(exponent - element.max_exponent, 0), 254));
}

/// Whether a column of a scaled region exists, as far as that matters to a block that an array's edge cuts.
Expr is_before_edge(const Region& scaled, const Expr& column) {
  const Buffer& data = scaled.buffer->data;
  const int block = scaled.buffer->type.format().block;
  const bool has_aligned_rows = data->signature.unit_axis == data.rank() - 1 && data->signature.whole_bytes;
  const int row_bits = 8 * data->signature.alignment;
  const int unit = has_aligned_rows ? std::gcd(row_bits / std::gcd(row_bits, data->type.bits()), block) : 1;
  if (data->space != Space::global || unit == block) return 1;
  return scaled.origin.back() + column / unit * unit < data->shape.back();
}

void quantize(const Copy& copy, Location where) {
  const Format& format = copy.dst.buffer->type.format();
  const Region scales = scales_region(copy.dst);
  const std::string& name = copy.dst.buffer->name;
  std::vector<int> whole_blocks = scales.shape;
  whole_blocks.back() *= format.block;
  const Buffer values = T::alloc_fragment(whole_blocks, DType::float32, name + "_values", where);
  const Buffer peaks = T::alloc_fragment(scales.shape, DType::float32, name + "_peaks", where);
  const Buffer chosen = T::alloc_fragment(scales.shape, format.scale, name + "_chosen", where);
  const Buffer multipliers = T::alloc_fragment(scales.shape, DType::float32, name + "_multipliers", where);
  const bool has_lengths = !copy.src.lengths.empty() || !copy.dst.lengths.empty();
  if (whole_blocks != copy.src.shape || has_lengths) T::clear(values, where);
  {
    const T::ParallelScope box(copy.src.shape, where);
    const T::If is_present(has_lengths ? is_copied(copy, box.axes()) : 1, where);
    element(values, box.axes()) = if_then_else(is_before_edge(copy.dst, box.axes().back()),
                                               cast(DType::float32, element(copy.src, box.axes())), 0.0F);
  }
  T::reduce_absmax(values, peaks, {}, where);
  {
    const T::ParallelScope box(scales.shape, where);
    const Expr peak = element(peaks, box.axes());
    const T::Element scale = element(chosen, box.axes());
    if (info(format.scale).encoding == Encoding::exponent) {
      scale =
          reinterpret(format.scale, cast(DType::uint8, exponent_byte(peak, info(format.element), copy.rule)));
      // Byte 255 wraps to itself, which is NaN.
      element(multipliers, box.axes()) =
          reinterpret(format.scale, cast(DType::uint8, 254 - reinterpret(DType::uint8, scale)));
    } else {
      const Expr factor = factor_at(copy.dst, box.axes());
      const float least_normal = std::ldexp(1.0F, 1 - info(format.scale).bias);
      scale =
          max(if_then_else(peak == 0.0F, 0.0F, peak / info(format.element).largest / factor), least_normal);
      // Zero times an infinite multiplier would be NaN.
      constexpr float kLargest = std::numeric_limits<float>::max();
      element(multipliers, box.axes()) = max(min(1.0F / factor / scale, kLargest), -kLargest);
    }
    std::vector<Expr> first = box.axes();
    first.back() = first.back() * format.block;
    const T::If is_present(is_copied(copy, first), where);
    element(scales, box.axes()) = scale;
  }
  const T::ParallelScope box(copy.src.shape, where);
  const T::If is_present(is_copied(copy, box.axes()), where);
  const Expr multiplier = element(multipliers, block_of(box.axes(), format));
  // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself.
  const Expr is_number = multiplier == multiplier;
  element(data_region(copy.dst), box.axes()) =
      if_then_else(is_number, element(values, box.axes()) * multiplier, 0.0F);
}

void convert(const Copy& copy, Location where) {
  const T::ParallelScope box(copy.src.shape, where);
  const T::If is_present(is_copied(copy, box.axes()), where);
  Expr value = value_at(copy.src, box.axes());
  if (copy.scale.defined()) value = cast(DType::float32, value) * copy.scale;
  if (copy.column_scales)
    value = cast(DType::float32, value) * element(*copy.column_scales, {box.axes().back()});
  if (copy.relu) value = max(value, 0);
  const T::Element destination = element(copy.dst, box.axes());
  value = moves_scale_bytes(copy) ? reinterpret(destination.dtype(), value)
                                  : converted(destination.dtype(), value);
  if (!copy.adds) return destination = value;
  copy.dst.buffer->space == Space::global ? atomic_add(destination, value) : destination += value;
}

}  // namespace

Expr value_at(const Region& region, const std::vector<Expr>& point) {
  const Type type = region.buffer->type;
  const auto at = [](const Region& plain, const std::vector<Expr>& where) {
    return load(plain.buffer, indices_at(plain, where));
  };
  if (!type.is_scaled()) return at(region, point);
  return at(data_region(region), point) *
         (at(scales_region(region), block_of(point, type.format())) * factor_at(region, point));
}

Block expand_copy(const Copy& copy, Location where) {
  return build([&] { copy.dst.buffer->type.is_scaled() ? quantize(copy, where) : convert(copy, where); });
}

Kernel expand_copies(Kernel kernel, const CopyPredicate& is_bulk) {
  const std::vector<Buffer> bulk_outputs = arrays_for_bulk_stores(kernel, is_bulk);
  // Programs have no scaled fragments of their own.
  const auto decodes_operand = [&](const Copy& copy) {
    return copy.src.buffer->type.is_scaled() && copy.src.buffer->space == Space::fragment;
  };
  for (Stmt& top : kernel.body) {
    RoleBody& role = *top.as<RoleBody>();
    if (role.role == Role::load) continue;
    role.body = rewrite(std::move(role.body), [&](Stmt stmt) -> Block {
      const auto* copy = stmt.as<Copy>();
      if (copy == nullptr || decodes_operand(*copy) || contains(bulk_outputs, copy->dst.buffer))
        return {std::move(stmt)};
      if (channel_of(kernel, copy->dst.buffer) != nullptr && is_bulk(*copy)) return {std::move(stmt)};
      return expand_copy(*copy, stmt.where);
    });
  }
  return kernel;
}

}  // namespace microtile::passes
