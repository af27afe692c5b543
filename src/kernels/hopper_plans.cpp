// Picks the kernels for each M, and remembers them.
#include "kernels/hopper_plans.hpp"

#include <mutex>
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

struct SettingHash {
  std::size_t operator()(const HopperSetting& setting) const {
    constexpr std::size_t kPrime = 1000003;
    std::size_t hash = 0;
    for (const std::int64_t size : {setting.matrices, setting.channels, setting.depth})
      hash = hash * kPrime + static_cast<std::size_t>(size);
    return hash;
  }
};

/// Selecting kernels takes milliseconds, so all threads share planners, and keep more than a model needs. A
/// grouped product may need one for each number of busy experts.
Planner::TimedPlan remembered_plan(const HopperSetting& setting, std::int64_t rows) {
  constexpr std::size_t kMostRemembered = 4096;
  static std::mutex mutex;
  // Never destroyed, since a thread may still multiply while the process exits.
  static auto& known = *new std::unordered_map<HopperSetting, Planner, SettingHash>;
  std::unique_lock lock(mutex);
  if (const auto found = known.find(setting); found != known.end()) return found->second.plan(rows);
  lock.unlock();
  Planner planner(setting);
  lock.lock();
  if (known.size() == kMostRemembered) known.clear();
  return known.try_emplace(setting, std::move(planner)).first->second.plan(rows);
}

}  // namespace

HopperPlan plan_for_hopper(const GemmProblem& problem, int cores) {
  return remembered_plan({problem, cores, true}, problem.total_rows).parts;
}

double hopper_time(const HopperSetting& setting, std::int64_t rows) {
  return remembered_plan(setting, rows).time;
}

GemmTiles choose_hopper_tiles(const GemmProblem& problem, int cores) {
  return remembered_plan({problem, cores, false}, problem.total_rows).parts[0].tiles;
}

}  // namespace microtile::kernels
