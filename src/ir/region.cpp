#include "ir/region.hpp"

#include <algorithm>
#include <numeric>

#include "ir/diagnostic.hpp"

namespace microtile::ir {
namespace {

constexpr std::int64_t kMaxTileElements = 1 << 24;

int box_rank(const Region& region) { return static_cast<int>(region.shape.size()); }

void drop_axis(Region& region, std::ptrdiff_t axis) {
  region.shape.erase(region.shape.begin() + axis);
  region.axes.erase(region.axes.begin() + axis);
  region.lengths.erase(region.lengths.begin() + axis);
}

/// Gives the regions one shape if they agree from the last axis on, and any further axes have one index.
bool align(Region& a, Region& b) {
  for (Region* longer : {&a, &b}) {
    while (box_rank(*longer) > std::min({box_rank(a), box_rank(b), 3})) {
      if (longer->shape[0] > 1) return false;
      drop_axis(*longer, 0);
    }
  }
  for (int axis = 0; axis < box_rank(a); ++axis) {
    if (a.shape[axis] != b.shape[axis] && a.shape[axis] != 0 && b.shape[axis] != 0) return false;
    if (a.shape[axis] != b.shape[axis]) (a.shape[axis] == 0 ? a : b).lengths[axis] = Expr();
    a.shape[axis] = b.shape[axis] = std::max(a.shape[axis], b.shape[axis]);
  }
  return true;
}

/// How far a tile goes on from a constant origin; else zero.
int rest_of_tile(const Region& region, int axis) {
  const int along = buffer_axis(region, axis);
  const auto start = as_constant(region.origin[along]);
  if (region.buffer->space == Space::global || !start) return 0;
  return static_cast<int>(std::clamp<std::int64_t>(tile_shape(region.buffer)[along] - *start, 1, INT32_MAX));
}

}  // namespace

std::string shape_text(const Region& region) {
  std::vector<std::string> extents;
  extents.reserve(region.shape.size());
  for (const int extent : region.shape) extents.push_back(extent > 0 ? std::to_string(extent) : "any");
  return fmt::format("[{}]", fmt::join(extents, ", "));
}

int buffer_axis(const Region& region, int axis) {
  return region.axes.empty() ? region.buffer.rank() - box_rank(region) + axis : region.axes[axis];
}

std::vector<int> buffer_extents(const Region& region) {
  std::vector<int> extents(region.origin.size(), 1);
  for (int axis = 0; axis < box_rank(region); ++axis) extents[buffer_axis(region, axis)] = region.shape[axis];
  return extents;
}

std::vector<Expr> indices_at(const Region& region, const std::vector<Expr>& offsets) {
  std::vector<Expr> indices = region.origin;
  for (int axis = 0; axis < box_rank(region); ++axis) {
    Expr& index = indices[buffer_axis(region, axis)];
    index = index + offsets[axis];
  }
  return indices;
}

Region part_of(const Region& region, const std::vector<Expr>& offsets, std::vector<int> shape) {
  return {region.buffer, indices_at(region, offsets), std::move(shape), region.axes};
}

bool covers_tile(const Region& region) {
  return region.buffer->space != Space::global && region.lengths.empty() &&
         buffer_extents(region) == tile_shape(region.buffer) &&
         std::all_of(region.origin.begin(), region.origin.end(),
                     [](const Expr& at) { return is_constant(at, 0); });
}

bool is_whole_tile(const Region& region) { return region.axes.empty() && covers_tile(region); }

bool are_disjoint(const Region& a, const Region& b) {
  const std::vector<int> a_extents = buffer_extents(a);
  const std::vector<int> b_extents = buffer_extents(b);
  for (std::size_t axis = 0; axis < a.origin.size(); ++axis) {
    const auto distance = constant_difference(b.origin[axis], a.origin[axis]);
    if (distance && (*distance >= a_extents[axis] || *distance <= -b_extents[axis])) return true;
  }
  return false;
}

Region data_region(const Region& scaled) {
  Region region = scaled;
  region.buffer = scaled.buffer->data;
  return region;
}

Region scales_region(const Region& scaled) {
  const int block = scaled.buffer->type.format().block;
  Region region = scaled;
  region.buffer = scaled.buffer->scales;
  region.origin.back() = region.origin.back() / block;
  region.shape.back() = static_cast<int>(ceildiv(region.shape.back(), block));
  if (!region.lengths.empty() && region.lengths.back().defined())
    region.lengths.back() = ceildiv(region.lengths.back(), block);
  return region;
}

Region spelled_out(Region region, std::size_t rank, Location where) {
  const Buffer& buffer = region.buffer;
  region.origin = checked_indices(buffer, std::move(region.origin));
  if (region.shape.empty()) region.shape.resize(std::min(rank, region.origin.size()));
  if (region.shape.empty())
    refuse(where, "{} has no axes: read its one element, or give it shape [1]", buffer->name);
  if (box_rank(region) > buffer.rank())
    refuse(where, "{} has {} axes, too few for shape {}", buffer->name, buffer.rank(), region.shape);
  if (region.axes.empty()) {
    region.axes.resize(region.shape.size());
    std::iota(region.axes.begin(), region.axes.end(), buffer.rank() - box_rank(region));
  }
  region.lengths.resize(region.shape.size());
  const auto is_bad = [&](int axis) {
    return axis < 0 || axis >= buffer.rank() || std::count(region.axes.begin(), region.axes.end(), axis) > 1;
  };
  if (region.axes.size() != region.shape.size() ||
      std::any_of(region.axes.begin(), region.axes.end(), is_bad) ||
      *std::min_element(region.shape.begin(), region.shape.end()) < 0) {
    refuse(where, "shape {} along axes {} is no region of {}", region.shape, region.axes, buffer->name);
  }
  return region;
}

Region swapped(Region region) {
  std::iter_swap(region.shape.end() - 2, region.shape.end() - 1);
  std::iter_swap(region.axes.end() - 2, region.axes.end() - 1);
  std::iter_swap(region.lengths.end() - 2, region.lengths.end() - 1);
  return region;
}

Region squeezed(Region region, std::size_t rank) {
  while (region.shape.size() > rank) {
    const auto unit = std::find(region.shape.begin(), region.shape.end(), 1);
    if (unit == region.shape.end()) break;
    drop_axis(region, unit - region.shape.begin());
  }
  return region;
}

void match_shapes(Region& src, Region& dst, std::string_view transpose_advice, Location where) {
  const std::pair given(src, dst);
  if (!align(src, dst)) {
    src = squeezed(given.first, 1);
    dst = squeezed(given.second, 1);
    if (!align(src, dst)) {
      std::vector<int> turned = given.first.shape;
      if (turned.size() > 1) std::iter_swap(turned.end() - 2, turned.end() - 1);
      refuse(where, "cannot copy {} of {} to {} of {}: the shapes must agree, so {}", shape_text(given.first),
             src.buffer->name, shape_text(given.second), dst.buffer->name,
             turned == given.second.shape ? transpose_advice : "slice one side or give its origin");
    }
  }
  for (int axis = 0; axis < box_rank(src); ++axis) {
    if (src.shape[axis] != 0) continue;
    const auto [shorter, longer] = std::minmax({rest_of_tile(src, axis), rest_of_tile(dst, axis)});
    if (longer == 0) {
      refuse(where,
             "neither {} nor {} gives the copy a size: slice one with constant lengths, such as i : i + 64",
             src.buffer->name, dst.buffer->name);
    }
    src.shape[axis] = dst.shape[axis] = shorter > 0 ? shorter : longer;
  }
}

void check_extents(const Region& region, Location where) {
  if (std::count(region.shape.begin(), region.shape.end(), 0) > 0) {
    refuse(where, "this part of {} has shape {}, and needs constant lengths, such as i : i + 64",
           region.buffer->name, shape_text(region));
  }
  check_box(region.shape, "a region of " + region.buffer->name, where);
}

Region resolved(Region region, Location where) {
  check_extents(region, where);
  const int rank = region.buffer.rank();
  if (const Buffer memory = stored(region.buffer); memory != region.buffer) {
    region.buffer = memory;
    std::swap(region.origin[rank - 2], region.origin[rank - 1]);
    for (int& axis : region.axes) axis = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
  }
  bool is_usual = true;
  for (int axis = 0; axis < box_rank(region); ++axis)
    is_usual &= region.axes[axis] == rank - box_rank(region) + axis;
  if (is_usual) region.axes.clear();
  if (std::none_of(region.lengths.begin(), region.lengths.end(), std::mem_fn(&Expr::defined)))
    region.lengths.clear();
  return region;
}

void check_box(const std::vector<int>& shape, std::string_view what, Location where) {
  if (shape.empty() || shape.size() > 3)
    refuse(where, "{} must have 1 to 3 axes, got {}", what, shape.size());
  std::int64_t size = 1;
  for (const int extent : shape) {
    size *= extent;
    if (extent < 1 || size > kMaxTileElements) {
      refuse(where, "{} must have 1 to {} elements, got shape {}", what, kMaxTileElements, shape);
    }
  }
}

}  // namespace microtile::ir

namespace microtile::language {

Region::Region(const Buffer& whole) : buffer(whole), origin(whole.rank(), 0), shape(whole.rank()) {
  if (whole->space != ir::Space::global) shape = ir::tile_shape(whole);
}

Region Region::operator[](const std::vector<Subscript>& subscripts) const {
  const std::size_t rank = shape.empty() ? origin.size() : shape.size();
  if (subscripts.size() > rank)
    ir::refuse("{} takes {} indices here, got {}", buffer->name, rank, subscripts.size());
  Region part(buffer, ir::checked_indices(buffer, origin), {});
  const Region whole(buffer, origin, shape.empty() ? std::vector<int>(rank) : shape, axes);
  std::optional<std::int64_t> negative;
  for (int axis = 0; axis < static_cast<int>(rank); ++axis) {
    const Subscript subscript = axis < std::ssize(subscripts) ? subscripts[axis] : Subscript(0, Expr());
    const int along = ir::buffer_axis(whole, axis);
    const Expr start = ir::checked_index(buffer, subscript.start);
    part.origin.at(along) = part.origin.at(along) + start;
    if (!subscript.is_range) {
      if (start.constant().value_or(0) < 0) negative = start.constant();
      continue;
    }
    std::optional<std::int64_t> length;
    Expr& run_time_length = part.lengths.emplace_back();
    if (axis < std::ssize(lengths) && lengths[axis].defined()) run_time_length = lengths[axis] - start;
    if (subscript.stop.defined() || whole.shape[axis] > 0) {
      const Expr stop =
          subscript.stop.defined() ? ir::checked_index(buffer, subscript.stop) : whole.shape[axis];
      length = ir::constant_difference(stop, start);
      run_time_length = length || buffer->space == ir::Space::global ? Expr() : stop - start;
    }
    if (length && (*length < 1 || *length > ir::kMaxTileElements)) {
      ir::refuse(
          "a slice of {} must have 1 to {} indices, got {} along axis {}; negative bounds do not count from "
          "the end",
          buffer->name, ir::kMaxTileElements, *length, axis);
    }
    part.shape.push_back(static_cast<int>(length.value_or(0)));
    part.axes.push_back(along);
  }
  // An origin may lie before the edge, but a slice there would be all padding.
  if (negative && !part.shape.empty())
    ir::refuse("index {} is outside {}, since negative ones do not count from the end: add the axis's size",
               *negative, buffer->name);
  return part;
}

}  // namespace microtile::language
