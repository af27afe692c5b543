// What the vector core does.
#pragma once

#include <variant>

#include "targets/ascend/memory.hpp"

namespace microtile::ascend {

/// Declares a variable of the vector core that holds an element of UB, on the scalar pipe.
struct ReadScalar {
  Expr variable;
  Local src;
};

using VectorInstruction = std::variant<ReadScalar>;

Effects effects_of(const VectorInstruction& instruction);
std::string to_string(const VectorInstruction& instruction);

}  // namespace microtile::ascend
