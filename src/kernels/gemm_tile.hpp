// One tile of a product: the loop over K, the epilogue and the store. A program says only where its tiles
// lie.
#pragma once

#include <string>

#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

/// The constants of a tile's work.
struct TileRecipe {
  TileRecipe(const GemmProblem& problem, const GemmTiles& tiles)
      : tiles(tiles),
        activation(problem.activation),
        accumulate(problem.accumulate),
        precision(problem.precision) {}

  /// Tells apart any two that differ.
  std::string describe() const;

  GemmTiles tiles;
  Activation activation;
  bool accumulate;
  Precision precision;
};

/// Where a tile of the output starts.
struct TilePlace {
  language::Expr batch;
  language::Expr b_batch;
  language::Expr row;
  language::Expr column;
  /// If defined, the rows from here on belong to another tile. `store_n` must then be zero.
  language::Expr end_row;
  /// If defined and true, nothing is multiplied and the result is zero, whatever the operands hold.
  language::Expr is_blank;
};

/// An E4M3 `a` that meets a scaled `b` holds element `k` of a row in this column, and `b` is rounded to E4M3.
/// The four blocks of each span take turns every four elements, as the threads of an FP8 instruction do, so
/// that each thread decodes whole blocks.
language::Expr interleaved(const language::Expr& k);
constexpr int kInterleavedSpan = 128;

/// Divides only if the result is not zero. Each division before a block's first load delays it by 0.15 us.
language::Expr quotient(const language::Expr& number, const language::Expr& divisor);

struct GemmTile : TileRecipe {
  /// As in GemmProblem.
  language::Buffer a, b, out, a_factor, b_factor, bias;
  /// If present, the fragment for the sums. Tiles that exclude each other can share one.
  language::Buffer sums;

  /// How many blocks cover a row of the result.
  language::Expr across() const;
  /// The first row and column of a matrix's block by its number, where `down` blocks cover a column.
  TilePlace corner(const language::Expr& number, const language::Expr& down) const;
  /// Traces the work of one of the splits that share the block at `at`.
  void compute(const TilePlace& at, const language::Expr& split) const;
};

}  // namespace microtile::kernels
