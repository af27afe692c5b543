#pragma once

#include <string>
#include <vector>

#include "targets/cpu/frame.hpp"
#include "targets/cpu/micro_kernels.hpp"

namespace microtile::cpu {

/// What the steps of one kernel share while they are planned.
struct Planner {
  const MicroKernels& kernels;
  FrameLayout layout;
  /// Plain shared tiles that are only ever filled whole from an array of their type, and so can be a view of
  /// it.
  std::vector<ir::Buffer> borrowers;
  /// The arrays that they are filled from.
  std::vector<ir::Buffer> lenders;
  /// For the report.
  std::vector<std::string> instructions;

  void report(std::string line) {
    if (!ir::contains(instructions, line)) instructions.push_back(std::move(line));
  }
};

Step plan(Planner& planner, const ir::Copy& copy);
Step plan(Planner& planner, const ir::Map& map);
Step plan(Planner& planner, const ir::Reduce& reduce);
Step plan(Planner& planner, const ir::Mma& mma);

/// Runs the steps in order.
inline Step sequence(std::vector<Step> steps) {
  return [steps = std::move(steps)](Frame& frame) {
    for (const Step& step : steps) step(frame);
  };
}

}  // namespace microtile::cpu
