// Regions as statements hold them: every extent is known, no buffer is a view, and `axes` is empty where it
// can be.
#pragma once

#include <utility>
#include <vector>

#include "ir/buffer.hpp"

namespace microtile::ir {

/// The axis of the buffer that an axis of the box runs along.
int buffer_axis(const Region& region, int axis);
/// How many indices the region spans along each axis of its buffer.
std::vector<int> buffer_extents(const Region& region);
/// The indices into `region.buffer` of the point `offsets` within the region.
std::vector<Expr> indices_at(const Region& region, const std::vector<Expr>& offsets);
/// The part of shape `shape` that starts at `offsets`.
Region part_of(const Region& region, const std::vector<Expr>& offsets, std::vector<int> shape);

/// Whether a region holds every element of a tile, in any order, or in the tile's own.
bool covers_tile(const Region& region);
bool is_whole_tile(const Region& region);

/// Whether two regions of one buffer lie a constant distance apart that keeps them from meeting.
bool are_disjoint(const Region& a, const Region& b);

// The parts of a scaled region, which starts at a block boundary.
Region data_region(const Region& scaled);
Region scales_region(const Region& scaled);

// The rest turns the regions that a program writes into these.

/// Checks a region, whose members are public, and lists its axes. An origin gets up to `rank` unknown
/// extents.
Region spelled_out(Region region, std::size_t rank, Location where);
/// Swaps the last two axes of a box that is spelled out.
Region swapped(Region region);
/// Drops the axes of one index, from the front, while there are more than `rank`.
Region squeezed(Region region, std::size_t rank);
/// Gives the two sides of a copy, spelled out, one known shape. The advice is for a source that would fit if
/// its last axes were swapped.
void match_shapes(Region& src, Region& dst, std::string_view transpose_advice, Location where);
/// The region as a statement holds it. It must be spelled out, with known extents.
Region resolved(Region region, Location where);

/// For messages.
std::string shape_text(const Region& region);
/// Refuses a box whose extents are not all known.
void check_extents(const Region& region, Location where);
void check_box(const std::vector<int>& shape, std::string_view what, Location where);

}  // namespace microtile::ir
