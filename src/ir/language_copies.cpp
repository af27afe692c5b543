// The tile language's copy, quantize and dequantize.
#include <algorithm>

#include "ir/builder.hpp"
#include "ir/diagnostic.hpp"

namespace microtile::language {
namespace {

using namespace ir;

bool is_packed(const Region& region) {
  return region.buffer->type.is_scaled() || region.buffer->type.bits() < 8;
}

/// The axis of the box along which blocks run or elements share bytes. The region is spelled out.
int packed_axis(const Region& region, Location where) {
  const Buffer& buffer = region.buffer;
  const int along = buffer.rank() - (stored(buffer) == buffer ? 1 : 2);
  const auto found = std::find(region.axes.begin(), region.axes.end(), along);
  if (found == region.axes.end()) {
    refuse(where, "{} is {}, so a region of it must run along axis {}: slice that axis", buffer->name,
           buffer->type.name(), along);
  }
  return static_cast<int>(found - region.axes.begin());
}

/// A tile that nothing has used yet takes its block axis from the other side.
void carry_block_axis(const Region& from, const Region& to, Location where) {
  if (to.buffer->may_turn && to.buffer->type.bits() == 8 &&
      to.axes[packed_axis(from, where)] == to.buffer.rank() - 2)
    turn_tile(to.buffer);
}

Copy make_copy(Region src, Region dst, bool transposes, Location where) {
  const auto rank_for = [](const Region& other) {
    return other.shape.empty() ? other.origin.size() : other.shape.size();
  };
  const std::size_t src_rank = rank_for(dst);
  dst = spelled_out(std::move(dst), rank_for(src), where);
  src = spelled_out(std::move(src), src_rank, where);
  if (transposes) {
    if (src.shape.size() < 2)
      refuse(where, "a transpose takes two axes or three, and this part of {} has one: leave out transpose",
             src.buffer->name);
    for (const Buffer& side : {src.buffer, dst.buffer}) {
      if (side->type.bits() >= 8) continue;
      refuse(where,
             "{} is {}, and sub-byte types cannot be transposed: keep K last and pass transpose_B to gemm, "
             "or use an 8-bit format",
             side->name, side->type.name());
    }
    src = swapped(std::move(src));
  }
  match_shapes(src, dst, transposes ? "leave out transpose" : "pass transpose=True to a copy", where);
  if (src.buffer->type.is_scaled() && dst.buffer->type.is_scaled()) {
    if (src.buffer->may_turn && !dst.buffer->may_turn) carry_block_axis(dst, src, where);
    carry_block_axis(src, dst, where);
  }
  if (is_packed(src) && is_packed(dst) && packed_axis(src, where) != packed_axis(dst, where)) {
    refuse(where,
           "the blocks of {} run along axis {} of this copy, and those of {} along axis {}: {} transpose, "
           "give a tile its block_axis, or dequantize and quantize again",
           src.buffer->name, packed_axis(src, where), dst.buffer->name, packed_axis(dst, where),
           transposes ? "drop the" : "use");
  }
  if ((is_packed(src) || is_packed(dst)) &&
      packed_axis(is_packed(src) ? src : dst, where) + 1 < std::ssize(src.shape)) {
    src = swapped(std::move(src));
    dst = swapped(std::move(dst));
  }
  const bool is_batch = src.shape.size() == 3 && src.buffer->space == Space::global;
  return {.src = resolved(std::move(src), where),
          .dst = resolved(std::move(dst), where),
          .skips_missing_layers = is_batch};
}

/// The values of a coefficient along an axis of a copy, or the one that stands for all.
std::variant<Expr, Region> along_axis(const Coefficient& coefficient, const Copy& copy, int axis,
                                      std::string_view what, Location where) {
  if (const auto* value = std::get_if<Expr>(&coefficient)) return cast(DType::float32, *value);
  const auto* given = std::get_if<Region>(&coefficient);
  if (given == nullptr) return Expr();
  Region vector = squeezed(spelled_out(*given, 1, where), 1);
  const int length = axis < 0 ? 1 : copy.src.shape[axis];
  if (is_packed(vector) || vector.shape.size() > 1 || (vector.shape[0] > 1 && vector.shape[0] != length)) {
    refuse(where,
           "{} takes one number or {} plain ones, one for each {} of {}, got {} of {} ({}): subscript it, or "
           "multiply inside Parallel",
           what, length, axis + 1 == std::ssize(copy.src.shape) ? "column" : "row", copy.src.buffer->name,
           shape_text(vector), vector.buffer->name, vector.buffer->type.name());
  }
  if (vector.shape[0] == 1) return cast(DType::float32, Element(vector.buffer, vector.origin));
  const bool is_whole = given->shape == std::vector{0} && is_constant(vector.origin[vector.axes[0]], 0);
  vector.shape = {length};
  vector = resolved(std::move(vector), where);
  if (!is_whole || Builder::current().in_parallel()) return vector;
  const Region& array = copy.dst.buffer->space == Space::global ? copy.dst : copy.src;
  const Expr first =
      array.buffer->space == Space::global && axis >= 0 ? array.origin[buffer_axis(array, axis)] : 0;
  const Expr is_single = vector.buffer->shape[buffer_axis(vector, 0)] == 1;
  const Buffer values =
      alloc_shared({length}, DType::float32, vector.buffer->name + "_values", TileLayout::automatic, where);
  for (const auto& [index] : Parallel({length}, where))
    values(index) = load(vector.buffer, indices_at(vector, {if_then_else(is_single, 0, first + index)}));
  return Region(values);
}

}  // namespace

void copy(const Region& src, const Region& dst, const CopyOptions& options, Location where) {
  Builder& builder = Builder::current();
  builder.latest = where;
  const Type from = src.buffer.dtype();
  const Type to = dst.buffer.dtype();
  if (from != to && (from.is_scaled() || to.is_scaled())) {
    refuse(where, "cannot copy {} ({}) to {} ({}): use {}", src.buffer->name, from.name(), dst.buffer->name,
           to.name(),
           !from.is_scaled() ? "quantize"
           : to.is_scaled()  ? "dequantize and quantize"
                             : "dequantize");
  }
  const bool computes = options.scale.index() != 0 || options.relu || options.atomic_add;
  if (computes && to.is_scaled()) {
    refuse(where, "scale, relu and atomic_add take plain numbers, and {} is {}: dequantize it first",
           src.buffer->name, from.name());
  }
  if ((computes || (from != to && from != DType::uint8)) && !to.is_scaled() &&
      info(to.dtype()).encoding == Encoding::exponent)
    refuse(where, "nothing is converted to {} ({}): compute each byte and reinterpret that", dst.buffer->name,
           to.name());
  Copy node = make_copy(src, dst, options.transpose, where);
  // The box is in the order of the destination.
  const int columns = static_cast<int>(node.src.shape.size()) - (options.transpose ? 2 : 1);
  if (options.transpose && columns >= 0 && !to.is_scaled()) {
    for (Region* side : {&node.src, &node.dst})
      *side = resolved(swapped(spelled_out(*side, 0, where)), where);
  }
  std::visit(Overloaded{[&](const Expr& value) { node.scale = value; },
                        [&](const Region& values) { node.column_scales = values; }},
             along_axis(options.scale, node, static_cast<int>(node.src.shape.size()) - 1, "scale", where));
  node.relu = options.relu;
  node.adds = options.atomic_add;
  builder.add({std::move(node), where}, "copy");
}

void quantize(const Region& src, const Region& dst, ScaleRule rule, Location where) {
  if (src.buffer.dtype().is_scaled() || !dst.buffer.dtype().is_scaled()) {
    refuse(where, "quantize goes from a plain type to a scaled one such as mxfp8, got {} ({}) and {} ({})",
           src.buffer->name, src.buffer->type.name(), dst.buffer->name, dst.buffer.dtype().name());
  }
  const Format& format = dst.buffer->type.format();
  if (rule != ScaleRule::floor && info(format.scale).encoding != Encoding::exponent)
    refuse(where, "{} is {}, whose scales follow no rule: leave out rule {}", dst.buffer->name, format.name,
           name(rule));
  Copy node = make_copy(src, dst, false, where);
  node.rule = rule;
  Builder::current().add({std::move(node), where}, "quantize");
}

void dequantize(const Region& src, const Region& dst, const DequantizeOptions& options, Location where) {
  Builder& builder = Builder::current();
  builder.latest = where;
  const Type from = src.buffer.dtype();
  const Type to = dst.buffer.dtype();
  if (to.is_scaled() || !(from.is_scaled() || is_integer(from.dtype()))) {
    refuse(where, "dequantize goes from a scaled or integer type to a plain one, got {} ({}) and {} ({}): {}",
           src.buffer->name, from.name(), dst.buffer->name, to.name(),
           !to.is_scaled()    ? "use copy"
           : from.is_scaled() ? "go to a plain tile, and quantize that"
                              : "use quantize");
  }
  if (from.is_scaled() && (options.scale.index() != 0 || options.offset.index() != 0))
    refuse(where, "{} is {} and has its own scales: leave out scale and offset", src.buffer->name,
           from.name());
  Copy node = make_copy(src, dst, false, where);
  if (from.is_scaled() || builder.in_parallel()) return builder.add({std::move(node), where}, "dequantize");

  const int rows = static_cast<int>(node.src.shape.size()) - 2;
  const auto scale = along_axis(options.scale, node, rows, "scale", where);
  const auto offset = along_axis(options.offset, node, rows, "offset", where);
  const ParallelScope box(node.src.shape, where);
  const If is_present(is_copied(node, box.axes()), where);
  const auto of_row = [&](const std::variant<Expr, Region>& coefficient) {
    const auto* values = std::get_if<Region>(&coefficient);
    return values == nullptr ? std::get<Expr>(coefficient)
                             : load(values->buffer, indices_at(*values, {rows < 0 ? 0 : box.axes()[rows]}));
  };
  Expr value = cast(DType::float32, load(node.src.buffer, indices_at(node.src, box.axes())));
  if (const Expr term = of_row(offset); term.defined()) value = value - term;
  if (const Expr factor = of_row(scale); factor.defined()) value = value * factor;
  Element(node.dst.buffer, indices_at(node.dst, box.axes())) = converted(to.dtype(), value);
}

}  // namespace microtile::language
