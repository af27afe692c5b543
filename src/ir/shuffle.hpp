#pragma once

#include <optional>

#include "ir/kernel.hpp"

namespace microtile::ir {

/// A last index `base + sum`, where sum = column / period * period + offset and the offset stays within the
/// period. One thread takes a whole period, and reads all of it before it writes any.
struct Shuffle {
  int period;
  Expr offset;
  Expr sum;
};

/// The shuffle by which a map without a layout reads a shared tile in `load`, if it is one.
std::optional<Shuffle> find_shuffle(const Map& map, const Expr& load);

}  // namespace microtile::ir
