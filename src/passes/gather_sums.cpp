#include <fmt/format.h>

#include "ir/placement.hpp"
#include "passes/passes.hpp"

namespace microtile::passes {

using namespace ir;

Kernel gather_sums(Kernel kernel) {
  std::vector<const ExprNode*> gathered;
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    auto* sum = stmt.as<SumSplits>();
    if (sum == nullptr) return {std::move(stmt)};
    if (const auto layout = kernel.register_layouts.find(sum->fragment.get());
        layout != kernel.register_layouts.end()) {
      if (!part_registers(layout->second, *sum).empty()) return {std::move(stmt)};
      kernel.notes.push_back(
          fmt::format("{}:{}: one split holds all the totals of {}, since different threads hold its parts",
                      stmt.where.file, stmt.where.line, sum->fragment->name));
    }
    for (const Expr& holds : sum->holds) gathered.push_back(holds.get());
    return {{SumSplits{sum->fragment}, stmt.where}};
  });
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    if (auto* let = stmt.as<Let>(); let != nullptr && contains(gathered, let->variable.get()))
      let->value = kernel.split_index == kernel.splits - 1;
    return {std::move(stmt)};
  });
  return kernel;
}

}  // namespace microtile::passes
