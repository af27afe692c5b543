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

}  // namespace microtile::ir
