#include <algorithm>

#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// Each split's share of a tile must be whole repeats of its swizzle.
constexpr int kSwizzleRows = 8;

/// `varying` lists the variables that differ between splits.
void mark(Block& block, std::vector<Expr> varying, Kernel& kernel) {
  for (Stmt& stmt : block) {
    bool varies = false;
    for (const Expr& expr : expressions_of(stmt)) {
      varies |= std::any_of(varying.begin(), varying.end(),
                            [&](const Expr& variable) { return uses(expr, variable); });
    }
    if (varies) {
      if (const auto* let = stmt.as<Let>()) varying.push_back(let->variable);
    } else if (Block* body = body_of(stmt)) {
      mark(*body, varying, kernel);
    } else if (auto* copy = stmt.as<Copy>(); copy != nullptr && copy->dst.shape.size() == 2 &&
                                             copy->dst.shape[0] % (kSwizzleRows * kernel.splits) == 0) {
      copy->multicast = true;
      kernel.channels[channel_of(kernel, copy->dst.buffer) - kernel.channels.data()].spans_splits = true;
    }
  }
}

}  // namespace

Kernel multicast_loads(Kernel kernel) {
  for (Stmt& top : kernel.body) {
    RoleBody& role = *top.as<RoleBody>();
    if (role.role == Role::load && kernel.splits > 1) mark(role.body, {kernel.split_index}, kernel);
  }
  return kernel;
}

}  // namespace microtile::passes
