// Cutting a box into strips whose temporaries fit. A shape is judged by lowering it.
#include <algorithm>
#include <bit>
#include <numeric>

#include "targets/ascend/vector/workspace.hpp"

namespace microtile::ascend {
namespace {

/// The next shorter strip. One that divides the axis needs no second copy of the code for what is left.
int shortened(const Cut& cut, int length, bool is_last) {
  // Rows that begin on blocks, in every type; and a vector of float32 for each row that does too.
  const int aligned = is_last ? 128 : 8;
  const int step = length > aligned ? aligned : is_last ? 0 : 1;
  for (int shorter = length - 1; step != 0 && 3 * shorter >= length; --shorter) {
    if (shorter % step == 0 && cut.extent % shorter == 0) return shorter;
  }
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(length - 1)));
}

/// Returns false if the strip is as small as it can be.
bool shrink(std::vector<int>& strip, const std::vector<Cut>& cuts) {
  for (std::size_t axis = 0; axis < cuts.size(); ++axis) {
    if (strip[axis] <= cuts[axis].least) continue;
    strip[axis] = shortened(cuts[axis], strip[axis], axis + 1 == cuts.size());
    return true;
  }
  return false;
}

double points_in(const std::vector<int>& strip) {
  return std::accumulate(strip.begin(), strip.end(), 1.0, std::multiplies());
}

}  // namespace

void Workspace::walk_strips(const std::vector<Cut>& cuts, const std::vector<int>& strip,
                            std::vector<Expr> origins, std::vector<int> extents, const StripLowering& lower) {
  const std::size_t axis = origins.size();
  if (axis == cuts.size()) return lower(origins, extents);
  origins.emplace_back();
  extents.push_back(strip[axis]);
  const auto walk_from = [&](const Expr& origin) {
    origins.back() = origin;
    walk_strips(cuts, strip, origins, extents, lower);
  };
  const int rest = cuts[axis].extent % strip[axis];
  loop("strip", 0, cuts[axis].extent - rest, strip[axis], walk_from);
  extents.back() = rest;
  if (rest != 0) walk_from(cuts[axis].extent - rest);
}

std::vector<int> Workspace::in_strips(const std::vector<Cut>& cuts, const StripLowering& lower) {
  // UB holds no more of any type.
  constexpr int kMostPoints = 1 << 19;
  std::vector<int> strip;
  for (const Cut& cut : cuts) {
    int length = cut.most == 1 ? 1 : cut.extent;
    while (length > cut.most) length = shortened(cut, length, false);
    strip.push_back(length);
  }
  while (points_in(strip) > kMostPoints) shrink(strip, cuts);
  const std::vector<std::string> earlier_notes = notes_;
  while (true) {
    std::vector<int> next = strip;
    const bool can_shrink = shrink(next, cuts);
    try {
      Steps steps = collect([&] { walk_strips(cuts, strip, {}, {}, lower); });
      const auto bytes = static_cast<double>(peak_bytes(steps));
      if (bytes <= scratch_bytes() || !can_shrink) {
        append(steps_, std::move(steps));
        return strip;
      }
      while (points_in(next) * bytes > points_in(strip) * scratch_bytes() && shrink(next, cuts)) continue;
    } catch (const Misfit&) {
      if (!can_shrink) throw;
    }
    strip = std::move(next);
    notes_ = earlier_notes;
  }
}

}  // namespace microtile::ascend
