// How a block of a grouped product finds its rows.
//
// Each expert's rows are cut into strips as tall as a block. The rows past the last offset count as one more
// expert. There are two ways to number the strips, and both put every row in exactly one strip, whatever the
// offsets hold.
#pragma once

#include <cstdint>
#include <vector>

#include "microtile/language.hpp"

namespace microtile::kernels {

struct Experts {
  /// [E]: each expert's end row.
  language::Buffer offsets;
  /// A power of two, no less than E.
  std::int64_t capacity;
  language::Expr rows;
  int strip_rows;

  language::Expr strips_between(const language::Expr& row, const language::Expr& end_row) const;
};

/// Consecutive strips of one expert, which hold no row if `row` is not below `end_row`.
struct Strips {
  language::Expr expert;
  language::Expr row;
  language::Expr end_row;
  /// The number of the first.
  language::Expr number;
};

/// Leaves no gaps, so that persistent blocks get equal shares however many experts are idle. That takes a
/// running sum over the experts, which is unrolled, since no block-wide value can be carried round a loop. A
/// block sums once and keeps a few checkpoints; for each strip it goes on from the nearest.
class CountedStrips {
 public:
  /// Traces the sum.
  explicit CountedStrips(Experts experts);

  /// No less than `count`, and known to the host.
  static language::Expr most(const Experts& experts);
  language::Expr count() const { return count_; }
  /// All the strips of the expert that has this one.
  Strips find(const language::Expr& number) const;

 private:
  /// Where an expert starts.
  struct Cursor {
    language::Expr expert;
    language::Expr row;
    language::Expr number;
  };

  language::Expr end_row(const Cursor& at) const;
  Cursor next(const Cursor& at) const;

  Experts experts_;
  int spacing_;
  std::vector<Cursor> checkpoints_;
  language::Expr count_;
};

/// Finds a strip by bisection, for any number of experts, but leaves some numbers without one. Each expert's
/// first strip takes the expert's number. The others follow, by the window of rows that they start in, since
/// no two start in one. With no more rows than experts, every row is a window for any strip, which leaves
/// fewer gaps.
class SearchedStrips {
 public:
  explicit SearchedStrips(Experts experts);

  language::Expr count() const;
  /// That strip alone.
  Strips find(const language::Expr& number) const;

 private:
  Experts experts_;
  /// How many numbers go to first strips.
  language::Expr firsts_;
  language::Expr window_rows_;
};

}  // namespace microtile::kernels
