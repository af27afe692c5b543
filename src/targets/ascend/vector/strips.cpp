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

/// Positions in a listing, both included.
struct Span {
  int first;
  int last;
};

struct Lifetimes {
  std::unordered_map<AreaPtr, Span> areas;
  std::vector<Span> loops;
  int position = 0;

  void add(const Steps& steps) {
    for (const Step& step : steps) {
      const int first = ++position;
      if (const Steps* body = body_of(step)) add(*body);
      if (step.as<Loop>() != nullptr) loops.push_back({first, position});
      const auto effects = effects_of(step);
      if (!effects) continue;
      for (const auto* list : {&effects->reads, &effects->writes}) {
        for (const AreaPtr& area : *list)
          areas.try_emplace(area, Span{first, first}).first->second.last = first;
      }
    }
  }
};

}  // namespace

int Workspace::peak_bytes(const Steps& steps) const {
  Lifetimes lifetimes;
  lifetimes.add(steps);
  std::vector<std::int64_t> changes(lifetimes.position + 2);
  for (auto [area, span] : lifetimes.areas) {
    if (!temporaries_.contains(area)) continue;
    for (const Span& loop : lifetimes.loops) {
      const bool meets = span.first <= loop.last && span.last >= loop.first;
      if (meets && (span.first < loop.first || span.last > loop.last))
        span = {std::min(span.first, loop.first), std::max(span.last, loop.last)};
    }
    changes[span.first] += area->bytes;
    changes[span.last + 1] -= area->bytes;
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return static_cast<int>(
      std::min<std::int64_t>(*std::max_element(changes.begin(), changes.end()), INT32_MAX));
}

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
      const int bytes = peak_bytes(steps);
      if (bytes <= kScratchBytes || !can_shrink) {
        append(steps_, std::move(steps));
        return strip;
      }
      while (points_in(next) * bytes > points_in(strip) * kScratchBytes && shrink(next, cuts)) continue;
    } catch (const Misfit&) {
      if (!can_shrink) throw;
    }
    strip = std::move(next);
    notes_ = earlier_notes;
  }
}

}  // namespace microtile::ascend
