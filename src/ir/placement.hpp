// Whether the threads that compute a map hold the elements of fragments that it names.
#pragma once

#include <vector>

#include "ir/kernel.hpp"

namespace microtile::ir {

/// The map's loads of fragments. If it writes one, that comes first.
std::vector<Expr> fragment_accesses(const Map& map);

/// Whether, with the map's points spread by `points`, each thread finds the element that `access` names among
/// its own, and all threads in the same register.
bool holds(const RegisterLayout& fragment, const Expr& access, const Map& map, const RegisterLayout& points);

/// How the runs of a reduction lie in its source's layout.
struct ReducedRuns {
  /// The digits that count within a run, padding included, and the parts of them that step from warp to warp.
  std::vector<Digit> within;
  std::vector<Digit> warps;
  /// The destination's layout, if all who held part of a run get its result.
  RegisterLayout results;
};
/// Absent if runs cut across a digit.
std::optional<ReducedRuns> split_runs(const RegisterLayout& source, const Reduce& reduce, int warp);

/// Some of a fragment's registers: runs of `run`, which start `period` apart from `first` on.
struct RegisterSet {
  int count;
  int first;
  int run;
  int period;

  Expr at(const Expr& index) const { return index / run * period + index % run + first; }
};
/// The registers of each part of a sum, of which the first has the most. Empty unless they are the same in
/// all threads.
std::vector<RegisterSet> part_registers(const RegisterLayout& layout, const SumSplits& sum);

}  // namespace microtile::ir
