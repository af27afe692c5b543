#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// A wave of some 128 blocks then covers a patch that is nearly square.
constexpr int kBand = 8;

}  // namespace

Kernel band_blocks(Kernel kernel) {
  bool multiplies = false;
  walk(kernel.body, [&](const Stmt& stmt) { multiplies |= stmt.as<Mma>() != nullptr; });
  const std::size_t rank = kernel.grid.size();
  if (!multiplies || rank < 2 || kernel.grid[rank - 2].dtype() != DType::int32 ||
      kernel.grid[rank - 1].dtype() != DType::int32)
    return kernel;
  // The grid stays as it is, and each block takes the work of another.
  const Expr& down = kernel.grid[rank - 2];
  const Expr& across = kernel.grid[rank - 1];
  const Expr row = kernel.block_indices[rank - 2];
  const Expr column = kernel.block_indices[rank - 1];
  const Expr launched_row = kernel.block_indices[rank - 2] = variable("launched_row", row->range);
  const Expr launched_column = kernel.block_indices[rank - 1] = variable("launched_column", column->range);
  const Expr band_start = launched_row / kBand * kBand;
  const Expr band_size = max(min(down - band_start, kBand), 1);
  const Expr in_band = launched_row % kBand * across + launched_column;
  kernel.body.insert(kernel.body.begin(), {{Let{row, band_start + in_band % band_size}, kernel.where},
                                           {Let{column, in_band / band_size}, kernel.where}});
  return kernel;
}

}  // namespace microtile::passes
