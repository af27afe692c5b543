// Picks the kernels for each M, and remembers them.
#include "kernels/hopper_plans.hpp"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "kernels/hopper_selection.hpp"

namespace microtile::kernels {
namespace {

/// The plans for one shape of weights.
class Planner {
 public:
  struct TimedPlan {
    double time = kNever;
    HopperPlan parts;
  };

  explicit Planner(const HopperSetting& setting) : setting_(setting), kept_(select_kernels(setting)) {}

  const HopperSetting& setting() const { return setting_; }

  TimedPlan plan(std::int64_t rows) {
    for (const RatedTiles& rated : kept_) {
      if (streams(rated.tiles()) && rows <= rated.tiles().m)
        return {rated.time(rows, setting_.channels), {{rated.tiles(), 0, rows, 0, setting_.channels}}};
    }
    if (const auto found = plans_.find(rows); found != plans_.end()) return found->second;
    constexpr std::size_t kMostRemembered = 256;
    if (plans_.size() == kMostRemembered) plans_.clear();
    return plans_[rows] = fastest(rows);
  }

 private:
  /// With all these rows in each launch.
  TimedPlan fastest_by_columns(std::int64_t rows) const {
    const std::int64_t columns = setting_.channels;
    TimedPlan best;
    for (const RatedTiles& left : kept_) {
      if (const double time = left.time(rows, columns); time < best.time)
        best = {time, {{left.tiles(), 0, rows, 0, columns}}};
      const std::int64_t cut = left.column_cut(rows, columns);
      if (cut == 0) continue;
      const double before = left.time(rows, cut);
      if (before >= best.time) continue;
      for (const RatedTiles& right : kept_) {
        if (const double time = before + right.added_time(rows, columns - cut); time < best.time)
          best = {time, {{left.tiles(), 0, rows, 0, cut}, {right.tiles(), 0, rows, cut, columns}}};
      }
    }
    return best;
  }

  TimedPlan fastest(std::int64_t rows) const {
    const std::int64_t columns = setting_.channels;
    TimedPlan best = fastest_by_columns(rows);
    for (const RatedTiles& rated : kept_) {
      for (const std::int64_t cut : rated.row_cuts(rows, columns)) {
        const TimedPlan upper = fastest_by_columns(cut);
        for (const RatedTiles& lower : kept_) {
          const double time = upper.time + lower.added_time(rows - cut, columns);
          if (time >= best.time) continue;
          best = {time, upper.parts};
          best.parts.push_back({lower.tiles(), cut, rows, 0, columns});
        }
      }
    }
    return best;
  }

  HopperSetting setting_;
  std::vector<RatedTiles> kept_;
  std::unordered_map<std::int64_t, TimedPlan> plans_;
};

/// Remembered, since a model multiplies by the same few shapes again and again.
Planner& planner_for(const HopperSetting& setting) {
  constexpr std::size_t kMostRemembered = 64;
  thread_local std::vector<Planner> known;
  const auto found =
      std::find_if(known.begin(), known.end(), [&](const Planner& one) { return one.setting() == setting; });
  if (found != known.end()) return *found;
  if (known.size() == kMostRemembered) known.erase(known.begin());
  return known.emplace_back(setting);
}

}  // namespace

HopperPlan plan_for_hopper(const GemmProblem& problem, int cores) {
  return planner_for({problem, cores, true}).plan(problem.total_rows).parts;
}

double hopper_time(const HopperSetting& setting, std::int64_t rows) {
  return planner_for(setting).plan(rows).time;
}

GemmTiles choose_hopper_tiles(const GemmProblem& problem, int cores) {
  return planner_for({problem, cores, false}).plan(problem.total_rows).parts[0].tiles;
}

}  // namespace microtile::kernels
